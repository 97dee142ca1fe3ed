package report

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store"
)

// Shown are the metrics of which a job's report shows values or plots.
var Shown = []*schema.Metric{
	schema.HWGPUUtilization, schema.GPUActivity, schema.GPURealUtilization, schema.GPUFLOPUtilization, schema.GPUWorkloadTime,
	schema.HWPower, schema.HWEnergy, schema.HWGPUMemoryLimit, schema.GPUPCIeThroughput, schema.GPUHealth, schema.GPUAllocation,
	schema.ProcessGPUMemoryUsage, schema.ProcessGPUUtilization, schema.ProcessGPUEnergy, schema.ProcessCPUTime,
	schema.ProcessIO, schema.ProcessDiskIO,
}

// Queries ask a store for those of Shown that the judge does not need. allocated gets each allocation, with its mean share.
func Queries(allocated func(evidence.Seat, gpu.Holder)) []store.Query {
	of := func(m *schema.Metric, how store.Reduce, by ...string) store.Query {
		return store.Query{Metric: m, Reduce: how, By: slices.Concat(evidence.DeviceAttributes, by)}
	}
	allocations := of(schema.GPUAllocation, store.Mean, evidence.HolderAttributes...)
	allocations.Take = func(row store.Row) {
		var share opt.Mean
		var peak float64
		for _, v := range row.Values {
			if v > 0 {
				share.Add(opt.Some(v))
				peak = max(peak, v)
			}
		}
		if mean := share.Take(); mean.OK {
			allocated(evidence.Seat{Host: row.Host, Device: evidence.DeviceOf(&row), Share: steadyShare(mean.Value, peak)}, gpu.HolderOf(row.Get))
		}
	}
	classes := of(schema.GPUWorkloadTime, store.Rate, schema.AttrGPUWorkloadClass)
	classes.Sparse = true
	return []store.Query{
		allocations, classes, of(schema.GPUFLOPUtilization, store.Mean), of(schema.HWEnergy, store.Total, schema.AttrGPUAttribution),
	}
}
