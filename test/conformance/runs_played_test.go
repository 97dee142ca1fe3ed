//go:build conformance

package conformance

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// models has a card with profiling counters and one without.
var models = []string{"h100", "a100"}

// play loops each rank's timeline on a GPU of its own, and watches the job for a time.
// GPUPROC_KEEP names a directory in which the recording stays.
func play(t *testing.T, model string, ranks map[int]*timeline, length time.Duration) verdict {
	t.Helper()
	host := testkit.NewHost(t, slices.Repeat([]string{model}, len(ranks))...)
	host.Change(func(w *sim.World) { w.Real = true })
	launcher := host.Run("torchrun", "train.py")
	order := slices.Sorted(maps.Keys(ranks))
	pids := make([]int, len(order))
	for gpu, rank := range order {
		env := []string{fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", slices.Max(order)+1)}
		job, err := launcher.SpawnWith(env, []string{"python3", "train.py"})
		require.NoError(t, err)
		pids[gpu] = job.PID
		host.Change(func(w *sim.World) { w.GPUs[gpu].Place(sim.Process{PID: job.PID, Memory: 40 * sim.GiB}) })
	}

	ctx, cancel := context.WithCancel(t.Context())
	var looping sync.WaitGroup
	defer looping.Wait()
	defer cancel()
	began := time.Now()
	for gpu, rank := range order {
		looping.Go(func() { host.Loop(ctx, gpu, pids[gpu], began, ranks[rank].period, ranks[rank].kernels) })
	}
	args := []string{"--discover=false", "--pid", launcher.ID, "--duration", length.String()}
	if dir := os.Getenv("GPUPROC_KEEP"); dir != "" {
		args = append(args, "--record", filepath.Join(dir, filepath.Base(t.Name())+".jsonl"))
	}
	return judged(t, host, args...)
}

// atOnce runs subtests that mostly wait, beyond go test's limit of one per core.
func atOnce(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}

func TestRunsPlayedFromKernelTimelines(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for name, idle := range map[string]float64{
		"hta-v100-busy": 2.6, "resnet50-workers0": 44.0, "resnet50-workers4": 27.6, "resnet-slow-loader": 67.4,
		"hta-a100-8ranks": 16.5, "hta-a100-ddp-host-bound": 76.4, "bert-small-launch-bound": 93.0,
		"dlrm-8ranks": 57.4, // the mean of its ranks, which are idle for 38 to 79%
	} {
		for _, model := range models {
			tests[name+"-"+model] = func(t *testing.T) {
				ranks := readTrace(t, name)
				// A whole number of periods has the trace's shares, wherever it begins.
				period := ranks[slices.Min(slices.Collect(maps.Keys(ranks)))].period
				v := play(t, model, ranks, (20*time.Second/period+1)*period)
				assert.InDelta(t, 100-idle, v.share("compute", "communication", "transfer"), 5, "busy")
				assert.InDelta(t, idle, v.share("data_loading", "checkpoint", "host", "startup", "idle"), 5, "idle")
			}
		}
	}
	atOnce(t, tests)
}

func TestRunsOfManyRanks(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	// One of AR's steps, five of SE's, and 21 of ST's.
	const length = 46500 * time.Millisecond
	for _, name := range []string{"AR", "SE", "ST"} {
		for _, model := range models {
			tests["bytedance-"+name+"-"+model] = func(t *testing.T) {
				limit := play(t, model, readOperations(t, name), length).Limit
				if name != "AR" {
					assert.Equal(t, "communication", limit.Cause)
					assert.Nil(t, limit.Culprit, "no single GPU is at fault")
					return
				}
				require.Equal(t, "lagging_gpu", limit.Cause)
				require.NotNil(t, limit.Culprit)
				assert.Equal(t, new(0), limit.Culprit.Rank)
				require.NotNil(t, limit.Speedup)
				assert.InDelta(t, 2, *limit.Speedup, 0.5, "a step took about twice the ideal")
			}
		}
	}
	atOnce(t, tests)
}
