package gpuclassifyprocessor

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// device gathers one GPU's points into rounds, a round being one reading of
// each input. Batching can cut a round anywhere, so a round closes when it has
// every input that the last one had, or when an input comes a second time.
type device struct {
	host     *host
	labels   series.Labels
	hotAt    float64
	fromDCGM bool
	touched  bool
	// heard is by the wall clock, latest by the points' timestamps.
	heard, latest time.Time
	// foreignAt is when a point last showed that another processor classifies this GPU.
	foreignAt time.Time

	open, closed round
	toStamp      []*event

	stamps      stamps
	verdict     verdict
	faults      faults
	timeline    timeline
	allocations map[string]*allocation
	subject     *series.Group
	flushedAt   time.Time
}

// round is one reading of each input.
type round struct {
	at time.Time // zero while the round is empty
	// seen has a bit per field that came, and valued one per field that had a value.
	seen, valued uint64
	// seenAt is the timestamp of each field that came.
	seenAt [dcgm.NumFields]int64
	values gpu.Values
}

// lateInputs is how long after a round an input that it lacked still belongs to it.
const lateInputs = time.Second

func newDevice(h *host, key deviceKey, p pmetric.NumberDataPoint, now time.Time) *device {
	identity := series.DeviceOf(p.Attributes())
	if identity.ID != key.id {
		identity = labelsOf(p).Device()
	}
	d := &device{host: h, heard: now, latest: p.Timestamp().AsTime(), hotAt: classify.HotAt(identity.Model)}
	d.labels = series.DeviceLabels(&identity).With(series.Str(schema.AttrHostName, key.host))
	d.subject = series.NewGroup(d.labels)
	return d
}

func (d *device) classifiedElsewhere(b *batch, p pmetric.NumberDataPoint) {
	d.foreignAt = p.Timestamp().AsTime()
	d.hear(b, d.foreignAt)
	// The other processor's series have the same identity, so ours get no end markers.
	d.subject, d.allocations, d.stamps = series.NewGroup(d.labels), nil, stamps{}
	d.open, d.closed, d.timeline = round{}, round{}, timeline{}
}

func (d *device) hear(b *batch, at time.Time) {
	d.heard = b.now
	if at.After(d.latest) {
		d.latest = at
	}
	if at.After(d.host.latest) {
		d.host.latest = at
	}
}

func (d *device) take(b *batch, e *event) {
	at := e.at.AsTime()
	if !d.foreignAt.IsZero() && at.Sub(d.foreignAt) <= b.cfg.StaleAfter {
		return
	}
	if e.kind != stampEvent && d.complete() && at.Sub(d.open.at) >= lateInputs {
		d.close(b)
	}
	switch e.kind {
	case stampEvent:
		d.toStamp = append(d.toStamp, e)
	case xidEvent:
		d.faults.countXid(e, b.cfg.HealthRecovery)
	case allocationEvent:
		d.takeAllocation(b, e, at)
	case fieldEvent:
		d.takeField(b, e, at)
	}
}

func (d *device) takeField(b *batch, e *event, at time.Time) {
	bit := uint64(1) << e.field
	if at.Before(d.closed.at.Add(-lateInputs)) || (d.closed.valued&bit != 0 && int64(e.at) <= d.closed.seenAt[e.field]) {
		return // out of order, or sent twice
	}
	if d.open.seen&bit != 0 {
		if int64(e.at) > d.open.seenAt[e.field] {
			d.close(b)
		} else if d.open.valued&bit != 0 && (e.ofPod || !e.value.OK) {
			// A shared GPU repeats each row per pod or job, and a row that ends may have a successor.
			return
		}
	}
	d.hear(b, at)
	r := &d.open
	r.extend(at)
	r.seen |= bit
	r.seenAt[e.field] = int64(e.at)
	if e.value.OK {
		r.valued |= bit
	}
	switch e.field {
	case dcgm.ThrottleMask:
		nvidia.SetThrottle(&r.values, e.value)
	case dcgm.LastXid:
		d.faults.lastXid(e.value, at)
	default:
		r.values.Set(e.field, e.value)
	}
}

func (r *round) extend(at time.Time) {
	if at.After(r.at) {
		r.at = at
	}
}

// amends reports whether the open round is only the rest of the closed one.
func (d *device) amends() bool {
	return d.open.seen != 0 && d.closed.seen != 0 && d.open.seen&d.closed.valued == 0 &&
		d.closed.valued != 0 && d.open.at.Sub(d.closed.at) < lateInputs
}

func (d *device) complete() bool {
	return !d.open.at.IsZero() && (d.closed.valued&^d.open.seen == 0 || d.amends())
}

func (d *device) endBatch(b *batch) {
	if d.complete() {
		d.close(b)
	}
	d.stampWaiting(b)
}

func (d *device) close(b *batch) {
	amends := d.amends()
	if amends {
		d.closed.merge(&d.open)
	} else {
		d.closed = d.open
	}
	d.open = round{}
	d.conclude(b, amends)
	d.stampWaiting(b)
}

func (r *round) merge(rest *round) {
	r.seen |= rest.seen
	r.valued |= rest.valued
	for f := range dcgm.NumFields {
		r.seenAt[f] = max(r.seenAt[f], rest.seenAt[f])
		if f < gpu.NumFields {
			r.values.Set(f, r.values.Get(f).Or(rest.values.Get(f)))
		}
	}
}

func (d *device) stampWaiting(b *batch) {
	for _, e := range d.toStamp {
		b.stamp(e, d.stamps)
	}
	clear(d.toStamp)
	d.toStamp = d.toStamp[:0]
}

// end ends every series of a GPU that is being forgotten.
func (d *device) end(w *series.Writer, at time.Time) {
	d.subject.End(w, at)
	for _, a := range d.allocations {
		a.subject.End(w, at)
	}
}
