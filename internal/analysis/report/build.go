package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/report/curves"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Build works out the report of a run.
func Build(data *curves.Data, o *Options, source string) (*Report, error) {
	asked := o.window(data.Span.From)
	run := asked.Within(data.Span)
	if data.Span.Length() == 0 {
		return nil, errors.New("there are not two readings to work with; check the source and the time range, or watch for longer")
	} else if run.Length() == 0 {
		return nil, fmt.Errorf("the data runs from %s to %s; choose --from and --to within that",
			curves.Time(data.Span.From).Format(time.RFC3339), curves.Time(data.Span.To).Format(time.RFC3339))
	}
	s, err := choose(data, run, o)
	if err != nil {
		return nil, err
	}
	s.watched = o.Own != nil
	r := &Report{Format: format, Version: version, Source: text.Clean(source)}
	// active is where the work was done: without start-up, and without the time before and after the load.
	active := run
	if s.engine != nil {
		r.Engine = &Engine{s.engine.Get(schema.AttrInferenceEngine), s.engine.Get(schema.AttrGenAIRequestModel), s.engine.Get(host), s.address()}
		active = s.servingWindow()
		r.Startup = s.startup(active)
		r.Pipeline, r.Transfers = s.omniStages(), s.omniTransfers()
	} else {
		if on := s.ofProcesses(presence...).Span().Within(run); on.Length() > 0 && !s.several {
			active = on
		}
		r.Limit = s.limit(active)
	}
	r.Period = s.period("", run, active)
	for _, stage := range o.Stages {
		w := stage.window(asked.From).Within(data.Span)
		if w.Length() == 0 {
			r.Notes = append(r.Notes, fmt.Sprintf("The stage %s lies outside the data, so it is left out.", text.Clean(stage.Name)))
			continue
		}
		r.Stages = append(r.Stages, s.period(text.Clean(stage.Name), w, w))
	}
	r.GPUs, r.Processes, r.Plots = s.gpuRows(active), s.processRows(), s.plots()
	r.Simulated = slices.ContainsFunc(data.Of(schema.HWPower, schema.GPUWorkloadTime), func(g *curves.Series) bool { return strings.HasPrefix(g.Get(schema.AttrHWModel), "Simulated") })
	s.addPayloads(r, &o.Selector)
	if data.Dropped {
		r.Notes = append(r.Notes, fmt.Sprintf("There are more than %d series, so later processes are left out. Narrow the time range.", curves.MaxSeries))
	}
	return r, nil
}

// period returns the figures of a window, with rates and costs over its active part.
func (s *subject) period(name string, w, active curves.Window) Period {
	p := Period{Name: name, From: curves.Time(active.From), To: curves.Time(active.To)}
	if s.engine != nil {
		s.summarize(&p, s.counted(w), active)
	}
	s.cost(&p, w, active)
	return p
}
