package live

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// point is one point of a gauge or a sum.
type point struct {
	pcommon.Map
	value     opt.Float
	at, start pcommon.Timestamp
}

func pointOf(p pmetric.NumberDataPoint) point {
	return point{p.Attributes(), series.Value(p), p.Timestamp(), p.StartTimestamp()}
}

func (p *point) raw(key string) string { return series.Text(p.Map, key) }

// text cleans an attribute, since a recording or another sender can hold anything.
func (p *point) text(key string) string {
	label, _ := text.Label(p.raw(key))
	return label
}

// second returns 1 if an attribute has the value that comes second, else 0.
func (p *point) second(key, value string) int {
	if p.raw(key) == value {
		return 1
	}
	return 0
}

// cell is a current reading.
type cell struct {
	opt.Float
	at pcommon.Timestamp
}

// take reports whether the point changed the cell. When a series moves to other
// labels, its end marker and its successor have one time, and the successor counts.
func (c *cell) take(p *point) bool {
	if p.at < c.at || (p.at == c.at && !p.value.OK) {
		return false
	}
	c.Float, c.at = p.value, p.at
	return true
}

// rate is a counter's rise per second.
type rate struct {
	opt.Float
	start pcommon.Timestamp
	// The rise is taken since older. newer takes its place once it is old enough.
	last, older, newer cell
}

// take measures over at least span, and at most twice that.
func (r *rate) take(p *point, span time.Duration) {
	before := r.last
	if !r.last.take(p) || p.at == before.at && before.OK {
		return
	}
	if !p.value.OK || !before.OK || p.start != r.start || p.value.Value < before.Value {
		*r = rate{start: p.start, last: r.last, older: r.last, newer: r.last}
		return
	}
	if time.Duration(p.at-r.newer.at) >= span {
		r.older, r.newer = r.newer, r.last
	}
	r.Float = opt.Some((p.value.Value - r.older.Value) / time.Duration(p.at-r.older.at).Seconds())
}

// entry returns a map's value, which it adds if the point is live and the map has room.
func entry[K comparable, V any](m map[K]*V, key K, p *point, limit int) *V {
	v := m[key]
	if v == nil && p.value.OK && len(m) < limit {
		v = new(V)
		m[key] = v
	}
	return v
}
