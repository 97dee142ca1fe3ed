package gpucheck

import (
	"context"
	"math"

	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/testing/gpucheck/cudaload"
	"github.com/gpuproc/gpuproc/internal/testing/gpucheck/probe"
)

// direction names the load that copies one way, and what is expected to show it.
type direction struct {
	load, name, opposite string
	// gpmRate and gpmCounter are ids of GPM metrics, and field is that of a field.
	gpmRate, gpmCounter, field string
}

var (
	toGPU   = direction{load: "copy-in", name: "receive", opposite: "transmit", gpmRate: "21", gpmCounter: "256", field: "198"}
	fromGPU = direction{load: "copy-out", name: "transmit", opposite: "receive", gpmRate: "20", gpmCounter: "255", field: "197"}
)

func (c *check) checkCopy(ctx context.Context, d direction) error {
	o, err := c.measure(ctx, trial{loads: []string{d.load}, interval: interval, probed: true})
	if err != nil {
		return err
	}
	c.compareWithSMI(o)
	c.expectWorkload(o, schema.AttrGPUWorkloadClass, "io_or_data_loading")

	link, copied := schema.GPUPCIeThroughput, o.rate*cudaload.CopyBytes
	if nvidia.UsesC2C(c.device.Model) {
		link = schema.GPUC2CThroughput
	}
	// The link carries headers as well, so it must show at least the payload and may show a quarter more.
	payload := reference{value: opt.Some(1.11 * copied / mib), from: "the copies plus 11% for headers", share: 0.125}
	forth := o.value(link, schema.AttrNetworkIODirection, d.name).Times(1.0 / mib)
	back := o.value(link, schema.AttrNetworkIODirection, d.opposite).Times(1.0 / mib)
	c.compare(link.Name+" "+d.name+", MiB/s", forth, payload)
	c.expect(back.Below(forth.Value/2), link.Name+" "+d.opposite+", MiB/s", "%s, against less than half of that", show(back))
	if link == schema.GPUPCIeThroughput {
		ofProcess := o.value(schema.ProcessGPUPCIeThroughput, schema.AttrNetworkIODirection, d.name, schema.AttrProcessPID, o.workers[0].pid())
		c.compare("the process's PCIe "+d.name+", MiB/s", ofProcess.Times(1.0/mib), payload)
		c.settlePCIeUnits(o.answers, d, copied)
	}
	return nil
}

func numbers(answers probe.Answers) (values []float64) {
	for _, v := range probe.Values[float64](answers) {
		values = append(values, v.Value)
	}
	return values
}

// settlePCIeUnits sets the driver's three measures of the link against each other. The payload cannot tell 1000 from
// 1024, because headers add an unknown tenth, but all three include the headers.
func (r *report) settlePCIeUnits(answers probe.Answers, d direction, copied float64) {
	gpm := median(numbers(answers.Of(probe.GPMMetrics, d.gpmRate))).Times(mib)
	if gpm.OK {
		r.note("GPM "+d.gpmRate, "%.3f times the payload, read as MiB/s", gpm.Value/copied)
	}
	var counted opt.Float
	for _, field := range []string{fromGPU.field, toGPU.field} {
		asked := answers.Of(probe.Fields, field)
		values := probe.Values[probe.Field](asked)
		rate, wraps := wrappingRate(values)
		if !rate.OK {
			r.note("field "+field, "return codes %s", asked.Codes())
			continue
		}
		r.note("field "+field, "%.3f times the payload; value type %d; %d wraps", rate.Value/copied, values[0].Value.Type, wraps)
		if field == d.field {
			counted = rate
		}
	}
	asked := answers.Of(probe.GPMMetrics, d.gpmCounter)
	if values := probe.Values[float64](asked); len(values) > 1 {
		first, last := values[0], values[len(values)-1]
		rise := (last.Value - first.Value) / last.At.Sub(first.At).Seconds()
		r.note("GPM "+d.gpmCounter, "rises by %.4g per byte of payload", rise/copied)
	} else {
		r.note("GPM "+d.gpmCounter, "return codes %s", asked.Codes())
	}

	const what = "bytes in GetPcieThroughput's KB"
	asked = answers.Of(probe.PCIeThroughput, d.name)
	kilobytes := median(numbers(asked))
	unit := gpm.Or(counted).Over(kilobytes)
	near := func(want float64) bool { return math.Abs(unit.Value/want-1) <= 0.01 }
	switch {
	case !unit.OK:
		r.skip(what, "it reads "+show(kilobytes)+" with return codes "+asked.Codes()+", and needs GPM or field "+d.field+" to compare with")
	case near(1024), near(1000):
		r.expect(near(1000), what, "%.1f, against the 1000 that the collector assumes", unit.Value)
	default:
		r.fail(what, show(unit)+", which is within 1% of neither 1000 nor 1024")
	}
}

// wrappingRate returns a byte counter's rise per second, taking each fall for a wrap at 32 bits.
func wrappingRate(values []probe.Timed[probe.Field]) (rate opt.Float, wraps int) {
	if len(values) < 2 {
		return rate, 0
	}
	for i := 1; i < len(values); i++ {
		if values[i].Value.Number < values[i-1].Value.Number {
			wraps++
		}
	}
	first, last := values[0], values[len(values)-1]
	rise := last.Value.Number - first.Value.Number + float64(wraps)*(1<<32)
	return opt.Some(rise / last.At.Sub(first.At).Seconds()), wraps
}
