package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/diagnosis"
	"github.com/gpuproc/gpuproc/internal/analysis/timerange"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Limit is what holds a training run back.
type Limit struct {
	// Cause is the name of the first check that holds, or unknown.
	Cause       string `json:"cause"`
	Explanation string `json:"explanation"`
	// Advice is what to try next.
	Advice string `json:"advice,omitempty"`
	// Culprit is nil unless one host, GPU or rank is at fault.
	Culprit *diagnosis.Culprit `json:"culprit,omitempty"`
	Checks  []Check            `json:"checks,omitempty"`
}

// Check is one possible cause.
type Check struct {
	Name string `json:"name"`
	// Holds is nil if it could not be measured.
	Holds    *bool  `json:"holds,omitempty"`
	Evidence string `json:"evidence"`
	// explanation is said if it is the cause.
	explanation string
}

func check(name string, v opt.Float, threshold float64, explanation, evidence string) Check {
	if !v.OK {
		return Check{Name: name, Evidence: "not measured"}
	}
	return Check{name, new(v.Value >= threshold), evidence, explanation}
}

// The thresholds, which docs/reports.md lists.
const (
	busyGPU, saturated, waitingShare = 0.85, 0.85, 0.25
	fullLink                         = 10e9
	slowedShare, cappedShare         = 0.2, 0.5
	laggingBy, slowerClock           = 0.25, 0.15
	leastCoverage                    = 0.9
	thinWork                         = 0.25
)

func (s *target) limit(w timerange.Window) *Limit {
	switch {
	case len(s.gpus) == 0:
		return &Limit{Cause: "unknown", Explanation: "Cannot tell: no engine answered, and the command was not seen on a GPU."}
	case s.several:
		return &Limit{Cause: "unknown", Explanation: "Cannot tell: several jobs use these GPUs. Choose one with --job, --pod or --gpus."}
	}
	// A verdict on a part of the data could blame a GPU that was merely not measured.
	for _, g := range s.gpus {
		if s.readings(g).Coverage(w).Share < leastCoverage {
			return &Limit{Cause: "unknown", Explanation: fmt.Sprintf("Cannot tell: too much of the data of GPU %s is missing.", deviceOf(g).Name())}
		}
	}
	r := s.resources()
	busy, score := r.busy.Mean(w).Float, s.ofGPUs(schema.GPURealUtilization).Mean(w).Float
	waiter, waiting := busiest(r.waits, w)
	worker, cores := busiest(r.cpu, w)
	link := r.toGPU.Mean(w).Float.Max(s.ofGPUs(schema.GPUPCIeThroughput).With(schema.AttrNetworkIODirection, "transmit").Mean(w).Float)
	classes := s.ofGPUs(schema.GPUWorkloadTime)
	loading := classes.With(schema.AttrGPUWorkloadClass, classify.IOOrDataLoading.String()).Increase(w).Float.Over(classes.Increase(w).Float)
	loading.OK = loading.OK && score.OK // the class needs profiling counters
	ofCards := []Check{s.throttling(w), s.lagging(w)}
	feeding := []Check{
		s.cpuSaturation(r, w),
		check("io", waiting, waitingShare, "The GPUs wait while the job waits for storage. Stage the data on a local disk, or read ahead with more workers.",
			fmt.Sprintf("%s was blocked on IO in %s of the samples; the job reads %s", waiter, unit.Percent(waiting), unit.Rate(r.reading(w).Float))),
		check("pcie", link, fullLink, "Copies over PCIe take the GPUs' time. Keep data on the GPU, or pin memory and overlap the copies with compute.",
			fmt.Sprintf("%s per GPU in the busier direction", unit.Rate(link))),
		check("one_process", cores, 0.9, "The GPUs wait, and one process keeps a core busy. Add data loader workers, or profile that process.",
			fmt.Sprintf("%s uses %s cores", worker, unit.Number(cores, 2, ""))),
		check("data_loading", loading, 0.5, "The GPUs mostly receive data and compute little, though no one resource is saturated. Load the next batch while a step runs.",
			fmt.Sprintf("the class is I/O or data-loading for %s of the time", unit.Percent(loading))),
	}
	own := check("gpu", busy, busyGPU, "The GPUs themselves: they are kept busy.", fmt.Sprintf("utilization %s, Real Utilization %s", unit.Percent(busy), unit.Percent(score)))
	switch {
	case !score.OK:
		own.explanation += " Without profiling counters there is no telling how well."
	case score.Below(thinWork):
		own.explanation = "The GPUs are always in a kernel but mostly empty: small kernels, or communication that waits for peers."
	}
	// A job that keeps its GPUs at work is not held back by what feeds them. Copies count as utilization.
	causes := slices.Concat(ofCards, feeding, []Check{own})
	if busy.AtLeast(busyGPU) {
		causes = slices.Concat(ofCards, []Check{own})
		if !score.AtLeast(thinWork) {
			causes = slices.Insert(causes, len(ofCards), feeding[2])
		}
	}
	l := &Limit{Cause: "unknown", Checks: slices.Concat(ofCards, feeding, []Check{own}),
		Explanation: "Cannot tell: none of the causes that were measured holds. The job may wait for the network, a lock or a peer."}
	if at := slices.IndexFunc(causes, func(c Check) bool { return c.Holds != nil && *c.Holds }); at >= 0 {
		l.Cause, l.Explanation = causes[at].Name, causes[at].explanation
	}
	return l
}

