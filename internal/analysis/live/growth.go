package live

import "github.com/gpuproc/gpuproc/internal/model/opt"

// growth keeps the floor of a process's VRAM in its latest periods. What is freed after each step does not raise a floor.
type growth struct {
	// period is in seconds.
	period float64
	floors []floor
	open   floor
	busy   opt.Mean
}

type floor struct {
	from  float64
	bytes opt.Float
}

// periods is how many in a row must each lie above the last.
const periods = 6

// newGrowth returns a scale for fast leaks and one for slow ones.
func newGrowth() [2]growth { return [2]growth{{period: 30}, {period: 300}} }

// add takes a reading. Growth while the process warms up, or loads a model and runs hardly a kernel, does not count.
func (g *growth) add(at float64, bytes opt.Float, warm bool, utilization opt.Float) {
	if !bytes.OK || !warm || (len(g.floors) > 0 && bytes.Value < g.floors[0].bytes.Value) {
		*g = growth{period: g.period}
		return
	}
	if g.open.bytes.OK && at-g.open.from >= g.period {
		g.floors = append(g.floors[max(len(g.floors)+1-periods, 0):], g.open)
		if !g.busy.Take().AtLeast(0.1) {
			g.floors = nil
		}
		g.open = floor{}
	}
	if !g.open.bytes.OK {
		g.open = floor{from: at, bytes: bytes}
	}
	g.open.bytes.Value = min(g.open.bytes.Value, bytes.Value)
	g.busy.Add(utilization)
}

// steady returns the bytes per second of a rise that shows no sign of levelling off, as an allocator's pool does.
func (g *growth) steady(limit opt.Float) (rate, since float64, ok bool) {
	const leastRise, slowest = 0.001, 0.7
	if len(g.floors) < periods || !limit.OK {
		return 0, 0, false
	}
	slope := func(a, b floor) float64 { return (b.bytes.Value - a.bytes.Value) / (b.from - a.from) }
	for i := 1; i < periods; i++ {
		if g.floors[i].bytes.Value < g.floors[i-1].bytes.Value+leastRise*limit.Value {
			return 0, 0, false
		}
	}
	first, last := g.floors[0], g.floors[periods-1]
	early, late := slope(first, g.floors[2]), slope(g.floors[periods-3], last)
	return slope(first, last), first.from, late >= slowest*early && g.open.bytes.Value > last.bytes.Value
}
