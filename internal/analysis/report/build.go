package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/timerange"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Source says where a report's data came from.
type Source struct {
	Name string
	// Notes are the warnings from reading it. One of the kind NotePartialAnswer makes every value partial.
	Notes []Note
}

// Build works out the report of a run.
func Build(data *timerange.Data, o *Options, source Source) (*Report, error) {
	asked := o.window(data.Span.From)
	run, notes, err := o.findWindow(data, asked)
	if err != nil {
		return nil, err
	}
	s, err := choose(data, run, o)
	if err != nil {
		return nil, err
	}
	s.watched = o.Own != nil
	s.trust = timerange.Whole
	s.trust.Partial = slices.ContainsFunc(source.Notes, func(n Note) bool { return n.Kind == NotePartialAnswer }) ||
		len(notes) > 0 || (o.From.IsZero() && len(data.LeftOut()) > 0)
	if len(notes) > 0 {
		asked = run
	}

	r := &Report{Format: format, Version: version, Source: text.Clean(source.Name), Simulated: isSimulated(data)}
	r.ExitStatus = o.ExitStatus
	r.Notes = slices.Concat(source.Notes, notes, s.dataNotes(asked))
	// active is where the work was done: without start-up, and without the time before and after the load.
	active := run
	if s.engine != nil {
		r.Engine = &Engine{
			Name: s.engine.Get(schema.AttrInferenceEngine), Model: s.engine.Get(schema.AttrGenAIRequestModel),
			Host: s.engine.Host, Address: s.address(),
		}
		active = s.servingWindow()
		r.Startup = s.startup(active)
		r.Pipeline, r.Transfers = s.omniStages(active), s.omniTransfers(active)
	} else {
		if on := s.ofProcesses(presence...).Span().Within(run); on.Length() > 0 && !s.several {
			active = on
		}
		r.Limit = s.limit(active)
	}
	r.Period = s.period("", run, active)
	s.addStages(r, o.Stages, asked.From)
	r.GPUs, r.Processes, r.Plots = s.gpuRows(active), s.processRows(), s.plots()
	s.addPayloads(r, &o.Selector)
	r.explainPartialValues()
	return r, nil
}

// findWindow returns the part of the data that the report is about.
func (o *Options) findWindow(data *timerange.Data, asked timerange.Window) (timerange.Window, []Note, error) {
	run := asked.Within(data.Span)
	switch {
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

// addStages adds a period for each stage. Distances are from origin.
func (s *target) addStages(r *Report, stages []Stage, origin float64) {
	for _, stage := range stages {
		name, asked := text.Clean(stage.Name), stage.window(origin)
		w := asked.Within(s.run)
		if w.Length() == 0 {
			r.Notes = append(r.Notes, noteOver(NoteStage, asked, "The stage %s lies outside the run, so it is left out.", name))
			continue
		}
		if cut := asked.Length() - w.Length(); cut > asked.Length()/100 {
			r.Notes = append(r.Notes, noteOver(NoteStage, asked, "%s of the stage %s lie outside the run, so it is cut.", lengthOf(cut), name))
		}
		r.Stages = append(r.Stages, s.period(name, w, w))
	}
}

// period returns the values of a window, with rates and costs over its active part.
func (s *target) period(name string, w, active timerange.Window) Period {
	p := Period{Name: name, From: timerange.Time(active.From), To: timerange.Time(active.To)}
	if s.engine != nil {
		s.summarize(&p, s.tally(w, active))
	}
	s.cost(&p, w, active)
	return p
}
