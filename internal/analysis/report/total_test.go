package report

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestATotalThatFallsStartsAnewAndIsMarked(t *testing.T) {
	steps := func(from, to, first float64) []Event { return counts(EventSteps, from, to, first, 1) }
	zero := []Event{eventAt(10, EventSteps, "", 0)}
	for name, want := range map[string]struct {
		events []Event
		// rate is 0 where it is not checked.
		count, rate float64
		marked      bool
	}{
		"a total through stages": {
			events: slices.Concat(stageAt(10, "a"), steps(10, 40, 0), stageAt(40, "b"), steps(40, 90, 30)), count: 80, rate: 1,
		},
		"a stage with its own count": {
			events: slices.Concat(stageAt(10, "a"), steps(10, 40, 0), stageAt(40, "b"), steps(40, 90, 0)), count: 80, rate: 1, marked: true,
		},
		"a zero before the first step":   {events: slices.Concat(zero, steps(10, 90, 0)), count: 80, rate: 1},
		"a zero before a long start-up":  {events: slices.Concat(zero, steps(50, 90, 0)), count: 40, rate: 1},
		"the total again after the work": {events: append(steps(10, 50, 0), eventAt(90, EventSteps, "", 40)), count: 40, rate: 1},
		"a line from the future": {events: slices.Concat(steps(10, 50, 0), steps(80, 81, 40), steps(51, 70, 41)),
			count: 41, marked: true},
	} {
		r := hostOf(1).running(0, trainer, 0, 104).watched(t, Options{}, command(0, want.events...))
		assert.Equal(t, want.marked, slices.Contains(r.Partial, "steps"), name)
		assert.Equal(t, want.marked, noteOfKind(r, NoteMarks) != "", name)
		assert.InEpsilon(t, want.count, r.Cost.Get("steps").Value, 1e-3, name)
		if want.rate > 0 {
			assert.InEpsilon(t, want.rate, r.Cost.Get("steps_per_second").Value, 1e-3, name)
		}
	}
}

func TestLinesFromABufferGiveACountAndNoSureRate(t *testing.T) {
	events := append(counts(EventSteps, 10, 90, 0, 1), eventAt(90, EventBuffered, "steps", 0))
	r := hostOf(1).running(0, trainer, 0, 104).watched(t, Options{}, command(0, events...))
	assert.ElementsMatch(t, []string{"steps_per_second", "joules_per_step"}, r.Partial)
	assert.Contains(t, noteOfKind(r, NoteMarks), "Flush each line")
}

func TestCountsOfSingleBatchesAreMarked(t *testing.T) {
	var events []Event
	for i := range 80 {
		events = append(events, eventAt(float64(10+i), EventTokens, "", float64(1000+i*37%200)))
	}
	r := hostOf(1).running(0, trainer, 0, 104).watched(t, Options{}, command(0, events...))
	assert.Subset(t, r.Partial, []string{"tokens", "tokens_per_second", "joules_per_1000_tokens"})
	assert.Contains(t, noteOfKind(r, NoteMarks), "Write a running total")
}

func TestALineJustBeforeTheEndCounts(t *testing.T) {
	end := eventAt(102, EventEnd, "", 0)
	last := Event{Kind: EventSteps, At: end.At.Add(200 * time.Microsecond), Number: 81}
	end.At = end.At.Add(400 * time.Microsecond)
	events := slices.Concat(command(0)[:3], counts(EventSteps, 21, 101, 0, 1), []Event{last, end})
	assert.InDelta(t, 81, hostOf(1).running(0, trainer, 0, 104).watched(t, Options{}, events).Cost.Get("steps").Value, 0)
}
