package truth

import (
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

// Damage is one kind of thing that goes wrong with data. It changes no truth.
type Damage struct {
	Name  string
	Apply func(r *Run, all []Collection, random *rand.Rand) []Collection
}

// Damages lists every kind. Those that reorder collections or change their times come last, and are to be applied last.
var Damages = []Damage{
	{"lost GPU", loseGPU},
	{"driver outage", interruptDriver},
	{"energy reset", resetEnergy},
	{"engine restart", restartEngine},
	{"zero for a missing sample", fillInZero},
	{"partial answers", dropPoints},
	{"gap", cutGap},
	{"collector restart", restartCollector},
	{"clock step", stepClock},
	{"duplicates", duplicate},
	{"late collections", delay},
	{"halves swapped", swapHalves},
}

// stretch returns random steps within the run, from one on and up to another.
func stretch(r *Run, random *rand.Rand) (from, to int) {
	from = 1 + random.IntN(r.Steps-1)
	return from, from + 1 + random.IntN(min(r.Steps/3, r.Steps-from))
}

func isCounter(p batch.Point) bool {
	return strings.HasPrefix(p.Series, "hw.energy") || strings.HasPrefix(p.Series, "inference.tokens")
}

// silence ends the chosen series for some steps, as a receiver does: gauges at once, and counters after they have lingered.
func silence(r *Run, all []Collection, from, to int, chosen func(batch.Point) bool) {
	const linger = 60
	last := map[string]batch.Point{}
	for i := range all {
		c := &all[i]
		var kept []batch.Point
		for _, p := range c.Points {
			before, open := last[p.Series]
			switch {
			case !chosen(p) || c.Step >= to:
			case c.Step < from:
				last[p.Series] = p
			case !open:
				continue
			case isCounter(p) && p.At-before.At <= linger:
				p.Value, p.Start = before.Value, before.Start
			default:
				delete(last, p.Series)
				p.Ended = true
			}
			if !p.Ended || !r.Scraped {
				kept = append(kept, p)
			}
		}
		c.Points = kept
	}
}

func loseGPU(r *Run, all []Collection, random *rand.Rand) []Collection {
	from, _ := stretch(r, random)
	device := gpuAttributes(random.IntN(len(r.GPUs)))
	isStatus := func(p batch.Point) bool { return strings.HasPrefix(p.Series, "hw.status") }
	silence(r, all, from, r.Steps+1, func(p batch.Point) bool { return strings.HasSuffix(p.Series, device) && !isStatus(p) })
	for _, c := range all {
		for i, p := range c.Points {
			if c.Step >= from && isStatus(p) && strings.HasSuffix(p.Series, device) {
				c.Points[i].Value = 1
			}
		}
	}
	return all
}

func interruptDriver(r *Run, all []Collection, random *rand.Rand) []Collection {
	from, to := stretch(r, random)
	silence(r, all, from, to, func(p batch.Point) bool { return strings.Contains(p.Series, "hw.id=") })
	return all
}

// reset makes the counters of a metric start over from 0, just before a step.
func reset(r *Run, all []Collection, step int, metric string) {
	base := map[string]batch.Point{}
	for _, c := range all {
		for i, p := range c.Points {
			if c.Step < step || p.Ended || !strings.HasPrefix(p.Series, metric) {
				continue
			}
			if _, ok := base[p.Series]; !ok {
				base[p.Series] = p
			}
			c.Points[i].Value = max(p.Value-base[p.Series].Value+1, 0)
			if !r.Scraped {
				c.Points[i].Start = base[p.Series].At - r.Step/100
			}
		}
	}
}

func resetEnergy(r *Run, all []Collection, random *rand.Rand) []Collection {
	from, _ := stretch(r, random)
	reset(r, all, from, "hw.energy")
	return all
}

func restartEngine(r *Run, all []Collection, random *rand.Rand) []Collection {
	from, to := stretch(r, random)
	if random.IntN(2) == 0 {
		to = from // between two scrapes
	}
	reset(r, all, to, "inference.tokens")
	silence(r, all, from, to, func(p batch.Point) bool { return strings.HasPrefix(p.Series, "inference.") })
	return all
}

func fillInZero(r *Run, all []Collection, random *rand.Rand) []Collection {
	step, _ := stretch(r, random)
	for _, c := range all {
		for i, p := range c.Points {
			if c.Step == step && isCounter(p) && random.IntN(2) == 0 {
				c.Points[i].Value = 0
			}
		}
	}
	return all
}

// dropPoints leaves out some series for a stretch, and single points anywhere.
func dropPoints(r *Run, all []Collection, random *rand.Rand) []Collection {
	from, to := stretch(r, random)
	lacking := map[string]bool{}
	for _, p := range slices.Concat(all[0].Points, all[1].Points) {
		lacking[p.Series] = random.IntN(5) == 0
	}
	for i, c := range all {
		all[i].Points = slices.DeleteFunc(c.Points, func(p batch.Point) bool {
			return (c.Step >= from && c.Step < to && lacking[p.Series]) || random.IntN(200) == 0
		})
	}
	return all
}

func cutGap(r *Run, all []Collection, random *rand.Rand) []Collection {
	from, to := stretch(r, random)
	return slices.DeleteFunc(all, func(c Collection) bool { return c.Step >= from && c.Step < to })
}

// restartCollector is a gap after which the collector gives the driver's counters a new start time.
func restartCollector(r *Run, all []Collection, random *rand.Rand) []Collection {
	from, to := stretch(r, random)
	for _, c := range all {
		for i, p := range c.Points {
			if c.Step >= to && p.Start != 0 && p.Start < Origin {
				c.Points[i].Start++ // the kernel's boot time wobbles
			}
		}
	}
	return slices.DeleteFunc(all, func(c Collection) bool { return c.Step >= from && c.Step < to })
}

// stepClock steps the clock for good, or for a while. Some steps take the start times along, as an edited file does.
func stepClock(r *Run, all []Collection, random *rand.Rand) []Collection {
	by := []float64{45, 300, 3600, 86400}[random.IntN(4)] * float64(1-2*random.IntN(2))
	from, movesStarts := 1+random.IntN(len(all)-1), random.IntN(3) == 0
	to := []int{from + 2, from + 20, len(all)}[random.IntN(3)]
	for _, c := range all[from:min(to, len(all))] {
		for i := range c.Points {
			p := &c.Points[i]
			p.At += by
			if movesStarts && !r.Scraped && p.Start != 0 {
				p.Start += by
			}
		}
	}
	return all
}

func duplicate(_ *Run, all []Collection, random *rand.Rand) []Collection {
	for range 1 + random.IntN(5) {
		from := random.IntN(len(all))
		to := min(from+1+random.IntN(10), len(all))
		all = slices.Insert(all, min(to+random.IntN(10), len(all)), slices.Clone(all[from:to])...)
	}
	return all
}

func delay(_ *Run, all []Collection, random *rand.Rand) []Collection {
	for range 1 + random.IntN(5) {
		at := random.IntN(len(all))
		late := all[at]
		all = slices.Delete(all, at, at+1)
		all = slices.Insert(all, min(at+1+random.IntN(10), len(all)), late)
	}
	return all
}

func swapHalves(_ *Run, all []Collection, random *rand.Rand) []Collection {
	middle := len(all)/4 + random.IntN(len(all)/2)
	return slices.Concat(all[middle:], all[:middle])
}
