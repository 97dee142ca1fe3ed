package ledger

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// suspectAttributes narrow down a host's series to those that are counted again.
var suspectAttributes = []string{schema.AttrHPCJobID, schema.AttrK8sPodName, schema.AttrProcessOwner}

// recount replaces the server's sum of the counters that were reset, or that are stored as more than one series.
func (r *reader) recount() error {
	suspect := promquery.HostLabels + ", " + labelList(suspectAttributes...)
	// Every counter is asked, since one may have passed its old value again during a gap.
	reset := fmt.Sprintf("group by (%[1]s) %[2]s or group by (%[1]s) %[3]s", suspect,
		fell(r.held(energy), r.window()), fell(r.held(named(schema.GPUAllocationTime)), r.window()))
	// A holding's counters are stored twice or not as a whole, so its share, its idle time and its energy stand for the rest.
	standIns := named(schema.GPUAllocation, schema.GPUAllocationTime, schema.GPUAllocationEnergy)
	some := over("count_over_time", r.held(standIns, idleOrClassless), r.window())
	doubled := fmt.Sprintf("group by (%[1]s) (%[2]s and on (%[3]s) count by (%[3]s) (%[2]s) > 1)",
		suspect, some, labelList(schema.AttrHWID)+", "+labelList(holderAttributes...)+", "+counterLabels)

	byHost := map[string][]model.Metric{}
	err := r.ask(r.ledger.Period.To, reset+" or "+doubled, func(labels model.Metric, _ float64) {
		byHost[promquery.Host(labels)] = append(byHost[promquery.Host(labels)], labels)
	})
	if err != nil {
		return err
	}
	hostsAtOnce := 16
	if r.OneJob != nil {
		hostsAtOnce = 64 // Each has the series of only one job.
	}
	return sideBySide(slices.Collect(slices.Chunk(slices.Sorted(maps.Keys(byHost)), hostsAtOnce)), func(hosts []string) error {
		var suspects []model.Metric
		for _, host := range hosts {
			suspects = append(suspects, byHost[host]...)
		}
		return r.recountSome(suspects)
	})
}

func (r *reader) recountSome(suspects []model.Metric) error {
	matchers := onHostsOf(suspects) + "," + anyOf(suspects, suspectAttributes...)
	o := outline{reader: r, matchers: matchers, series: map[model.Fingerprint]*outlined{}, detailed: map[model.Time][]model.Metric{}}
	err := o.fetch()
	if err != nil {
		return err
	}
	err = r.addUp(-1, matchers)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, copies := range o.byCounter() {
		samples := make([][]accounting.Sample, len(copies))
		for i, s := range copies {
			samples[i] = s.samples
		}
		rise := accounting.Recount(r.ledger.Period.From, samples...)
		if rise > 0 {
			r.ledger.Of(r.keyOf(copies[0].labels)).Amounts[id.counter] += rise
		}
	}
	return nil
}

// outline fetches as few samples of some counters as show all their resets: the lowest and the last of each hour, and
// every sample only of the hours at the period's edges and of those in which something happened.
type outline struct {
	*reader
	matchers string
	series   map[model.Fingerprint]*outlined
	// detailed has, by its end, each hour in which something happened, with the series to which it did.
	detailed map[model.Time][]model.Metric
}

type outlined struct {
	labels model.Metric
	// last and lowest are by the hour's end. Both leave out values of 0.
	last    []model.SamplePair
	lowest  map[model.Time]model.SampleValue
	samples []accounting.Sample
}

type counterID struct {
	accounting.Holding
	counter accounting.Counter
}

func (o *outline) of(labels model.Metric) *outlined {
	delete(labels, model.MetricNameLabel) // Some functions keep it.
	key := labels.Fingerprint()
	if o.series[key] == nil {
		o.series[key] = &outlined{labels: labels, lowest: map[model.Time]model.SampleValue{}}
	}
	return o.series[key]
}

func (o *outline) byCounter() map[counterID][]*outlined {
	copies := map[counterID][]*outlined{}
	for _, s := range o.series {
		if counter, ok := counterOf(s.labels); ok {
			id := counterID{o.holdingOf(s.labels), counter}
			copies[id] = append(copies[id], s)
		}
	}
	return copies
}

