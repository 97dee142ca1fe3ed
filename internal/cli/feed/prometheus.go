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
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

const (
	// margin brings the scrapes on both sides of a range's edges, and two scrapes at the start of a live feed.
	margin = 2 * time.Minute
	// chunk keeps each answer small.
	chunk    = 5 * time.Minute
	maxRange = 7 * 24 * time.Hour
	// ingestion is how long after its time a sample may become visible. VictoriaMetrics waits 30 s.
	ingestion = 45 * time.Second
)

// Prometheus reads raw samples from a Prometheus, or from whatever has its query API.
type Prometheus struct {
	Server
	// Metrics are the ones to read, and Selector says of which hosts.
	Metrics  []*schema.Metric
	Selector Selector
	// From and To are the time range. Without one the feed is live, and asks once per Interval, or with 0 just once.
	From, To time.Time
	Interval time.Duration
}

// Name implements Feed.
func (p *Prometheus) Name() string { return "the Prometheus at " + p.URL.Host }

// Live implements Feed.
func (p *Prometheus) Live() bool { return p.From.IsZero() }

// Run implements Feed.
func (p *Prometheus) Run(ctx context.Context, log *zap.Logger, consume Consumer) error {
	if p.To.Sub(p.From) > maxRange {
		return fmt.Errorf("the time range is longer than the limit of %d days; shorten it", maxRange/(24*time.Hour))
	}
	client, err := api.NewClient(api.Config{Address: p.URL.String(), Client: p.Client})
	if err != nil {
		return unreachable(err)
	}
	q := &querier{
		Prometheus: p, api: v1.NewAPI(client), notices: notice.NewBoard(log), consume: consume,
		byName: byPrometheusName(p.Metrics), newest: map[stream]model.Time{},
	}
	if p.Live() {
		return q.follow(ctx)
	}
	return outcome(ctx, q.readRange(ctx))
}

// querier is one run of the feed.
type querier struct {
	*Prometheus
	api     v1.API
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

func (q *querier) readRange(ctx context.Context) error {
	hosts, err := q.findHosts(ctx, q.From, q.To)
	for from := q.From.Add(-margin); err == nil && from.Before(q.To.Add(margin)); from = from.Add(chunk) {
		err = q.read(ctx, hosts, from, from.Add(chunk))
	}
	return err
}

func (q *querier) follow(ctx context.Context) error {
	var hosts string
	var found time.Time
	from := time.Now().Add(-margin)
	return poll(ctx, q, q.Interval, q.notices, func() error {
		now := time.Now()
		if now.Sub(found) > time.Minute {
			matcher, err := q.findHosts(ctx, now.Add(-margin), now)
			if err != nil && hosts == "" {
				return err
			}
			hosts, found = cmp.Or(matcher, hosts), now
		}
		if now.Sub(from) > chunk {
			from = now.Add(-chunk)
		}
		if err := q.read(ctx, hosts, from, now); err != nil {
			return err
		}
		from = now.Add(-ingestion)
		return nil
	})
}

// read passes on the samples of a time range, as one batch per host and time.
func (q *querier) read(ctx context.Context, hosts string, from, to time.Time) error {
	names := strings.Join(slices.Sorted(maps.Keys(q.byName)), "|")
	query := fmt.Sprintf("{__name__=~%q,%s}[%s]", names, hosts, model.Duration(to.Sub(from).Round(time.Second)))
	answer, warnings, _, err := q.api.Query(ctx, query, to)
	if err != nil {
		return fmt.Errorf("%s %w", q.Name(), unreachable(err))
	}
	q.reportWarnings(warnings)

	matrix, _ := answer.(model.Matrix)
	groups := q.groupNewSamples(matrix)
	byTime := func(a, b moment) int { return cmp.Or(cmp.Compare(a.at, b.at), strings.Compare(a.host, b.host)) }
	for _, m := range slices.SortedFunc(maps.Keys(groups), byTime) {
		for _, sample := range groups[m] {
			q.newest[stream{host: m.host, ofEngine: sample.ofEngine()}] = m.at
		}
		if batch, ok := q.collections.batch(m.host, m.at.Time(), groups[m]); ok {
			if err := q.consume(batch); err != nil {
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

func (q *querier) groupNewSamples(matrix model.Matrix) map[moment][]promSample {
	groups := map[moment][]promSample{}
	for _, result := range matrix {
		metric := q.byName[string(result.Metric[model.MetricNameLabel])]
		if metric == nil {
			continue
		}
		s := newPromSeries(metric, labelsOf(result.Metric))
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

func (q *querier) reportWarnings(warnings v1.Warnings) {
	if len(warnings) == 0 {
		return
	}
	first, _ := text.Label(text.MaskSecrets(warnings[0]))
	q.notices.Report(notice.Notice{
		Key:     PartialAnswerKey,
		Problem: fmt.Sprintf("An answer of %s may lack series or samples. It warns: %s.", q.Name(), strings.TrimSuffix(first, ".")),
		Remedy:  "Try again when all of its stores are up.",
	})
}
