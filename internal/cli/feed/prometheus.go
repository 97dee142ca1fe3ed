package feed

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/common/model"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
	"github.com/gpuproc/gpuproc/internal/store/samples"
)

const (
	// longestCatchUp is how far back a live feed reads after its server was away.
	longestCatchUp = 5 * time.Minute
	// A refresh may take slowerBy times as long as the one before, within these bounds. So a quick server that hangs is soon missed.
	leastTimeout, mostTimeout, slowerBy = 10 * time.Second, 30 * time.Second, 20
	// ingestion is how long after its time a sample may become visible. VictoriaMetrics waits 30 s.
	ingestion = 45 * time.Second
	// remembered is how long before its start a live feed looks for hosts that have fallen silent, as `gpus` does.
	remembered = 24 * time.Hour
)

// Prometheus reads raw samples from a Prometheus, or from whatever has its query API.
type Prometheus struct {
	Server
	// Queries may give the client to use in place of one for Server, such as one that shows its progress.
	Queries *promquery.Client
	// Metrics are the ones to read, and Selector says of which hosts.
	Metrics  []*schema.Metric
	Selector samples.Selector
	// Matchers narrow the series further.
	Matchers string
	// Keep, if set, chooses among the hosts' series. It may change their labels.
	Keep func(model.Metric) bool
	// From and To are the time range. Without one the feed is live, and asks once per Interval, or with 0 just once.
	From, To time.Time
	Interval time.Duration
	// Past is how much of the time before its start a live feed should begin with. Many hosts get less of it.
	Past time.Duration
	// jobs is set once Verdicts has been called.
	jobs           *atomic.Pointer[[]*live.Job]
	awaitsVerdicts time.Duration

	// Lag is set by reading a time range. It is how much older than their samples the engines' values can be.
	Lag time.Duration
}

// Name implements Feed.
func (p *Prometheus) Name() string {
	if p.Queries != nil {
		return p.Queries.Name()
	}
	return "the Prometheus at " + p.URL.Host
}

// Live implements Feed.
func (p *Prometheus) Live() bool { return p.From.IsZero() }

// Run implements Feed.
func (p *Prometheus) Run(ctx context.Context, log *zap.Logger, consume Consumer) (err error) {
	q := &querier{
		Prometheus: p, notices: notice.NewBoard(log), consume: consume, byName: byPrometheusName(p.Metrics), newest: map[stream]model.Time{},
	}
	q.reader = samples.Reader{
		Client: p.Queries, Names: slices.Sorted(maps.Keys(q.byName)), Selector: p.Selector, Matchers: p.Matchers, Live: p.Live(),
	}
	if p.Queries == nil {
		q.reader.Client, err = promquery.New(p.URL, p.Client, nil)
	}
	if err != nil {
		return err
	}
	if p.Live() {
		return q.follow(ctx)
	}
	err = q.readRange(ctx)
	p.Lag = q.collections.lag
	return outcome(ctx, err)
}

// querier is one run of the feed.
type querier struct {
	*Prometheus
	reader  samples.Reader
	notices *notice.Board
	consume Consumer
	byName  map[string]*schema.Metric

	collections scrapes
	// newest holds the time of the latest sample that was passed on, since answers overlap.
	newest map[stream]model.Time
}

// stream is a part of a host's samples that arrives in order.
type stream struct {
	host     string
	ofEngine bool
}

// follow needs one query for a refresh, and two more each minute to find the hosts, however many there are.
func (q *querier) follow(ctx context.Context) error {
	var hosts *samples.Hosts
	var found time.Time
	var silent []string
	var judging sync.WaitGroup
	var judged atomic.Pointer[samples.Hosts]
	var announced *[]*live.Job
	defer judging.Wait()
	outer, stop := context.WithCancel(ctx)
	defer stop()
	var from time.Time
	took := mostTimeout
	return poll(ctx, q, q.Interval, q.notices, func() error {
		ctx, cancel := context.WithTimeout(outer, min(max(slowerBy*took, leastTimeout), mostTimeout))
		defer cancel()
		defer q.reportWarnings()
		now := time.Now()
		defer func() { took = time.Since(now) }()
		if now.Sub(found) > time.Minute {
			current, err := q.reader.FindHosts(ctx, now.Add(-samples.Margin), now)
			if err != nil && hosts == nil {
				return err
			}
			if hosts == nil {
				silent, _ = q.reader.Others(ctx, current, now.Add(-remembered), now) // A server that cannot tell still has the present.
			}
			hosts, found = cmp.Or(current, hosts), now
			silent = q.reportSilent(silent, hosts)
		}
		if judged.Swap(hosts) == nil && q.jobs != nil {
			first := make(chan struct{})
			judging.Go(func() { q.judgeJobs(outer, judged.Load, sync.OnceFunc(func() { close(first) })) })
			select {
			case <-first:
			case <-time.After(q.awaitsVerdicts):
			}
		}
		if q.Interval == 0 {
			judging.Wait() // A feed that asks just once has its verdicts before its snapshots.
		}
		if from.IsZero() {
			from = now.Add(-samples.Margin)
			if err := q.readPast(ctx, hosts, from); err != nil {
				return err
			}
		}
		if now.Sub(from) > longestCatchUp {
			from = now.Add(-longestCatchUp)
		}
		_, err := q.reader.Read(ctx, hosts, from, now, func(matrix model.Matrix) error { return q.pass(hosts, matrix) })
		if err != nil {
			return err
		}
		from = now.Add(-ingestion)
		if q.jobs == nil || q.jobs.Load() == announced {
			return nil
		}
		announced = q.jobs.Load()
		return q.consume(pmetric.NewMetrics())
	})
}

