package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// retiredAfter is the silence after which a host that has not come back counts as gone.
const retiredAfter = 7 * 24 * time.Hour

// settleGaps notes how much of the period each host has data for, and corrects the sums for its gaps.
func (r *reader) settleGaps() error {
	hosts, err := r.findPresences()
	if err != nil {
		return err
	}
	period := r.ledger.Period
	// When the server itself was away, all hosts have much the same gap, and share its queries.
	shared := map[accounting.Gap][]model.Metric{}
	for name, host := range hosts {
		covered, present, belongs := period.Length(), period.Length(), true
		r.ledger.Named[name] = true
		for _, seen := range host.seen {
			r.ledger.Saw(seen.From)
		}
		for _, gap := range host.gaps(period) {
			overlap := gap.Overlap(period)
			// A host that came only after the period, or had gone long before it, is none of its hosts.
			wasThere := !gap.From.IsZero() && (!gap.To.IsZero() || period.From.Sub(gap.From) < retiredAfter)
			belongs = belongs && (host.atTo || overlap < period.Length() || wasThere)
			if overlap > 2*accounting.GapResolution {
				covered -= overlap
				if gap.From.IsZero() {
					present -= overlap
				}
			}
			if belongs || !gap.To.IsZero() {
				shared[gap] = append(shared[gap], host.labels...)
			}
		}
		// Hosts without a name hide each other's gaps.
		if belongs && name != "" {
			place := accounting.Place{Host: name, Part: r.part}
			r.ledger.Covered[name], r.ledger.Known[place], r.ledger.Present[place] = covered, covered, present
		}
	}
	var gaps []hostsGap
	for gap, labels := range shared {
		names := map[string]bool{}
		for _, host := range labels {
			names[r.clusters.HostName(host)] = true
		}
		gaps = append(gaps, hostsGap{gap, onHostsOf(labels), names})
	}
	slices.SortFunc(gaps, func(a, b hostsGap) int { return a.From.Compare(b.From) })
	// One job has so few series that many gaps fit into an answer.
	atOnce := 1
	if r.OneJob != nil {
		atOnce = 24
	}
	return sideBySide(slices.Collect(slices.Chunk(gaps, atOnce)), func(some []hostsGap) error { return promquery.SplitList(some, r.settle) })
}

// hostsGap is a gap with a matcher of the hosts that have it.
type hostsGap struct {
	accounting.Gap
	hosts string
	// names has their names, since the matcher also fits their namesakes in other clusters.
	names map[string]bool
}

// gaps returns the host's gaps. One that ends within a minute of an edge is put on the side where the sums have it.
func (p *presence) gaps(period accounting.Span) (gaps []accounting.Gap) {
	for _, span := range accounting.Gaps(p.seen, period) {
		endsJustAfter := func(edge time.Time) bool { return span.To.After(edge) && span.To.Sub(edge) < accounting.GapResolution }
		if p.atFrom && endsJustAfter(period.From) {
			continue
		}
		if p.atTo && endsJustAfter(period.To) {
			span.To = period.To
		}
		gaps = append(gaps, accounting.Gap{Span: span, Bridged: p.atFrom || span.From.After(period.From)})
	}
	return gaps
}

// What is read of a gap: the holdings at its two ends, and the collectors' uptime at the second.
const (
	before = iota
	after
	uptime
	numReadings
)

