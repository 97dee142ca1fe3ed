package render

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/google/pprof/profile"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// Profile writes the stacks, weighted by lost GPU time, in pprof's format, which speedscope reads too.
func Profile(w io.Writer, r *report.Report) error {
	p := &profile.Profile{
		SampleType: []*profile.ValueType{{Type: "lost_gpu_time", Unit: "nanoseconds"}},
		Mapping:    []*profile.Mapping{{ID: 1, File: "python", HasFunctions: true, HasFilenames: true, HasLineNumbers: true}},
	}
	if !r.From.IsZero() {
		p.TimeNanos, p.DurationNanos = r.From.UnixNano(), int64(r.To.Sub(r.From))
	}
	if r.Simulated {
		p.Comments = []string{"The GPUs are SIMULATED."}
	}
	functions, locations := map[[2]string]*profile.Function{}, map[stack.Frame]*profile.Location{}
	for _, c := range r.Costs {
		sample := &profile.Sample{Value: []int64{int64(c.Seconds * 1e9)}, Label: map[string][]string{"part": {string(c.Part)}}}
		if rank := r.Ranks[c.PID]; rank != nil {
			sample.Label["rank"] = []string{fmt.Sprint(*rank)}
		}
		for _, f := range slices.Backward(c.Frames) {
			key := [2]string{f.File, f.Function}
			if functions[key] == nil {
				functions[key] = &profile.Function{ID: uint64(len(functions) + 1), Name: f.Function, Filename: f.File}
				p.Function = append(p.Function, functions[key])
			}
			if locations[f] == nil {
				line := []profile.Line{{Function: functions[key], Line: int64(f.Line)}}
				locations[f] = &profile.Location{ID: uint64(len(locations) + 1), Mapping: p.Mapping[0], Line: line}
				p.Location = append(p.Location, locations[f])
			}
			sample.Location = append(sample.Location, locations[f])
		}
		p.Sample = append(p.Sample, sample)
	}
	return p.Write(w)
}

// flame is a box of a flame graph, with the calls under it.
type flame struct {
	Name, Tip, Class string
	// Width is in percent of its caller's.
	Width float64
	Calls []*flame

	frame   stack.Frame
	seconds float64
}

// flameGraph has a root for each part of the lost time.
func flameGraph(r *report.Report) []*flame {
	root := &flame{}
	for _, c := range r.Costs {
		box := root
		root.seconds += c.Seconds
		for _, f := range slices.Concat([]stack.Frame{{Function: partLabel(string(c.Part))}}, c.Outline) {
			at := slices.IndexFunc(box.Calls, func(call *flame) bool { return call.frame == f })
			if at < 0 {
				at, box.Calls = len(box.Calls), append(box.Calls, &flame{frame: f, Class: string(c.Part)})
			}
			box = box.Calls[at]
			box.seconds += c.Seconds
		}
	}
	const narrowest = 0.004
	root.finish(narrowest * root.seconds)
	return root.Calls
}

func (f *flame) finish(leastSeconds float64) {
	f.Calls = slices.DeleteFunc(f.Calls, func(call *flame) bool { return call.seconds < leastSeconds })
	slices.SortStableFunc(f.Calls, func(a, b *flame) int { return cmp.Compare(b.seconds, a.seconds) })
	for _, call := range f.Calls {
		call.Width, call.Name = math.Floor(1e4*call.seconds/f.seconds)/100, call.frame.Function
		if call.frame.Line > 0 {
			call.Name = call.frame.Where()
		}
		call.Tip = fmt.Sprintf("%s: %s GPU-seconds\n%s\n%s", call.Name, significant(call.seconds), call.frame.File, call.frame.Source)
		call.finish(leastSeconds)
	}
}
