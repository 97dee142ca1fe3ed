package judge

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// check is one row of the table of causes, with the verdict that it gives if it is the first to hold.
type check struct {
	Check
	verdict Verdict
}

func notMeasured(cause, what string) check {
	return check{Check: Check{Name: cause, Evidence: "not measured: " + what}}
}

func ruledOut(cause, evidence string) check {
	return check{Check: Check{Name: cause, Holds: new(false), Evidence: evidence}}
}

func found(cause string, v Verdict) check {
	v.Cause = cause
	return check{Check: Check{Name: cause, Holds: new(true), Evidence: v.Brief}, verdict: v}
}

func (c check) holds() bool { return c.Holds != nil && *c.Holds }

// speedup returns how many times as fast some work would be without a part of its time, or 0 if nothing is left of it.
func speedup(lost, all float64) float64 {
	if all-lost <= partialShare*partialShare*all {
		return 0
	}
	return all / (all - lost)
}

// decide goes through the table of causes. Only the rows up to the one that holds are evidence for the verdict.
func (t *trial) decide(stragglers []Finding) (v Verdict) {
	ofWork := []func() check{
		t.checkThrottling, func() check { return t.checkLagging(stragglers) },
		t.checkLoss, t.checkSmallKernels, t.checkBandwidth, t.checkPrecision, t.checkGPU,
	}
	rows := append([]func() check{t.checkFailure, t.checkCoverage, t.checkMemory, t.checkHang, t.checkUse, t.checkRest}, ofWork...)
	if t.engine != nil {
		rows = t.engineRows()
	}
	v = firstToHold(rows)
	// A trial run is mostly start-up, and is made to learn about the work.
	if v.Cause == CauseStartup && t.engine == nil && !t.Serves && t.perGPUSeconds(t.total.Working()) >= shortestWork {
		work := firstToHold(ofWork)
		v.Explanation += " After it, " + lowerFirst(work.Explanation)
		if work.Cause != CauseGPU && t.perGPUSeconds(t.total[Startup]) < longPause {
			v.Advice = work.Advice + " " + LongerRun
		}
	}
	t.addContext(&v)
	return v
}

// LongerRun follows advice about the work of a run that is mostly start-up.
const LongerRun = "A longer run would have a smaller share of start-up."

func firstToHold(rows []func() check) (v Verdict) {
	var checks []Check
	for _, row := range rows {
		c := row()
		if c.Name != CauseUnknown {
			checks = append(checks, c.Check)
		}
		if v = c.verdict; c.holds() {
			break
		}
	}
	v.Checks = checks
	return v
}

func (t *trial) checkCoverage() check {
	b := &t.total
	if b.Measured() > 0 && b.Measured() >= leastCoverage*b.Held() {
		return ruledOut(CauseUnknown, "")
	}
	return found(CauseUnknown, CannotTell(fmt.Sprintf("the GPUs' utilization is missing for %s of the time.",
		percent(1-b.Measured()/max(b.Held(), 1e-9))),
		"Choose a time in which it was recorded with --from and --to, or watch the job for longer."))
}

// checkUse finds GPUs that never worked. One that holds a model, with nothing going on beside it, is at rest instead.
func (t *trial) checkUse() check {
	all := stretch{0, t.steps}
	unused := where(t.cards, func(c *card) bool {
		seen := c.mostly(all, func(int) bool { return true })
		return seen && !c.worked() && (!c.holdsModel() || (c.mostly(all, c.Crew.toils) && !t.Serves))
	})
	var lost float64
	for _, c := range unused {
		for i := range t.steps {
			lost += c.seconds[i] * c.shares[i][Idle]
		}
	}
	switch worked := slices.ContainsFunc(t.cards, (*card).worked); {
	// A job that was not seen to begin may have worked before, so it is at rest.
	case lost == 0 || (!worked && (len(unused) < len(t.cards) || (!t.Began && !unused[0].mostly(all, unused[0].Crew.toils)))):
		return ruledOut(CauseNeverUsed, "the GPUs have worked, hold a model, or are starting")
	case worked:
		return found(CauseUnusedGPUs, Verdict{
			Explanation: fmt.Sprintf("The job holds %d GPUs, and has used only %d of them.", len(t.cards), len(t.cards)-len(unused)),
			Brief:       fmt.Sprintf("%d of its %d GPUs did nothing", len(unused), len(t.cards)), LostGPUSeconds: lost,
			Advice: "Ask for fewer GPUs, or start one process for each (torchrun --nproc-per-node, srun --ntasks-per-node).",
		})
	}
	v := Verdict{
		Explanation: fmt.Sprintf("The GPUs held no model and did no work in the %s that were measured.", t.perGPU(t.total.Measured())),
		Advice:      "Check that the program starts and sees the GPUs (CUDA_VISIBLE_DEVICES, a build with CUDA), or ask for none.",
		Brief:       "never used its GPUs", LostGPUSeconds: lost,
	}
	if unused[0].mostly(all, unused[0].Crew.toils) {
		v.Explanation = fmt.Sprintf("The job worked on the CPU, and gave its GPUs no work in the %s that were measured.",
			t.perGPU(t.total.Measured()))
		v.Brief = "worked on the CPU alone"
		v.Advice = "Check that the model and the batches are moved to the GPU. If the job is preparing data, do that in a job without GPUs."
	}
	return found(CauseNeverUsed, v)
}

