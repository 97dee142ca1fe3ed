package gpuclassifyprocessor

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/processor/processortest"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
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

// A job rests for 50 s, and has trained for 10 or 30 when its collector stops.
func TestAStopSendsTheSecondsThatANewCounterHoldsBack(t *testing.T) {
	for _, scrape := range []time.Duration{0, 30 * time.Second} {
		for _, trained := range []int{10, 30} {
			factory, sink := NewFactory(), new(consumertest.MetricsSink)
			cfg := factory.CreateDefaultConfig().(*Config)
			cfg.ScrapeInterval = scrape
			p, err := factory.CreateMetrics(t.Context(), processortest.NewNopSettings(factory.Type()), cfg, sink)
			require.NoError(t, err)
			for second := 0; second <= 50+trained; second += 10 {
				lines := idle("a", second)
				if second > 50 {
					lines = busy("a", second)
				}
				lines = append(lines, fmt.Sprintf("a %d gpu.allocation hw.id=GPU-1 hpc.job.id=7 1", second))
				require.NoError(t, p.ConsumeMetrics(t.Context(), batchOf(lines...)))
			}
			require.NoError(t, p.Shutdown(t.Context()))
			l := newLedger()
			for _, batch := range sink.AllMetrics() {
				assert.Empty(t, flat.Of(batch).Named("gpu.health").Ended())
				l.add(flat.Of(batch))
			}
			for _, metric := range []string{"gpu.workload.time", "gpu.allocation.time"} {
				assert.Equal(t, 50.0, l.seconds[[2]string{metric, "idle"}])
				assert.Equal(t, float64(trained), l.seconds[[2]string{metric, "tensor_heavy_compute"}], scrape)
			}
		}
	}
}
