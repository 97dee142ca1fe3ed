package ledger

import (
	"cmp"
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

// findSuspects finds the counters that were reset, or that are stored as more than one series.
func (r *reader) findSuspects() error {
	suspect, holding := promquery.HostLabels+", "+labelList(suspectAttributes...),
		labelList(schema.AttrHWID)+", "+labelList(holderAttributes...)
	// A holding's counters start over together, and are stored twice or not as a whole. Its one counter of energy shows both.
	regular := fmt.Sprintf("count by (%s) (%s) == 1", holding, over("count_over_time", r.held(energy), r.window()))
	err := r.ask(r.ledger.Period.To, fmt.Sprintf("group by (%s) (%s unless on (%s) (%s))", promquery.HostLabels,
		over("count_over_time", r.held(allocations), r.window()), holding, regular), func(labels model.Metric, _ float64) {
		r.irregular = append(r.irregular, labels)
	})
	if err != nil {
		return err
	}
	query := fmt.Sprintf("group by (%s) %s", suspect, fell(r.held(energy), r.window()))
	if len(r.irregular) > 0 {
		there, standIns := r.onIrregularHosts(), named(schema.GPUAllocation, schema.GPUAllocationTime, schema.GPUAllocationEnergy)
		some := over("count_over_time", r.held(standIns, idleOrClassless, there), r.window())
		query += fmt.Sprintf(" or group by (%[1]s) %[2]s or group by (%[1]s) (%[3]s and on (%[4]s) count by (%[4]s) (%[3]s) > 1)",
			suspect, fell(r.held(named(schema.GPUAllocationTime), there), r.window()), some, holding+", "+counterLabels)
	}
	return r.ask(r.ledger.Period.To, query, func(labels model.Metric, _ float64) { r.suspects = append(r.suspects, labels) })
}

func (r *reader) onIrregularHosts() string { return unlessLong(onHostsOf(r.irregular)) }

// recount replaces the server's sum of the suspects.
func (r *reader) recount() error {
	hostsAtOnce := 16
	if r.OneJob != nil {
		hostsAtOnce = 64 // Each has the series of only one job.
	}
	// Jobs are asked for apart from other holders, by their ids alone. For a matcher that also fits no id, a server looks at every id.
	var matchers []string
	for _, attributes := range [][]string{{schema.AttrHPCJobID}, suspectAttributes} {
		byHost := map[string][]model.Metric{}
		for _, labels := range r.suspects {
			if isJob := value(labels, schema.AttrHPCJobID) != ""; isJob == (len(attributes) == 1) {
				byHost[promquery.Host(labels)] = append(byHost[promquery.Host(labels)], labels)
			}
		}
		for hosts := range slices.Chunk(slices.Sorted(maps.Keys(byHost)), hostsAtOnce) {
			var suspects []model.Metric
			for _, host := range hosts {
				suspects = append(suspects, byHost[host]...)
			}
			matchers = append(matchers, onHostsOf(suspects)+","+anyOf(suspects, attributes...))
		}
	}
	return sideBySide(matchers, r.recountSome)
}

func (r *reader) recountSome(matchers string) error {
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
	o.noteStops()
	return nil
}

// noteStops notes what jobs and pods have lost while their collector was stopped.
func (o *outline) noteStops() {
	seconds, labels := map[accounting.Holding]map[time.Time]*accounting.Amounts{}, map[accounting.Holding]model.Metric{}
	for id, copies := range o.byCounter() {
		if accounting.JobID(id.Holder) == "" { // Use outside both starts over whenever it has paused.
			continue
		}
		if seconds[id.Holding] == nil {
			seconds[id.Holding], labels[id.Holding] = map[time.Time]*accounting.Amounts{}, copies[0].labels
		}
		for _, s := range copies {
			for _, sample := range s.stored {
				seconds[id.Holding][sample.At] = cmp.Or(seconds[id.Holding][sample.At], &accounting.Amounts{})
				seconds[id.Holding][sample.At][id.counter] = sample.Value
			}
		}
	}
	for holding, amounts := range seconds {
		var samples []accounting.Sample
		for _, at := range slices.SortedFunc(maps.Keys(amounts), time.Time.Compare) {
			// A stop counts in the period in which it ends.
			if !at.After(o.ledger.Period.From) {
				samples = samples[:0]
			}
			samples = append(samples, accounting.Sample{At: at, Value: amounts[at].Seconds()})
		}
		o.ledger.Of(o.keyOf(labels[holding])).Missing += accounting.Stopped(samples)
	}
}

// overlap lets an hour show a stop that began in the hour before.
const overlap = accounting.Silence + accounting.GapResolution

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
	last   []model.SamplePair
	lowest map[model.Time]model.SampleValue
	// samples has the stored ones that were fetched, and those that stand for the other hours.
	samples, stored []accounting.Sample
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
	// A server goes through every step for every series that it finds, however short its life.
	for from := hours.From; from.Before(hours.To); from = from.Add(stride) {
		err := o.fetchHours(accounting.Span{From: from, To: from.Add(stride)}.Within(hours))
		if err != nil {
			return err
		}
	}
	o.detailHandovers()
	o.sketchPlainHours()
	for end, series := range o.detailed {
		err := o.fetchSamples(end.Time().Add(-time.Hour-overlap), end.Time(), onHostsOf(series))
		if err != nil {
			return err
		}
	}
	err := o.fetchSamples(begin, hours.From, "")
	if err != nil || hours.To.Equal(period.To) {
		return err
	}
	return o.fetchSamples(hours.To.Add(-overlap), period.To, "")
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
		selector := o.held(counters, o.matchers)
		expression := over(function, selector, time.Hour) + " > 0"
		if function == "fell" {
			expression = fell(selector, time.Hour+overlap)
		}
		parts = append(parts, asPart(function, expression))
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
					sample := accounting.Sample{At: pair.Timestamp.Time(), Value: v}
					s.samples, s.stored = append(s.samples, sample), append(s.stored, sample)
				}
			}
		}
		return nil
	})
}