const (
	startupAdvice = "Prepare data in a job without GPUs, keep the model and compile caches on a fast disk, or do more work in each run."
	idleAdvice    = "Release the GPUs while they are not needed."
)

// checkRest makes rest or start-up the cause where it outweighs the work.
func (t *trial) checkRest() check {
	b := &t.total
	idle, startup := b[Idle]/b.Measured(), b[Startup]/b.Measured()
	switch {
	case max(b[Idle], b[Startup]) <= b.Working():
		return ruledOut(CauseIdle, fmt.Sprintf("rest is %s of the time, and start-up %s", percent(idle), percent(startup)))
	case startup > idle:
		v := Verdict{
			Explanation: fmt.Sprintf("Start-up took %s, which is %s of the time.", t.perGPU(b[Startup]), percent(startup)),
			Brief:       "starting up " + percent(startup) + " of the time", LostGPUSeconds: b[Startup], Speedup: speedup(b[Startup], b.Measured()),
			Advice: startupAdvice,
		}
		switch {
		case slices.ContainsFunc(t.cards, (*card).worked):
		case t.crashed():
			v.Explanation = fmt.Sprintf("It ended after %s, before its GPUs had begun to work.", t.perGPU(b.Measured()))
			v.Brief, v.Speedup = "failed while starting up", 0
		default:
			v.Explanation = fmt.Sprintf("The job is starting: its GPUs have not begun to work in the %s so far.", t.perGPU(b.Measured()))
			v.Brief, v.Speedup, v.Advice = "starting up", 0, "Look again once it has begun to work."
		}
		return found(CauseStartup, v)
	}
	v := Verdict{
		Explanation: fmt.Sprintf("The GPUs were held at rest for %s of the time.", percent(idle)),
		Brief:       "idle " + percent(idle) + " of the time",
		Advice:      idleAdvice, LostGPUSeconds: b[Idle],
	}
	if slices.ContainsFunc(t.cards, (*card).worked) {
		v.Speedup = speedup(b[Idle], b.Measured())
	}
	if since := t.idleSince(); since > 0 {
		v.Since = moment(since)
		v.Explanation += " They have done no work since " + clockTime(v.Since)
		if since == t.Edges[0] && !t.Began {
			v.Explanation += ", where the data begins, and maybe for longer"
		}
		v.Explanation += "."
	}
	toils := func(c *card, i int) float64 { return opt.Flag(c.Crew.toils(i)).Value }
	if !t.Serves && t.mean(t.cards, toils, in(Idle, Idle)) >= mostOfTheWait {
		v.Explanation += " Meanwhile the job works without them."
		v.Advice = "Do that part in a job without GPUs."
	}
	if t.Serves {
		v.Explanation += " The job serves a model, so that is time without requests."
		v.Advice = "Send it more requests, or give it fewer or smaller GPUs."
	}
	return found(CauseIdle, v)
}

// perKernel returns a counter's mean while the job's own kernels ran.
func (t *trial) perKernel(of func(*card) Track) float64 {
	return t.mean(t.cards, func(c *card, i int) float64 { return of(c).At(i) / c.kernels[i] }, in(Compute, Compute))
}

const noDensity = "how full the GPUs are, which takes profiling counters, or power and its limit"

func (t *trial) seesDensity() bool {
	return t.mean(t.cards, func(c *card, i int) float64 { return opt.Flag(c.knowsDensity(i)).Value },
		in(Compute, Communication)) >= leastCoverage
}

