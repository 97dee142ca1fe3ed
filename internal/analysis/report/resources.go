package report

import (
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// resources are the series of what the target's processes use.
type resources struct {
	cpu, calls, disk, waits, toGPU, busy, memory timerange.Set
}

func (s *target) resources() *resources {
	return &resources{
		cpu:    s.ofProcesses(schema.ProcessCPUTime),
		calls:  s.ofProcesses(schema.ProcessIO).With(schema.AttrDiskIODirection, "read"),
		disk:   s.ofProcesses(schema.ProcessDiskIO).With(schema.AttrDiskIODirection, "read"),
		waits:  s.ofProcesses(schema.ProcessIOWaitTime),
		toGPU:  s.ofGPUs(schema.GPUPCIeThroughput).With(schema.AttrNetworkIODirection, "receive"),
		busy:   s.ofEachGPU(s.busy),
		memory: s.ofProcesses(schema.ProcessGPUMemoryUsage),
	}
}

// reading returns bytes per second. A mapped file shows only on the disk, and NFS only in the calls.
func (r *resources) reading(w timerange.Window) timerange.Measure {
	return r.calls.Rate(w).Max(r.disk.Rate(w))
}

// busiest returns the process whose series rise fastest, and that rate.
func busiest(set timerange.Set, w timerange.Window) (name string, rate opt.Float) {
	for _, p := range set.By(host, pid) {
		if v := p.Increase(w).Float.Over(opt.Some(w.Length())); v.OK && (!rate.OK || v.Value > rate.Value) {
			name, rate = p.Get(schema.AttrProcessTitle)+" (PID "+p.Get(pid)+")", v
		}
	}
	return name, rate
}
