package diagnosis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

const (
	// From keptBusy utilization a run is healthy, unless its loaders are at their limit. From fullyBusy, those do not matter.
	keptBusy, fullyBusy = 0.75, 0.85
	// Under thinWork of SM activity, a busy GPU is mostly empty.
	thinWork = 0.25
)

// pace is the steady part of a run: without start-up, checkpoints, gaps and what follows the work.
type pace struct {
	*run
	steady  []int
	windows timerange.Windows
	seconds float64
	// busy and work are means over all GPUs, and means holds each GPU's.
	busy, work float64
	means      map[*trace]sample
	spent      map[*process]spent
	loads      map[*loader]load
}

func (r *run) newPace(stalls []int) *pace {
	p := &pace{run: r, means: map[*trace]sample{}, spent: map[*process]spent{}, loads: map[*loader]load{}}
	p.steady = where(r.binsIn(r.first, r.end), func(i int) bool { return !slices.Contains(stalls, i) })
	p.windows = r.windowsOf(p.steady)
	p.seconds = p.windows.Length()
	for _, process := range r.processes {
		p.spent[process] = process.spentIn(p.windows)
	}
	for _, g := range r.gpus {
		mean := g.mean(p.steady)
		p.means[g], p.busy, p.work = mean, p.busy+mean.busy/float64(len(r.gpus)), p.work+mean.work/float64(len(r.gpus))
		if _, known := p.loads[g.loader]; !known && g.loader != nil {
			p.loads[g.loader] = p.loadOf(g.loader)
		}
	}
	return p
}

func (p *pace) ofGPUs(m *schema.Metric) (set timerange.Set) {
	for _, g := range p.gpus {
		set = append(set, g.metrics[m]...)
	}
	return set
}

func (p *pace) highestIntensity() float64 {
	return slices.Max(each(p.gpus, func(g *trace) float64 { return p.means[g].intensity() }))
}

// computingShare estimates a GPU's utilization without the time in which it waits in a kernel for a peer.
func (p *pace) computingShare(g *trace) float64 {
	share := p.means[g].busy
	if p.signal == fromProfiling { // Power would also fall with the clock.
		share *= p.means[g].intensity() / max(p.highestIntensity(), 0.01)
	}
	// The loaders of a job that waits for this GPU would rest.
	if slices.ContainsFunc(p.gpus, func(peer *trace) bool { return p.loaderIsSaturated(peer) && p.means[peer].busy < keptBusy }) {
		return min(share, keptBusy/2)
	}
	return share
}

// checkThrottling also returns the share of the time in which the slowed GPU computes.
func (p *pace) checkThrottling() (f finding, busy float64) {
	if len(p.ofGPUs(schema.GPUThrottled)) == 0 {
		return notMeasured(Throttling, "the GPUs give no throttle reasons"), 0
	}
	var slowed []*trace
	var evidence, advice string
	var worst float64
	fastest := p.fastestClocks()
	for _, g := range p.gpus {
		reason, share := p.slowdownOf(g, fastest[g.model()])
		if share == 0 {
			continue
		}
		busy = max(busy, p.computingShare(g))
		if share <= worst {
			slowed = append(slowed, g)
			continue
		}
		worst, slowed = share, slices.Insert(slowed, 0, g)
		evidence = fmt.Sprintf("%s for %s of the time", reason, percent(share))
		if clock := p.means[g].clock; clock > 0 {
			evidence += ", at " + megahertz(clock)
		}
		advice = "Have its cooling checked, and run on another host until then."
		if strings.Contains(reason, "power") {
			advice = "Have its power limit (nvidia-smi -q -d POWER) and the host's power supply checked."
		}
	}
	if len(slowed) == 0 {
		return ruledOut(Throttling, "no slowdown, and no power cap beyond what a busy GPU usually has"), 0
	}
	return found(Throttling, p.name(slowed[0])+": "+evidence, Verdict{
		Explanation: fmt.Sprintf("The clocks of %s are held down (%s).", p.nameAll(slowed), evidence),
		Advice:      advice, Culprit: blame(slowed...),
	}), busy
}

