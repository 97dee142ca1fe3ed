// Package trouble keeps the notices of a pipeline in this process, which say what no metric can:
// that a GPU has failed before it gave its UUID, or is still awaited.
package trouble

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// The keys of notices about a GPU end in its UUID, or in "GPU 3" if it has never given one. A lateKey always ends in the index.
const (
	lostKey, hungKey, resetKey = "nvml.lost/", "nvml.hung/", "nvml.reset/"
	lateKey                    = "nvml.late/"
	noDriverKey                = "nvml.open/"
	unreachableKey             = "feed.unreachable"
)

var (
	// shownKeys begin the keys of the warnings that the views show: faults that are resolved when they pass, or that last.
	// Those on a GPU's health are not among them, since the snapshot has its present.
	shownKeys = []string{
		noDriverKey, "nvml.forbidden/", "dcgm", "gpu.not_found/", "classify.stuck/",
		"allocation.stray_process", "allocation.outsider", "receiver.stuck", "feed.",
	}
	// stateKeys begin the keys that say something of the GPUs, at any level. The GPUs bound their number.
	stateKeys = []string{lostKey, hungKey, resetKey, lateKey}
)

const maxOpen = 64

// Log keeps the notices of a pipeline until they are resolved. It is safe for concurrent use.
type Log struct {
	// Selection is the GPUs that the pipeline reads.
	Selection gpu.Selection

	mu     sync.Mutex
	open   map[string]string
	states map[string]bool
}

// Logger returns the logger for the pipeline, which also hands each warning to warn.
func (l *Log) Logger(warn func(pipeline.Warning)) *zap.Logger {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open, l.states = map[string]string{}, map[string]bool{}
	log := pipeline.Logger(func(w pipeline.Warning) {
		l.report(w)
		warn(w)
	})
	return zap.New(core{zapcore.DebugLevel, log.Core(), l})
}

// core is a notice.Resolver that sees the notices of all levels.
type core struct {
	zapcore.LevelEnabler
	warnings zapcore.Core
	log      *Log
}

func (c core) With([]zapcore.Field) zapcore.Core { return c }

func (c core) Sync() error { return nil }

func (c core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return c.warnings.Check(entry, checked.AddCore(entry, c))
}

func (c core) Write(_ zapcore.Entry, fields []zapcore.Field) error {
	if n, _ := notice.Of(fields); beginsWithAny(n.Key, stateKeys) {
		c.log.mu.Lock()
		defer c.log.mu.Unlock()
		c.log.states[n.Key] = true
	}
	return nil
}

func (c core) Resolve(key string) {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	delete(c.log.open, key)
	delete(c.log.states, key)
}

func beginsWithAny(key string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

func (l *Log) report(w pipeline.Warning) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.open) < maxOpen && beginsWithAny(w.Key, shownKeys) {
		l.open[w.Key] = w.Text
	}
}

// Open returns the warnings that have not been resolved.
func (l *Log) Open() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Values(l.open))
}

// Down reports whether the feed's server cannot be reached.
func (l *Log) Down() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.open[unreachableKey] != ""
}

// Explain returns a complete snapshot of this host with the open warnings, in which GPUs have their short names.
func (l *Log) Explain(s *live.Snapshot) *live.Snapshot {
	explained := *l.Complete(s)
	explained.Warnings = l.Open()
	for i := range explained.Warnings {
		for k := range slices.Backward(s.GPUs) { // an instance's ID begins with its GPU's
			explained.Warnings[i] = strings.ReplaceAll(explained.Warnings[i], s.GPUs[k].ID, "GPU "+s.GPUs[k].Name())
		}
	}
	return &explained
}
