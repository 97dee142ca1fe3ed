package top

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

func TestEverySizeHasTheTroubleAtTheTopAndAProcessTable(t *testing.T) {
	for _, gpus := range []int{1, 4, 8, 16} {
		points := []batch.Point{{Series: "gpu.health gpu.health.level=crit gpu.health.reason=needs_reset hw.id=GPU-0 gpu.index=0"}}
		for i := range gpus {
			card := fmt.Sprintf(" hw.id=GPU-%d gpu.index=%[1]d", i)
			points = append(points, batch.Point{Series: "hw.power" + card},
				batch.Point{Series: fmt.Sprint("process.gpu.memory.usage", card, " process.pid=", 7000+i)})
		}
		for i := range points {
			points[i].At, points[i].Value = 1.7e9, 1
		}
		m := played(batches{batch.Of("h", points...)})
		m.move(gpus)
		for w := 80; w <= 250; w += 10 {
			for h := 24; h <= 70; h += 2 {
				screen := screenOf(m, w, h)
				assert.Contains(t, strings.Split(screen, "\n")[2], "! GPU 0 needs a reset. Drain it")
				assert.Regexp(t, fmt.Sprintf(`(?s)PID USER.*\n%d +%d `, gpus-1, 7000+gpus-1), screen, "%d GPUs at %d×%d", gpus, w, h)
			}
		}
	}
}

func TestABrokenGPUComesBeforeOtherHostsWarnings(t *testing.T) {
	host := func(name, health string) pmetric.Metrics {
		const card = " hw.id=GPU-0 gpu.index=0"
		return batch.Of(name,
			batch.Point{Series: "hw.power" + card, At: 1.7e9}, batch.Point{Series: "gpu.health " + health + card, At: 1.7e9, Value: 1})
	}
	m := played(batches{
		host("a", "gpu.health.level=hot gpu.health.reason=gpu_temperature"), host("b", "gpu.health.level=crit gpu.health.reason=needs_reset"),
	})
	assert.Regexp(t, `(?s)! b: GPU 0 needs a reset.*! a: GPU 0 is too hot`, screenOf(m, 120, 40))
}

func TestABudgetsBarAddsUp(t *testing.T) {
	budget := judge.Budget{judge.Compute: 50, judge.DataLoading: 16, judge.Idle: 16, judge.NotMeasured: 18}
	c := newCanvas(20, 1)
	c.budgetBar(&budget)
	assert.Equal(t, "█████░░░··", c.render(false))
	assert.Equal(t, "compute 50%, data loading 16%, idle 16%, unmeasured 18%", sharesOf(&budget))
}

func TestAHungJobComesBeforeGPUsThatAreOnlyHeld(t *testing.T) {
	source := hangingJob(20, 0)
	for _, host := range []string{"a", "b"} {
		for second := 1000.0; second < 1200; second += 20 {
			const card = " hw.id=GPU-9 gpu.index=0"
			source = append(source, batch.Of(host,
				batch.Point{Series: "hw.gpu.utilization hw.gpu.task=general" + card, At: 1.7e9 + second},
				batch.Point{Series: "gpu.allocation hpc.scheduler=slurm hpc.job.id=" + host + card, At: 1.7e9 + second, Value: 1}))
		}
	}
	assert.Regexp(t, `(?s)job 7, hang.*! a: GPU 0 is held.*HELD BY\n[^ab]\S* [^\n]*\n[^ab]\S* [^\n]*\na `, screenOf(played(source), 160, 50))
}

func TestAProcessHasItsPodsName(t *testing.T) {
	const card = " hw.id=GPU-0 gpu.index=0 k8s.pod.uid=0f3c"
	m := played(batches{batch.Of("h",
		batch.Point{Series: "hw.power hw.id=GPU-0 gpu.index=0", At: 1.7e9, Value: 1},
		batch.Point{Series: "gpu.allocation k8s.pod.name=chat-0" + card, At: 1.7e9, Value: 1},
		batch.Point{Series: "process.gpu.memory.usage process.pid=7000" + card, At: 1.7e9, Value: 1})})
	assert.Regexp(t, `7000 .* pod chat-0 `, screenOf(m, 120, 40))
}