// readPast passes on what came before the first refresh, as far as the server gives it soon. Only the consumer's error is returned.
func (q *querier) readPast(ctx context.Context, hosts *samples.Hosts, to time.Time) (refused error) {
	const ofAllHosts, patience = 2 * time.Hour, 5 * time.Second
	length := min(q.Past, ofAllHosts/time.Duration(len(hosts.Names))).Truncate(time.Second) - samples.Margin
	if length <= 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reader := q.reader // A limit that only this long answer meets must not split the refreshes.
	_, _ = reader.Read(ctx, hosts, to.Add(-length), to, func(matrix model.Matrix) error {
		refused = q.pass(hosts, matrix)
		return refused
	})
	return refused
}

// reportSilent names the hosts that were silent at the start and still are, since they give no batch. It returns those.
func (q *querier) reportSilent(before []string, present *samples.Hosts) (silent []string) {
	const key, mostNamed = "feed.silent_hosts", 4
	silent = slices.DeleteFunc(slices.Clone(before), present.Has)
	if len(silent) < len(before) {
		q.notices.Resolve(key)
	}
	if len(silent) == 0 {
		return nil
	}
	names, _ := text.Label(strings.Join(silent[:min(len(silent), mostNamed)], ", "))
	if extra := len(silent) - mostNamed; extra > 0 {
		names += fmt.Sprintf(" and %d more", extra)
	}
	q.notices.Report(notice.Notice{
		Key: key, Problem: "No data comes from " + names + " any more.", Remedy: "gpuproc gpus --unhealthy says since when.",
	})
	return silent
}

func (q *querier) readRange(ctx context.Context) error {
	defer q.reportWarnings()
	hosts, err := q.reader.FindHosts(ctx, q.From, q.To)
	if err != nil {
		return err
	}
	return q.reader.ReadRange(ctx, hosts, q.From, q.To, func(matrix model.Matrix) error { return q.pass(hosts, matrix) })
}

// pass hands on samples as one batch per host and time.
func (q *querier) pass(hosts *samples.Hosts, matrix model.Matrix) error {
	groups := q.groupNewSamples(hosts, matrix)
	byTime := func(a, b moment) int { return cmp.Or(cmp.Compare(a.at, b.at), strings.Compare(a.host, b.host)) }
	for _, m := range slices.SortedFunc(maps.Keys(groups), byTime) {
		for _, sample := range groups[m] {
			q.newest[stream{host: m.host, ofEngine: sample.ofEngine()}] = m.at
		}
		if batch, ok := q.collections.batch(m.host, m.at.Time(), groups[m]); ok {
			err := q.consume(batch)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

type moment struct {
	host string
	at   model.Time
}

func (q *querier) groupNewSamples(hosts *samples.Hosts, matrix model.Matrix) map[moment][]promSample {
	groups := map[moment][]promSample{}
	for _, result := range matrix {
		metric := q.byName[string(result.Metric[model.MetricNameLabel])]
		if metric == nil || (q.Keep != nil && !q.Keep(result.Metric)) {
			continue
		}
		s := newPromSeries(metric, labelsOf(result.Metric))
		s.host = hosts.Clusters.HostName(result.Metric)
		newest := q.newest[stream{host: s.host, ofEngine: s.ofEngine()}]
		for _, pair := range result.Values {
			if value := float64(pair.Value); pair.Timestamp > newest && !math.IsNaN(value) && !math.IsInf(value, 0) {
				m := moment{host: s.host, at: pair.Timestamp}
				groups[m] = append(groups[m], promSample{promSeries: s, value: value})
			}
		}
	}
	return groups
}

func labelsOf(metric model.Metric) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for name, value := range metric {
			if !yield(string(name), string(value)) {
				return
			}
		}
	}
}

// PartialAnswerKey is the key of the notice that a server has left something out of an answer.
const PartialAnswerKey = "prometheus.partial_answer"

func (q *querier) reportWarnings() {
	warnings := q.reader.Client.TakeWarnings()
	if len(warnings) > 0 {
		q.notices.Report(notice.Notice{Key: PartialAnswerKey, Problem: warnings[0], Remedy: "Try again when all of its stores are up."})
	}
}
