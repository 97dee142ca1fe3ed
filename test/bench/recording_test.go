package bench

import (
	"bufio"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

func load(b *testing.B, path string) pmetric.Metrics {
	b.Helper()
	data, err := os.ReadFile(path)
	require.NoError(b, err)
	batch, err := new(pmetric.JSONUnmarshaler).UnmarshalMetrics(data)
	require.NoError(b, err)
	return batch
}

// advance moves a batch on in time, with every total rising.
func advance(batch pmetric.Metrics, by time.Duration) {
	for p := range series.Timed(batch) {
		p.SetTimestamp(p.Timestamp() + pcommon.Timestamp(by))
	}
	for _, m := range series.Metrics(batch) {
		if m.Type() == pmetric.MetricTypeSum && m.Sum().IsMonotonic() {
			for _, p := range m.Sum().DataPoints().All() {
				p.SetDoubleValue(series.Value(p).Value + 1)
			}
		}
	}
}

// lengthen writes a recording that repeats one batch every second.
func lengthen(b *testing.B, from, to string, seconds int) {
	b.Helper()
	batch := load(b, from)
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE, 0o600)
	require.NoError(b, err)
	out := bufio.NewWriter(file)
	for range seconds {
		advance(batch, time.Second)
		line, err := new(pmetric.JSONMarshaler).MarshalMetrics(batch)
		require.NoError(b, err)
		_, err = out.Write(append(line, '\n'))
		require.NoError(b, err)
	}
	require.NoError(b, out.Flush())
	require.NoError(b, file.Close())
}
