package gpucheck

import (
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

const mib = 1 << 20

func median(values []float64) opt.Float {
	if len(values) == 0 {
		return opt.Float{}
	}
	return opt.Some(slices.Sorted(slices.Values(values))[len(values)/2])
}

func mean(values []float64) opt.Float {
	var sum float64
	for _, v := range values {
		sum += v
	}
	return opt.Some(sum).Over(opt.Some(float64(len(values))))
}

// slope is a counter's rise per second.
func slope(points flat.Points) opt.Float {
	if len(points) < 2 {
		return opt.Float{}
	}
	first, last := points[0], points[len(points)-1]
	return opt.Some((last.Value - first.Value) / last.At.Sub(first.At).Seconds())
}

// value returns a metric's median while the load was steady.
func (o *outcome) value(m *schema.Metric, attributes ...string) opt.Float {
	return median(o.steady.Named(m.Name, attributes...).Values())
}

func (o *outcome) activity(unit string) opt.Float {
	return o.value(schema.GPUActivity, schema.AttrGPUUnit, unit).Times(100)
}

func (o *outcome) utilization() opt.Float {
	return o.value(schema.HWGPUUtilization, schema.AttrHWGPUTask, "general").Times(100)
}

// processUtilization is a mean, since one sample credits all of a shared GPU to one process.
func (o *outcome) processUtilization(w *worker) opt.Float {
	return mean(o.steady.Named(schema.ProcessGPUUtilization.Name, schema.AttrProcessPID, w.pid()).Values()).Times(100)
}

func (o *outcome) processMemory(w *worker) opt.Float {
	return o.value(schema.ProcessGPUMemoryUsage, schema.AttrProcessPID, w.pid()).Times(1.0 / mib)
}

// commonest returns the value that an attribute of a metric had most often.
func (o *outcome) commonest(m *schema.Metric, attribute string) string {
	best, counts := "absent", map[string]int{}
	for _, p := range o.steady.Named(m.Name) {
		value := p.Attributes[attribute]
		counts[value]++
		if counts[value] > counts[best] {
			best = value
		}
	}
	return best
}

func (c *check) compareWithSMI(o *outcome) {
	const smi = "nvidia-smi"
	c.compare("memory, MiB", o.value(schema.HWGPUMemoryUsage).Times(1.0/mib), reference{value: o.smi.mebibytes, from: smi, slack: 16})
	c.compare("utilization, %", o.utilization(), reference{value: o.smi.utilization, from: smi, slack: 10})
	c.compare("power, W", o.value(schema.HWPower), reference{value: o.smi.watts, from: smi, share: 0.15, slack: 10})
	c.compare("energy per second, W", slope(o.steady.Named(schema.HWEnergy.Name)),
		reference{value: o.smi.watts, from: smi, share: 0.2, slack: 10})
	c.compare("temperature, °C", o.value(schema.HWTemperature, schema.AttrHWSensorLocation, "gpu"),
		reference{value: o.smi.celsius, from: smi, slack: 5})
}

// expectWorkload checks an attribute of gpu.workload.state. Only a GPU that claims no profiling counters may lack them.
func (c *check) expectWorkload(o *outcome, attribute string, wanted ...string) {
	got, sm := o.commonest(schema.GPUWorkloadState, attribute), o.activity("sm")
	if got == "unknown" && !sm.OK && !c.hasGPM {
		c.skip(attribute, "no profiling counters")
		return
	}
	c.expect(slices.Contains(wanted, got), attribute, "%s, against %s (sm %s, tensor %s, dram %s)",
		got, strings.Join(wanted, " or "), show(sm), show(o.activity("tensor")), show(o.activity("dram")))
}

func (c *check) expectMatmulClass(o *outcome) {
	c.expectWorkload(o, schema.AttrGPUWorkloadClass, "tensor_heavy_compute", "tensor_compute")
}

// expectLifecycle checks that a process's series begins with it, and ends with a staleness marker.
func (c *check) expectLifecycle(o *outcome, w *worker) {
	const within = 2 * time.Second
	points := o.all.Named(schema.ProcessGPUMemoryUsage.Name, schema.AttrProcessPID, w.pid())
	if len(points) == 0 {
		c.fail("the process is seen", "it has no series. In a container, run the check in the host's PID namespace")
		return
	}
	late := points[0].At.Sub(w.ready)
	c.expect(late < within, "the process is seen", "%s after its load began", max(late, 0).Round(time.Millisecond))
	last := points[len(points)-1]
	if !last.Ended {
		c.fail("the process's series ends", "it has no staleness marker")
		return
	}
	late = last.At.Sub(w.exited)
	c.expect(late < within, "the process's series ends", "%s after its exit", max(late, 0).Round(time.Millisecond))
}
