package diagnosis

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

const (
	// alwaysBusy is the least utilization of a kernel that never ends.
	alwaysBusy = 0.95
	// leastTraffic is more, in bytes per second, than a kernel that waits causes on a link.
	leastTraffic = 1e9
)

// standstill returns the first of the bins at the run's end in which no GPU works.
func (r *run) standstill() int {
	from := len(r.bins)
	for from > 0 && r.progress[from-1] == 0 {
		from--
	}
	return from
}

// acceptThinWork counts small kernels and communication at the run's end as work. They leave
// a GPU as empty as a wait does, but kernels end, data moves, or the job counts its steps.
func (r *run) acceptThinWork() {
	bins := r.binsIn(r.standstill(), len(r.bins))
	spinners := where(r.gpus, func(g *trace) bool {
		return slices.ContainsFunc(bins, func(i int) bool { return g.samples[i].state == spinning })
	})
	if len(spinners) == 0 {
		return
	}
	var alive, withSigns int
	for n, i := range bins {
		if slices.ContainsFunc(spinners, func(g *trace) bool { return g.endsKernels(i) || g.movesData(r.bins[i]) }) {
			withSigns++
			// A single odd reading in a hang is no sign of life.
			if withSigns > 1 && 2*withSigns > n+1 {
				alive = n + 1
			}
		}
		if r.bins[i].From < r.Advanced {
			alive = n + 1
		}
	}
	for _, g := range spinners {
		for _, i := range bins[:alive] {
			if g.samples[i].state == spinning {
				g.samples[i].state = working
			}
		}
	}
	r.addUpProgress()
}

func (g *trace) endsKernels(bin int) bool {
	return g.samples[bin].state == spinning && g.samples[bin].busy < alwaysBusy
}

func (g *trace) movesData(w timerange.Window) bool {
	links := slices.Concat(g.metrics[schema.GPUNVLinkThroughput], g.metrics[schema.GPUPCIeThroughput], g.metrics[schema.GPUC2CThroughput])
	return slices.ContainsFunc(links, func(s *timerange.Series) bool { return timerange.Set{s}.Mean(w).AtLeast(leastTraffic) })
}
