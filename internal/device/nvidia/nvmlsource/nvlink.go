package nvmlsource

import (
	"math"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// errorFamily is the error counters of one generation of NVLink.
type errorFamily struct {
	ids []uint32
	// perLink says that a counter is asked of each link. The others cover all links.
	perLink bool
}

// errorFamilies overlap in what they count, so only the first one that a GPU answers is used.
var errorFamilies = []errorFamily{
	{perLink: true, ids: []uint32{
		nvml.FI_DEV_NVLINK_ERROR_DL_REPLAY, nvml.FI_DEV_NVLINK_ERROR_DL_RECOVERY, nvml.FI_DEV_NVLINK_ERROR_DL_CRC,
	}},
	{perLink: true, ids: []uint32{ // NVLink 5
		nvml.FI_DEV_NVLINK_COUNT_RCV_ERRORS, nvml.FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
		nvml.FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
	}},
	{ids: []uint32{ // before Hopper
		nvml.FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL, nvml.FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
		nvml.FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL, nvml.FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
	}},
}

// allLinks is the scope that sums a traffic counter over the links.
const allLinks = math.MaxUint32

var trafficFields = [...]struct {
	id    uint32
	field gpu.Field
}{
	{nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_RX, gpu.NVLinkReceive},
	{nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_TX, gpu.NVLinkTransmit},
}

// linkReader reads a GPU's NVLinks from fields, so that 18 links cost no call of their own.
type linkReader struct {
	count          uint32
	state, traffic schedule
	// families are those that the GPU may have.
	families []errorFamily
	// errors is each counter's last value, by id and link. A link that goes down stops answering, and a sum
	// without it would fall and read as a reset.
	errors map[[2]uint32]float64
	// kib are the traffic counters as they were at trafficAt.
	kib       [len(trafficFields)]opt.Float
	trafficAt time.Time
}

func (l *linkReader) setCount(count opt.Float) {
	if count.AtLeast(1) && l.count == 0 {
		l.count, l.families = uint32(min(count.Value, nvml.NVLINK_MAX_LINKS)), errorFamilies
		l.errors, l.state.skipped = map[[2]uint32]float64{}, true
	}
}

func (l *linkReader) askState(batch *fieldBatch) {
	for link := range l.count {
		batch.ask(nvml.FI_DEV_NVLINK_GET_STATE, link)
	}
	for _, family := range l.families {
		for _, id := range family.ids {
			batch.ask(id, 0)
			for link := uint32(1); family.perLink && link < l.count; link++ {
				batch.ask(id, link)
			}
		}
	}
}

func (l *linkReader) storeState(batch *fieldBatch, values *gpu.Values) {
	var up, down opt.Float
	for link := range l.count {
		if state := batch.get(nvml.FI_DEV_NVLINK_GET_STATE, link); state.OK {
			// An idle link sleeps to save power, and wakes for traffic.
			works := state.Value == nvml.NVLINK_STATE_ACTIVE || state.Value == nvml.NVLINK_STATE_SLEEP
			up, down = up.Sum(opt.Flag(works)), down.Sum(opt.Flag(!works))
		}
	}
	values.Set(gpu.NVLinksUp, up)
	values.Set(gpu.NVLinksDown, down)

	var sum opt.Float
	for i, family := range l.families {
		if batch.answered && l.storeErrors(batch, family) {
			l.families = l.families[i : i+1]
			for _, count := range l.errors {
				sum = sum.Sum(opt.Some(count))
			}
			break
		}
	}
	values.Set(gpu.NVLinkErrors, sum)
}

func (l *linkReader) storeErrors(batch *fieldBatch, family errorFamily) (found bool) {
	for i := range batch.fields {
		f := &batch.fields[i]
		if count := decodeField(f); count.OK && slices.Contains(family.ids, f.FieldId) {
			l.errors[[2]uint32{f.FieldId, f.ScopeId}], found = count.Value, true
		}
	}
	return found
}

func askLinkTraffic(batch *fieldBatch) {
	for _, f := range trafficFields {
		batch.ask(f.id, allLinks)
	}
}

// storeTraffic sets the rates since the last reading. A counter that has fallen gives a negative one, which Set drops.
func (l *linkReader) storeTraffic(batch *fieldBatch, now time.Time, values *gpu.Values) {
	for i, f := range trafficFields {
		kib := batch.get(f.id, allLinks)
		values.Set(f.field, kib.Plus(l.kib[i].Times(-1)).Times(1024).Over(opt.Some(now.Sub(l.trafficAt).Seconds())))
		l.kib[i] = kib
	}
	l.trafficAt = now
}
