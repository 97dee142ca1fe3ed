package gpuclassifyprocessor

import (
	"cmp"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// input is one point that the rules read.
type input struct {
	at    pcommon.Timestamp
	point pmetric.NumberDataPoint
	// value is in the field's unit. A staleness marker has none.
	value opt.Float
	// field may be one of the additions of package round.
	field gpu.Field
	// ofPod marks a dcgm-exporter row that may hold only a pod's share of the GPU.
	ofPod bool
}

// inbox holds one GPU's points of the batch in hand.
type inbox struct {
	device  *device
	inputs  []input
	targets []target
}

// inboxOf returns the GPU's inbox, lending it one if it has none.
func (b *batch) inboxOf(d *device) *inbox {
	if d.inbox == nil {
		if b.inboxesUsed == len(b.inboxes) {
			b.inboxes = append(b.inboxes, new(inbox))
		}
		d.inbox = b.inboxes[b.inboxesUsed]
		d.inbox.device = d
		b.inboxesUsed++
	}
	return d.inbox
}

// sort orders the points by time, since a batch can hold several collections.
func (in *inbox) sort() {
	slices.SortStableFunc(in.inputs, func(a, b input) int { return cmp.Compare(a.at, b.at) })
	slices.SortStableFunc(in.targets, func(a, b target) int { return cmp.Compare(a.point.Timestamp(), b.point.Timestamp()) })
}

// release lets go of the batch and the GPU, and keeps the inbox's memory.
func (in *inbox) release() {
	clear(in.inputs)
	clear(in.targets)
	in.device.inbox = nil
	*in = inbox{inputs: in.inputs[:0], targets: in.targets[:0]}
}
