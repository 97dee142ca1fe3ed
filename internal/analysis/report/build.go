package report

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Source says where a report's data came from.
type Source struct {
	Name string
	// Notes are the warnings from reading it. One of the kind NotePartialAnswer makes every value partial.
	Notes  []Note
	Doubts Doubts
	// Lag is the most seconds by which an engine's values are older than their samples, as when a server scrapes a collector.
	Lag float64
}

// Build works out the report of a run.
func Build(data *timerange.Data, o *Options, source Source) (*Report, error) {
	err := o.checkOneWatchedRun(data)
	if err != nil {
		return nil, err
	}
	given := o
	o = o.resolved()
	asked := o.window(data.Span.From)
	run, notes, err := o.findWindow(data, asked)
	if err != nil {
		return nil, err
	}
	s, err := choose(data, run, o)
	if err != nil {
		return nil, err
	}
	s.watched, s.marks, s.price = o.Own != nil && len(o.PIDs) == 0, o.run, o.Price
	s.trust, s.lag = timerange.Whole, source.Lag
	s.trust.Partial = slices.ContainsFunc(source.Notes, func(n Note) bool { return n.Kind == NotePartialAnswer }) ||
		len(notes) > 0 || (o.From.IsZero() && len(data.LeftOut()) > 0) || data.Dropped || o.isCutShort(given)
	if len(notes) > 0 {
		asked = run
	}

	r := &Report{Format: format, Version: version, Source: text.Clean(source.Name), Simulated: isSimulated(data)}
	r.ExitStatus, r.Price = o.ExitStatus, o.Price
	r.Notes = slices.Concat(s.commandNotes(o), s.notes, source.Notes, notes, s.dataNotes(asked), s.marks.progressNotes())
	// active is a job's held time, or an engine's without start-up and without the time before and after the load.
	// bounds is all of the time that is the target's.
	var active timerange.Window
	var load activeTime
	bounds := run
	if s.engine != nil {
		s.accountForEngine(asked)
		r.Engine, r.Notes = s.describeEngine(), slices.Concat(r.Notes, s.engineNotes(), s.timeNotes())
		load = s.activeTime(run)
		active = load.Window
		r.Start = timerange.Time(asked.From)
		s.addStartup(r, active)
		r.Pipeline, r.Transfers = s.omniStages(active), s.omniTransfers(active)
	} else {
		active = cmp.Or(o.Held, s.heldWindow(asked))
		bounds, r.Start = active, timerange.Time(active.From)
		r.Notes = append(r.Notes, s.partNotes(asked, given)...)
	}
	r.Period = s.period("", run, active)
	load.markRates(&r.Period)
	if s.engine != nil {
		active = s.held
	}
	r.Notes = append(r.Notes, s.counterNotes(active)...)
	s.addStages(r, o.Stages, bounds)
	r.GPUs, r.Processes, r.Plots = s.gpuRows(active), s.processRows(), s.plots(bounds)
	s.addMemory(r, active)
	if s.engine == nil {
		r.Job = s.describeJob(r.Processes)
		s.addVerdict(r, active, o)
		r.Stages = s.marks.markCutStages(addUpStages(r.Stages))
		r.Notes = append(r.Notes, s.stackNotes()...)
	}
	if s.engine != nil {
		s.addEngineVerdict(r, o)
	}
	s.addPayloads(r, &o.Selector)
	r.addSweep()
	r.explainPartialValues()
	r.markDoubts(source.Doubts)
	return r, nil
}

// findWindow returns the part of the data that the report is about.
func (o *Options) findWindow(data *timerange.Data, asked timerange.Window) (timerange.Window, []Note, error) {
	run := asked.Within(data.Span)
	switch {
	case data.Span.Length() == 0 && len(data.LeftOut()) > 0:
		return run, nil, errors.New("the data goes back in time; put its lines in the order of their times")
	case data.Span.Length() == 0:
		return run, nil, errors.New("there are not two readings to work with; check the source and the time range, or watch for longer")
	case run.Length() == 0:
		return run, nil, fmt.Errorf("the data runs from %s to %s; choose --from and --to within that",
			timerange.Time(data.Span.From).Format(time.RFC3339), timerange.Time(data.Span.To).Format(time.RFC3339))
	case o.Job != "" || o.Pod != "" || (!o.From.IsZero() && !o.To.IsZero()):
		return run, nil, nil
	default:
		return findRun(data, run)
	}
}

func isSimulated(data *timerange.Data) bool {
	return slices.ContainsFunc(data.Of(schema.HWPower, schema.GPUWorkloadTime), func(g *timerange.Series) bool {
		return strings.HasPrefix(g.Get(schema.AttrHWModel), "Simulated")
	})
}

// period returns the values of a window. active is a job's held time in it, or an engine's load.
func (s *target) period(name string, w, active timerange.Window) Period {
	if s.engine != nil {
		return s.enginePeriod(name, w, active)
	}
	p := Period{Name: name, From: timerange.Time(active.From), To: timerange.Time(active.To)}
	s.cost(&p, active)
	s.addProgress(&p, w)
	return p
}

// enginePeriod has totals over all of the held time, and rates and costs per token over the time in which the engine had requests.
func (s *target) enginePeriod(name string, w, load timerange.Window) Period {
	held := w
	if w == s.run {
		held = s.held
	}
	p, t := Period{Name: name, From: timerange.Time(held.From), To: timerange.Time(held.To)}, s.tally(w, load)
	s = s.onGPUsOf(load)
	s.summarize(&p, t)
	s.addTokenCost(&p, t, s.totalUsage(load))
	s.cost(&p, held)
	s.addProgress(&p, w)
	s.qualify(&p, w, t)
	if s.silence == "" {
		p.EngineTime = s.engineTime(held, t)
	}
	return p
}