func (o *outline) fetch() error {
	period := o.ledger.Period
	begin := period.From.Add(-accounting.Silence)
	hours := accounting.Span{From: promquery.Align(period.From, time.Hour).Add(time.Hour), To: promquery.Align(period.To, time.Hour)}
	if hours.Length() == 0 {
		return o.fetchSamples(begin, period.To, "")
	}
	err := o.fetchHours(hours)
	if err != nil {
		return err
	}
	o.detailHandovers()
	o.sketchPlainHours()
	for end, series := range o.detailed {
		err := o.fetchSamples(end.Time().Add(-time.Hour), end.Time(), onHostsOf(series))
		if err != nil {
			return err
		}
	}
	err = o.fetchSamples(begin, hours.From, "")
	if err != nil || hours.To.Equal(period.To) {
		return err
	}
	return o.fetchSamples(hours.To, period.To, "")
}

func (o *outline) fetchHours(hours accounting.Span) error {
	takers := map[string]func(*outlined, model.SamplePair){
		"last_over_time": func(s *outlined, p model.SamplePair) { s.last = append(s.last, p) },
		"min_over_time":  func(s *outlined, p model.SamplePair) { s.lowest[p.Timestamp] = p.Value },
		"fell": func(s *outlined, p model.SamplePair) {
			o.detailed[p.Timestamp] = append(o.detailed[p.Timestamp], s.labels)
		},
	}
	var parts []string
	for function := range takers {
		// The two kinds of counters are asked for apart, since arithmetic drops their names.
		for _, metric := range []string{named(schema.GPUAllocationTime), energy} {
			selector := o.held(metric, o.matchers)
			expression := over(function, selector, time.Hour) + " > 0"
			if function == "fell" {
				expression = fell(selector, time.Hour)
			}
			parts = append(parts, asPart(function, expression))
		}
	}
	matrix, err := o.client.Range(o.ctx, strings.Join(parts, " or "), hours.From.Add(time.Hour), hours.To, time.Hour)
	for _, stream := range matrix {
		take := takers[string(stream.Metric[partLabel])]
		delete(stream.Metric, partLabel)
		s := o.of(stream.Metric)
		for _, pair := range stream.Values {
			take(s, pair)
		}
	}
	return err
}

// detailHandovers asks for the hours in which one of a counter's series ends and another begins.
func (o *outline) detailHandovers() {
	for _, copies := range o.byCounter() {
		for _, a := range copies {
			for _, b := range copies {
				if a != b && len(a.last) > 0 && len(b.last) > 0 && a.last[len(a.last)-1].Timestamp == b.last[0].Timestamp {
					o.detailed[b.last[0].Timestamp] = append(o.detailed[b.last[0].Timestamp], a.labels, b.labels)
				}
			}
		}
	}
}

// sketchPlainHours gives each series two samples for every hour that is not fetched in detail.
func (o *outline) sketchPlainHours() {
	type hostHour struct {
		host string
		end  model.Time
	}
	detailed := map[hostHour]bool{}
	for end, series := range o.detailed {
		for _, labels := range series {
			detailed[hostHour{promquery.Host(labels), end}] = true
		}
	}
	for _, s := range o.series {
		for _, last := range s.last {
			if end := last.Timestamp; !detailed[hostHour{promquery.Host(s.labels), end}] {
				s.samples = append(s.samples,
					accounting.Sample{At: end.Time().Add(-time.Hour + time.Nanosecond), Value: float64(s.lowest[end])},
					accounting.Sample{At: end.Time(), Value: float64(last.Value)})
			}
		}
	}
}

func (o *outline) fetchSamples(from, to time.Time, hosts string) error {
	return o.client.Samples(o.ctx, o.held(counters, o.matchers, hosts), from, to, func(matrix model.Matrix) error {
		for _, stream := range matrix {
			s := o.of(stream.Metric)
			for _, pair := range stream.Values {
				if v := float64(pair.Value); !math.IsNaN(v) {
					s.samples = append(s.samples, accounting.Sample{At: pair.Timestamp.Time(), Value: v})
				}
			}
		}
		return nil
	})
}
