package trouble

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

func TestTroubleLastsUntilItIsResolved(t *testing.T) {
	var trouble Log
	printed := 0
	board := notice.NewBoard(trouble.Logger(func(pipeline.Warning) { printed++ }))
	board.Report(notice.Notice{Key: "nvml.lost/GPU 0", Problem: "GPU 0 is lost."})
	board.Report(notice.Notice{Key: "classify.stuck/GPU-b", Problem: "GPU-b is stuck."})
	board.Report(notice.Notice{Key: "process.long_label", Problem: "No matter for the page."})
	assert.Equal(t, 3, printed)

	s := &live.Snapshot{GPUs: []live.GPU{{Device: gpu.Device{ID: "GPU-b", Index: 1}}}, DriverFailed: true}
	shown := trouble.Explain(s)
	assert.Equal(t, []string{"GPU 1 is stuck."}, shown.Warnings)
	require.Len(t, shown.GPUs, 2)
	assert.Equal(t, "0 gpu_lost", shown.GPUs[0].Name()+" "+shown.GPUs[0].Health.Reason)

	board.Resolve("nvml.lost/GPU 0")
	board.Resolve("classify.stuck/GPU-b")
	shown = trouble.Explain(s)
	assert.Empty(t, shown.Problems())
	assert.Equal(t, s.GPUs, shown.GPUs)
}

func TestAGPUWithoutAUUIDCountsOnlyIfItMayBeSelected(t *testing.T) {
	s := &live.Snapshot{GPUs: []live.GPU{{Device: gpu.Device{ID: "GPU-b", Index: 1}}}}
	for entry, counts := range map[string]bool{"0": true, "GPU-a": true, "1": false, "GPU-b": false, "2": false} {
		trouble := Log{Selection: gpu.Selection{entry}}
		board := notice.NewBoard(trouble.Logger(func(pipeline.Warning) {}))
		board.Note(notice.Notice{Key: "nvml.late/GPU 0"})
		assert.Equal(t, counts, trouble.Awaits(trouble.Complete(s)), entry)
		board.Report(notice.Notice{Key: "nvml.reset/GPU 0"})
		assert.False(t, trouble.Awaits(trouble.Complete(s)), entry)
		assert.Equal(t, counts, trouble.Complete(s).GPUs[0].Health.Reason == "needs_reset", entry)
	}
}
