package gpuprocreceiver

import (
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/processor/processortest"
	"go.opentelemetry.io/collector/receiver/receivertest"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor"
	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver/internal/metadata"
)

// footprint returns this process's live heap in KiB, its threads and its open files.
func footprint(b *testing.B) [3]float64 {
	b.Helper()
	runtime.GC()
	runtime.GC() // pools take two
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	self, err := procfs.NewProc(os.Getpid())
	require.NoError(b, err)
	stat, err := self.Stat()
	require.NoError(b, err)
	files, err := self.FileDescriptorsLen()
	require.NoError(b, err)
	return [3]float64{float64(memory.HeapAlloc) / 1024, float64(stat.NumThreads), float64(files)}
}

// BenchmarkSoak runs 100,000 ticks without waiting between them, on a clock that
// steps by 200 ms. A process is replaced every 20 ticks, and every 2000 bring a
// lost GPU, a hung one, an Xid or a reloaded driver.
func BenchmarkSoak(b *testing.B) {
	host := testkit.NewHost(b, "h100", "h100", "a100", "a100")
	for _, variable := range host.Env() {
		testkit.Setenv(b, variable)
	}
	cfg := createDefaultConfig().(*Config)
	cfg.Backend, cfg.NVML.LibraryPath, cfg.CollectionInterval = BackendNVML, host.Library, 200*time.Millisecond
	classifiers := gpuclassifyprocessor.NewFactory()
	next, err := classifiers.CreateMetrics(b.Context(), processortest.NewNopSettings(classifiers.Type()), classifiers.CreateDefaultConfig(), consumertest.NewNop())
	require.NoError(b, err)
	r, err := createMetrics(b.Context(), receivertest.NewNopSettings(metadata.Type), cfg, next)
	require.NoError(b, err)
	s, err := newSampler(b.Context(), r.(*gpuReceiver), componenttest.NewNopHost())
	require.NoError(b, err)
	defer s.source.Close(b.Context())
	defer s.tracker.Close(b.Context())

	faults := []func(*sim.World){
		func(w *sim.World) { w.GPUs[0].Fault = sim.GPUIsLost },
		func(w *sim.World) { w.GPUs[2].Fault = sim.Hang },
		func(w *sim.World) { w.GPUs[1].Xids = append(w.GPUs[1].Xids, 79) },
		func(w *sim.World) { w.Generation++ },
	}
	const ticks, cycle = 100_000, 2000
	var jobs []*testkit.Job
	var early [3]float64
	now, answered := time.Now(), 0
	for tick := range ticks {
		if tick%20 == 0 {
			if jobs = append(jobs, host.Run("python3", "train.py").On(tick/20%4, 100, sim.Load{Utilization: 20})); len(jobs) > 8 {
				jobs[0].Exit()
				jobs = jobs[1:]
			}
		}
		switch tick % cycle {
		case 100:
			host.Change(faults[tick/cycle%len(faults)])
		case 300:
			host.Change(func(w *sim.World) { w.GPUs[0].Fault, w.GPUs[2].Fault = 0, 0 })
		}
		// The driver is reopened by the real clock.
		if tick%cycle >= 300 && len(s.listed[testkit.UUID(3)]) == 0 {
			time.Sleep(20 * time.Millisecond)
		}
		now = now.Add(cfg.CollectionInterval)
		readings := s.sample(b.Context(), device.Round{Now: now, Full: true}, 100*time.Millisecond)
		answered += min(len(s.listed[testkit.UUID(3)]), 1)
		if s.collect(b.Context(), now, readings); tick == 10*cycle-1 {
			early = footprint(b)
		}
	}
	require.Greater(b, answered, ticks*9/10, "the soak has read processes")
	late := footprint(b)
	for i, name := range []string{"heap-KiB", "threads", "files"} {
		b.ReportMetric(early[i], "early-"+name)
		b.ReportMetric(late[i], "late-"+name)
	}
}