func (g *trace) model() string { return g.utilization().Get(schema.AttrHWModel) }

// fastestClocks has a good clock for each model, of the GPUs at their power cap. One that waits would run faster.
func (p *pace) fastestClocks() map[string]float64 {
	clocks := map[string][]float64{}
	for _, g := range p.gpus {
		if p.throttledShare(g, "sw_power_cap") >= cappedShare {
			clocks[g.model()] = append(clocks[g.model()], p.means[g].clock)
		}
	}
	fastest := map[string]float64{}
	for model, all := range clocks {
		fastest[model] = quantile(all, 0.75)
	}
	return fastest
}

const slowedShare, cappedShare = 0.2, 0.5

func (p *pace) throttledShare(g *trace, reason string) float64 {
	share, _ := average(g.metrics[schema.GPUThrottled].With(schema.AttrGPUThrottleReason, reason), p.windows)
	return share
}

// slowdownOf returns why a GPU is slowed and for what share of the time, or 0. A GPU that works hard is
// at its power cap by design, so that counts only with a clock far under its peers' or its maximum.
func (p *pace) slowdownOf(g *trace, peersClock float64) (reason string, share float64) {
	const lowestUsualClock = 0.6
	for _, candidate := range []string{"hw_thermal", "sw_thermal", "hw_power_brake", "hw_slowdown"} {
		if s := p.throttledShare(g, candidate); s >= slowedShare && s > share {
			reason, share = candidate, s
		}
	}
	clock, highest := p.means[g].clock, g.metrics[schema.GPUClockLimit].With(schema.AttrGPUClock, "sm").Peak().Value
	capped := p.throttledShare(g, "sw_power_cap")
	if share == 0 && capped >= cappedShare && clock > 0 && clock < max(lowestUsualClock*highest, (1-slowerClock)*peersClock) {
		return "sw_power_cap", capped
	}
	return reason, share
}

func (p *pace) checkPCIe() finding {
	const fullLink = 10e9
	var link opt.Float
	for _, direction := range []string{"receive", "transmit"} {
		mean, ok := average(p.ofGPUs(schema.GPUPCIeThroughput).With(schema.AttrNetworkIODirection, direction), p.windows)
		link = link.Max(opt.Float{Value: mean, OK: ok})
	}
	if !link.OK {
		return notMeasured(PCIe, "the GPUs give no PCIe throughput")
	}
	evidence := rate(link.Value) + " per GPU in the busier direction"
	// Copies count as utilization, so only real work shows that they overlap with compute.
	computes := p.busy >= fullyBusy && p.signal != fromUtilization && p.work >= 0.5
	if link.Value < fullLink || computes {
		return ruledOut(PCIe, evidence)
	}
	return found(PCIe, evidence, Verdict{
		Explanation: "Copies over PCIe take the GPUs' time.",
		Advice:      "Keep data on the GPU, or pin memory and overlap the copies with compute.",
	})
}

// checkBusy holds for a healthy run.
func (p *pace) checkBusy() finding {
	score, hasScore := average(p.ofGPUs(schema.GPURealUtilization), p.windows)
	evidence := fmt.Sprintf("utilization %s, Real Utilization %s", percent(p.busy), unit.Percent(opt.Float{Value: score, OK: hasScore}))
	if p.busy < keptBusy || p.doubt() != "" {
		return ruledOut(GPU, evidence)
	}
	v := Verdict{
		Explanation: fmt.Sprintf("The GPUs themselves: they are kept busy, at %s utilization.", percent(p.busy)),
		Advice:      "Nothing else holds the job back. To go faster, use faster kernels, lower precision or more GPUs.",
	}
	flops, hasFLOPs := average(p.ofGPUs(schema.GPUFLOPUtilization), p.windows)
	switch {
	case p.signal != fromProfiling:
		v.Explanation += " Without profiling counters there is no telling how well."
		if len(p.gpus) > 1 {
			v.Explanation += " A rank that is only somewhat slower than the others would not show."
			v.Advice = "To go faster, use faster kernels, lower precision or more GPUs."
		}
	case p.work < thinWork:
		v.Explanation = "The GPUs are always in a kernel but mostly empty: small kernels, or communication that waits for peers."
		v.Advice = "Use a larger batch, or fuse kernels with torch.compile or CUDA graphs."
	case hasFLOPs:
		v.Explanation += fmt.Sprintf(" Their FLOP utilization is an estimated %s.", percent(flops))
	}
	if p.differ(p.gpus) {
		v.Explanation += " Some work less than others, and hold other amounts of memory, as pipeline stages and other roles do."
		v.Advice = "If all GPUs are meant to do the same work, compare their ranks. Otherwise, move work to those that have least."
	}
	return found(GPU, evidence, v)
}

