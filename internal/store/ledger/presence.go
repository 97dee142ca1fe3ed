package ledger

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

const (
	// reach is how far outside the period the ends of a gap are looked for.
	reach = 30 * 24 * time.Hour
	// stride keeps the steps of a query under the servers' limit of 11,000.
	stride = 7 * 24 * time.Hour
)

// presence is when one host had data.
type presence struct {
	// labels are the ways in which the server names the host.
	labels []model.Metric
	seen   []accounting.Span
	// atFrom and atTo say that it had a sample within accounting.Silence before the period's edge.
	atFrom, atTo bool
}

type presences map[string]*presence

func (r *reader) presenceOf(p presences, labels model.Metric) *presence {
	host := r.clusters.HostName(labels)
	if p[host] == nil {
		p[host] = &presence{}
	}
	if !slices.ContainsFunc(p[host].labels, labels.Equal) {
		p[host].labels = append(p[host].labels, labels)
	}
	return p[host]
}

func (r *reader) alive(hosts string, offset time.Duration) string {
	window := r.onHosts(heartbeat, hosts) + "[" + promquery.Duration(accounting.Silence) + "]" + ago(offset)
	return fmt.Sprintf("group by (%s) (count_over_time(%s))", promquery.PlaceLabels, window)
}

// findPresences returns when each host had data, in the period and as far around it as its gaps reach.
func (r *reader) findPresences() (presences, error) {
	period, p := r.ledger.Period, presences{}
	atEdges := asPart("from", r.alive("", period.Length())) + " or " + asPart("to", r.alive("", 0))
	err := r.ask(period.To, atEdges, func(labels model.Metric, _ float64) {
		edge := labels[partLabel]
		delete(labels, partLabel)
		host := r.presenceOf(p, labels)
		host.atFrom, host.atTo = host.atFrom || edge == "from", host.atTo || edge == "to"
	})
	if err != nil {
		return nil, err
	}
	// A gap shows only once it has lasted for a while.
	around := accounting.Span{
		From: promquery.Align(period.From, accounting.GapResolution),
		To:   promquery.Align(period.To, accounting.GapResolution).Add(accounting.Silence + accounting.GapResolution),
	}.Within(accounting.Span{To: r.horizon})
	for from := around.From; from.Before(around.To); from = from.Add(stride) {
		err := r.scan(p, "", accounting.Span{From: from, To: from.Add(stride)}.Within(around))
		if err != nil {
			return nil, err
		}
	}

	beganBefore := func(s accounting.Span) bool { return !s.From.After(period.From) }
	wentOnAfter := func(s accounting.Span) bool { return !s.To.Before(period.To) }
	for distance := time.Duration(0); distance < reach; distance += stride {
		earlier := accounting.Span{From: around.From.Add(-distance - stride), To: around.From.Add(-distance)}
		err := r.scanOutside(p, earlier, beganBefore)
		if err != nil {
			return nil, err
		}
		later := accounting.Span{From: around.To.Add(distance), To: around.To.Add(distance + stride)}.Within(accounting.Span{To: r.horizon})
		err = r.scanOutside(p, later, wentOnAfter)
		if err != nil {
			return nil, err
		}
	}
	return p, nil
}

// scanOutside scans the hosts that have data in a span, unless one of their known spans is enough.
func (r *reader) scanOutside(p presences, span accounting.Span, enough func(accounting.Span) bool) error {
	if span.Length() == 0 || (r.OneJob != nil && span.Within(r.Period).Length() <= accounting.GapResolution) {
		return nil
	}
	series, err := r.client.Series(r.ctx, []string{r.onHosts(heartbeat)}, span.From, span.To)
	var hosts []model.Metric
	for _, labels := range series {
		if known := p[r.clusters.HostName(model.Metric(labels))]; known == nil || !slices.ContainsFunc(known.seen, enough) {
			hosts = append(hosts, model.Metric(labels))
		}
	}
	if len(hosts) == 0 {
		return err
	}
	return r.scan(p, onHostsOf(hosts), span)
}

