package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

const (
	// patience is the number of scrapes for which a series, or a rank's part of one, may be missing before it is taken to be gone.
	patience = 5
	// maxParts bounds the parts of one series that are remembered after they have gone.
	maxParts = 4096
	// mostPerSecond is more than any engine counts. A counter that appears with more was there before.
	mostPerSecond = 200_000
)

// Tracker turns the scrapes of one run of an engine into series. A sample that is missing, or falls for one
// scrape, withholds its series from that scrape. It never becomes a zero or a reset.
type Tracker struct {
	// Started is when the engine began, or zero if that is not known.
	Started time.Time
	// EmptyAt is a time at which the engine had surely counted nothing, such as while it loaded, or zero.
	EmptyAt time.Time

	tracks map[seriesKey]*track
	// scrapes counts the scrapes so far, and lastAt is the time of the latest.
	scrapes int
	lastAt  time.Time
	// skipped holds the metrics of which a sample could not be read in any scrape so far.
	skipped map[*schema.Metric]bool
	// interrupted says that a scrape has failed since the latest, so the engine may have restarted.
	interrupted bool
	// late says that the scrape at hand shows tokens that were counted unseen. What else is new in it has a past too.
	late bool
}

// track is the state of one series.
type track struct {
	// last has the latest accepted value of every part.
	last *Series
	// gone holds the parts that are no longer waited for.
	gone map[string]bool
	// start is when a counter was last 0, and offset what the sum of its parts has beyond that.
	start  time.Time
	offset []float64
	// fromZero says that the series opens with a 0.
	fromZero bool
	// withheld counts the scrapes in a row that gave it no value.
	withheld int
	// fell says that a part was lower in the last scrape.
	fell bool
}

// Interrupt says that a scrape has failed.
func (t *Tracker) Interrupt() { t.interrupted = true }

// Write sets a scrape's series on the groups of their models. With mayHold, a series that
// is withheld gets no point at all. Without it, a counter repeats its last value.
func (t *Tracker) Write(s *Scrape, now time.Time, groupOf func(model string) *series.Group, mayHold bool) {
	if t.tracks == nil {
		t.tracks, t.skipped = map[seriesKey]*track{}, map[*schema.Metric]bool{}
	}
	for _, known := range t.tracks {
		known.withheld++
	}
	t.late = false // wasZero reads it
	t.late = slices.ContainsFunc(s.Series, func(one *Series) bool { return one.Metric == tokens && t.hasUnseenPast(one, s, now) })
	conventions := series.NewLabels(
		series.Str(schema.AttrGenAIProviderName, s.Engine), series.Str(schema.AttrGenAIOperationName, "inference"),
	)
	for _, one := range s.Series {
		if !t.observe(one, s, now) {
			continue
		}
		labels, known := one.Labels, t.tracks[one.key()]
		if strings.HasPrefix(one.Metric.Name, "gen_ai.") {
			labels = labels.Join(conventions)
		}
		known.withheld = 0
		if one.Metric.Kind == schema.Gauge {
			groupOf(one.Model).Set(one.Metric, labels, opt.Some(one.gauge()))
		} else {
			groupOf(one.Model).SetCounter(one.Metric, labels, known.cumulative())
		}
	}
	for key, known := range t.tracks {
		switch {
		case known.withheld == 0:
		case known.withheld <= patience && mayHold:
			groupOf(key.model).Hold()
		case known.withheld == patience+1:
			groupOf(key.model).Retire() // a repeated value would read as an engine at rest
		case known.withheld > patience && len(t.tracks) > 2*MaxSeries:
			delete(t.tracks, key)
			t.skipped[key.metric] = true
		}
	}
	maps.Copy(t.skipped, s.skipped)
	t.scrapes, t.lastAt, t.interrupted = t.scrapes+1, now, false
}

// observe reports whether a series has a value in this scrape.
func (t *Tracker) observe(one *Series, s *Scrape, now time.Time) bool {
	known := t.tracks[one.key()]
	// A part that is there and cannot be read has not gone, however long that lasts.
	if one.unreadable && (known == nil || known.misses(one)) {
		return false
	}
	if known == nil {
		known = &track{last: one, start: cmp.Or(t.Started, now), gone: map[string]bool{}}
		if one.Metric.Kind != schema.Gauge && t.wasZero(one, s, now, one.parts) {
			known.start, known.fromZero = cmp.Or(t.lastAt, t.EmptyAt).Add(time.Millisecond), true
		}
		t.tracks[one.key()] = known
		return true
	}
	if one.Metric.Kind == schema.Gauge {
		if known.lacksPart(one) && known.withheld <= patience {
			return false
		}
		known.last = one
		return true
	}
	if one.family != known.last.family || !slices.Equal(one.bounds, known.last.bounds) {
		// A missing line looks like other buckets, or makes another version's family stand in.
		if known.withheld <= patience {
			return false
		}
		*known = track{last: one, start: now, offset: sumOfParts(one.parts), gone: map[string]bool{}}
		return true
	}
	return t.advance(known, one, s, now)
}

