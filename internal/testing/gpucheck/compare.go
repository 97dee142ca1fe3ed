package gpucheck

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/gpucheck/cudaload"
)

const mib = 1 << 20

var wantedClasses = map[string][]string{
	"idle":     {"idle"},
	"allocate": {"idle"},
	"copy":     {"io_or_data_loading"},
	"matmul":   {"tensor_heavy_compute", "tensor_compute"},
	"stream":   {"memory_bound"},
}

func readRecording(path string) (points flat.Points, err error) {
	data, err := os.ReadFile(path)
	for line := range bytes.Lines(data) {
		batch, err := new(pmetric.JSONUnmarshaler).UnmarshalMetrics(line)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		points = append(points, flat.Of(batch).Live()...)
	}
	return points, err
}

func median(points flat.Points) opt.Float {
	values := slices.Sorted(slices.Values(points.Values()))
	if len(values) == 0 {
		return opt.Float{}
	}
	return opt.Some(values[len(values)/2])
}

// slope is a total's rise per second.
func slope(points flat.Points) opt.Float {
	if len(points) < 2 {
		return opt.Float{}
	}
	first, last := points[0], points[len(points)-1]
	return opt.Some((last.Value - first.Value) / last.At.Sub(first.At).Seconds())
}

// compare sets the recording against the loads' known sizes and against nvidia-smi.
func (c *check) compare(phases []phase, recording string, workerPID int) error {
	all, err := readRecording(recording)
	if err != nil {
		return err
	}
	pid := strconv.Itoa(workerPID)
	fmt.Fprintln(c.out, "\nload\tfigure\tours\treference\tfrom\tresult")
	var contextMiB opt.Float
	for _, p := range phases {
		in := all.Where(func(point *flat.Point) bool { return point.At.After(p.from) && point.At.Before(p.to) })
		row := func(figure string, ours, reference opt.Float, from string, share, slack float64) {
			c.judge(p.name, figure, ours, reference, from, max(share*reference.Value, slack))
		}
		utilization := median(in.Named(schema.HWGPUUtilization.Name, schema.AttrHWGPUTask, "general")).Times(100)
		row("memory, MiB", median(in.Named(schema.HWGPUMemoryUsage.Name)).Times(1.0/mib), p.smi[0], "nvidia-smi", 0, 16)
		row("utilization, %", utilization, p.smi[1], "nvidia-smi", 0, 10)
		row("power, W", median(in.Named(schema.HWPower.Name)), p.smi[2], "nvidia-smi", 0.15, 10)
		row("energy per second, W", slope(in.Named(schema.HWEnergy.Name)), p.smi[2], "nvidia-smi", 0.2, 10)
		row("temperature, °C", median(in.Named(schema.HWTemperature.Name, schema.AttrHWSensorLocation, "gpu")), p.smi[3], "nvidia-smi", 0, 5)

		held := median(in.Named(schema.ProcessGPUMemoryUsage.Name, schema.AttrProcessPID, pid)).Times(1.0 / mib)
		switch p.name {
		case "idle":
			contextMiB = held
		case "allocate":
			rise := opt.Float{Value: held.Value - contextMiB.Value, OK: held.OK && contextMiB.OK}
			row("rise of the process's memory, MiB", rise, opt.Some(cudaload.BufferBytes/mib), "allocated", 0.02, 0)
		case "copy":
			// The link carries headers as well, about a tenth on top.
			sent := opt.Some(p.rate * cudaload.CopyBytes / mib)
			row("PCIe receive, MiB/s", median(in.Named(schema.GPUPCIeThroughput.Name, schema.AttrNetworkIODirection, "receive")).Times(1.0/mib), sent, "copied", 0.25, 0)
			row("the process's PCIe receive, MiB/s", median(in.Named(schema.ProcessGPUPCIeThroughput.Name,
				schema.AttrNetworkIODirection, "receive", schema.AttrProcessPID, pid)).Times(1.0/mib), sent, "copied", 0.25, 0)
		case "matmul":
			row("the process's utilization, %", median(in.Named(schema.ProcessGPUUtilization.Name, schema.AttrProcessPID, pid)).Times(100), utilization, "the GPU's", 0, 15)
		}
		c.judgeClass(p.name, in)
	}
	return nil
}

func show(v opt.Float) string {
	if !v.OK {
		return "-"
	}
	return strconv.FormatFloat(v.Value, 'f', 1, 64)
}

func (c *check) judge(load, figure string, ours, reference opt.Float, from string, tolerance float64) {
	result := "ok"
	switch {
	case !reference.OK:
		result = "not checked: no reference"
	case !ours.OK:
		result, c.failed = "FAIL: absent; see collector.log", true
	case math.Abs(ours.Value-reference.Value) > tolerance:
		result, c.failed = fmt.Sprintf("FAIL: off by more than %.1f", tolerance), true
	}
	fmt.Fprintf(c.out, "%s\t%s\t%s\t%s\t%s\t%s\n", load, figure, show(ours), show(reference), from, result)
}

func (c *check) judgeClass(load string, in flat.Points) {
	commonest, counts := "-", map[string]int{}
	for _, p := range in.Named(schema.GPUWorkloadState.Name) {
		class := p.Attributes[schema.AttrGPUWorkloadClass]
		if counts[class]++; counts[class] > counts[commonest] {
			commonest = class
		}
	}
	activity := func(unit string) opt.Float {
		return median(in.Named(schema.GPUActivity.Name, schema.AttrGPUUnit, unit)).Times(100)
	}
	result := "ok"
	switch {
	case slices.Contains(wantedClasses[load], commonest):
	case commonest == "unknown" && !activity("sm").OK:
		result = "not checked: no profiling counters"
	default:
		result, c.failed = "FAIL", true
	}
	fmt.Fprintf(c.out, "%s\tclass (sm %s, tensor %s, dram %s)\t%s\t%s\tthe load\t%s\n", load,
		show(activity("sm")), show(activity("tensor")), show(activity("dram")), commonest, strings.Join(wantedClasses[load], " or "), result)
}