// differ reports whether some GPUs' work is far apart.
func (p *pace) differ(gpus []*trace) bool {
	work := each(gpus, func(g *trace) float64 { return p.means[g].work })
	return slices.Max(work)-slices.Min(work) >= max(0.25*slices.Max(work), 0.1)
}

// doubt says why busy GPUs may not mean a healthy run, or is "".
func (p *pace) doubt() string {
	rest := p.secondsIn(p.end, len(p.bins))
	stopped := rest >= shortestHang && rest >= p.secondsIn(p.first, p.end)/2
	switch {
	case stopped && !slices.ContainsFunc(p.gpus, func(g *trace) bool { return g.mean(p.binsIn(p.end, len(p.bins))).busy < 0.5 }):
		return "since " + clockTime(p.bins[p.end].From) + " the GPUs are in a kernel but compute next to nothing. " +
			"That is small kernels, slow communication or a hang."
	case stopped:
		return "the GPUs stopped working at " + clockTime(p.bins[p.end].From) + ", and the job kept them for " + seconds(rest) + " more."
	case len(p.gpus) > 1 && summarize(each(p.gpus, func(g *trace) sample { return p.means[g] }), median).isEmpty(p.signal):
		return "the GPUs are in a kernel but compute next to nothing. That is small kernels, slow communication or a hang."
	case slices.ContainsFunc(p.peerGroups(), p.differ):
		return "GPUs that seem to have the same role do different amounts of work, and no one of them holds the others up throughout."
	}
	if g := p.suspect(); g != nil {
		return fmt.Sprintf("%s has somewhat more %s than its peers. They may wait for it, or the cards may only differ.",
			p.nameWithRank(g), p.signal)
	}
	return ""
}

// unexplained is the verdict when no check holds.
func (p *pace) unexplained() finding {
	advice := "Profile a few steps with torch.profiler, or see where the trainer waits with `py-spy top --idle --pid PID`."
	if doubt := p.doubt(); doubt != "" && p.busy >= keptBusy {
		return found(Unknown, "", *CannotTell(doubt, advice))
	}
	why := fmt.Sprintf("the GPUs are busy for %s of the time, and none of the causes that were measured holds. ", percent(p.busy))
	lacks := func(m *schema.Metric) bool {
		return !slices.ContainsFunc(p.processes, func(process *process) bool { return len(process.metrics[m]) > 0 })
	}
	missing := where([]*schema.Metric{schema.ProcessCPULimit, schema.ProcessIOWaitTime, schema.ProcessWaitTime}, lacks)
	switch {
	case lacks(schema.ProcessCPUTime):
		why += "The job's processes could not be read."
		advice = "Run gpuproc on the job's host, in the host's PID namespace."
	case len(missing) > 0:
		why += "The data has no " + strings.Join(each(missing, func(m *schema.Metric) string { return m.Name }), ", ") + "."
		advice = "Switch those metrics on in the collector, or watch the job with `gpuproc report`. " + advice
	default:
		why += "The job may wait for a lock, a timer or a peer."
	}
	return found(Unknown, "", *CannotTell(why, advice))
}
