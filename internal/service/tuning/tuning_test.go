package tuning

import (
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
)

func TestOnlyAHostsCollectorIsTunedAndTheEnvironmentWins(t *testing.T) {
	threadsWith := func(receiver, setting string) int {
		t.Setenv("GOMAXPROCS", setting)
		defer debug.SetGCPercent(debug.SetGCPercent(100))
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(64))
		conf := confmap.NewFromStringMap(map[string]any{"receivers": map[string]any{receiver: nil}})
		require.NoError(t, NewFactory().Create(confmap.ConverterSettings{}).Convert(t.Context(), conf))
		return runtime.GOMAXPROCS(0)
	}
	assert.Equal(t, 2, threadsWith("gpuproc", ""))
	assert.Equal(t, 64, threadsWith("gpuproc", "64"))
	assert.Equal(t, 64, threadsWith("otlp/hosts", ""))
}
