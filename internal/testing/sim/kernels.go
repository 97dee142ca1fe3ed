package sim

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// States are what kinds of work show while they run. The first six were measured on an H100. The collective is NCCL's
// on 24 of its 132 SMs, whether it moves data or waits for a peer.
var States = map[string]Load{
	"transformer": {Utilization: 100, SM: 94, Tensor: 51, DRAM: 42, FP32: 4, PCIeRx: 30, PCIeTx: 9},
	"convolution": {Utilization: 100, SM: 87, Tensor: 11, DRAM: 53, FP32: 3, PCIeRx: 75, PCIeTx: 13},
	"fp32":        {Utilization: 100, SM: 94, Tensor: 3, DRAM: 12, FP32: 62, PCIeRx: 12, PCIeTx: 4},
	"matvec":      {Utilization: 100, SM: 89, Tensor: 2, DRAM: 91, PCIeRx: 40, PCIeTx: 11},
	"tiny":        {Utilization: 100, SM: 12, FP32: 1},
	"copy-in":     {Utilization: 100, Copying: 100, DRAM: 1.6, PCIeRx: 54900, PCIeTx: 3280},
	"copy-out":    {Utilization: 100, Copying: 100, DRAM: 1.6, PCIeTx: 55800},
	"collective":  {Utilization: 100, SM: 18},
}

// Kernel is a kernel or a copy.
type Kernel struct {
	// Start counts from the beginning of its timeline.
	Start, Length time.Duration
	Load          Load
}

// grain is the time within which a timeline's kernels are merged. No counter resolves less.
const grain = 2 * time.Millisecond

// serialize turns kernels that may overlap, as those of several streams do, into ones that follow each other
// from 0 to the period with the same mean load.
func serialize(kernels []Kernel, period time.Duration) (serial []Kernel) {
	waiting := slices.SortedFunc(slices.Values(kernels), func(a, b Kernel) int { return cmp.Compare(a.Start, b.Start) })
	var running []Kernel
	var merged Kernel
	for now := time.Duration(0); now < period; {
		for len(waiting) > 0 && waiting[0].Start <= now {
			running, waiting = append(running, waiting[0]), waiting[1:]
		}
		running = slices.DeleteFunc(running, func(k Kernel) bool { return k.Start+k.Length <= now })
		next, load := period, Load{}
		if len(waiting) > 0 {
			next = min(next, waiting[0].Start)
		}
		for _, k := range running {
			next, load = min(next, k.Start+k.Length), load.plus(k.Load)
		}
		if merged.Length > 0 && next-merged.Start > grain {
			serial, merged = append(serial, merged), Kernel{Start: now}
		}
		share := float64(next-now) / float64(next-merged.Start)
		merged.Load, merged.Length = merged.Load.times(1-share).plus(load.times(share)), next-merged.Start
		now = next
	}
	return append(serial, merged)
}

// Loop runs a timeline on a GPU for a process that is on it, once in each period from began, until ctx ends.
// It queues many seconds ahead, so a busy machine does not show on the GPU.
func (h *Host) Loop(ctx context.Context, gpu, pid int, began time.Time, period time.Duration, timeline []Kernel) {
	serial := serialize(timeline, period)
	for ; ; began = began.Add(period) {
		for _, k := range serial {
			for !h.state.launch(gpu, pid, began.Add(k.Start), k) {
				if !sleep(ctx, time.Second) {
					return
				}
			}
		}
	}
}
