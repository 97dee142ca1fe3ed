package gpuprocreceiver

import (
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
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
func footprint(tb testing.TB) [3]float64 {
	tb.Helper()
	runtime.GC()
	runtime.GC() // pools take two
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	self, err := procfs.NewProc(os.Getpid())
	require.NoError(tb, err)
	stat, err := self.Stat()
	require.NoError(tb, err)
	files, err := self.FileDescriptorsLen()
	require.NoError(tb, err)
	return [3]float64{float64(memory.HeapAlloc) / 1024, float64(stat.NumThreads), float64(files)}
}

func TestMemoryThreadsAndFilesStayBounded(t *testing.T) {
	if testing.Short() {
		soak(t, 6, 200)
	} else {
		soak(t, 8, 400)
	}
}

func BenchmarkSoak(b *testing.B) {
	early, late := soak(b, 50, 2000)
	for i, name := range []string{"heap-KiB", "threads", "files"} {
		b.ReportMetric(early[i], "early-"+name)
		b.ReportMetric(late[i], "late-"+name)
	}
}

// soak runs cycles of ticks without waiting between them, on a clock that steps by 200 ms. A process is replaced every
// 20 ticks, and each cycle brings a lost GPU, a hung one, an Xid or a reloaded driver. It returns the footprints
// after each fault has come once and at the end, and fails if the second has grown past its bounds.
func soak(tb testing.TB, cycles, cycle int) (early, late [3]float64) {
	tb.Helper()
	host := testkit.NewHost(tb, "h100", "h100", "a100", "a100")
	for _, variable := range host.Env() {
		testkit.Setenv(tb, variable)
	}
	cfg := createDefaultConfig().(*Config)
	cfg.Backend, cfg.NVML.LibraryPath, cfg.CollectionInterval = BackendNVML, host.Library, 200*time.Millisecond
	classifiers := gpuclassifyprocessor.NewFactory()
	settings := processortest.NewNopSettings(classifiers.Type())
	next, err := classifiers.CreateMetrics(tb.Context(), settings, classifiers.CreateDefaultConfig(), consumertest.NewNop())
	require.NoError(tb, err)
	r, err := createMetrics(tb.Context(), receivertest.NewNopSettings(metadata.Type), cfg, next)
	require.NoError(tb, err)
	s, err := newSampler(tb.Context(), r.(*gpuReceiver), componenttest.NewNopHost())
	require.NoError(tb, err)
	defer s.source.Close(tb.Context())
	defer s.tracker.Close(tb.Context())

	faults := []func(*sim.World){
		func(w *sim.World) { w.GPUs[0].Fault = sim.GPUIsLost },
		func(w *sim.World) { w.GPUs[2].Fault = sim.Hang },
		func(w *sim.World) { w.GPUs[1].Xids = append(w.GPUs[1].Xids, 79) },
		func(w *sim.World) { w.Generation++ },
	}
	ticks := cycles * cycle
	var jobs []*testkit.Job
	now, answered := time.Now(), 0
	step := func() {
		now = now.Add(cfg.CollectionInterval)
		s.collect(tb.Context(), now, s.sample(tb.Context(), device.Round{Now: now, Full: true}, 100*time.Millisecond))
	}
	// A tracked process has open files, so two footprints compare only when every GPU has recovered and lists its two.
	settledFootprint := func() [3]float64 {
		testkit.Eventually(tb, "every process", func() bool {
			step()
			return !slices.ContainsFunc([]int{0, 1, 2, 3}, func(gpu int) bool { return len(s.listed[testkit.UUID(gpu)].processes) != 2 })
		})
		return footprint(tb)
	}
	for tick := range ticks {
		if tick%20 == 0 {
			jobs = append(jobs, host.Run("python3", "train.py").On(tick/20%4, 100, sim.Load{Utilization: 20}))
			if len(jobs) > 8 {
				jobs[0].Exit()
				jobs = jobs[1:]
			}
		}
		switch tick % cycle {
		case 20:
			host.Change(faults[tick/cycle%len(faults)])
		case 50:
			host.Change(func(w *sim.World) { w.GPUs[0].Fault, w.GPUs[2].Fault = 0, 0 })
		}
		// The driver is reopened by the real clock.
		if tick%cycle >= 50 && len(s.listed[testkit.UUID(3)].processes) == 0 {
			time.Sleep(20 * time.Millisecond)
		}
		step()
		answered += min(len(s.listed[testkit.UUID(3)].processes), 1)
		if tick == len(faults)*cycle-1 {
			early = settledFootprint()
		}
	}
	require.Greater(tb, answered, ticks/2, "the soak has read processes")
	late = settledFootprint()
	tb.Logf("heap in KiB, threads and files: %.0f, then %.0f", early, late)
	// The simulator keeps a record of every process that it has started, in this same heap.
	assert.Less(tb, late[0], early[0]+128+float64(ticks/50), "live heap in KiB")
	assert.LessOrEqual(tb, late[1], early[1]+float64(8+runtime.GOMAXPROCS(0)), "threads")
	assert.LessOrEqual(tb, late[2], early[2]+8, "open files")
	return early, late
}