// readingsQuery returns a query of all readings of some gaps, and the time at which to ask it.
func (r *reader) readingsQuery(gaps []hostsGap) (query string, at time.Time) {
	for _, gap := range gaps {
		at = slices.MaxFunc([]time.Time{at, gap.From, gap.To}, time.Time.Compare)
	}
	var amounts, shares, uptimes []string
	for i, gap := range gaps {
		add := func(terms *[]string, reading int, function string, window time.Duration, matchers ...string) {
			edge := gap.To
			if reading == before {
				edge = gap.From
			}
			if edge.IsZero() {
				return
			}
			samples := fmt.Sprintf("%s(%s[%s]%s)",
				function, promquery.Selector("", append(matchers, gap.hosts)...), promquery.Duration(window), ago(at.Sub(edge)))
			*terms = append(*terms, asPart(strconv.Itoa(i*numReadings+reading), samples))
		}
		for end, function := range []string{before: "last_over_time", after: "min_over_time"} {
			add(&amounts, end, function, accounting.Silence, append(r.holders(), counters)...)
			add(&shares, end, "max_over_time", 2*accounting.GapResolution, append(r.holders(), allocations)...)
		}
		// A GPU's time in all classes is the collector's uptime.
		if !gap.From.IsZero() {
			add(&uptimes, uptime, "min_over_time", accounting.Silence, named(schema.GPUWorkloadTime))
		}
	}
	query = fmt.Sprintf("max by (%[1]s, %[2]s, %[3]s) (%[4]s) > 0 or max by (%[1]s, %[2]s) (%[5]s)",
		partLabel, holdingLabels, counterLabels, strings.Join(amounts, " or "), strings.Join(shares, " or "))
	if len(uptimes) > 0 {
		query += fmt.Sprintf(" or max by (%s, %s) (sum without (%s) (%s))",
			partLabel, promquery.PlaceLabels, labelList(schema.AttrGPUWorkloadClass), strings.Join(uptimes, " or "))
	}
	return query, at
}

func (r *reader) settle(gaps []hostsGap) error {
	query, at := r.readingsQuery(gaps)
	if at.IsZero() {
		return nil
	}
	answer, err := r.client.Instant(r.ctx, query, at)
	if err != nil {
		return err
	}
	readings := map[string]model.Vector{}
	for _, s := range answer {
		readings[string(s.Metric[partLabel])] = append(readings[string(s.Metric[partLabel])], s)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, gap := range gaps {
		r.correct(gap, func(reading int) model.Vector { return readings[strconv.Itoa(i*numReadings+reading)] })
	}
	return nil
}

func (r *reader) correct(gap hostsGap, read func(reading int) model.Vector) {
	type ends struct {
		labels   model.Metric
		readings [2]accounting.Reading
	}
	holdings := map[accounting.Holding]*ends{}
	for _, end := range []int{before, after} {
		for _, s := range read(end) {
			key := r.holdingOf(s.Metric)
			if !gap.names[key.Host] {
				continue
			}
			holdings[key] = cmp.Or(holdings[key], &ends{labels: s.Metric})
			reading := &holdings[key].readings[end]
			if counter, ok := counterOf(s.Metric); ok {
				reading.Amounts[counter] = max(reading.Amounts[counter], float64(s.Value))
			} else {
				reading.Share = max(reading.Share, float64(s.Value))
			}
		}
	}
	// Where the GPUs' times are switched off, the holdings may show the uptime.
	uptimes := map[string]opt.Float{}
	for _, s := range read(uptime) {
		host := r.clusters.HostName(s.Metric)
		uptimes[host] = uptimes[host].Max(opt.Some(float64(s.Value)))
	}
	for key, h := range holdings {
		uptimes[key.Host] = uptimes[key.Host].Max(gap.Uptime(h.readings[before], h.readings[after]))
	}
	// One that spans the gap and shows no restart says that there was none.
	for key, h := range holdings {
		if h.readings[before].Share > 0 && h.readings[after].Seconds() > 0 {
			uptimes[key.Host] = uptimes[key.Host].Or(opt.Some(gap.Length().Seconds()))
		}
	}

	period := r.ledger.Period
	if r.OneJob != nil && gap.From.IsZero() && period.From.Equal(r.Period.From) {
		period.From = r.OneJob.Since
	}
	for key, h := range holdings {
		// The energy can have passed its old value in a gap, and so hide a restart that the time of a class shows.
		if h.readings[after].Seconds() > 0 && h.readings[after].FellFrom(&h.readings[before].Amounts) {
			r.suspects = append(r.suspects, h.labels)
		}
		correction := gap.Settle(period, h.readings[before], h.readings[after], uptimes[key.Host])
		r.ledger.Of(r.keyOf(h.labels)).Add(&correction)
	}
}
