package gpuclassifyprocessor

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/processor/processortest"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/metadata"
)

// hostBatch returns a collection of 8 GPUs, each with every field, a job and four processes.
func hostBatch(at time.Time) pmetric.Metrics {
	batch := pmetric.NewMetrics()
	w := series.NewWriter(&series.Scope{}, func() pmetric.ResourceMetrics {
		rm := batch.ResourceMetrics().AppendEmpty()
		series.HostResource("node").PutInto(rm.Resource().Attributes())
		return rm
	})
	for i := range 8 {
		group := series.NewGroup(series.DeviceLabels(&gpu.Device{ID: fmt.Sprint("GPU-", i), Index: i, Model: "NVIDIA H100"}))
		for f, spec := range gpu.Specs {
			group.Set(spec.Metric, series.FieldLabels[f], opt.Some(0.4))
		}
		group.Set(schema.GPUAllocation, series.HolderLabels(gpu.Holder{Job: "7", User: "ada"}), opt.Some(1))
		for pid := range 4 {
			group.Set(schema.ProcessGPUUtilization, series.NewLabels(series.Int(schema.AttrProcessPID, pid)), opt.Some(0.2))
		}
		group.Flush(w, at, 0)
	}
	return batch
}

func BenchmarkOneHost(b *testing.B) {
	now := time.Unix(1e9, 0)
	c, err := newClassifier(createDefaultConfig().(*Config), processortest.NewNopSettings(metadata.Type), func() time.Time { return now })
	require.NoError(b, err)
	b.ReportAllocs()
	for b.Loop() {
		b.StopTimer()
		now = now.Add(time.Second)
		batch := hostBatch(now)
		b.StartTimer()
		_, err = c.process(b.Context(), batch)
	}
	require.NoError(b, err)
}
