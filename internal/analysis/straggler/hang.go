package straggler

import (
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	// shortestHang is half of the time after which PyTorch gives up on a collective.
	shortestHang = 5 * time.Minute
	// A job that reads or writes leastTransfer bytes a second saves or loads something.
	leastTransfer = 1 << 20
	// A kernel that waits never ends, so it keeps its GPU alwaysBusy, and it moves less than leastTraffic bytes a second.
	alwaysBusy, leastTraffic = 0.95, 1e9
)

type activity int

const (
	unmeasured activity = iota
	standing
	working
)

// activityAt needs half of the GPUs, since the host that has stopped a job may send nothing.
func (r *run) activityAt(step int) activity {
	resting := 0
	for _, g := range r.gpus {
		switch {
		case r.rests(g, step):
			resting++
		case !math.IsNaN(g.Utilization.at(step)):
			return working
		}
	}
	if 2*resting < len(r.gpus) {
		return unmeasured
	}
	return standing
}

// findHang looks at a standstill that lasts to the end of the data.
func (r *run) findHang() (f Finding, ok bool) {
	var worked, still []int
	longestPause := 0
	for step := range r.steps {
		switch r.activityAt(step) {
		case standing:
			still = append(still, step)
		case working:
			if len(worked) > 0 { // start-up is no pause
				longestPause = max(longestPause, len(still))
			}
			worked, still = append(worked, step), nil
		}
	}
	if len(still) < max(r.stepsFor(shortestHang), 2*longestPause+1) || lowMedian(r.Transfers.in(still)) >= leastTransfer {
		return f, false
	}

	var spinning, idle, silent []*trace
	for _, g := range r.gpus {
		switch busy := g.Utilization.in(still); {
		case len(busy) < len(still)/2:
			// One that was gone before may have left the job.
			if len(worked) > 0 && len(g.Utilization.in(worked[max(len(worked)-3, 0):])) > 0 {
				silent = append(silent, g)
			}
		case lowMedian(g.NVLink.in(still)) >= leastTraffic:
			return f, false
		case lowMedian(busy) >= alwaysBusy:
			spinning = append(spinning, g)
		case highMedian(busy) < 0.05:
			idle = append(idle, g)
		default:
			return f, false
		}
	}
	// Without profiling counters, small kernels look like waiting. The job must have shown that it does more.
	didMore := slices.ContainsFunc(spinning, func(g *trace) bool { return len(worked) >= 3 && highMedian(g.work.in(worked)) >= 0.12 })
	hasCounters := r.signal >= smActivity && len(spinning) > 0 && len(spinning[0].DRAM.in(still)) > 0
	if !didMore && !hasCounters {
		return f, false
	}
	return r.describeHang(still, len(worked) == 0, spinning, idle, silent), true
}

func (r *run) describeHang(still []int, fromStart bool, spinning, idle, silent []*trace) Finding {
	f := Finding{
		Kind: Hang, Since: r.timeOf(still[0]), Until: r.timeOf(still[len(still)-1] + 1), FromStart: fromStart, Ongoing: true,
		Delay: 1, LostGPUSeconds: float64(len(still)*len(r.gpus)) * r.Step.Seconds(),
		Advice: "See where that rank stands with `py-spy dump --pid PID` on its host, then restart from the last checkpoint.",
	}
	blame := func(gpus []*trace) {
		for _, g := range gpus {
			f.Culprits = append(f.Culprits, culpritOf(g.GPU))
		}
	}
	// GPUs with another role, such as the actors beside a learner, are idle because they have nothing to do.
	absent := where(idle, func(g *trace) bool {
		return slices.ContainsFunc(spinning, func(s *trace) bool { return s.role() == g.role() || g.Program == "" })
	})
	switch {
	case len(silent) > 0:
		blame(silent)
		f.Evidence = fmt.Sprintf("The other ranks wait in a collective, and no data has come from %s since then.", f.Where())
		f.Advice = "Check that this host is up and has its GPUs, then restart from the last checkpoint."
	case len(absent) == 0:
		f.Evidence = "Every rank waits in a collective, so none stands out."
		f.Advice = "Check the network, and that all ranks call the same collectives (NCCL_DEBUG=INFO, TORCH_DISTRIBUTED_DEBUG=DETAIL)."
	case len(absent) <= len(spinning):
		blame(absent)
		f.Evidence = fmt.Sprintf("The other ranks wait in a collective, and %s has not joined it.", f.Where())
	default:
		f.Evidence = fmt.Sprintf("Of its GPUs, %d wait in a kernel and %d are idle, which does not show who stopped first.",
			len(spinning), len(idle))
		f.Advice = "See where the ranks stand with `py-spy dump --pid PID`, then restart from the last checkpoint."
	}
	return f
}