// cpuSaturation looks at each pool of CPUs that the job's processes are confined to.
func (s *target) cpuSaturation(r *resources, w timerange.Window) Check {
	var worst opt.Float
	var evidence string
	for _, pool := range s.ofProcesses(schema.ProcessCPULimit).In(w).By(host, schema.AttrCPUPool) {
		members := r.cpu.Where(func(p *timerange.Series) bool { return slices.ContainsFunc(pool, alike(p, host, pid)) })
		used, allowed := members.Rate(w).Float, pool.Mean(w).Float
		if share := used.Over(allowed); share.OK && (!worst.OK || share.Value > worst.Value) {
			worst, evidence = share, fmt.Sprintf("%s of %s cores in use (%s)", unit.Number(used, 2, ""), unit.Number(allowed, 2, ""), pool.Get(schema.AttrCPUPool))
		}
	}
	return check("cpu", worst, saturated, "The GPUs wait while the job's CPUs are saturated. Give it more cores, or do less per sample on the CPU.", evidence)
}

func (s *target) throttling(w timerange.Window) Check {
	var worst opt.Float
	evidence := "no slowdown and no power cap"
	for _, reason := range s.ofGPUs(schema.GPUThrottled).With(schema.AttrGPUThrottleReason, "sw_thermal", "hw_thermal", "hw_slowdown", "hw_power_brake", "sw_power_cap") {
		share, threshold := timerange.Set{reason}.Mean(w).Float, slowedShare
		if reason.Get(schema.AttrGPUThrottleReason) == "sw_power_cap" {
			threshold = cappedShare
		}
		if v := share.Times(1 / threshold); v.Value > worst.Value {
			evidence = fmt.Sprintf("GPU %s: %s for %s of the time", deviceOf(reason).Name(), reason.Get(schema.AttrGPUThrottleReason), unit.Percent(share))
		}
		worst = worst.Max(share.Times(1 / threshold))
	}
	return check("throttling", worst, 1, "A GPU's clocks are held down. Check its cooling and its power limit.", evidence)
}

// lagging compares each GPU with the median of the others. One that is starved
// is less busy than they are; one that is slow is busier, while they wait for it.
func (s *target) lagging(w timerange.Window) Check {
	if len(s.gpus) < 2 {
		return Check{Name: "lagging_gpu", Holds: new(false), Evidence: "there is one GPU"}
	}
	var worst opt.Float
	evidence := "the GPUs are alike"
	for _, m := range []struct {
		name      string
		set       timerange.Set
		threshold float64
		format    func(opt.Float) string
	}{
		{"Real Utilization", s.ofGPUs(schema.GPURealUtilization), laggingBy, unit.Percent},
		{"utilization", general(s.ofGPUs(schema.HWGPUUtilization)), laggingBy, unit.Percent},
		{"an SM clock of", s.ofGPUs(schema.GPUClockFrequency).With(schema.AttrGPUClock, "sm"), slowerClock, func(v opt.Float) string { return unit.Number(v.Times(1e-6), 0, " MHz") }},
	} {
		gpus := m.set.In(w).By(host, id)
		for i, g := range gpus {
			var others []float64
			for _, other := range slices.Delete(slices.Clone(gpus), i, i+1) {
				others = append(others, other.Mean(w).Value)
			}
			if slices.Sort(others); len(others) == 0 {
				continue
			}
			v, usual := g.Mean(w).Value, others[len(others)/2]
			// Of two, the lower one is named. Small ratios differ by chance.
			gap := math.Abs(v-usual) / max(v, usual, 0.4) / m.threshold
			if gap >= 1 && gap > worst.Value && (len(others) > 1 || v < usual) {
				evidence = fmt.Sprintf("GPU %s has %s %s, and the others %s", deviceOf(g[0]).Name(), m.name, m.format(opt.Some(v)), m.format(opt.Some(usual)))
			} else if gap >= 1 {
				continue
			}
			worst = worst.Max(opt.Some(gap))
		}
	}
	return check("lagging_gpu", worst, 1, "One GPU is out of step with the others, and a synchronous job runs at the slowest one's pace.", evidence)
}
