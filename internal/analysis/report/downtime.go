package report

import (
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/inference/launch"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// The kinds of notes about engines.
const (
	// NoteDeployment says that the GPUs which are counted may not be all that made the tokens.
	NoteDeployment NoteKind = "deployment"
	// NoteNoRequests, NoteLoading and NoteNoMetrics say why an engine has no tokens to show.
	NoteNoRequests NoteKind = "no_requests"
	NoteLoading    NoteKind = "loading"
	NoteNoMetrics  NoteKind = "no_metrics"
	// NoteUncounted says that the engine has made more tokens than it has counted.
	NoteUncounted NoteKind = "uncounted_tokens"
)

// findDowntime returns the times from the last token before each restart to the first one after it.
func (s *target) findDowntime() timerange.Windows {
	var restarts []timerange.Window
	for _, counter := range s.progressCounters() {
		restarts = append(restarts, counter.Resets().Within(s.run)...)
	}
	answering := s.answering()
	step := answering.Step()
	// A silence is a restart if the counters start over with it, or if another server ends it.
	for _, silence := range answering.Measured(s.run).Missing(answering.Span().Within(s.run)) {
		around := timerange.Window{From: silence.From, To: silence.To + 2*step}
		isNew := func(one *timerange.Series) bool {
			return one.Span().From > silence.From && one.Span().From <= around.To
		}
		if timerange.Windows(restarts).Overlap(around) || slices.ContainsFunc(answering, isNew) {
			restarts = append(restarts, silence)
		}
	}
	points := s.progress()
	restarts = timerange.Union(restarts)
	for i, w := range restarts {
		// An engine is seldom at work up to its last answer, or from its first. A much longer rest is no part of the restart.
		reach := max(2*step, w.Length())
		wider := timerange.Window{From: w.From - reach, To: w.To + reach}
		for j := 1; j < len(points); j++ {
			switch before, after := points[j-1], points[j]; {
			case after.Total <= before.Total:
			case before.At < w.From:
				wider.From = max(wider.From, min(after.At, w.From)-step)
			case after.At > w.To:
				wider.To = min(wider.To, max(before.At, w.To)+step)
			}
		}
		restarts[i] = wider.Within(s.run)
	}
	return timerange.Union(restarts)
}

func (s *target) downtimeNotes() (notes []Note) {
	for _, w := range s.downtime {
		notes = append(notes, noteOver(NoteRestart, w,
			"The engine at %s restarted. The %s from %s count in the energy and the GPU-seconds, but in no rate and no cost per token.",
			s.address(), lengthOf(w.Length()), clockTime(w.From)))
	}
	return notes
}

// engineNotes say why the engine has no cost per token, or only a partial one.
func (s *target) engineNotes() (notes []Note) {
	switch progress := s.progressCounters(); {
	case s.silence == "loading":
		notes = append(notes, noteOver(NoteLoading, s.run, "The engine was still loading when the run ended, so nothing counts as cost. "+
			"If it serves on another port than %s, give that with --endpoint.", s.engine.Get(serverPort)))
	case s.silence != "":
		notes = append(notes, noteOver(NoteNoMetrics, s.run, "The engine gave no metrics, so its tokens are not known. %s",
			launch.MetricsRemedy(s.engine.Get(engineName))))
	case progress.Increase(s.counted(s.run)).AtLeast(0.5), len(progress) > 0 && progress.Coverage(s.readyWindow()).Partial:
	case s.ofEngine(schema.InferenceRequestsRunning).Peak().AtLeast(1):
		notes = append(notes, noteOver(NoteNoRequests, s.run, "The engine had requests, but it counted no token during the run."))
	default:
		notes = append(notes, noteOver(NoteNoRequests, s.run, "The engine got no request. Its cost is that of waiting."))
	}
	if uncounted := s.uncountedTokens(s.run); uncounted > 0 {
		notes = append(notes, noteOver(NoteUncounted, s.run, "The engine made at least %.0f output tokens that it did not count, "+
			"as it does not for requests that are cancelled or still run. Let every request finish.", uncounted))
	}
	if s.omitsCached() && s.tokens("input").Increase(s.counted(s.run)).Value > 0 {
		notes = append(notes, cachedInputNote)
	}
	if s.movedIn(s.activeTime(s.run).Window) {
		notes = append(notes, noteOver(NoteDeployment, s.run, "The engine did not have all of its GPUs all the time. "+
			"The whole run counts them all, and a stage those that the engine had in it."))
	}
	if len(s.unsure) > 0 {
		notes = append(notes, noteOver(NoteDeployment, s.run, "The cost is partial: %s. Report from a Prometheus that has all of its "+
			"hosts, with --job, or name all of its GPUs with --gpus: by UUID those on other hosts.", strings.Join(s.unsure, ", and ")))
	}
	return notes
}

// readyWindow returns the run from the engine's first answer on.
func (s *target) readyWindow() timerange.Window {
	if w := s.run.Within(timerange.Window{From: s.answering().Span().From, To: s.run.To}); w.Length() > 0 {
		return w
	}
	return s.run
}
