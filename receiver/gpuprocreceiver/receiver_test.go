package gpuprocreceiver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/receiver/receivertest"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver/internal/metadata"
)

// In process, the race detector and the package's leak check see every goroutine of the receiver.
func TestChurnAndFaultsInProcess(t *testing.T) {
	host := testkit.NewHost(t, "h100", "a100")
	for _, variable := range host.Env() {
		testkit.Setenv(t, variable)
	}
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "sim", GPUs: []int{0}}))
	cfg := createDefaultConfig().(*Config)
	cfg.CollectionInterval, cfg.Linger, cfg.NVML.LibraryPath = 100*time.Millisecond, 0, host.Library
	cfg.Processes = ProcessesConfig{Match: []string{"never-there"}, CPUByName: true, Limit: 100}
	sink := testkit.NewSink(t)
	r, err := NewFactory().CreateMetrics(t.Context(), receivertest.NewNopSettings(metadata.Type), cfg, sink)
	require.NoError(t, err)
	require.NoError(t, r.Start(t.Context(), componenttest.NewNopHost()))
	defer func() { assert.NoError(t, r.Shutdown(t.Context())) }()

	for i := range 4 {
		job := host.Run("python3", "train.py").On(i%2, 100, sim.Load{Utilization: 50})
		sink.With("process.gpu.memory.usage", "process.pid", job.ID)
		if i == 1 {
			host.Change(func(w *sim.World) { w.Generation++ })
		}
		job.Exit()
	}
	batch := sink.Until("the end of every process", func(b flat.Points) bool { return len(b.Named("process.cpu.time")) == 0 })
	assert.Len(t, batch.Named("hw.power").Live(), 2)
}