// wasZero reports whether parts that have not been seen before were 0 at the last scrape. Some engines show
// a series only from its first count on, but a line can also have been missing.
func (t *Tracker) wasZero(one *Series, s *Scrape, now time.Time, parts map[string][]float64) bool {
	switch {
	case t.skipped[one.Metric]:
		return false
	case !t.EmptyAt.IsZero():
		return true
	case t.scrapes < 2, t.late, s.eager && (one.Metric == tokens || t.tracks[one.key()] != nil):
		return false
	default:
		return countOf(sumOfParts(parts)) <= mostPerSecond*max(now.Sub(t.lastAt).Seconds(), 1)
	}
}

// hasUnseenPast reports whether a counter shows parts for the first time that had counted before.
func (t *Tracker) hasUnseenPast(one *Series, s *Scrape, now time.Time) bool {
	fresh := maps.Clone(one.parts)
	if known := t.tracks[one.key()]; known != nil {
		maps.DeleteFunc(fresh, func(name string, _ []float64) bool { return known.last.parts[name] != nil })
	}
	return len(fresh) > 0 && !one.unreadable && countOf(sumOfParts(fresh)) > 0 && !t.wasZero(one, s, now, fresh)
}

// advance takes a counter's next values.
func (t *Tracker) advance(known *track, one *Series, s *Scrape, now time.Time) bool {
	fallen, fresh := map[string]bool{}, map[string][]float64{}
	for name, values := range one.parts {
		if old := known.last.parts[name]; old == nil {
			fresh[name] = values
		} else if countOf(values) < countOf(old) {
			fallen[name] = true
		}
	}
	// An engine that was away and lacks a part has restarted, and will show the part from its first count on.
	restarted := t.interrupted && len(fallen) > 0
	confirmed := known.fell || restarted
	known.fell = len(fallen) > 0 && !confirmed
	if known.fell || (known.lacksPart(one) && known.withheld <= patience && len(fallen) == 0) {
		return false
	}
	if len(fallen) > 0 {
		// The series starts over, and leaves out what the other parts had counted: that would read as a burst.
		maps.DeleteFunc(known.last.parts, func(name string, _ []float64) bool {
			return fallen[name] || (restarted && one.parts[name] == nil)
		})
		known.start, known.offset, known.fromZero = t.lastAt, sumOfParts(known.last.parts), false
	}
	hasPast := len(fresh) > 0 && !restarted && !t.wasZero(one, s, now, fresh)
	known.merge(one)
	if !hasPast {
		return true
	}
	known.offset = add(known.offset, sumOfParts(fresh), 1)
	if countOf(sumOfParts(fresh)) == 0 {
		return true
	}
	// The values so far lacked these parts. A staleness marker shows that the series does not simply go on.
	known.withheld = patience + 1
	return false
}

// misses reports whether a scrape lacks any part that the series has had.
func (k *track) misses(one *Series) bool {
	for name := range k.last.parts {
		if one.parts[name] == nil {
			return true
		}
	}
	return false
}

func (k *track) lacksPart(one *Series) bool {
	for name := range k.last.parts {
		if one.parts[name] == nil && !k.gone[name] {
			return true
		}
	}
	return false
}

// merge keeps the last value of a part that has gone, so that the sum does not fall.
func (k *track) merge(one *Series) {
	clear(k.gone)
	maps.Copy(k.last.parts, one.parts)
	for name, values := range k.last.parts {
		switch {
		case one.parts[name] != nil:
		case len(k.last.parts) > maxParts:
			k.offset = add(k.offset, values, -1)
			delete(k.last.parts, name)
		default:
			k.gone[name] = true
		}
	}
}

func (k *track) cumulative() series.Cumulative {
	values := add(sumOfParts(k.last.parts), k.offset, -1)
	c := series.Cumulative{Value: values[0], Start: k.start, FromZero: k.fromZero}
	if k.last.Metric.Kind == schema.Histogram {
		n := len(values) - 1
		c.Histogram = &series.Histogram{Bounds: k.last.bounds, Counts: values[:n], Sum: values[n]}
		for i := n - 1; i > 0; i-- {
			values[i] = max(values[i]-values[i-1], 0)
		}
	}
	return c
}

// countOf returns a counter's value, or a histogram's count.
func countOf(values []float64) float64 { return values[max(len(values)-2, 0)] }

func sumOfParts(parts map[string][]float64) (sum []float64) {
	for _, part := range parts {
		sum = add(sum, part, 1)
	}
	return sum
}

func add(sum, part []float64, sign float64) []float64 {
	if sum == nil && part != nil {
		sum = make([]float64, len(part))
	}
	for i, v := range part {
		sum[i] += sign * v
	}
	return sum
}
