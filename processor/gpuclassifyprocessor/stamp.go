package gpuclassifyprocessor

import (
	"hash/maphash"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// maxStamped bounds the stamped series remembered per host.
const maxStamped = 1 << 16

// stamps are the attributes added to an annotated point. The zero value adds none.
type stamps struct {
	set   bool
	class classify.Class
	band  string
}

func (s stamps) putInto(attributes pcommon.Map) {
	if !s.set {
		return
	}
	stateLabels[s.class].PutInto(attributes)
	if s.band != "" {
		attributes.PutStr(schema.AttrGPURealUtilizationBand, s.band)
	}
}

// stampedSeries remembers the stamps under which a series is open.
type stampedSeries struct {
	stamps stamps
	heard  time.Time
}

// stamp adds s to the event's point. Other stamps make another series, so the
// one that was open is ended, and an end marker gets the stamps of what it ends.
func (b *batch) stamp(e *event, s stamps) {
	p, open := e.point, e.host.stamped
	key := seriesHash(e.metric, p.Attributes())
	last, known := open[key]
	switch {
	case p.Flags().NoRecordedValue():
		if known {
			s = last.stamps
		}
		s.putInto(p.Attributes())
		delete(open, key)
		return
	case !known && len(open) >= maxStamped:
		b.overflowed("One host has more than 65536 series to stamp, so the rest pass through without stamps. List fewer metrics under annotate.")
		return
	case known && last.stamps != s:
		marker := e.points.AppendEmpty()
		marker.SetStartTimestamp(p.StartTimestamp())
		marker.SetTimestamp(p.Timestamp())
		marker.SetFlags(pmetric.DefaultDataPointFlags.WithNoRecordedValue(true))
		p.Attributes().CopyTo(marker.Attributes())
		last.stamps.putInto(marker.Attributes())
	}
	s.putInto(p.Attributes())
	open[key] = stampedSeries{stamps: s, heard: b.now}
}

var hashSeed = maphash.MakeSeed()

// seriesHash identifies a series whatever the order of its attributes.
func seriesHash(metric string, attributes pcommon.Map) uint64 {
	type attribute struct {
		key, text string
		number    int64
	}
	sum := maphash.String(hashSeed, metric)
	for key, v := range attributes.All() {
		if v.Type() == pcommon.ValueTypeInt {
			sum += maphash.Comparable(hashSeed, attribute{key: key, number: v.Int()})
		} else {
			sum += maphash.Comparable(hashSeed, attribute{key: key, text: v.AsString()})
		}
	}
	return sum
}
