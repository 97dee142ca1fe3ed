package diagnosis

import (
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Metrics lists what a diagnosis reads. It does without any of them, and says what it then cannot tell.
var Metrics = []*schema.Metric{
	schema.HWGPUUtilization, schema.GPUActivity, schema.GPURealUtilization, schema.GPUFLOPUtilization, schema.GPUWorkloadTime,
	schema.HWPower, schema.GPUPowerLimit, schema.GPUClockFrequency, schema.GPUClockLimit, schema.GPUThrottled, schema.GPUHealth,
	schema.HWGPUMemoryUsage, schema.HWGPUMemoryLimit, schema.GPUPCIeThroughput, schema.GPUNVLinkThroughput, schema.GPUC2CThroughput,
	schema.ProcessGPUMemoryUsage, schema.ProcessGPUUtilization, schema.ProcessCPUTime, schema.ProcessCPULimit,
	schema.ProcessWaitTime, schema.ProcessIOWaitTime, schema.ProcessIO, schema.ProcessDiskIO, schema.ProcessNetworkIO,
}

// Job is the run that is to be judged.
type Job struct {
	Data *timerange.Data
	// GPUs has one series of each of the job's GPUs.
	GPUs timerange.Set
	// Owns says which process series are the job's.
	Owns func(*timerange.Series) bool
	// Window is the time in which the job had processes on its GPUs, or held them if it never had any.
	Window timerange.Window
	// Run holds Window, and is all of the time that is asked about.
	Run timerange.Window
	// ExitStatus is nil if it is not known.
	ExitStatus *int
	// Advanced is when the job last counted a step or a token of its own, or 0.
	Advanced float64
}

// finding is the result of one check, with the verdict that it gives if it is the cause.
type finding struct {
	Check
	verdict Verdict
}

func notMeasured(name, what string) finding {
	return finding{Check: Check{Name: name, Evidence: "not measured: " + what}}
}

func ruledOut(name, evidence string) finding {
	return finding{Check: Check{Name: name, Holds: new(false), Evidence: evidence}}
}

func found(name, evidence string, verdict Verdict) finding {
	verdict.Cause = name
	return finding{Check: Check{Name: name, Holds: new(true), Evidence: evidence}, verdict: verdict}
}

func (f finding) holds() bool { return f.Holds != nil && *f.Holds }

// when keeps a finding from being the cause at this place in the order, unless a condition holds.
func (f finding) when(condition bool) finding {
	if !condition {
		return finding{}
	}
	return f
}

// CannotTell returns the verdict for evidence that is too weak.
func CannotTell(why, advice string) *Verdict {
	return &Verdict{Cause: Unknown, Explanation: "Cannot tell: " + why, Advice: advice}
}

// leastCoverage is the share of the run in which every GPU must have been measured.
const leastCoverage = 0.5

// Diagnose judges a job that has at least one GPU.
func Diagnose(job Job) *Verdict {
	r := newRun(job)
	failed := r.checkFailure()
	if failed.holds() {
		return decide([]finding{failed}, failed)
	}
	if obstacle := r.obstacle(); obstacle != nil {
		return obstacle
	}

	// What ended or stopped the job matters more than what slowed it.
	stops := []finding{failed, r.checkMemory(), r.checkHang(), r.checkUse()}
	if verdict := decide(stops, stops...); verdict != nil {
		return verdict
	}
	verdict := r.judgePace(stops)
	r.addContext(verdict)
	return verdict
}

// decide returns the verdict of the first of the causes that holds, or nil.
func decide(checks []finding, causes ...finding) *Verdict {
	at := slices.IndexFunc(causes, finding.holds)
	if at < 0 {
		return nil
	}
	verdict := causes[at].verdict
	for _, f := range checks {
		verdict.Checks = append(verdict.Checks, f.Check)
	}
	return &verdict
}

// obstacle says why the GPUs' metrics do not describe the job, or is nil.
func (r *run) obstacle() *Verdict {
	for _, g := range r.gpus {
		if g.shared {
			why := fmt.Sprintf("the job shares %s with other work, and a GPU's counters cover all of its processes.", r.name(g))
			return CannotTell(why, "Run the job on GPUs of its own to see what limits it.")
		}
	}
	if r.coverage() >= leastCoverage {
		return nil
	}
	worst := slices.MinFunc(r.gpus, func(a, b *trace) int { return count(a.measured) - count(b.measured) })
	return CannotTell(fmt.Sprintf("too much of the data of %s is missing.", r.name(worst)),
		"Choose a time in which its utilization was recorded with --from and --to, or watch the job for longer.")
}

// judgePace finds what sets the pace of a job that made progress.
func (r *run) judgePace(stops []finding) *Verdict {
	checkpoint, stalls := r.checkCheckpoints()
	p := r.newPace(stalls)
	throttling, throttledGPU := p.checkThrottling()
	lagging, slowKernels := p.checkLagging()
	cpu, loading, io, pcie, oneProcess := p.checkCPU(), p.checkLoaders(), p.checkIO(), p.checkPCIe(), p.checkOneProcess()
	busy, classified := p.checkBusy(), p.checkClass()
	shownLoading := loading
	if classified.holds() && !loading.holds() {
		shownLoading = classified
	}

	idleShare := 1 - p.busy
	checks := slices.Concat([]finding{throttling, lagging, cpu, io, pcie, oneProcess, shownLoading, busy, checkpoint}, stops)
	return decide(checks,
		// A slowed GPU that mostly waits for data or for a peer does not set the pace.
		throttling.when(throttledGPU >= keptBusy),
		checkpoint.when(checkpoint.verdict.LostGPUSeconds >= idleShare*p.seconds*float64(len(r.gpus))),
		// Ranks that wait for slow kernels spin on their CPUs, which can look like a shortage of those.
		lagging.when(slowKernels),
		// When all ranks are short of data they take turns at being late, and none is to blame.
		cpu, loading, lagging,
		io, pcie, oneProcess, classified, checkpoint, throttling.when(throttledGPU >= 0.5), busy, p.unexplained(),
	)
}

// addContext says what the verdict leaves out, and warns of memory that grows.
func (r *run) addContext(v *Verdict) {
	const noticeable = 0.1
	if startUp := r.secondsIn(0, r.first); startUp >= max(noticeable*r.Window.Length(), shortestHang) {
		v.Explanation += fmt.Sprintf(" The first %s, before the GPUs began to work, are left out.", seconds(startUp))
	}
	if rest := r.secondsIn(r.end, len(r.bins)); rest >= max(noticeable*r.Window.Length(), shortestHang) {
		v.Explanation += fmt.Sprintf(" The last %s, in which the GPUs did next to no work, are left out.", seconds(rest))
	}
	if coverage := r.coverage(); coverage < 1-noticeable/2 {
		v.Explanation += fmt.Sprintf(" This holds for the %s of the run that was measured.", percent(coverage))
	}
	if warning := r.growthWarning(); warning != "" {
		v.Advice = warning + " " + v.Advice
	}
}
