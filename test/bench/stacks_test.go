package bench

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/stalls"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func trainersPython(b *testing.B) string {
	python := testkit.Path(".tools/trackers/bin/python3")
	_, err := os.Stat(python)
	testkit.Need(b, err == nil, "Lightning and transformers, which `make bench` installs")
	return python
}

// stalledJobs has every fault in every framework, then as many again with other seeds as make 42, and nine healthy jobs.
func stalledJobs() (jobs []stalls.Job) {
	frameworks := []string{"torch", "lightning", "transformers"}
	add := func(framework, fault string) {
		jobs = append(jobs, stalls.Job{Framework: framework, Fault: fault, Seed: len(jobs) + 1, Seconds: scaled(15 * time.Second).Seconds()})
	}
	for i := range 40 {
		add(frameworks[i/len(stalls.Faults)%3], stalls.Faults[i%len(stalls.Faults)])
	}
	add("torch", "thread_read")
	add("torch", "thread_read")
	for i := range jobs {
		jobs[i].FixedSeconds = jobs[i].Seconds / 3
	}
	for i := range 9 {
		add(frameworks[i%3], []string{"healthy", "healthy_workers"}[i%2])
	}
	return jobs
}

// BenchmarkStacksFindTheLine has a sub-benchmark for each job, so that -bench can choose some.
func BenchmarkStacksFindTheLine(b *testing.B) {
	python := trainersPython(b)
	var faulty, rightLine, rightGain, healthy, blamed float64
	for _, job := range stalledJobs() {
		b.Run(fmt.Sprintf("%s-%s-%d", job.Framework, job.Fault, job.Seed), func(b *testing.B) {
			o := job.Run(b, python)
			r, text := o.WhileFaulty(b)
			isRight := len(r.Lines) == 0
			if job.Line() == 0 {
				healthy++
				if !isRight {
					blamed++
				}
			} else {
				predicted, measured := max(r.Limit.Speedup, 1), o.Fixed.Rate/o.Faulty.Rate
				b.ReportMetric(predicted, "x-predicted")
				b.ReportMetric(measured, "x-measured")
				faulty++
				if isRight = len(r.Lines) > 0 && r.Lines[0].Line == job.Line(); isRight {
					rightLine++
				}
				if math.Abs(measured/predicted-1) <= 0.2 {
					rightGain++
				} else {
					isRight = false
				}
			}
			b.ReportMetric(0, "ns/op")
			if !isRight || testing.Verbose() {
				b.Logf("right: %t; the fault's line: %d\n%s", isRight, job.Line(), text)
			}
		})
	}
	b.Run("all", func(b *testing.B) {
		b.Logf("%g faulty jobs and %g healthy ones", faulty, healthy)
		atMost(b, 0.1, 1-rightLine/faulty, "wrong-lines/job")
		atMost(b, 0.1, 1-rightGain/faulty, "wrong-gains/job")
		atMost(b, 0, blamed, "healthy-jobs-blamed")
	})
}

// costScript is a rank that is all Python, 60 frames deep. It prints the CPU time of each round of equal work.
const costScript = `import sys, time, simgpu
simgpu.hold(30000)
def down(n): return down(n - 1) if n else sum(i * i for i in range(20000))
while True:
    start = time.process_time()
    for _ in range(100): down(60)
    print("round", time.process_time() - start, flush=True)
`

// BenchmarkStacksCost measures the watcher's CPU time, and by how much it makes the job's own rise, in alternating runs.
func BenchmarkStacksCost(b *testing.B) {
	python, host := trainersPython(b), testkit.NewHost(b, "h100").WithCUDA()
	script := testkit.WriteFiles(b, b.TempDir(), map[string]string{"rank.py": costScript}) + "/rank.py"
	run := func(flags ...string) (round, cores float64) {
		cmd := testkit.Command(host, python, script)
		if len(flags) > 0 {
			cmd = testkit.Command(host, testkit.Binary(b, "gpuproc"), slices.Concat([]string{"report"}, flags, []string{"--", python, script})...)
		}
		p := testkit.Start(b, cmd)
		p.Await("round")
		time.Sleep(2 * time.Second)
		before, start := cpuTime(b, p.PID()), time.Now()
		time.Sleep(scaled(8 * time.Second))
		cores = (cpuTime(b, p.PID()) - before).Seconds() / time.Since(start).Seconds()
		_ = p.Stop() // The signal ends it.
		var rounds []float64
		for _, match := range regexp.MustCompile(`round (\S+)\n`).FindAllStringSubmatch(p.Output(), -1) {
			seconds, err := strconv.ParseFloat(match[1], 64)
			require.NoError(b, err)
			rounds = append(rounds, seconds)
		}
		return middle(rounds), cores
	}
	var slowdowns, with, without []float64
	for range 7 {
		bare, _ := run()
		watched, cores := run("--discover=false")
		_, plain := run("--discover=false", "--stacks=false")
		slowdowns, with, without = append(slowdowns, 100*(watched/bare-1)), append(with, 100*cores), append(without, 100*plain)
	}
	b.Logf("slowdowns in percent: %.1f", slowdowns)
	atMost(b, 1, middle(slowdowns), "%-slower")
	atMost(b, 3, middle(with), "%-core")
	b.ReportMetric(middle(without), "%-core-without-stacks")
}

func middle(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
