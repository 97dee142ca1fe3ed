package gpuclassifyprocessor

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// spans is the time between two rounds. A reading describes the time before
// it, so that time goes to the later round's class, except for what no reading
// covers.
type spans struct {
	class          classify.Class
	known, unknown time.Duration
}

// addTo adds the spans to the subject's total per class. Every class is kept
// open, so that increase() sees the first seconds of each.
func (s spans) addTo(subject *series.Group, m *schema.Metric, share float64, at time.Time) {
	for c := range classify.NumClasses {
		var spent time.Duration
		if c == s.class {
			spent += s.known
		}
		if c == classify.Unknown {
			spent += s.unknown
		}
		subject.Add(m, classLabels[c], spent.Seconds()*share, at.Add(-s.known-s.unknown))
	}
}

// timeline measures a GPU's time by its points' timestamps.
type timeline struct {
	rounds int
	at     time.Time
	// steps are the last two distances between rounds.
	steps [2]time.Duration
	// absent is time in which the GPU had no readings at all.
	absent time.Duration
	last   spans
}

// missedRounds is how many usual steps make a gap in the data.
const missedRounds = 3

func (t *timeline) advance(at time.Time, v verdict, staleAfter time.Duration) spans {
	step := max(at.Sub(t.at), 0)
	if t.rounds == 0 {
		step = 0
	}
	t.rounds++
	if step > 0 || t.at.IsZero() {
		t.at = at
	}
	s := spans{class: v.class, known: step}
	if usual := max(t.steps[0], t.steps[1]); step > staleAfter {
		s.known, s.unknown = 0, step
	} else if t.steps[1] > 0 && step > missedRounds*usual && step > usual+2*time.Second {
		s.known, s.unknown = usual, step-usual
	}
	t.steps = [2]time.Duration{step, t.steps[0]}
	t.last = s
	if !v.present {
		t.absent += step
		return spans{}
	}
	s.unknown += t.absent
	t.absent = 0
	return s
}
