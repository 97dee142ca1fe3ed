package ledger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

const (
	// mostValues bounds the steps times the GPUs of one reading.
	mostValues = 250_000
	// mostGPUDays is the most for which all evidence is read. Beyond it, the judge gets the GPUs' activity alone.
	mostGPUDays = 2048
	// A job with fewer than leastSteps is read again on steps of its own, if it is among the mostReadAgain largest such jobs.
	leastSteps, mostReadAgain = 60, 24
)

// Judge gives each of a ledger's jobs its verdict. It reports whether that rests on coarse evidence.
func Judge(ctx context.Context, client *promquery.Client, l *accounting.Ledger, jobs []accounting.Job) (coarse bool, err error) {
	j := &judging{client: client, ledger: l, byKey: map[gpu.Holder]*accounting.Job{}}
	var all []*accounting.Job
	for i := range jobs {
		if jobs[i].IdleHours.OK {
			all, j.byKey[accounting.JobKey(jobs[i].Holder)] = append(all, &jobs[i]), &jobs[i]
		}
	}
	if len(all) == 0 {
		return false, nil
	}
	step, coarse, err := j.read(ctx, all)
	if err != nil {
		return coarse, err
	}
	short := slices.DeleteFunc(all, func(job *accounting.Job) bool {
		return j.life(job).Length() >= leastSteps*step || step <= 2*j.leastStep || len(job.Hosts) == 0
	})
	slices.SortStableFunc(short, func(a, b *accounting.Job) int { return cmp.Compare(b.GPUHours, a.GPUHours) })
	err = sideBySide(short[:min(len(short), mostReadAgain)], func(job *accounting.Job) error {
		own := *j
		_, _, err := own.read(ctx, []*accounting.Job{job})
		return err
	})
	return coarse, err
}

type judging struct {
	client    *promquery.Client
	ledger    *accounting.Ledger
	byKey     map[gpu.Holder]*accounting.Job
	leastStep float64
}

// life is when a job held GPUs, with a little more on both sides that shows its beginning and its end.
func (j *judging) life(job *accounting.Job) timerange.Window {
	life, known := j.ledger.Lives[accounting.JobKey(job.Holder)]
	if !known {
		life = j.ledger.Period
	}
	life = accounting.Span{From: life.From.Add(-time.Minute), To: life.To.Add(time.Minute)}.Within(j.ledger.Period)
	return timerange.Window{From: timerange.Seconds(life.From), To: timerange.Seconds(life.To)}
}

// read judges some jobs on one grid, and returns its longest step.
func (j *judging) read(ctx context.Context, jobs []*accounting.Job) (step float64, coarse bool, err error) {
	const gpusPerHost, mostSteps, mostNamed = 8, 720, 64
	window, hosts, wanted, running := timerange.Never, map[string]bool{}, map[*accounting.Job]bool{}, false
	for _, job := range jobs {
		window, wanted[job], running = window.Hull(j.life(job)), true, running || job.State == accounting.Running
		for _, host := range job.Hosts {
			hosts[host[strings.IndexByte(host, '/')+1:]] = true
		}
	}
	server := &store.Server{Client: j.client, Clusters: j.ledger.Clusters, GPUs: gpusPerHost * max(len(hosts), 1)}
	if len(hosts) <= mostNamed {
		server.Hosts = promquery.Hosts{Label: j.ledger.HostLabel, Names: slices.Sorted(maps.Keys(hosts))}
	}
	err = server.Survey(ctx, timerange.Time(window.To))
	if err != nil {
		return 0, false, err
	}
	j.leastStep, coarse = server.LeastStep(), float64(server.GPUs)*window.Length() > mostGPUDays*(24*time.Hour).Seconds()
	grid := store.Cover(window.From, window.To, min(max(mostValues/server.GPUs, leastSteps), mostSteps), j.leastStep)
	if running {
		grid = grid.Closer(evidence.Lately, max(j.leastStep, evidence.Lately/30))
	}
	keys := map[string]*accounting.Job{}
	read, err := (&evidence.Reader{Store: server, Grid: grid, Coarse: coarse}).All(ctx, func(h evidence.Holding) string {
		job := j.byKey[accounting.JobKey(h.Holder)]
		if !wanted[job] || h.Program != "" {
			return ""
		}
		key := fmt.Sprintf("%#v", accounting.JobKey(h.Holder))
		keys[key] = job
		return key
	})
	if err != nil {
		return 0, false, err
	}
	for _, one := range read {
		job := keys[one.Key]
		// The grid need not have a step before the job's first, but the ledger knows when it began.
		fromStart := !job.Start.IsZero() && len(one.Edges) > 0 && one.Edges[0] <= timerange.Seconds(job.Start.Add(j.ledger.Resolution))
		one.Began, one.Over = fromStart || one.Began && !job.BeganEarlier, job.State == accounting.Ended
		if runs := j.ledger.Runs[accounting.JobKey(job.Holder)]; len(runs) > 0 {
			accounting.Confine(&one.Job, runs, j.ledger.Period.To)
		}
		job.Settle(judge.Judge(&one.Job), server.Interval.Seconds())
	}
	return grid[0].Step, coarse, nil
}
