package gpulossreceiver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/receiver/receivertest"

	"github.com/gpuproc/gpuproc/internal/service/loss"
)

func TestAGatewayCountsWhatItDropsAndNotWhatItRefuses(t *testing.T) {
	loss.Add(loss.Export, 7)
	loss.Add(loss.Queue, 100)
	factory, sink := NewFactory(), new(consumertest.MetricsSink)
	created, err := factory.CreateMetrics(t.Context(), receivertest.NewNopSettings(factory.Type()), factory.CreateDefaultConfig(), sink)
	require.NoError(t, err)
	require.NoError(t, created.Start(t.Context(), componenttest.NewNopHost()))
	require.Eventually(t, func() bool { return sink.DataPointCount() > 0 }, time.Minute, time.Millisecond)
	require.NoError(t, created.Shutdown(t.Context()))

	metric := sink.AllMetrics()[0].ResourceMetrics().At(0).ScopeMetrics().At(0).Metrics().At(0)
	require.Equal(t, "gpuproc.dropped", metric.Name())
	var dropped float64
	for _, point := range metric.Sum().DataPoints().All() {
		dropped += float64(point.IntValue()) + point.DoubleValue()
	}
	assert.Equal(t, 7.0, dropped)
}
