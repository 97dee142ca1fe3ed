package report

import (
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Phase is a part of an engine's start-up. Its edges are estimated from what the engine used.
type Phase struct {
	Name string `json:"name"`
	// Seconds is nil for a phase that did not show.
	Seconds  *float64 `json:"seconds,omitempty"`
	Resource string   `json:"limited_by,omitempty"`
	Evidence string   `json:"evidence"`
}

const (
	// Rates under these are no reading of weights and no copy, in bytes per second.
	leastRead, leastCopy = 20 << 20, 100 << 20
	// launchSlack allows for the kernel's boot time, which is in whole seconds.
	launchSlack = 2
)

// addStartup adds the phases of an engine that started during the run, or a note if its launch was not seen.
func (s *target) addStartup(report *Report, serving timerange.Window) {
	r := s.resources()
	ready := s.ofEngine(schema.InferenceStatus).With(schema.AttrInferenceState, "up").Span().From
	launch := r.cpu.Span().From
	for _, p := range r.cpu {
		if p.Started > 0 {
			launch = min(launch, p.Started)
		}
	}
	starting := s.data.Of(schema.InferenceStatus).Where(alike(s.engine, host, schema.AttrServerPort)).
		With(schema.AttrInferenceState, "loading", "down")
	if starting.Span().From >= ready || ready > s.run.To || ready <= s.run.From {
		return
	}
	// Without start times, as in a Prometheus, a process is new only if there was data before it. It may have run unseen for a while.
	hasStartTime := len(r.cpu) > 0 && r.cpu[0].Started > 0
	isNew := len(r.cpu) > 0 && (hasStartTime || launch > s.data.Span.From+launchSlack) && launch >= s.run.From-launchSlack
	if !isNew || !hasStartTime {
		report.Notes = append(report.Notes, noteOver(NoteLaunchUnseen, timerange.Window{From: s.run.From, To: ready},
			"The engine became ready at %s, but its launch was not seen, so the length of its start-up is not known.", clockTime(ready)))
	}
	if !isNew {
		return
	}
	whole := timerange.Window{From: max(launch, s.run.From), To: ready}
	reads, copies := burst(whole, r.reading, leastRead), burst(whole, r.toGPU.Rate, leastCopy)
	edge := whole.From
	next := func(name string, end float64, missing string) Phase {
		w := timerange.Window{From: edge, To: min(end, ready)}
		if w.Length() == 0 {
			return Phase{Name: name, Evidence: missing}
		}
		edge = w.To
		return r.phase(name, w)
	}
	importsEnd := min(reads.From, copies.From)
	if importsEnd > ready {
		importsEnd = r.memory.Span().From
	}
	// What a process used before it was first read is known only as a whole.
	if seen := r.cpu.Measured(whole); len(seen) > 0 {
		importsEnd = max(importsEnd, seen[0].From)
	}
	phases := []Phase{
		next("imports", importsEnd, "too short to see"),
		next("reading weights", reads.To, "no burst of reads was seen, as with weights mapped from the page cache"),
		next("copy to GPU", copies.To, "no PCIe burst outlasted the reading, as when weights are copied while they are read"),
		next("warm-up", ready, "too short to see"),
	}
	evidence := fmt.Sprintf("it answers %s after its launch", unit.Seconds(opt.Some(whole.Length())))
	if !hasStartTime {
		phases[0] = Phase{Name: "imports", Evidence: "the launch was not seen"}
		evidence = fmt.Sprintf("it answers %s after it was first seen", unit.Seconds(opt.Some(whole.Length())))
	}
	// Any phase may have begun or ended in a gap, and the engine may have been ready before the gap's end.
	if s.gaps().Overlap(whole) {
		for i := range phases {
			phases[i] = Phase{Name: phases[i].Name, Evidence: "the data has a gap in the start-up"}
		}
		if s.isSeenLate(ready) {
			evidence = "it became ready in that gap"
		}
	}
	phases = append(phases, Phase{Name: "ready", Seconds: new(max(serving.From-ready, 0)), Resource: "requests", Evidence: evidence})
	report.Startup = phases
}

// burst returns the stretch that holds most of a traffic: from the first bin to
// the last with a good part of the highest rate. It is empty if that is under least.
func burst(w timerange.Window, rate func(timerange.Window) timerange.Measure, least float64) timerange.Window {
	bins := w.Bins(min(int(2*w.Length())+1, 240))
	rates := make([]float64, len(bins))
	for i, bin := range bins {
		rates[i] = rate(bin).Value
	}
	found := timerange.Window{From: timerange.Always.To, To: timerange.Always.From}
	for i, bin := range bins {
		if highest := slices.Max(rates); highest >= least && rates[i] >= 0.4*highest {
			found = timerange.Window{From: min(found.From, bin.From), To: bin.To}
		}
	}
	return found
}

func (r *resources) phase(name string, w timerange.Window) Phase {
	cpu, read, toGPU, busy := r.cpu.Rate(w).Float, r.reading(w).Float, r.toGPU.Rate(w).Float, r.busy.Mean(w).Float
	_, waiting := busiest(r.waits, w)
	p := Phase{Name: name, Seconds: new(w.Length()), Resource: "unknown", Evidence: fmt.Sprintf("%s cores, reads %s, PCIe %s, GPU %s",
		unit.Number(cpu, 2, ""), unit.Rate(read), unit.Rate(toGPU), unit.Percent(busy))}
	switch {
	case waiting.AtLeast(0.5):
		p.Resource = "disk"
	case toGPU.AtLeast(1e9):
		p.Resource = "PCIe"
	case busy.AtLeast(0.6):
		p.Resource = "GPU"
	case read.AtLeast(leastRead) && !cpu.AtLeast(0.8):
		p.Resource = "disk"
	case cpu.AtLeast(0.3):
		p.Resource = "CPU"
	}
	return p
}
