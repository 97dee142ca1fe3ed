package gpuclassifyprocessor

import (
	"hash/maphash"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// maxAnnotated bounds the annotated series remembered per host.
const maxAnnotated = 1 << 16

// annotation holds the attributes that are added to an annotated point. The zero value adds none.
type annotation struct {
	class            classify.Class
	bottleneck, band string
}

func (s annotation) putInto(attributes pcommon.Map) {
	if s.bottleneck == "" {
		return
	}
	attributes.PutStr(schema.AttrGPUWorkloadClass, s.class.String())
	attributes.PutStr(schema.AttrGPUWorkloadBottleneck, s.bottleneck)
	if s.band != "" {
		attributes.PutStr(schema.AttrGPURealUtilizationBand, s.band)
	}
}

// annotatedSeries remembers the annotation under which a series is open.
type annotatedSeries struct {
	annotation annotation
	heard      time.Time
}

// target is a point to annotate, with the metric that holds it.
type target struct {
	host   *host
	metric string
	points pmetric.NumberDataPointSlice
	point  pmetric.NumberDataPoint
}

// annotate adds s to a point. Another annotation makes another series, so the one that was open is ended, and
// a staleness marker gets the annotation of the series that it ends.
func (b *batch) annotate(t *target, s annotation) {
	p, open := t.point, t.host.annotated
	key := seriesHash(t.metric, p.Attributes())
	last, known := open[key]
	switch {
	case p.Flags().NoRecordedValue():
		if known {
			s = last.annotation
		}
		s.putInto(p.Attributes())
		delete(open, key)
		return
	case !known && len(open) >= maxAnnotated:
		b.reportOverflow(tooManyAnnotated)
		return
	case known && last.annotation != s:
		marker := t.points.AppendEmpty()
		marker.SetStartTimestamp(p.StartTimestamp())
		marker.SetTimestamp(p.Timestamp())
		marker.SetFlags(pmetric.DefaultDataPointFlags.WithNoRecordedValue(true))
		p.Attributes().CopyTo(marker.Attributes())
		last.annotation.putInto(marker.Attributes())
	}
	s.putInto(p.Attributes())
	open[key] = annotatedSeries{annotation: s, heard: b.now}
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

// findTargets gives each GPU the batch's points that are to get its annotation.
func (b *batch) findTargets() {
	var byProcess map[processKey]*device
	if b.annotated[schema.ProcessMemoryUsage.Name] {
		byProcess = b.devicesByProcess()
	}
	b.eachMetric(func(from *sender, name string, points pmetric.NumberDataPointSlice) {
		if !b.annotated[name] || from.host == nil {
			return
		}
		_, fromDCGM := dcgm.ByName(name)
		for _, p := range points.All() {
			if _, annotated := p.Attributes().Get(schema.AttrGPUWorkloadClass); annotated {
				continue
			}
			var d *device
			switch {
			case fromDCGM:
				d = from.host.devices[dcgmKey(labelsOf(p))]
			case name == schema.ProcessMemoryUsage.Name:
				d = byProcess[processKey{from.host, series.Number(p.Attributes(), schema.AttrProcessPID)}]
			default:
				d = from.host.devices[ownKey(p)]
			}
			t := target{host: from.host, metric: name, points: points, point: p}
			if d == nil {
				b.withoutGPU = append(b.withoutGPU, t)
				continue
			}
			in := b.inboxOf(d)
			in.targets = append(in.targets, t)
		}
	})
}

type processKey struct {
	host *host
	pid  int
}

// devicesByProcess finds the GPU of each process that is on exactly one.
func (b *batch) devicesByProcess() map[processKey]*device {
	found := map[processKey]*device{}
	b.eachMetric(func(from *sender, name string, points pmetric.NumberDataPointSlice) {
		if from.host == nil || (name != schema.ProcessGPUMemoryUsage.Name && name != schema.ProcessGPUUtilization.Name) {
			return
		}
		for _, p := range points.All() {
			key := processKey{from.host, series.Number(p.Attributes(), schema.AttrProcessPID)}
			d := from.host.devices[ownKey(p)]
			if other, seen := found[key]; seen && other != d {
				d = nil
			}
			found[key] = d
		}
	})
	return found
}
