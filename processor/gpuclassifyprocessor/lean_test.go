package gpuclassifyprocessor

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// A job trains for 100 s and then rests for 10. However the scrapes fall, their rise must be all of that.
func TestANewCounterLosesNothingToIncrease(t *testing.T) {
	for phase := 0; phase < 30; phase += 10 {
		b := newBench(t, func(c *Config) { c.ScrapeInterval, c.Drop = 30*time.Second, []string{"gpu.activity"} })
		first, last := map[string]float64{}, map[string]float64{}
		for second := 0; second <= 300; second += 10 {
			lines := idle("a", second)
			if second <= 100 {
				lines = busy("a", second)
			}
			share := map[bool]string{true: "1", false: "ended"}[second <= 110]
			points := b.send(append(lines, fmt.Sprintf("a %d gpu.allocation hw.id=GPU-1 hpc.job.id=7 %s", second, share))...)
			assert.Empty(t, points.Named("gpu.activity"))
			for _, p := range slices.Concat(points.Named("gpu.allocation.time"), points.Named("gpu.workload.time")).Live() {
				key := p.Name + " " + p.Attributes["gpu.workload.class"]
				if _, seen := first[key]; !seen && second%30 == phase {
					first[key] = p.Value
				}
				if second%30 == phase {
					last[key] = p.Value - first[key]
				}
			}
		}
		assert.InDelta(t, 190, last["gpu.workload.time idle"], 10)
		delete(last, "gpu.workload.time idle")
		assert.Equal(t, map[string]float64{
			"gpu.allocation.time tensor_heavy_compute": 100, "gpu.allocation.time idle": 10, "gpu.workload.time tensor_heavy_compute": 100,
		}, last)
	}
}

func TestDropNamesAnUnknownMetric(t *testing.T) {
	config := NewFactory().CreateDefaultConfig().(*Config)
	config.Drop = []string{"gpu_activity_ratio"}
	assert.ErrorContains(t, config.Validate(), `drop: "gpu_activity_ratio" is not one of our metrics`)
}