// scan adds the times within a span at which hosts had data. The server returns only the minutes in which that changed.
func (r *reader) scan(p presences, hosts string, span accounting.Span) error {
	// since has the start of each open span, by the labels of its host.
	since, labelsOf := map[model.Fingerprint]time.Time{}, map[model.Fingerprint]model.Metric{}
	begin := func(labels model.Metric, at time.Time) {
		since[labels.Fingerprint()], labelsOf[labels.Fingerprint()] = at, labels
	}
	end := func(key model.Fingerprint, at time.Time) {
		if from, open := since[key]; open {
			host := r.presenceOf(p, labelsOf[key])
			host.seen = append(host.seen, accounting.Span{From: from, To: at})
			delete(since, key)
		}
	}
	err := r.ask(span.From, r.alive(hosts, 0), func(labels model.Metric, _ float64) { begin(labels, span.From) })
	if err != nil {
		return err
	}
	// The sum is 1 for a host that has come, 2 for one that has gone, and 3 for one that stays.
	changes := fmt.Sprintf("sum by (%s) (%s or %s) < 3",
		promquery.PlaceLabels, r.alive(hosts, 0), asPart("before", "2 * "+r.alive(hosts, accounting.GapResolution)))
	matrix, err := r.client.Range(r.ctx, changes, span.From.Add(accounting.GapResolution), span.To, accounting.GapResolution)
	for _, stream := range matrix {
		for _, change := range stream.Values {
			if at := change.Timestamp.Time(); change.Value == 1 {
				begin(stream.Metric, at)
			} else {
				end(stream.Metric.Fingerprint(), at.Add(-accounting.Silence))
			}
		}
	}
	// The next scan tells whether these go on. Until then, all that is sure is a sample within the last minutes.
	sure := span.To.Add(-accounting.Silence)
	if span.To.Equal(r.horizon) {
		sure = span.To
	}
	for key := range since {
		end(key, sure)
	}
	return err
}

// findFastClocks notes the hosts that have samples in the future.
func (r *reader) findFastClocks() error {
	future := over("count_over_time", r.onHosts(heartbeat), promquery.FurthestAhead)
	at := time.Now().Add(promquery.Lateness + promquery.FurthestAhead)
	return r.ask(at, fmt.Sprintf("group by (%s) (%s)", promquery.PlaceLabels, future), func(labels model.Metric, _ float64) {
		r.ledger.Ahead = append(r.ledger.Ahead, r.clusters.HostName(labels))
	})
}

// findBlindness takes off the time in which a host's collector could not read its scheduler, and notes how late it has seen jobs.
func (r *reader) findBlindness() error {
	period := r.ledger.Period
	samples := func(selector string) string {
		return fmt.Sprintf("max by (%s) (%s)", promquery.PlaceLabels, over("count_over_time", selector, period.Length()))
	}
	var hosts []model.Metric
	// A collector's first sample or two come before its scheduler's answer.
	blind := samples(r.onHosts(schedulerUnreadable)) + " > 2"
	// The counter first appears with the first errors, which increase() would miss.
	failures := r.onHosts(schedulerErrors)
	first := fmt.Sprintf("%s unless last_over_time(%s[%s]%s)",
		over("min_over_time", failures, period.Length()), failures, promquery.Duration(accounting.Silence), ago(period.Length()))
	query := blind
	for part, counted := range []string{first, over("increase", failures, r.window())} {
		query += " or " + asPart(strconv.Itoa(part), fmt.Sprintf("max by (%s) (%s) > 0", promquery.PlaceLabels, counted))
	}
	err := r.ask(period.To, query, func(labels model.Metric, count float64) {
		if labels[partLabel] == "" {
			hosts = append(hosts, labels)
		} else {
			r.ledger.Late[accounting.Place{Host: r.clusters.HostName(labels), Part: r.part}] += count * slurm.LagPerError.Seconds()
		}
	})
	if err != nil || len(hosts) == 0 {
		return err
	}
	return r.ask(period.To, "("+blind+") / "+samples(r.onHosts(heartbeat, unlessLong(onHostsOf(hosts)))),
		func(labels model.Metric, share float64) {
			place := accounting.Place{Host: r.clusters.HostName(labels), Part: r.part}
			r.ledger.Known[place] = time.Duration(float64(r.ledger.Known[place]) * max(1-share, 0))
		})
}
