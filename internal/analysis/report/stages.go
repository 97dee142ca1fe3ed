package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// MaxStages bounds the stages of the flags, and the names of those of the marks.
const MaxStages = 64

// maxMarkedStages bounds how often a command begins a stage.
const maxMarkedStages = 1000

// endOfTime ends a marked stage until the next one begins.
var endOfTime = time.Unix(1<<33, 0)

// beginStage ends the current stage. Every rank may write the same line, so a repeat changes nothing.
func (r *watchedRun) beginStage(e Event) {
	if n := len(r.stages); n > 0 && r.stages[n-1].edges[1].at.Equal(endOfTime) {
		if r.stages[n-1].Name == e.Text {
			return
		}
		r.stages[n-1].edges[1].at = e.At
	}
	at := timerange.Seconds(e.At)
	if r.isWhole == nil {
		r.isWhole = map[string]bool{}
	}
	_, known := r.isWhole[e.Text]
	if len(r.stages) == maxMarkedStages || (!known && len(r.isWhole) == MaxStages) {
		const form = "The command began a stage more than %d times, or by more than %d names. The later ones count only in the whole run."
		r.noteMark(at, fmt.Sprintf(form, maxMarkedStages, MaxStages))
		if known {
			r.isWhole[e.Text] = false
		}
		return
	}
	r.isWhole[e.Text] = true
	r.stages = append(r.stages, Stage{Name: e.Text, edges: [2]edge{{at: e.At}, {at: endOfTime}}})
	r.steps.edges, r.tokens.edges = append(r.steps.edges, at), append(r.tokens.edges, at)
}

// addStages adds a period for each stage of the flags, which must lie in bounds, and for each that the command marked.
func (s *target) addStages(r *Report, stages []Stage, bounds timerange.Window) {
	for _, stage := range stages {
		name, asked := text.Clean(stage.Name), stage.window(timerange.Seconds(r.Start))
		w := asked.Within(bounds)
		if w.Length() == 0 {
			r.Notes = append(r.Notes, noteOver(NoteStage, asked, "The stage %s lies outside the run, so it is left out.", name))
			continue
		}
		if cut := asked.Length() - w.Length(); cut > asked.Length()/100 {
			r.Notes = append(r.Notes, noteOver(NoteStage, asked, "%s of the stage %s lie outside the run, so it is cut.", lengthOf(cut), name))
		}
		r.Stages = append(r.Stages, s.period(name, w, w))
	}
	taken := r.stageNames()
	for _, stage := range s.marks.stages {
		if w := stage.window(0).Within(s.run); w.Length() > 0 {
			active := s.loadedPart(w)
			p := s.period(unusedName(taken, stage.Name), w, active.Window)
			p.repeats = stage.Name
			active.markRates(&p)
			// A mark has the time at which it was read, so one that was written in a gap moves time from one stage to the other.
			if (w.From > s.run.From && s.isSeenLate(w.From)) || (w.To < s.run.To && s.isSeenLate(w.To)) {
				p.markWhollyPartial()
			}
			r.Stages = append(r.Stages, p)
		}
	}
}

func (r *Report) stageNames() map[string]int {
	taken := map[string]int{}
	for _, p := range r.Stages {
		taken[p.Name] = 1
	}
	return taken
}

// unusedName numbers a name that is taken, as in "eval (2)", because a comparison pairs stages by name.
func unusedName(taken map[string]int, name string) string {
	unused := name
	for taken[unused] > 0 {
		taken[name]++
		unused = fmt.Sprintf("%s (%d)", name, taken[name])
	}
	taken[unused] = 1
	return unused
}

// markCutStages marks the sums of the stages that came again after the limit was reached.
func (r *watchedRun) markCutStages(stages []Period) []Period {
	for i := range stages {
		if p := &stages[i]; p.repeats != "" && !r.isWhole[p.repeats] {
			p.markWhollyPartial()
		}
	}
	return stages
}

func (p *Period) markWhollyPartial() {
	p.markPartial(slices.Concat(p.Cost, p.Summary), Keys()...)
	p.Partial = union(p.Partial, []string{BudgetKey, ClassesKey})
}
