package promquery

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

// The labels that name a host. A scrape without honor_labels moves the collector's instance label aside.
const (
	Instance         = "instance"
	ExportedInstance = "exported_instance"
	// HostLabels goes into a `by` or `on` clause that keeps hosts apart.
	HostLabels = Instance + ", " + ExportedInstance
)

const (
	// Lateness is how long after the others a series of one collection may reach a server.
	Lateness = 15 * time.Second
	// FurthestAhead is how far in the future samples can lie. VictoriaMetrics takes them up to there.
	FurthestAhead = 48 * time.Hour
)

// Host returns the host of a series.
func Host[Labels ~map[model.LabelName]model.LabelValue](labels Labels) string {
	return string(cmp.Or(labels[ExportedInstance], labels[Instance]))
}

// Quote returns any text as a PromQL string. Prometheus takes U+FFFD only as an escape.
func Quote(s string) string { return strconv.QuoteToASCII(strings.ToValidUTF8(s, "\uFFFD")) }

// Equal returns a matcher of one value.
func Equal(label, value string) string { return label + "=" + Quote(value) }

// OneOf returns a matcher of any of some values.
func OneOf(label string, values ...string) string {
	patterns := make([]string, len(values))
	for i, value := range values {
		patterns[i] = regexp.QuoteMeta(value)
	}
	slices.Sort(patterns)
	return label + "=~" + Quote(strings.Join(slices.Compact(patterns), "|"))
}

// Prefix returns a matcher of the values that begin with a text.
func Prefix(label, beginning string) string {
	return label + "=~" + Quote(regexp.QuoteMeta(beginning)+".*")
}

// Selector returns a metric's name, which may be empty, with those of some matchers that are not.
func Selector(name string, matchers ...string) string {
	return name + "{" + strings.Join(slices.DeleteFunc(slices.Clone(matchers), func(m string) bool { return m == "" }), ",") + "}"
}

// Duration spells a duration, to the millisecond.
func Duration(d time.Duration) string {
	if d%time.Second == 0 {
		return strconv.FormatInt(int64(d/time.Second), 10) + "s"
	}
	return strconv.FormatInt(d.Milliseconds(), 10) + "ms"
}

// Align returns the latest multiple of a step since 1970 that is not after t.
func Align(t time.Time, step time.Duration) time.Time {
	return time.UnixMilli(t.UnixMilli() - t.UnixMilli()%step.Milliseconds())
}

// ShortNames returns a matcher of some hosts with any domain or port. It is empty for so many that a query would have no room.
func ShortNames(label string, hosts []string) string {
	patterns := make([]string, len(hosts))
	for i, host := range hosts {
		patterns[i] = regexp.QuoteMeta(host)
	}
	slices.Sort(patterns)
	if matcher := label + "=~" + Quote("(?i)("+strings.Join(slices.Compact(patterns), "|")+")([.:].*)?"); len(matcher) < LongestQuery/5 {
		return matcher
	}
	return ""
}
