package replay

import (
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/format/cell"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// turns finds hosts that write to one file in turn, by the rhythm of the times and of the values.
type turns struct {
	// ticks holds the first GPU of the ticks that are not judged yet. judged says that earlier ones are.
	ticks  []timedSample
	judged bool
	// pace is the mean pause at the start.
	pace time.Duration
}

type timedSample struct {
	dcgm.Sample
	at     time.Time
	spread bool
}

const (
	// turnsJudged is how many ticks are looked at together, and leastTurns how often each host must have written in them.
	turnsJudged, leastTurns = 64, 5
	// A rhythm of over fewHosts readings, or of over longestRound, can be a job's or a timetable's.
	fewHosts, longestRound = 4, 2 * time.Minute
)

var turnFields = append([]gpu.Field{gpu.Utilization}, slowFields...)

func (t *turns) addTurn(next *tick) error {
	t.ticks = append(t.ticks, timedSample{Sample: next.samples[0], at: next.at, spread: next.spread})
	if len(t.ticks) < turnsJudged {
		return nil
	}
	return t.checkTurns()
}

// checkTurns judges the times all through a log, since a host can join late. Values are judged only at its start:
// over a long one, a job's own rhythm will match that of the readings at some time.
func (t *turns) checkTurns() error {
	ticks, isStart := t.ticks, !t.judged
	t.ticks, t.judged = t.ticks[:0], true
	if len(ticks) < 2*leastTurns || slices.ContainsFunc(ticks, func(s timedSample) bool { return s.ID != ticks[0].ID }) {
		return nil
	}
	pace := ticks[len(ticks)-1].at.Sub(ticks[0].at) / time.Duration(len(ticks)-1)
	if isStart {
		t.pace = pace
		if hosts := hostsByValues(ticks); hosts > 1 {
			return severalHosts("GPU %s has %d sets of values that come in turn", ticks[0].Name(), hosts)
		}
	}
	// No host makes the readings fewer. A rhythm that does is a job's, which holds nvidia-smi up.
	if 100*pace <= 103*t.pace && hasSeveralPaces(ticks) {
		return severalHosts("from %s, GPU %s is read by several clocks in turn", ticks[0].at.Format(time.TimeOnly), ticks[0].Name())
	}
	return nil
}

// typicalPauses returns the median pause after each turn of a round, from the shortest to the longest.
func typicalPauses(ticks []timedSample, round int) []time.Duration {
	typical := make([]time.Duration, round)
	for turn := range typical {
		var pauses []time.Duration
		for i := turn; i+1 < len(ticks); i += round {
			pauses = append(pauses, ticks[i+1].at.Sub(ticks[i].at))
		}
		slices.Sort(pauses)
		typical[turn] = pauses[len(pauses)/2]
	}
	slices.Sort(typical)
	return typical
}

// hostsByValues returns after how many readings a GPU's values come back, unless one GPU that is read at one pace can do that.
func hostsByValues(ticks []timedSample) int {
	hosts := periodOf(len(ticks), func(i, j int) float64 { return unlikeness(&ticks[i].Fields, &ticks[j].Fields, turnFields) })
	if hosts == 1 || len(ticks) < leastTurns*hosts {
		return 1
	}
	typical, sameSecond := typicalPauses(ticks, hosts), 0
	// A load comes and goes within seconds, but a job does not give up its memory and take it again between all readings.
	memoryInTurn := hosts <= fewHosts && typical[hosts-1] <= 10*time.Second
	for i, tick := range ticks {
		if tick.spread {
			sameSecond++
		}
		if i >= hosts {
			used := tick.Fields[gpu.MemoryUsed]
			memoryInTurn = memoryInTurn && used != ticks[i-1].Fields[gpu.MemoryUsed] && used == ticks[i-hosts].Fields[gpu.MemoryUsed]
		}
	}
	if memoryInTurn || 2*sameSecond > len(ticks) || 10*typical[0] < 9*typical[hosts-1] {
		return hosts
	}
	return 1
}

// hasSeveralPaces reports whether unlike pauses follow each other in a fixed order. One writer's are alike, or unlike by chance.
func hasSeveralPaces(ticks []timedSample) bool {
	pauses := make([]float64, len(ticks)-1)
	for i := range pauses {
		pauses[i] = ticks[i+1].at.Sub(ticks[i].at).Seconds()
	}
	if longest := slices.Max(pauses); slices.Min(pauses) >= longest*4/5 {
		return false
	}
	round := periodOf(len(pauses), func(i, j int) float64 { return math.Abs(pauses[i] - pauses[j]) })
	if round == 1 || len(ticks) < leastTurns*round {
		return false
	}
	// Rounded times have a rhythm of their own.
	rounding := 50 * time.Millisecond
	if !slices.ContainsFunc(ticks, func(s timedSample) bool { return !s.spread && !cell.WholeSecond(s.at) }) {
		rounding = time.Second
	}
	typical := typicalPauses(ticks, round)
	shortest, longest := typical[0], typical[round-1]
	// In a longer round, a slower host's readings divide some of the usual pauses. One writer's odd pauses are longer ones.
	return longest-shortest > max(rounding, longest/5) && ticks[round].at.Sub(ticks[0].at) <= longestRound &&
		(round <= fewHosts || 10*typical[round/2] > 9*longest)
}
