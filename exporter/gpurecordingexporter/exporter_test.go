package gpurecordingexporter

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/exporter/exportertest"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/format/recording"
)

func TestAWrongKeyIsNamed(t *testing.T) {
	assert.ErrorContains(t, (&Config{MaxMiB: 1}).Validate(), "path")
	assert.ErrorContains(t, (&Config{Path: "a"}).Validate(), "max_mib")
	assert.NoError(t, (&Config{Path: "a", MaxMiB: 1}).Validate())
}

func TestARecordingThatIsTakenAwayBeginsAnew(t *testing.T) {
	factory, path := NewFactory(), filepath.Join(t.TempDir(), "recording.jsonl.zst")
	recorder, err := factory.CreateMetrics(t.Context(), exportertest.NewNopSettings(factory.Type()), &Config{Path: path, MaxMiB: 1})
	require.NoError(t, err)
	write := func(name string) {
		batch := pmetric.NewMetrics()
		batch.ResourceMetrics().AppendEmpty().ScopeMetrics().AppendEmpty().Metrics().AppendEmpty().SetName(name)
		require.NoError(t, recorder.ConsumeMetrics(t.Context(), batch))
	}
	require.NoError(t, recorder.Start(t.Context(), componenttest.NewNopHost()))
	write("earlier")
	require.NoError(t, os.Remove(path))
	write("later")
	require.NoError(t, recorder.Shutdown(t.Context()))

	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	unpacked, err := recording.Unpack(file)
	require.NoError(t, err)
	lines, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	assert.Contains(t, string(lines), `"later"`)
	assert.NotContains(t, string(lines), `"earlier"`)
}
