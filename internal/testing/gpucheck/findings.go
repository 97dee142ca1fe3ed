package gpucheck

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/testing/gpucheck/probe"
)

// The functions in this file draw conclusions from the driver's raw answers.

func (c *check) survey(ctx context.Context) error {
	version, err := os.ReadFile("/proc/driver/nvidia/version")
	if err == nil {
		line, _, _ := strings.Cut(string(version), "\n")
		c.note("kernel module", "%s", line)
	}
	_, err = c.runTool(ctx, "nvidia-smi", "--query", "--id="+c.device.ID)
	if err != nil {
		c.note("nvidia-smi", "%s", err)
	}
	answers := c.probe(ctx, 0, nil)
	c.note("answers", "%d calls, of which %d succeeded", len(answers), len(answers.Succeeded()))
	// A GPU in MIG mode is sampled per instance, which the check does not do.
	if !c.device.Partitioned {
		c.hasGPM = c.judgeGPM(answers)
	}
	c.noteMIG(answers)
	return nil
}

// judgeGPM reports whether the driver claims GPM, and fails the check if it then gives no values.
func (r *report) judgeGPM(answers probe.Answers) (claimed bool) {
	asked := answers.Of(probe.GPMSupport, "")
	support := probe.Values[nvml.GpmSupport](asked)
	if len(support) == 0 || support[0].Value.IsSupportedDevice == 0 {
		r.note("GPM", "not supported; return codes %s", asked.Codes())
		return false
	}
	samples, sm := answers.Of(probe.GPMSample, ""), answers.Of(probe.GPMMetrics, "2")
	r.expect(len(samples) > 0 && len(samples.Succeeded()) == len(samples), "GPM samples",
		"%d of %d succeeded; return codes %s", len(samples.Succeeded()), len(samples), samples.Codes())
	r.expect(len(numbers(sm)) > 0, "GPM's SM activity", "return codes %s", sm.Codes())
	for _, a := range answers {
		if spacing, ok := strings.CutPrefix(a.Argument, "2 after "); ok {
			r.note("GPM samples "+spacing+" apart", "return code %d, value %s", a.Return, a.Value)
		}
	}
	return true
}

func (r *report) noteMIG(answers probe.Answers) {
	var answered, refused []string
	for _, a := range answers {
		name := strings.TrimPrefix(a.Symbol, "nvmlDevice")
		if a.Instance != "" && a.Return == 0 {
			answered = append(answered, name)
		} else if a.Instance != "" {
			refused = append(refused, fmt.Sprintf("%s (%d)", name, a.Return))
		}
	}
	if len(answered)+len(refused) == 0 {
		r.skip("calls on a MIG instance", "this host has none")
		return
	}
	r.note("a MIG instance answers", "%s", strings.Join(slices.Compact(answered), ", "))
	r.note("a MIG instance refuses", "%s", strings.Join(slices.Compact(refused), ", "))
}

// noteDurations gives each call's duration and return codes.
func (r *report) noteDurations(answers probe.Answers) {
	byCall := map[string]probe.Answers{}
	for _, a := range answers {
		name := a.Symbol
		if a.Symbol == probe.Fields {
			name += " " + a.Argument
		}
		byCall[name] = append(byCall[name], a)
	}
	for _, name := range slices.Sorted(maps.Keys(byCall)) {
		var times []time.Duration
		for _, a := range byCall[name] {
			times = append(times, a.Took)
		}
		r.note(name, "%s; return codes %s", describeDurations(times), byCall[name].Codes())
	}
}

func describeDurations(times []time.Duration) string {
	slices.Sort(times)
	return fmt.Sprintf("%d calls, median %s, longest %s", len(times), times[len(times)/2], times[len(times)-1])
}

// noteEnergyPeriod tells how often the energy counter changes.
func (r *report) noteEnergyPeriod(answers probe.Answers) {
	const what = "the energy counter"
	asked := answers.Of(probe.Energy, "polled")
	values := probe.Values[float64](asked)
	polls := len(values)
	changes := slices.CompactFunc(values, func(a, b probe.Timed[float64]) bool { return a.Value == b.Value })
	switch {
	case polls < 2:
		r.note(what, "return codes %s", asked.Codes())
	case len(changes) == polls:
		r.note(what, "changed at each of %d polls, which were at least 3 ms apart", polls)
	case len(changes) < 3:
		r.note(what, "changed %d times in %d polls; use a longer --length", len(changes)-1, polls)
	default:
		// The first value was not seen to change.
		period := changes[len(changes)-1].At.Sub(changes[1].At) / time.Duration(len(changes)-2)
		r.note(what, "changes every %s", period.Round(100*time.Microsecond))
	}
}

// noteUsageSamples describes the samples of utilization per process, read every 200 ms.
func (r *report) noteUsageSamples(answers probe.Answers) {
	for _, symbol := range []string{probe.ProcessUsage, probe.ProcessUsageInfo} {
		asked := answers.Of(symbol, "")
		var entries, sums, stamps []float64
		repeats := 0
		var age time.Duration
		for _, answer := range probe.Values[[]probe.Usage](asked) {
			sum, pids := 0.0, map[uint32]bool{}
			for _, u := range answer.Value {
				sum, pids[u.Pid] = sum+float64(u.SmUtil), true
				stamps = append(stamps, float64(u.TimeStamp))
				age = answer.At.Sub(time.UnixMicro(int64(u.TimeStamp)))
			}
			entries, sums = append(entries, float64(len(answer.Value))), append(sums, sum)
			repeats += len(answer.Value) - len(pids)
		}
		r.note(symbol, "return codes %s; per answer %s entries adding up to %s%%; %d repeated PIDs",
			asked.Codes(), show(median(entries)), show(median(sums)), repeats)
		slices.Sort(stamps)
		stamps = slices.Compact(stamps)
		var steps []float64
		for i := 1; i < len(stamps); i++ {
			steps = append(steps, (stamps[i]-stamps[i-1])/1000)
		}
		if len(steps) > 0 {
			r.note("its timestamps", "at least %.1f ms apart; the last is %s behind the wall clock", slices.Min(steps), age.Round(time.Millisecond))
		}
	}
}

// noteProcessLists gives the PIDs in each of the driver's lists beside the true ones. It shows where the clients
// of an MPS server stand, if one runs.
func (r *report) noteProcessLists(what string, answers probe.Answers, workers []*worker) {
	var parts, running []string
	for _, list := range [][2]string{{"compute", probe.ComputeProcesses}, {"MPS", probe.MPSProcesses}, {"utilization", probe.ProcessUsage}} {
		asked, pids := answers.Of(list[1], ""), map[uint32]bool{}
		for _, answer := range probe.Values[[]probe.Usage](asked) {
			for _, entry := range answer.Value {
				pids[entry.Pid] = true
			}
		}
		parts = append(parts, fmt.Sprintf("%s %v (return codes %s)", list[0], slices.Sorted(maps.Keys(pids)), asked.Codes()))
	}
	for _, w := range workers {
		running = append(running, w.pid())
	}
	r.note(what, "%s; running %v", strings.Join(parts, "; "), running)
}
