package ledger

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/model/schema"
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

// minutesPerWord is how many minutes one value of an answer tells of, each in a bit. A float has room for 53.
const minutesPerWord = 48

// scan adds the times within a span at which hosts had data. The server packs the minutes, which takes it half the time of finding
// those in which something changed.
func (r *reader) scan(p presences, hosts string, span accounting.Span) error {
	const minute, word = accounting.GapResolution, minutesPerWord * accounting.GapResolution
	// The window ends between two minutes, since servers differ on whether it includes its start.
	query := fmt.Sprintf("sum_over_time((%s * 2 ^ (time() / %g %% %d))[%s:%s])",
		r.alive(hosts, 0), minute.Seconds(), minutesPerWord, promquery.Duration(word-minute/2), promquery.Duration(minute))
	wordOf := func(at time.Time) time.Time { return promquery.Align(at.Add(word-minute), word) }
	matrix, err := r.client.Range(r.ctx, query, wordOf(span.From), wordOf(span.To), word)
	// The next scan tells whether a host goes on. Until then, all that is sure is a sample within the last minutes.
	sure := span.To.Add(-accounting.Silence)
	if span.To.Equal(r.horizon) {
		sure = span.To
	}
	for _, stream := range matrix {
		words := make(map[int64]uint64, len(stream.Values))
		for _, pair := range stream.Values {
			words[pair.Timestamp.Unix()] = uint64(math.Round(float64(pair.Value)))
		}
		var seen []accounting.Span
		var since time.Time
		for at := span.From; !at.After(span.To); at = at.Add(minute) {
			switch alive := words[wordOf(at).Unix()]>>(at.Unix()/int64(minute.Seconds())%minutesPerWord)&1 == 1; {
			case alive && since.IsZero():
				since = at
			case !alive && !since.IsZero():
				seen, since = append(seen, accounting.Span{From: since, To: at.Add(-accounting.Silence)}), time.Time{}
			}
		}
		if !since.IsZero() {
			seen = append(seen, accounting.Span{From: since, To: sure})
		}
		if len(seen) > 0 {
			host := r.presenceOf(p, stream.Metric)
			host.seen = append(host.seen, seen...)
		}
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
	// The counter first appears with a late job's time, which increase() would miss.
	lag := r.onHosts(named(schema.GpuprocSchedulerLag))
	first := fmt.Sprintf("%s unless last_over_time(%s[%s]%s)",
		over("min_over_time", lag, period.Length()), lag, promquery.Duration(accounting.Silence), ago(period.Length()))
	query := blind
	for part, counted := range []string{first, over("increase", lag, r.window())} {
		query += " or " + asPart(strconv.Itoa(part), fmt.Sprintf("max by (%s) (%s) > 0", promquery.PlaceLabels, counted))
	}
	err := r.ask(period.To, query, func(labels model.Metric, seconds float64) {
		if labels[partLabel] == "" {
			hosts = append(hosts, labels)
		} else {
			r.ledger.Late[accounting.Place{Host: r.clusters.HostName(labels), Part: r.part}] += seconds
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
