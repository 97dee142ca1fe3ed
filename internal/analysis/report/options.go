package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Options say which run a report is about.
type Options struct {
	Selector
	// From and To are zero for where the data begins and ends.
	From, To time.Time
	Stages   []Stage
	// Own holds the PIDs of a watched command and its descendants.
	Own map[string]bool
	// ExitStatus is that of a watched command, as a shell gives it. It is nil without one.
	ExitStatus *int
	// Price is money per GPU-hour, or 0.
	Price float64
	// AsJob makes it the report of a job, also if that serves a model.
	AsJob bool
	// Held is set by a caller that knows a job to have held its GPUs for longer than the data shows.
	Held timerange.Window
	// JustWatched says that the run cannot be read again, so a choice that fits nothing must not cost the report.
	JustWatched bool
	// NoStacks keeps a watch from sampling Python stacks, and a report from using those of a recording.
	NoStacks bool
	// Evidence is set by a caller that has read the judge's series from a server itself.
	Evidence *judge.Job

	// runs are what Read has found. In resolved options, run is the one that is meant, or an empty one.
	runs []*watchedRun
	run  *watchedRun
	// headless says that a run has ended whose start the data lacks.
	headless bool
}

// Selector chooses an engine or a job. What is set must all hold.
type Selector struct {
	// Address and Port are an engine's. An empty address is any.
	Address, Port  string
	Pod, Job, Host string
	GPUs           gpu.Selection
	// PIDs choose processes, with the descendants that a watch has seen.
	PIDs []string
}

// Stage is a part of the run.
type Stage struct {
	Name  string
	edges [2]edge
}

// edge is a time, or with a zero one a distance from the run's beginning.
type edge struct {
	at    time.Time
	after time.Duration
}

// ParseTime reads a time as RFC 3339, as local time, as seconds since 1970, or as a distance before now.
func ParseTime(text string, now time.Time) (time.Time, error) {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds >= 1e8 && seconds < 9e9 {
		return time.UnixMicro(int64(math.Round(seconds * 1e6))), nil
	}
	if ago, err := time.ParseDuration(strings.TrimPrefix(text, "now")); (err == nil && ago < 0) || text == "now" {
		return now.Add(ago), nil
	}
	if distance, isBefore := strings.CutPrefix(strings.TrimPrefix(text, "now"), "-"); isBefore {
		ago, err := model.ParseDuration(distance)
		if err == nil && ago > 0 { // it knows days and weeks
			return now.Add(-time.Duration(ago)), nil
		}
	}
	spelt := strings.Replace(strings.ReplaceAll(strings.ToUpper(strings.TrimSpace(text)), "/", "-"), " ", "T", 1)
	for _, layout := range []string{
		"2006-1-2T15:04:05Z07:00", "2006-1-2T15:04:05Z0700", "2006-1-2T15:04Z07:00", "2006-1-2T15:04:05", "2006-1-2T15:04", "2006-1-2", "2006-1",
	} {
		if t, err := time.ParseInLocation(layout, spelt, time.Local); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is no time; use such as 2026-03-01T12:00:00Z, 2026-03-01, 2026-03, 1772366400, -10m or -7d", text)
}

// ParseStage reads NAME=START..END.
func ParseStage(text string, now time.Time) (s Stage, err error) {
	name, span, named := strings.Cut(text, "=")
	start, end, spans := strings.Cut(span, "..")
	s.Name = name
	if !named || !spans || name == "" {
		return s, fmt.Errorf("%q is not NAME=START..END; use such as warm=0s..30s, or two times", text)
	}
	for i, word := range []string{start, end} {
		if after, err := time.ParseDuration(word); err == nil && after >= 0 {
			s.edges[i].after = after
			continue
		}
		s.edges[i].at, err = ParseTime(word, now)
		if err != nil {
			return s, fmt.Errorf("%w, or a distance from the run's start such as 30s", err)
		}
	}
	if s.edges[0].at.IsZero() == s.edges[1].at.IsZero() && s.window(0).Length() == 0 {
		return s, fmt.Errorf("%q does not end after it starts; swap its two times", text)
	}
	return s, nil
}

func (s *Stage) window(origin float64) timerange.Window {
	at := func(e edge) float64 {
		if e.at.IsZero() {
			return origin + e.after.Seconds()
		}
		return timerange.Seconds(e.at)
	}
	return timerange.Window{From: at(s.edges[0]), To: at(s.edges[1])}
}

// window returns the run, given when the data begins.
func (o *Options) window(first float64) timerange.Window {
	w := timerange.Window{From: first, To: timerange.Always.To}
	if !o.From.IsZero() {
		w.From = timerange.Seconds(o.From)
	}
	if !o.To.IsZero() {
		w.To = timerange.Seconds(o.To)
	}
	return w
}

// Metrics lists what a report reads: some of the gpuproc receiver's and the processor's, and all of engines and payloads.
var Metrics = slices.Concat(evidence.Metrics, []*schema.Metric{
	schema.HWEnergy, schema.GPUWorkloadTime, schema.GPUFLOPUtilization, schema.ProcessGPUMemoryPeak,
}, slices.DeleteFunc(slices.Clone(schema.All[:]), func(m *schema.Metric) bool {
	return m.Component == schema.HWPower.Component || m.Component == schema.GPUHealth.Component
}))

// NewData returns data that keeps the run and its stages exact.
func (o *Options) NewData() *timerange.Data {
	data := timerange.New(Metrics, func(first float64) (run timerange.Window, edges []float64) {
		all := o.resolved()
		run = all.window(first)
		for _, stage := range slices.Concat(o.Stages, all.run.stages) {
			w := stage.window(run.From)
			edges = append(edges, w.From, w.To)
		}
		return run, edges
	})
	data.Kin = o.kin
	return data
}

// kin keeps the exited processes of a watched command, and of the chosen ones, from being added up with others.
func (o *Options) kin(s *timerange.Series) string {
	const maxDepth = 64
	var parents map[string]string
	if len(o.runs) > 0 {
		parents = o.runs[len(o.runs)-1].parents
	}
	process := s.Get(pid)
	for depth := 0; depth < maxDepth && !slices.Contains(o.PIDs, process) && parents[process] != "" && parents[process] != "0"; depth++ {
		process = parents[process]
	}
	if parents[process] == "" && !slices.Contains(o.PIDs, process) {
		return ""
	}
	return process
}
