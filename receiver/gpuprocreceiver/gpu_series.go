package gpuprocreceiver

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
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
	tooManyXids     = notice.Notice{
		Key: "gpu.too_many_xids", Problem: "A GPU has raised more than 256 different Xid codes, so further ones are left out.",
	}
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
	// latest holds the counters that have been read since the last collection.
	latest [gpu.NumFields]opt.Float
	// integral stands in for the energy counter until the GPU has shown one.
	integral   powerIntegral
	hasCounter bool
	// advanced is the energy that was handed out by the power, ahead of the counter.
	advanced float64
	xids     []xidSeries
	// sampled is when the GPU last answered.
	sampled time.Time
}

type xidSeries struct {
	code   int
	labels series.Labels
}

// energy is what a GPU has used since its previous reading.
type energy struct {
	// joules is absent if this reading does not tell.
	joules, watts opt.Float
	// metered says that the GPU has ever had an energy counter or a power.
	metered bool
	// restarted says that the energy up to this reading will never be known.
	restarted bool
	// fromPower says that the GPU has no energy counter.
	fromPower bool
}

// counterFields are the fields whose metric is a counter, and gaugeFields the rest.
var counterFields, gaugeFields = func() (counters, gauges []gpu.Field) {
	for f := range gpu.NumFields {
		if gpu.Specs[f].Metric.Kind == schema.Counter {
			counters = append(counters, f)
		} else {
			gauges = append(gauges, f)
		}
	}
	return counters, gauges
}()

func newGPUSeries(registry *series.Registry, resource series.Labels, origin time.Time, notices *notice.Board) *gpuSeries {
	return &gpuSeries{registry: registry, resource: resource, origin: origin, notices: notices, states: map[string]*gpuState{}}
}

func (g *gpuSeries) state(d *gpu.Device) *gpuState {
	s := g.states[d.ID]
	if s == nil {
		s = &gpuState{device: *d, labels: series.DeviceLabels(d), integral: powerIntegral{cadence: g.cadence}}
		g.states[d.ID] = s
	} else if s.device.Index != d.Index || s.device.Model != d.Model {
		// The driver's counters go on under the new labels.
		g.registry.Group(g.resource, s.labels).Retire()
		s.device, s.labels, s.xids = *d, series.DeviceLabels(d), nil
	}
	return s
}

// sample adds up what must not be missed between collections, and returns the energy since the last reading.
func (g *gpuSeries) sample(r *device.Reading, now time.Time) (used energy) {
	s := g.state(&r.Device)
	if r.Late {
		return used
	}
	group, since := g.registry.Group(g.resource, s.labels), cmp.Or(s.sampled, now)
	s.sampled = now
	used.watts = r.Values.Get(gpu.Power)
	for _, f := range counterFields {
		v := r.Values.Get(f)
		if !v.OK {
			continue
		}
		s.latest[f] = v
		rise, known := s.counters[f].Observe(v.Value, now, g.origin)
		if f == gpu.Energy {
			used.joules, used.restarted, s.hasCounter = s.settle(opt.Float{Value: rise, OK: known}), !known, true
		}
	}
	if r.EnergyLater && s.hasCounter {
		used.joules = used.watts.Times(now.Sub(since).Seconds())
		s.advanced += used.joules.Value
	}
	if used.watts.OK && !s.hasCounter {
		joules, known := s.integral.add(used.watts.Value, now)
		used.joules, used.restarted, used.fromPower = opt.Float{Value: joules, OK: known}, !known, true
		s.latest[gpu.Energy] = opt.Some(s.integral.joules)
		g.notices.Inform(energyFromPower)
	}
	used.metered = s.hasCounter || !s.integral.start.IsZero()
	for direction, bytes := range r.PCIeBytes {
		labels := directions[direction]
		if r.PCIeSpot {
			labels = attributedDirections[estimated][direction]
		}
		if bytes.OK {
			group.Add(schema.HWGPUIO, labels, bytes.Value, since)
		}
	}
	for _, code := range r.Xids {
		labels := series.NewLabels(series.Int(schema.AttrGPUXidCode, code))
		if !slices.ContainsFunc(s.xids, func(x xidSeries) bool { return x.code == code }) {
			if len(s.xids) == maxXidCodes {
				g.notices.ReportOverflow(notice.XidCodes, 1, tooManyXids)
				continue
			}
			s.xids = append(s.xids, xidSeries{code: code, labels: labels})
		}
		group.Add(schema.GPUXid, labels, 1, since)
	}
	return used
}

// settle returns the part of the counter's rise that has not been handed out yet, so that the sum is the counter's.
func (s *gpuState) settle(rise opt.Float) opt.Float {
	if !rise.OK {
		s.advanced = 0
		return rise
	}
	left := rise.Value - s.advanced
	s.advanced = max(-left, 0)
	return opt.Some(max(left, 0))
}

// collect sets the current readings, and forgets the GPUs that are no longer listed.
func (g *gpuSeries) collect(readings []device.Reading) {
	states := make(map[string]*gpuState, len(readings))
	for i := range readings {
		r := &readings[i]
		s := g.state(&r.Device)
		states[r.ID] = s
		group := g.registry.Group(g.resource, s.labels)
		if r.Late {
			group.Hold()
		}
		s.setCounters(group)
		for _, f := range gaugeFields {
			if v := r.Values.Get(f); v.OK {
				group.Set(gpu.Specs[f].Metric, series.FieldLabels[f], v)
			}
		}
	}
	g.states = states
}

func (s *gpuState) setCounters(group *series.Group) {
	for _, f := range counterFields {
		if !s.latest[f].OK {
			continue
		}
		labels, start := series.FieldLabels[f], s.counters[f].Start
		if f == gpu.Energy && !s.hasCounter {
			labels, start = estimatedEnergy, s.integral.start
		}
		group.SetCounter(gpu.Specs[f].Metric, labels, series.Cumulative{Value: s.latest[f].Value, Start: start})
		s.latest[f] = opt.Float{}
	}
	for _, xid := range s.xids {
		group.Add(schema.GPUXid, xid.labels, 0, s.sampled)
	}
}
