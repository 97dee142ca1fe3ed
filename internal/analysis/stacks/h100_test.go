package stacks

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// realRun is the steady part of a job on an H100: py-spy's samples at 25 Hz, which have no states, of the main thread
// and of one that loads for it, and the driver's graphics activity in percent.
type realRun struct {
	Start, End float64
	Frames     []stack.Frame
	Threads    [][][]int
	Graphics   []float64
}

func (r *realRun) thread(of, at int) (t stack.Thread) {
	for _, i := range r.Threads[of][at] {
		f := r.Frames[i]
		if strings.Contains(f.File, "/") {
			f.File = "/usr/lib/" + f.File
		}
		t.Frames = append(t.Frames, f)
	}
	return t
}

func (r *realRun) costs() []Cost {
	w := NewWriter()
	for i := range r.Threads[0] {
		trainer, helper := w.See(r.thread(0, i), false), Stack{}
		if len(r.Threads) > 1 && trainer.Waits() {
			if seen := w.See(r.thread(1, i), true); seen.Serves(trainer) > 0 {
				helper = seen
			}
		}
		w.Add(time.UnixMilli(int64(r.Start*1000)+int64(40*i)), 1, trainer, helper, 0)
	}
	// A read that failed left no sample, so their times are not known, and the run is taken as one step.
	g := GPU{PIDs: []int{1}, Idle: []float64{0}}
	for _, percent := range r.Graphics {
		g.Idle[0] += (1 - percent/100) / float64(len(r.Graphics))
	}
	return costsOf(samplesOf(w), []float64{r.Start, r.End}, g)
}

func TestTheStacksOfRealJobsOnAnH100(t *testing.T) {
	file, err := os.Open("testdata/h100.json.gz")
	require.NoError(t, err)
	defer file.Close()
	content, err := gzip.NewReader(file)
	require.NoError(t, err)
	var runs map[string]*realRun
	require.NoError(t, json.NewDecoder(content).Decode(&runs))

	// The shares are what each job measured of itself. The copy's is the time without graphics activity.
	for name, want := range map[string]struct {
		source string
		part   Part
		share  float64
	}{
		"checkpoints":       {"torch.save(", Checkpoint, 0.629},
		"copy-pageable":     {"device.copy_(host", Transfer, 0.99},
		"loader-0-workers":  {"Image.open(", DataLoading, 0.947},
		"loader-2-workers":  {"next(batches)", DataLoading, 0.892},
		"loader-14-workers": {"next(batches)", DataLoading, 0.25},
		"loader-4-cores":    {"next(batches)", DataLoading, 0.474},
		"loader-remote":     {"next(batches)", DataLoading, 0.86},
		"loader-threads":    {"Image.open(", DataLoading, 0.855},
		"metric-on-cpu":     {"sum(a * a", Host, 0.599},
	} {
		run := runs[name]
		costs, length := run.costs(), run.End-run.Start
		first, _ := costliest(costs)
		seconds := 0.0
		for _, c := range costs {
			if c.Part == want.part && !c.Launches {
				seconds += c.Seconds
			}
		}
		assert.Contains(t, first.Line.Source, want.source, name)
		assert.Equal(t, want.part, first.Part, name)
		assert.InDelta(t, want.share, seconds/length, 0.08, name)
	}
	// Up to 98% of their samples are at the line that waits for the GPU.
	for _, name := range []string{
		"gpt-bf16", "gpt-fp32", "gpt-fp32-fixed", "jax-mlp", "matvec", "mlp-small-graph", "resnet-resident", "copy-pinned",
	} {
		_, seconds := costliest(runs[name].costs())
		assert.Less(t, seconds, 0.05*(runs[name].End-runs[name].Start), name)
	}
	for _, name := range []string{"mlp-small", "generate-1"} {
		first, _ := costliest(runs[name].costs())
		assert.True(t, first.Launches, name)
	}
}
