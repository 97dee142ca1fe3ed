package queuedremotewriteexporter

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/exporter/exportertest"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

func TestABatchWaitsInTheQueueUntilTheServerTakesIt(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) <= 2 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	factory := NewFactory()
	config := factory.CreateDefaultConfig()
	require.NoError(t, confmap.NewFromStringMap(map[string]any{
		"endpoint": server.URL, "sending_queue": map[string]any{"num_consumers": 1},
		"retry_on_failure": map[string]any{"initial_interval": "1ms"},
	}).Unmarshal(config))
	require.True(t, config.(*Config).Queue.HasValue())
	require.Equal(t, server.URL, config.(*Config).Stock.HTTP.Endpoint, "the stock exporter also takes it outside http")
	sender, err := factory.CreateMetrics(t.Context(), exportertest.NewNopSettings(factory.Type()), config)
	require.NoError(t, err)
	require.NoError(t, sender.Start(t.Context(), componenttest.NewNopHost()))

	batch := pmetric.NewMetrics()
	metric := batch.ResourceMetrics().AppendEmpty().ScopeMetrics().AppendEmpty().Metrics().AppendEmpty()
	metric.SetName("watts")
	point := metric.SetEmptyGauge().DataPoints().AppendEmpty()
	point.SetTimestamp(pcommon.NewTimestampFromTime(time.Now()))
	point.SetDoubleValue(70)
	require.NoError(t, sender.ConsumeMetrics(t.Context(), batch))
	assert.Eventually(t, func() bool { return requests.Load() == 3 }, time.Minute, time.Millisecond)
	require.NoError(t, sender.Shutdown(t.Context()))
}
