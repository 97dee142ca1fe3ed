package diagnosis

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

func percent(share float64) string   { return unit.Percent(opt.Some(share)) }
func cores(n float64) string         { return unit.Number(opt.Some(n), 2, "") }
func gibibytes(bytes float64) string { return unit.Number(opt.Some(bytes/(1<<30)), 1, " GiB") }
func megahertz(hertz float64) string { return unit.Number(opt.Some(hertz/1e6), 0, " MHz") }
func rate(bytes float64) string      { return unit.Rate(opt.Some(bytes)) }
func clockTime(at float64) string    { return timerange.Time(at).Format("2006-01-02 15:04:05 MST") }

func seconds(length float64) string {
	if length >= 600 {
		return unit.Span(time.Duration(length * float64(time.Second)))
	}
	return unit.Seconds(opt.Some(length))
}

// name is a GPU's index, with its host if the job has several.
func (r *run) name(g *trace) string {
	if r.hosts > 1 {
		return fmt.Sprintf("GPU %s on %s", g.device.Name(), g.host)
	}
	return "GPU " + g.device.Name()
}

// nameWithRank adds the rank, where it is known.
func (r *run) nameWithRank(g *trace) string {
	if g.rank == noRank {
		return r.name(g)
	}
	return fmt.Sprintf("%s (rank %d)", r.name(g), g.rank)
}

// nameAll names one GPU, or the first of several.
func (r *run) nameAll(gpus []*trace) string {
	if len(gpus) == 1 {
		return r.nameWithRank(gpus[0])
	}
	return fmt.Sprintf("%s and %d more", r.nameWithRank(gpus[0]), len(gpus)-1)
}

// blame returns what some GPUs have in common: all of one GPU, the host of several, or nil.
func blame(gpus ...*trace) *Culprit {
	if len(gpus) == 0 || slices.ContainsFunc(gpus, func(g *trace) bool { return g.host != gpus[0].host }) {
		return nil
	}
	g := gpus[0]
	culprit := &Culprit{Host: g.host}
	if len(gpus) == 1 && g.device.Index >= 0 {
		culprit.GPU = new(g.device.Index)
	}
	if len(gpus) == 1 && g.rank != noRank {
		culprit.Rank = new(g.rank)
	}
	return culprit
}

// blamePart blames nobody for a fault that the whole job has.
func (r *run) blamePart(gpus []*trace) *Culprit {
	if len(gpus) == len(r.gpus) || (len(gpus) > 1 && r.hosts == 1) {
		return nil
	}
	return blame(gpus...)
}

// UnlessIndependent follows a verdict that takes GPUs for ranks of one job, where their processes do not say so.
const UnlessIndependent = " Its processes have no ranks, so this holds only if they work together: independent tasks can look the same."

// unlessIndependent returns UnlessIndependent, or "" for a job with ranks.
func (r *run) unlessIndependent() string {
	if r.hasRanks() {
		return ""
	}
	return UnlessIndependent
}
