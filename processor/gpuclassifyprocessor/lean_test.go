package gpuclassifyprocessor

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

func TestSparseClassesAndDroppedInputsLoseNoTime(t *testing.T) {
	b := newBench(t, func(c *Config) { c.SparseClasses, c.Drop = true, []string{"gpu.activity"} })
	var points flat.Points
	for i, readings := range []func(string, int) []string{busy, busy, busy, idle} {
		points = b.send(append(readings("a", 10*i), fmt.Sprintf("a %d gpu.allocation hw.id=GPU-1 hpc.job.id=7 1", 10*i))...)
	}
	spent := points.Named("gpu.allocation.time")
	assert.Len(t, spent, 4)
	assert.Equal(t, []float64{20}, spent.Named("gpu.allocation.time", "gpu.workload.class", "tensor_heavy_compute").Live().Values())
	assert.Equal(t, []float64{10}, spent.Named("gpu.allocation.time", "gpu.workload.class", "idle").Values())
	assert.Empty(t, points.Named("gpu.activity"))
}

func TestDropNamesAnUnknownMetric(t *testing.T) {
	config := NewFactory().CreateDefaultConfig().(*Config)
	config.Drop = []string{"gpu_activity_ratio"}
	assert.ErrorContains(t, config.Validate(), `drop: "gpu_activity_ratio" is not one of our metrics`)
}