// sparse is 1 in a step whose kernels leave the GPU mostly empty, and NaN where that cannot be seen.
func sparse(c *card, i int) float64 {
	if !c.knowsDensity(i) {
		return math.NaN()
	}
	return opt.Flag(c.density[i] < sparseDensity && c.waited[i] == 0 && !c.keepsMemoryBusy(i)).Value
}

// isSparse reports whether most of the working time goes to such steps.
func (t *trial) isSparse() bool {
	return t.seesDensity() && t.mean(t.cards, sparse, whileWorking) >= mostOfTheWait
}

// hasSparsePhases reports whether they cost as much as a loss that is a cause, as an evaluation with small batches may.
// A limit of the rest of the work comes first.
func (t *trial) hasSparsePhases() bool {
	lost := func(c *card, i int) float64 {
		return sparse(c, i) * c.shares[i][Compute] * (1 - c.density[i]/fullDensity)
	}
	return t.mean(t.cards, lost, whileWorking) >= costlyLoss && !t.checkBandwidth().holds() && !t.checkPrecision().holds()
}

func (t *trial) checkSmallKernels() check {
	switch {
	case !t.seesDensity():
		return notMeasured(CauseSmallKernels, noDensity)
	case !t.isSparse() && !t.hasSparsePhases():
		return ruledOut(CauseSmallKernels, "the kernels fill the GPUs")
	}
	share, during := t.mean(t.cards, sparse, whileWorking), whileWorking
	subject, whole := "The kernels", "the working time"
	if share < 1-costlyLoss {
		during = func(c *card, i int) float64 { return sparse(c, i) * whileWorking(c, i) }
		subject, whole = "In "+percent(share)+" of the working time the kernels", "that"
	} else {
		share = 1
	}
	busy := t.mean(t.cards, func(c *card, i int) float64 { return c.shares[i][Compute] / c.shares[i].Working() }, during)
	v := Verdict{
		Brief:  "kernels too small to fill the GPUs",
		Advice: "Use a larger batch, or fuse the kernels with torch.compile. They are launched fast enough.",
	}
	sign := "and draw little more power than at rest"
	if sm := t.mean(t.cards, func(c *card, i int) float64 { return c.SM.At(i) }, during); sm >= 0 {
		sign = "with " + percent(sm) + " of their SMs at work"
		v.LostGPUSeconds = (1 - sm) * share * t.total.Working()
		v.Speedup = speedup(v.LostGPUSeconds, t.total.Working())
	}
	v.Explanation = fmt.Sprintf("%s are too small to fill the GPUs, which are busy for %s of %s %s.", subject, percent(busy), whole, sign)
	if busy < keptFed {
		v.Advice = "Use a larger batch, and launch fewer kernels with a CUDA graph or torch.compile(mode=\"reduce-overhead\")."
		v.Explanation += fmt.Sprintf(" Launched without gaps they would run about %.1f times as fast; more takes larger kernels.", 1/busy)
	}
	if t.Serves {
		v.Advice = "If the engine has finished starting, send it more requests at once. Its own metrics would tell."
	}
	return found(CauseSmallKernels, v)
}

func (t *trial) checkBandwidth() check {
	dram, tensor := t.perKernel(func(c *card) Track { return c.DRAM }), t.perKernel(func(c *card) Track { return c.Tensor })
	evidence := fmt.Sprintf("memory is active for %s of the kernels' time, and the tensor cores for %s", percent(dram), percent(tensor))
	switch {
	case math.IsNaN(dram + tensor):
		return notMeasured(CauseMemoryBandwidth, "DRAM and tensor activity")
	case dram < busyMemory || dram < memoryPerTensor*tensor:
		return ruledOut(CauseMemoryBandwidth, evidence)
	}
	return found(CauseMemoryBandwidth, Verdict{
		Explanation: "The kernels wait for the GPUs' memory: " + evidence + ".", Brief: "bound by memory bandwidth",
		Advice: "Do more with each byte: a larger batch, fused kernels (torch.compile), or smaller types for the weights.",
	})
}

