package bench

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/gpuproc/gpuproc/internal/analysis/diagnosis"
	"github.com/gpuproc/gpuproc/internal/testing/torchrun"
)

// faults lists each fault with the range of its strength, and the number of ranks in each of its runs.
// A CPU-bound loader has one rank or one culprit, since more would use up a small machine's CPUs and be few_cpus.
var faults = []struct {
	name        string
	least, most float64
	oneRank     bool
	ranks       []int
}{
	{name: "healthy", least: 1, most: 1.15, ranks: []int{1, 1, 2, 4}},
	{name: "pipeline", least: 1.4, most: 2, oneRank: true, ranks: []int{2}},
	{name: "cpu_loader", least: 1.5, most: 6, ranks: []int{1, 1, 1}},
	{name: "remote_loader", least: 1.5, most: 6, ranks: []int{1, 1, 2}},
	{name: "sleeping_loader", least: 1.5, most: 6, ranks: []int{1, 3}},
	{name: "few_cpus", least: 1.2, most: 2, ranks: []int{1, 2, 2}},
	{name: "busy_trainer", least: 2, most: 4, ranks: []int{1}},
	{name: "sleeping_trainer", least: 2, most: 4, ranks: []int{1}},
	{name: "checkpoint", least: 1.3, most: 2, oneRank: true, ranks: []int{1, 2, 2}},
	{name: "slow_kernels", least: 1.3, most: 3, oneRank: true, ranks: []int{2, 2, 2, 4}},
	{name: "sleeping_trainer", least: 1.5, most: 3, oneRank: true, ranks: []int{2, 3}},
	{name: "busy_trainer", least: 1.5, most: 3, oneRank: true, ranks: []int{2}},
	{name: "remote_loader", least: 1.5, most: 4, oneRank: true, ranks: []int{2, 2}},
	{name: "throttled", least: 1.2, most: 2, oneRank: true, ranks: []int{1, 2}},
	{name: "hang", least: 0.7, most: 1.2, oneRank: true, ranks: []int{1, 2, 3}},
	{name: "leak", least: 1.1, most: 2, oneRank: true, ranks: []int{1, 1, 2}},
	{name: "on_cpu", least: 1, most: 1, ranks: []int{1, 2}},
}

func trainingJobs(seed int) (jobs []torchrun.Job) {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	for _, fault := range faults {
		for i, ranks := range fault.ranks {
			// A fault's runs spread over its range.
			position := (float64(i) + random.Float64()) / float64(len(fault.ranks))
			job := torchrun.Job{
				Fault: fault.name, Strength: math.Round(100*(fault.least+position*(fault.most-fault.least))) / 100,
				Culprit: torchrun.Everyone, Ranks: ranks, Workers: 1 + random.IntN(2), Seed: random.IntN(1000), Seconds: 12,
				Model: []string{"h100", "h100", "a100"}[random.IntN(3)], IdleWaits: random.IntN(4) == 0,
			}
			if fault.oneRank {
				job.Culprit = random.IntN(ranks)
			}
			if fault.name == "cpu_loader" {
				job.Workers = 1
			}
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// BenchmarkDiagnosis judges real PyTorch jobs with known faults. GPUPROC_SEED chooses other jobs, and
// GPUPROC_KEEP names a directory in which their reports and recordings stay.
func BenchmarkDiagnosis(b *testing.B) {
	seed, _ := strconv.Atoi(os.Getenv("GPUPROC_SEED"))
	dir, _ := filepath.Abs(cmp.Or(os.Getenv("GPUPROC_KEEP"), b.TempDir()))
	var runs, missed, wrong float64
	for i, job := range trainingJobs(seed) {
		b.Run(fmt.Sprintf("%02d-%s", i, job.Name()), func(b *testing.B) {
			limit := job.Run(b, dir).Limit
			blamesAnother := limit.Culprit != nil && limit.Culprit.Rank != nil && job.Ranks > 1 && *limit.Culprit.Rank != job.Culprit
			outcome := "right"
			switch {
			case limit.Cause == job.Cause() && !blamesAnother:
			case limit.Cause == diagnosis.Unknown:
				outcome, missed = "missed", missed+1
			default:
				outcome, wrong = "wrong", wrong+1
			}
			runs++
			b.Logf("%s: %s: %s", outcome, limit.Cause, limit.Explanation)
		})
	}
	b.Run("all", func(b *testing.B) {
		b.ReportMetric(runs, "runs")
		atMost(b, 0.1, (missed+wrong)/max(runs, 1), "share-not-right")
		atMost(b, 0, wrong, "wrong")
	})
}
