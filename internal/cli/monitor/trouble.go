// Package monitor holds what `gpuproc monitor` adds to the dashboard of a collector:
// the warnings of its own pipeline, and the choice of a host or a job.
package monitor

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// The keys of notices about a GPU that does not answer end in its UUID, or in "GPU 3" if it has never given one.
const lostKey, hungKey = "nvml.lost/", "nvml.hung/"

// shownKeys begin the keys of the notices that the page shows: faults that are resolved when they pass, or that last.
var shownKeys = []string{
	"nvml.open/", lostKey, hungKey, "nvml.reset/", "nvml.forbidden/", "dcgm", "gpu.not_found/", "classify.stuck/",
	"allocation.stray_process", "allocation.outsider", "receiver.stuck", "feed.",
}

const maxOpen = 64

// Trouble keeps the warnings of a pipeline until they are resolved. It is safe for concurrent use.
type Trouble struct {
	mu   sync.Mutex
	open map[string]string
}

// Logger returns the logger for the pipeline, which also hands each warning to warn.
func (t *Trouble) Logger(warn func(pipeline.Warning)) *zap.Logger {
	log := pipeline.Logger(func(w pipeline.Warning) {
		t.report(w)
		warn(w)
	})
	return zap.New(resolvingCore{log.Core(), t})
}

// resolvingCore is a notice.Resolver.
type resolvingCore struct {
	zapcore.Core
	trouble *Trouble
}

func (c resolvingCore) With([]zapcore.Field) zapcore.Core { return c }

func (c resolvingCore) Resolve(key string) {
	c.trouble.mu.Lock()
	defer c.trouble.mu.Unlock()
	delete(c.trouble.open, key)
}

func (t *Trouble) report(w pipeline.Warning) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[string]string{}
	}
	if len(t.open) < maxOpen && slices.ContainsFunc(shownKeys, func(prefix string) bool { return strings.HasPrefix(w.Key, prefix) }) {
		t.open[w.Key] = w.Text
	}
}

// Open returns the warnings that have not been resolved.
func (t *Trouble) Open() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Values(t.open))
}

// Explain returns a snapshot of this host with the GPUs that failed before they gave a UUID, and the warnings in words of the page.
func (t *Trouble) Explain(s *live.Snapshot) (*live.Snapshot, []string) {
	explained := *s
	explained.DriverFailed = false // the warnings say how, and whether it still does
	if unnamed := t.unnamedGPUs(s); len(unnamed) > 0 {
		explained.GPUs = slices.Concat(s.GPUs, unnamed)
		slices.SortFunc(explained.GPUs, func(a, b live.GPU) int { return gpu.Compare(&a.Device, &b.Device) })
	}
	problems := t.Open()
	for i := range problems {
		for k := range slices.Backward(s.GPUs) { // an instance's ID begins with its GPU's
			problems[i] = strings.ReplaceAll(problems[i], s.GPUs[k].ID, "GPU "+s.GPUs[k].Name())
		}
	}
	return &explained, problems
}

func (t *Trouble) unnamedGPUs(s *live.Snapshot) (unnamed []live.GPU) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key := range t.open {
		kind, index, _ := strings.Cut(key, "GPU ")
		device, ok := gpu.Named(index)
		sameIndex := func(g live.GPU) bool { return g.Index == device.Index }
		if ok && (kind == lostKey || kind == hungKey) && !slices.ContainsFunc(s.GPUs, sameIndex) && !slices.ContainsFunc(unnamed, sameIndex) {
			g := live.GPU{Device: device, At: s.At, Fresh: true}
			g.SetStatus(gpu.StatusFailed)
			g.Health = classify.Assess(&g.Values, classify.Limits{}, classify.History{})
			unnamed = append(unnamed, g)
		}
	}
	return unnamed
}