func (t *trial) checkPrecision() check {
	fp32, fp64 := t.perKernel(func(c *card) Track { return c.FP32 }), t.perKernel(func(c *card) Track { return c.FP64 })
	tensor := t.perKernel(func(c *card) Track { return c.Tensor })
	evidence := fmt.Sprintf("the tensor cores are active for %s of the kernels' time", percent(tensor))
	isFP32 := tensor < unusedPipe && !(fp64 >= unusedPipe)
	if fp32 >= 0 {
		isFP32, evidence = fp32 >= fp32Work && fp32 > tensor, fmt.Sprintf("%s, and the FP32 pipe for %s", evidence, percent(fp32))
	}
	switch {
	case math.IsNaN(tensor):
		return notMeasured(CausePrecision, "tensor activity")
	case !isFP32:
		return ruledOut(CausePrecision, evidence)
	}
	// Only the kernels get shorter, and with half the bytes, memory is their next limit.
	left := 1.0 / tensorAdvantage
	if dram := t.perKernel(func(c *card) Track { return c.DRAM }); dram > 0 {
		left = max(left, dram/2)
	}
	return found(CausePrecision, Verdict{
		Explanation: "The GPUs are busy with 32-bit arithmetic: " + evidence + ".", Brief: "computing in fp32, without tensor cores",
		Advice:  "Run in bf16 with torch.autocast, or allow TF32 with torch.set_float32_matmul_precision(\"high\").",
		Speedup: speedup((1-left)*t.total[Compute], t.total.Working()),
	})
}

func (t *trial) checkGPU() check {
	b := &t.total
	busy := percent(b[Compute] / b.Working())
	v := Verdict{
		Explanation: "The GPUs are kept busy: they compute for " + busy + " of the working time.", Brief: "computing " + busy + " of the time",
		Advice: "To go faster, use faster kernels, lower precision or more GPUs.",
	}
	// More GPUs would only rest for longer.
	switch most := max(b[Idle], b[Startup]); {
	case most < costlyLoss*b.Measured() || t.perGPUSeconds(most) < longPause || t.Serves:
	case most == b[Idle]:
		v.Advice = "Rest takes " + percent(most/b.Measured()) + " of the time. Shorten it, or " + lowerFirst(idleAdvice)
	default:
		v.Advice = "Start-up takes " + percent(most/b.Measured()) + " of the time. " + startupAdvice
	}
	for part := Communication; part <= Host; part++ {
		if b[part] > notableLoss*b.Working() {
			v.Explanation += fmt.Sprintf(" They are %s for %s.", waitsFor[part], percent(b[part]/b.Working()))
		}
	}
	switch {
	case !t.seesDensity():
		v.Explanation += " Only their utilization was measured, so small kernels or waits in a kernel would look the same."
	case math.IsNaN(t.perKernel(func(c *card) Track { return c.Tensor })):
		v.Explanation += " Without tensor and DRAM activity, their precision and memory bandwidth cannot be judged."
	}
	return found(CauseGPU, v)
}

// addContext puts a failure first, says what the verdict leaves out, and warns of memory that grows.
func (t *trial) addContext(v *Verdict) {
	b := &t.total
	if t.ExitStatus != nil && *t.ExitStatus != 0 && v.Cause != CauseOutOfMemory {
		v.Explanation = fmt.Sprintf("The command failed with exit status %d. %s", *t.ExitStatus, v.Explanation)
		if t.crashed() && (v.Cause == CauseStartup || v.Cause == CauseGPU) {
			v.Advice = "Read the command's output for why it failed."
		}
	}
	if t.engine != nil || !slices.ContainsFunc(v.Checks, func(c Check) bool { return c.Name == CauseThrottling }) {
		return // The cause is one of the whole time, and not of the work.
	}
	var besides []string
	for _, part := range []Part{Startup, Idle} {
		if b[part] > notableLoss*b.Measured() && t.perGPU(b[part]) != span(0) {
			besides = append(besides, map[Part]string{Startup: "start-up took ", Idle: "they were at rest for "}[part]+t.perGPU(b[part]))
		}
	}
	if len(besides) > 0 {
		v.Explanation += " Besides, " + strings.Join(besides, ", and ") + "."
	}
	if b[NotMeasured] > notableLoss*b.Held() {
		v.Explanation += fmt.Sprintf(" This holds for the %s of the time that was measured.", percent(b.Measured()/b.Held()))
	}
	if slices.ContainsFunc(t.cards, func(c *card) bool { return c.Shared }) {
		v.Explanation += " Others use these GPUs too, so this is about the job's share of them."
	}
	v.Warning = t.growthWarning()
	v.Advice = v.Warning + v.Advice
}
