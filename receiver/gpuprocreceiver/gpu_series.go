package gpuprocreceiver

import (
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/scheduler/alloc"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// The values of gpu.attribution, as indices.
const (
	exclusive = iota
	estimated
)

var (
	directions   = series.Each(schema.AttrNetworkIODirection, "receive", "transmit")
	attributions = series.Each(schema.AttrGPUAttribution, "exclusive", "estimated")
	// attributedDirections is indexed by attribution, then direction.
	attributedDirections = [2][2]series.Labels{
		{directions[0].Join(attributions[exclusive]), directions[1].Join(attributions[exclusive])},
		{directions[0].Join(attributions[estimated]), directions[1].Join(attributions[estimated])},
	}
)

var (
	estimatedEnergy = series.FieldLabels[gpu.Energy].Join(attributions[estimated])
	energyFromPower = notice.Notice{
		Key:     "energy.from_power",
		Problem: "A GPU reports power but has no energy counter, so its energy is integrated from power and marked as estimated.",
	}
)

// maxXidCodes bounds one GPU's series of gpu.xid. NVIDIA has defined about 170 codes.
const maxXidCodes = 256

// gpuSeries turns readings into the per-GPU series.
type gpuSeries struct {
	registry *series.Registry
	resource series.Labels
	// origin is the start of the driver's counters, as far as we can know it.
	origin time.Time
	// cadence is the time between samples, or 0 where it is not known, as in a log.
	cadence time.Duration
	notices *notice.Board
	states  map[string]*gpuState
}

type gpuState struct {
	device   gpu.Device
	labels   series.Labels
	counters [gpu.NumFields]series.Counter
	xids     []int
	// integral stands in for the energy counter until the GPU has shown one.
	integral   powerIntegral
	hasCounter bool
	// sampled is when the GPU last answered.
	sampled time.Time
}

// energy is what a GPU has used since a time.
type energy struct {
	joules opt.Float
	since  time.Time
	// fromPower says that the GPU has no energy counter.
	fromPower bool
}

func newGPUSeries(registry *series.Registry, resource series.Labels, origin time.Time, notices *notice.Board) *gpuSeries {
	return &gpuSeries{registry: registry, resource: resource, origin: origin, notices: notices, states: map[string]*gpuState{}}
}

func (g *gpuSeries) state(d *gpu.Device) *gpuState {
	s := g.states[d.ID]
	if s == nil {
		s = &gpuState{device: *d, labels: series.DeviceLabels(d), integral: powerIntegral{cadence: g.cadence}}
		g.states[d.ID] = s
	} else if s.device.Index != d.Index || s.device.Model != d.Model {
		// The driver's totals go on under the new labels.
		g.registry.Group(g.resource, s.labels).Cut(schema.HWEnergy, schema.HWErrors)
		s.device, s.labels = *d, series.DeviceLabels(d)
	}
	return s
}

// sample adds up a reading's totals, and returns the energy since the last one.
func (g *gpuSeries) sample(r *device.Reading, now time.Time) (used energy) {
	s := g.state(&r.Device)
	if r.Late {
		return used
	}
	subject := g.registry.Group(g.resource, s.labels)
	if used.since = s.sampled; s.sampled.IsZero() {
		used.since = now
	}
	s.sampled = now
	for f := range gpu.NumFields {
		spec, v := &gpu.Specs[f], r.Values.Get(f)
		if spec.Metric.Kind != schema.Counter || !v.OK {
			continue
		}
		rise, ok := s.counters[f].Observe(v.Value, now, g.origin)
		subject.Total(spec.Metric, series.FieldLabels[f], v.Value, s.counters[f].Start)
		if f == gpu.Energy {
			used.joules = opt.Float{Value: rise, OK: ok}
		}
	}
	s.hasCounter = s.hasCounter || r.Values.Get(gpu.Energy).OK
	if power := r.Values.Get(gpu.Power); power.OK && !s.hasCounter {
		used.joules.Value, used.joules.OK = s.integral.add(power.Value, now)
		used.fromPower = true
		subject.Total(schema.HWEnergy, estimatedEnergy, s.integral.joules, s.integral.start)
		g.notices.Inform(energyFromPower)
	}
	for direction, bytes := range r.PCIeBytes {
		labels := directions[direction]
		if r.PCIeSpot {
			labels = attributedDirections[estimated][direction]
		}
		if bytes.OK {
			subject.Add(schema.HWGPUIO, labels, bytes.Value, used.since)
		}
	}
	for _, code := range r.Xids {
		if !slices.Contains(s.xids, code) {
			if len(s.xids) == maxXidCodes {
				g.notices.Overflow(notice.XidCodes, 1, "A GPU has raised more than 256 different Xid codes, so further ones are left out.")
				continue
			}
			s.xids = append(s.xids, code)
		}
		subject.Add(schema.GPUXid, series.NewLabels(series.Int(schema.AttrGPUXidCode, code)), 1, used.since)
	}
	return used
}

// collect sets the current readings, and forgets the GPUs that are no longer listed.
func (g *gpuSeries) collect(readings []device.Reading, holders map[string]alloc.Shares) {
	states := make(map[string]*gpuState, len(readings))
	for i := range readings {
		r := &readings[i]
		s := g.state(&r.Device)
		states[r.ID] = s
		subject := g.registry.Group(g.resource, s.labels)
		subject.Keep(schema.GPUXid)
		if r.Late {
			subject.Hold()
		}
		for f := range gpu.NumFields {
			if spec := &gpu.Specs[f]; spec.Metric.Kind != schema.Counter {
				subject.Set(spec.Metric, series.FieldLabels[f], r.Values.Get(f))
			}
		}
		for holder, share := range holders[r.ID] {
			// The k8sattributes processor looks for the pod on the resource.
			resource := g.resource.With(series.Str(schema.AttrK8sPodUID, holder.PodUID))
			held := g.registry.Group(resource, s.labels.Join(series.HolderLabels(holder)))
			if r.Late {
				held.Hold()
			} else {
				held.Set(schema.GPUAllocation, series.Labels{}, opt.Some(share))
			}
		}
	}
	g.states = states
}
