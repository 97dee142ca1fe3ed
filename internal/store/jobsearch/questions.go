package jobsearch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// IsSmall reports whether the hosts' samples of some metrics can be read one by one, as `report` does.
func (s *Subject) IsSmall(ctx context.Context, metrics []*schema.Metric) (bool, error) {
	const mostHosts, mostSeries, mostSamples = 8, 6000, 1_000_000
	if len(s.Hosts.Names) > mostHosts {
		return false, nil
	}
	series, err := s.Client.CountSeries(ctx, metrics, s.Hosts, s.End)
	if errors.Is(err, promquery.ErrTooLarge) {
		return false, nil
	}
	return series <= mostSeries && series*float64(s.End.Sub(s.Start)+4*time.Minute)/float64(s.Interval) <= mostSamples, err
}

// Serves reports whether any of the subject's processes is an engine's.
func (s *Subject) Serves(ctx context.Context) (bool, error) {
	engines := selector(schema.ProcessGPUMemoryUsage, s.Hosts.Matcher(shortMatcher), s.holders, engineLabel+`!=""`)
	serving, err := s.Client.Series(ctx, []string{engines}, s.Start, s.End)
	return slices.ContainsFunc(serving, func(labels model.LabelSet) bool { return s.owns(model.Metric(labels)) }), err
}

// Store returns the server's store, narrowed to the subject.
func (s *Subject) Store() *store.Server {
	return &store.Server{
		Client: s.Client, Hosts: s.Hosts, Matchers: s.InCluster(""), OfGPUs: s.gpuMatcher(), OfProcesses: s.holders,
		GPUs: len(s.GPUs), Interval: s.Interval,
	}
}

// CPUSeconds returns those of the subject's processes in a period.
func (s *Subject) CPUSeconds(ctx context.Context, period accounting.Span) (seconds opt.Float, err error) {
	const steps = 48
	g := promquery.NewGrid(period.From, period.To, steps, min(max(3*s.Interval, FinestStep), period.Length()))
	err = g.Read(ctx, s.Client, s.Hosts, promquery.Request{
		Expression: func(hosts string) string {
			rates := func(m *schema.Metric) string {
				return promquery.By("sum", holderLabels, g.Rate(selector(m, hosts, s.holders), g.Step))
			}
			return fmt.Sprintf("%s or on (%s) %s", rates(schema.ProcessTreeCPUTime), promquery.HostLabels, rates(schema.ProcessCPUTime))
		},
		Take: func(r promquery.Row) {
			for _, cores := range r.Values[1:] {
				seconds = seconds.Sum(opt.Float{Value: cores * g.Step.Seconds(), OK: cores >= 0 && s.owns(r.Labels)})
			}
		},
	})
	return seconds, err
}

// StillSilent returns those of some hosts that have sent nothing in a time range. One that is back without the job has seen it end.
func (s *Subject) StillSilent(ctx context.Context, hosts []string, from, to time.Time) ([]string, error) {
	since := to.Sub(from).Truncate(time.Second)
	if len(hosts) == 0 || since <= 0 {
		return hosts, nil
	}
	alive := signOfLife(s.InCluster(promquery.Hosts{Label: s.Hosts.Label, Names: hosts}.Matcher(shortMatcher)))
	query := promquery.By("group", nil, fmt.Sprintf("last_over_time(%s[%s])", alive, promquery.Duration(since)))
	back, err := s.Client.Instant(ctx, query, to)
	return slices.DeleteFunc(slices.Clone(hosts), func(name string) bool {
		return slices.ContainsFunc(back, func(host *model.Sample) bool { return name == promquery.Host(host.Metric) })
	}), err
}

// HasEndedBy reports whether the hosts have sent samples after the subject's last one, and none of them is the subject's.
func (s *Subject) HasEndedBy(ctx context.Context, at time.Time) (bool, error) {
	last := slices.MaxFunc(s.Members, func(a, b *Use) int { return a.last - b.last })
	stay := slices.MaxFunc(last.stays, func(a, b stay) int { return a.last - b.last })
	hosts := s.InCluster(hostsOf(last.stays).Matcher(shortMatcher))
	holder := cmp.Or(equalIfKnown(stay.Row, jobLabel), equalIfKnown(stay.Row, uidLabel), equalIfKnown(stay.Row, podLabel))
	window := promquery.Duration(max(at.Sub(s.End)-10*time.Millisecond, time.Millisecond).Truncate(time.Millisecond))
	answer, err := s.Client.Instant(ctx, fmt.Sprintf("count(last_over_time(%s[%s])) unless count(last_over_time(%s[%[2]s]) > 0)",
		signOfLife(hosts), window, selector(s.presence, hosts, holder, s.gpuMatcher())), at)
	return len(answer) > 0, err
}

func equalIfKnown(r promquery.Row, label string) string {
	if r.Get(label) == "" {
		return ""
	}
	return promquery.Equal(label, r.Get(label))
}
