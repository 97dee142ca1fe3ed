package report

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestMarksThatAreNoPlainRunningTotal(t *testing.T) {
	steps := func(from, to, first float64) []Event { return counts(EventSteps, from, to, first, 1) }
	perStage := func(values ...float64) (events []Event) {
		for i, value := range values {
			at := 10 + 10*float64(i)
			events = append(events, eventAt(at+0.001, EventStage, string(rune('a'+i)), 0), eventAt(at+10, EventSteps, "", value))
		}
		return events
	}
	zero := []Event{eventAt(10, EventSteps, "", 0)}
	for name, want := range map[string]struct {
		events []Event
		// count and rate are 0 where they are not checked. note is empty for values without a mark.
		count, rate float64
		note        string
	}{
		"running totals by stage":   {events: perStage(1000, 2000, 3000), count: 3000, rate: 100},
		"equal counts by stage":     {events: perStage(1000, 1000, 1000, 1000), note: mayBeStage},
		"growing counts by stage":   {events: perStage(1000, 1010, 1020, 1030), note: mayBeStage},
		"counts that fall and rise": {events: perStage(1000, 500, 900), note: mayBeStage},
		"two counts in each stage": {
			events: slices.Concat(stageAt(10, "a"), counts(EventSteps, 10, 12, 0, 500), stageAt(12, "b"), counts(EventSteps, 12, 14, 0, 1010)),
			note:   mayBeStage,
		},
		"evaluations with their own count": {
			events: slices.Concat(stageAt(10, "train"), steps(10, 40, 0), stageAt(40, "eval"), steps(40, 50, 0),
				stageAt(50, "train"), steps(50, 80, 30), stageAt(80, "eval"), steps(80, 90, 0)),
			count: 80, rate: 1,
		},
		"a zero before a checkpoint is loaded": {events: slices.Concat(zero, steps(10, 90, 5000)), count: 79, rate: 1},
		"a zero before the first step":         {events: slices.Concat(zero, steps(10, 90, 0)), count: 80, rate: 1},
		"a jump":                               {events: slices.Concat(steps(10, 50, 0), steps(50, 90, 5000)), count: 79, note: jumped},
		"a return to a checkpoint":             {events: slices.Concat(steps(10, 60, 0), steps(60, 90, 30)), count: 79, note: wentBack},
		"a rank that is a line behind":         {events: slices.Concat(steps(10, 50, 0), steps(50, 51, 38), steps(51, 90, 41)), count: 80},
		"a short last count":                   {events: slices.Concat(steps(10, 11, 99), steps(50, 51, 139)), note: onlyTwo},
		"bursts from a buffer": {
			events: []Event{
				eventAt(30, EventSteps, "", 1), eventAt(30.001, EventSteps, "", 800), eventAt(60, EventSteps, "", 801),
				eventAt(60.001, EventSteps, "", 1600), eventAt(90, EventSteps, "", 1601), eventAt(90.001, EventSteps, "", 2000),
			},
			count: 2000,
		},
		"a zero before a long start-up":  {events: slices.Concat(zero, steps(50, 90, 0)), count: 40, rate: 1},
		"the total again after the work": {events: append(steps(10, 50, 0), eventAt(90, EventSteps, "", 40)), count: 40, rate: 1},
		"a line from the future":         {events: slices.Concat(steps(10, 50, 0), steps(80, 81, 40), steps(51, 70, 41)), note: outOfOrder},
		"equal batches":                  {events: counts(EventSteps, 10, 90, 32, 0), note: neverRose},
	} {
		r := hostOf(1).running(0, trainer, 0, 104).watched(t, Options{}, command(0, want.events...))
		assert.Equal(t, want.note != "", slices.Contains(r.Partial, "steps"), name)
		assert.Contains(t, noteOfKind(r, NoteMarks), want.note, name)
		for key, value := range map[string]float64{"steps": want.count, "steps_per_second": want.rate} {
			if value > 0 {
				assert.InEpsilon(t, value, r.Cost.Get(key).Value, 1e-3, "%s: %s", name, key)
			}
		}
	}
}

func TestLinesFromABufferGiveACountAndNoSureRate(t *testing.T) {
	events := append(counts(EventSteps, 10, 90, 0, 1), eventAt(90, EventBuffered, "steps", 0))
	r := hostOf(1).running(0, trainer, 0, 104).watched(t, Options{}, command(0, events...))
	assert.ElementsMatch(t, []string{"steps_per_second", "joules_per_step"}, r.Partial)
	assert.Contains(t, noteOfKind(r, NoteMarks), "Flush each line")
}

func TestCountsOfSingleBatchesAreWithheld(t *testing.T) {
	var events []Event
	for i := range 80 {
		events = append(events, eventAt(float64(10+i), EventTokens, "", float64(1000+i*37%200)))
	}
	r := hostOf(1).running(0, trainer, 0, 104).watched(t, Options{}, command(0, events...))
	for _, key := range []string{"tokens", "tokens_per_second", "joules_per_1000_tokens"} {
		assert.Contains(t, r.Absent[key], "no running total")
	}
	assert.Contains(t, noteOfKind(r, NoteMarks), "again and again")
}

func TestALineJustBeforeTheEndCounts(t *testing.T) {
	end := eventAt(102, EventEnd, "", 0)
	last := Event{Kind: EventSteps, At: end.At.Add(200 * time.Microsecond), Number: 81}
	end.At = end.At.Add(400 * time.Microsecond)
	events := slices.Concat(command(0)[:3], counts(EventSteps, 21, 101, 0, 1), []Event{last, end})
	assert.InDelta(t, 81, hostOf(1).running(0, trainer, 0, 104).watched(t, Options{}, events).Cost.Get("steps").Value, 0)
}
