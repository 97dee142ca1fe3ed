package gpuprocreceiver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/track"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

// A job never reads from a disk, and writes its only checkpoint just before it ends.
func TestATreesCounterAppearsWhenItRisesAndLosesNothingToIncrease(t *testing.T) {
	const scrape = 90
	for phase := 0; phase < scrape; phase += 10 {
		registry := series.NewRegistry(&series.Scope{}, scrape*time.Second)
		trees, began := newTreeSeries(registry, series.Labels{}), time.Unix(1000, 0)
		p := &track.Process{Tree: &track.Tree{PID: 7, Young: true}, Started: began, HasIO: true}
		var part treePart
		var scraped []float64
		for second := 0; second <= 600; second += 10 {
			now := began.Add(time.Duration(second) * time.Second)
			if second == 100 {
				p.IO[proc.DiskRead+1] = 4096
			}
			if second <= 100 {
				trees.add(p, &part, now)
			}
			trees.collect(now, scrape*time.Second)
			disk := flat.Of(registry.Flush(now)).Named("process.tree.disk.io").Live()
			assert.Empty(t, disk.Named("process.tree.disk.io", "disk.io.direction", "read"))
			if second < 100 {
				assert.Empty(t, disk)
			}
			if second%scrape == phase {
				scraped = append(scraped, disk.Values()...)
			}
		}
		assert.Equal(t, []float64{0, 4096}, []float64{scraped[0], scraped[len(scraped)-1]}, phase)
		assert.Empty(t, trees.trees)
	}
}
