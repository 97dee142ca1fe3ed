package feed

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
	"github.com/gpuproc/gpuproc/internal/store/samples"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Verdicts has a live feed judge its hosts' running jobs by the server's last hour. It returns a function that gives the latest verdicts.
// An empty batch says that new ones have come. The first batch waits for them for at most a while, which serves a view that is
// drawn anew only with the next samples.
func (p *Prometheus) Verdicts(while time.Duration) func() []*live.Job {
	p.jobs, p.awaitsVerdicts = &atomic.Pointer[[]*live.Job]{}, while
	p.jobs.Store(new([]*live.Job))
	return func() []*live.Job { return *p.jobs.Load() }
}

// judgeJobs runs beside a live feed's refreshes, which do not wait for them.
// The server reads an hour for each round, so the rounds take a small part of its time.
func (q *querier) judgeJobs(ctx context.Context, hosts func() *samples.Hosts, done func()) {
	const soonest, restsFor = 15 * time.Second, 20
	for {
		began := time.Now()
		err := q.judgeOnce(ctx, hosts(), began)
		const key = "prometheus.past"
		if err != nil && ctx.Err() == nil {
			q.jobs.Store(new([]*live.Job))
			q.notices.Report(notice.Notice{
				Key: key, Problem: "The last hour cannot be read, so jobs have no verdict.", Remedy: "Choose fewer hosts with --job or --user.",
			}, zap.Error(err))
		} else {
			q.notices.Resolve(key)
		}
		done()
		if q.Interval == 0 {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(soonest, restsFor*time.Since(began))):
		}
	}
}

func (q *querier) judgeOnce(ctx context.Context, hosts *samples.Hosts, now time.Time) error {
	const gpusPerHost, manyHosts = 8, 256
	server := &store.Server{Client: q.reader.Client, Clusters: hosts.Clusters, Hosts: hosts.Hosts, GPUs: gpusPerHost * len(hosts.Names)}
	if len(hosts.Names) > manyHosts {
		return fmt.Errorf("there are more than %d hosts", manyHosts)
	}
	err := server.Survey(ctx, now)
	if err != nil {
		return err
	}
	// A job would look ended in a collection of which the server shows only a part so far.
	end := timerange.Seconds(now.Add(-min(server.Interval, promquery.Lateness)))
	judged, err := evidence.Running(ctx, server, end-evidence.Lately, end, server.LeastStep())
	if err == nil {
		q.jobs.Store(new(live.JobsOf(judged)))
	}
	return err
}
