package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/cli/promquery"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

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
		covered, belongs := period.Length(), true
		for _, gap := range host.gaps(period) {
			overlap := gap.Overlap(period)
			// A host that came only after the period, or had gone before it, is none of its hosts.
			belongs = belongs && (host.atTo || overlap < period.Length() || !gap.From.IsZero() && !gap.To.IsZero())
			if overlap > 2*accounting.GapResolution {
				covered -= overlap
			}
			if belongs || !gap.To.IsZero() {
				shared[gap] = append(shared[gap], host.labels...)
			}
		}
		if belongs {
			r.ledger.Covered[name] = covered
		}
	}
	return sideBySide(slices.Collect(maps.Keys(shared)), func(gap accounting.Gap) error { return r.settle(gap, onHostsOf(shared[gap])) })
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

func (r *reader) settle(gap accounting.Gap, hosts string) error {
	const before, after = 0, 1
	type ends struct {
		labels   model.Metric
		readings [2]accounting.Reading
	}
	holdings := map[accounting.Holding]*ends{}
	read := func(end int, at time.Time, function string) error {
		if at.IsZero() {
			return nil
		}
		query := fmt.Sprintf("max by (%[1]s, %[2]s) (%[3]s) > 0 or max by (%[1]s) (%[4]s)", holdingLabels, counterLabels,
			over(function, r.held(counters, hosts), accounting.Silence),
			over("max_over_time", r.held(allocations, hosts), 2*accounting.GapResolution))
		return r.ask(at, query, func(labels model.Metric, value float64) {
			key := holdingOf(labels)
			holdings[key] = cmp.Or(holdings[key], &ends{labels: labels})
			if counter, ok := counterOf(labels); ok {
				holdings[key].readings[end].Amounts[counter] = value
			} else {
				holdings[key].readings[end].Share = value
			}
		})
	}
	if err := read(before, gap.From, "last_over_time"); err != nil {
		return err
	}
	if err := read(after, gap.To, "min_over_time"); err != nil {
		return err
	}
	// A GPU's time in all classes is the collector's uptime. Where that is switched off, the holdings may show it.
	uptimes := map[string]opt.Float{}
	if !gap.From.IsZero() && !gap.To.IsZero() {
		query := fmt.Sprintf("max by (%s) (sum without (%s) (%s))", promquery.HostLabels, labelList(schema.AttrGPUWorkloadClass),
			over("min_over_time", r.onHosts(named(schema.GPUWorkloadTime), hosts), accounting.Silence))
		err := r.ask(gap.To, query, func(labels model.Metric, seconds float64) { uptimes[promquery.Host(labels)] = opt.Some(seconds) })
		if err != nil {
			return err
		}
	}
	for key, h := range holdings {
		uptimes[key.Host] = uptimes[key.Host].Max(gap.Uptime(h.readings[before], h.readings[after]))
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for key, h := range holdings {
		correction := gap.Settle(r.ledger.Period, h.readings[before], h.readings[after], uptimes[key.Host])
		r.ledger.Of(r.keyOf(h.labels)).Add(&correction)
	}
	return nil
}
