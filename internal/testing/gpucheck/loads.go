package gpucheck

import (
	"context"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/testing/gpucheck/cudaload"
)

func (c *check) checkMemory(ctx context.Context) error {
	var held []opt.Float
	for _, load := range []string{"idle", "allocate"} {
		o, err := c.measure(ctx, trial{loads: []string{load}, interval: interval})
		if err != nil {
			return err
		}
		c.compareWithSMI(o)
		c.expectWorkload(o, schema.AttrGPUWorkloadClass, "idle")
		c.expectLifecycle(o, o.workers[0])
		held = append(held, o.processMemory(o.workers[0]))
	}
	c.compare("rise of the process's memory, MiB", held[1].Plus(held[0].Times(-1)),
		reference{value: opt.Some(cudaload.BufferBytes / mib), from: "the allocation", share: 0.02})
	return nil
}

func (c *check) checkMatmul(ctx context.Context) error {
	o, err := c.measure(ctx, trial{loads: []string{"matmul"}, interval: interval, probed: true})
	if err != nil {
		return err
	}
	c.compareWithSMI(o)
	c.expectMatmulClass(o)
	c.compare("the process's utilization, %", o.processUtilization(o.workers[0]),
		reference{value: o.utilization(), from: "the GPU's", slack: 15})
	c.note("FLOP utilization, %", "estimated %s; the kernel does %.1f TFLOPS on each 100 SMs",
		show(o.value(schema.GPUFLOPUtilization).Times(100)), o.rate*cudaload.MatmulFLOPsPerSM*100/1e12)
	c.note("health", "%s, reason %s",
		o.commonest(schema.GPUHealth, schema.AttrGPUHealthLevel), o.commonest(schema.GPUHealth, schema.AttrGPUHealthReason))
	c.noteEnergyPeriod(o.answers)
	c.noteDurations(o.answers)
	return nil
}

// checkStream asks for the bottleneck and not for a class, because SMs that wait for memory count as active.
func (c *check) checkStream(ctx context.Context) error {
	o, err := c.measure(ctx, trial{loads: []string{"stream"}, interval: interval, probed: true})
	if err != nil {
		return err
	}
	c.compareWithSMI(o)
	c.expectWorkload(o, schema.AttrGPUWorkloadBottleneck, "memory")
	c.note("class", "%s, at %.0f GB/s read", o.commonest(schema.GPUWorkloadState, schema.AttrGPUWorkloadClass),
		o.rate*cudaload.BufferBytes/1e9)
	return nil
}

func (c *check) checkShared(ctx context.Context) error {
	// The collector averages the processes of a shared GPU over five seconds.
	o, err := c.measure(ctx, trial{loads: []string{"matmul", "matmul"}, interval: interval, settle: 6 * time.Second, probed: true})
	if err != nil {
		return err
	}
	var sum opt.Float
	for _, w := range o.workers {
		c.expectLifecycle(o, w)
		c.expect(o.processMemory(w).AtLeast(cudaload.BufferBytes/mib), "a process's memory, MiB", "%s, against at least %d",
			show(o.processMemory(w)), cudaload.BufferBytes/mib)
		c.compare("a process's utilization, %", o.processUtilization(w),
			reference{value: o.utilization().Times(0.5), from: "half the GPU's", slack: 25})
		sum = sum.Sum(o.processUtilization(w))
	}
	c.compare("both processes' utilization, %", sum, reference{value: o.utilization(), from: "the GPU's", slack: 15})
	c.noteUsageSamples(o.answers)
	c.noteProcessLists("process lists", o.answers, o.workers)
	return nil
}
