package gpuprocreceiver

import (
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/track"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

var (
	processModes   = series.Each(schema.AttrCPUMode, "user", "system")
	diskDirections = series.Each(schema.AttrDiskIODirection, "read", "write")
)

// processSeries turns followed processes into the per-process series.
type processSeries struct {
	registry *series.Registry
	resource series.Labels
	disabled *schema.Mask
	states   map[*track.Process]*processState
}

type processState struct {
	// info is what labels and resource were made from.
	info             identity.Info
	labels, resource series.Labels
	uses             []*use
	// waited is what has been added of the process's Waited.
	waited float64
}

// use is what a process has done on one GPU since the last collection.
type use struct {
	id     string
	index  int
	labels series.Labels
	peak   opt.Float
	// joules is indexed by attribution.
	joules [2]opt.Float
	since  time.Time
	// current is nil unless the process was on the GPU at the last sample.
	current *presence
	late    bool
}

type presence struct {
	device.Process
	pcie        [2]opt.Float
	attribution int
}

func newProcessSeries(registry *series.Registry, resource series.Labels, disabled *schema.Mask) *processSeries {
	return &processSeries{registry: registry, disabled: disabled, resource: resource, states: map[*track.Process]*processState{}}
}

func (s *processSeries) state(p *track.Process) *processState {
	state := s.states[p]
	if state == nil {
		state = &processState{}
		s.states[p] = state
	}
	return state
}

func (state *processState) use(d *gpu.Device) *use {
	if at := slices.IndexFunc(state.uses, func(u *use) bool { return u.id == d.ID && u.index == d.Index }); at >= 0 {
		return state.uses[at]
	}
	u := &use{id: d.ID, index: d.Index}
	state.uses = append(state.uses, u)
	return u
}

// begin starts a sample with the processes that are no longer followed. Their
// last totals go out with the next collection.
func (s *processSeries) begin(ended []*track.Process, now time.Time) {
	for _, state := range s.states {
		for _, u := range state.uses {
			u.current, u.late = nil, false
		}
	}
	for _, p := range ended {
		s.write(p, now)
		delete(s.states, p)
	}
}

// sample shares a GPU's figures out among its processes.
func (s *processSeries) sample(r *device.Reading, used energy, tracker *track.Tracker) {
	attribution := exclusive
	if len(r.Processes) > 1 || used.fromPower {
		attribution = estimated
	}
	for i, share := range device.Shares(r.Processes) {
		p := tracker.Get(r.Processes[i].PID)
		if p == nil {
			continue
		}
		u := s.state(p).use(&r.Device)
		if u.late = r.ProcessesLate; u.late {
			continue
		}
		u.current = &presence{
			Process: r.Processes[i], attribution: attribution,
			pcie: [2]opt.Float{r.Values.Get(gpu.PCIeReceive).Times(share), r.Values.Get(gpu.PCIeTransmit).Times(share)},
		}
		u.peak = u.peak.Max(u.current.Memory)
		if used.joules.OK {
			if u.since.IsZero() {
				u.since = used.since
			}
			u.joules[attribution] = opt.Some(u.joules[attribution].Value + used.joules.Value*share)
		}
	}
}

func (s *processSeries) collect(followed []*track.Process, now time.Time) {
	states := make(map[*track.Process]*processState, len(followed))
	for _, p := range followed {
		if p.Named {
			s.write(p, now)
		}
		states[p] = s.state(p)
	}
	s.states = states
}

func (s *processSeries) write(p *track.Process, now time.Time) {
	state := s.state(p)
	if state.labels.Key() == "" || state.info != p.Info {
		s.relabel(p, state)
	}
	state.uses = slices.DeleteFunc(state.uses, func(u *use) bool {
		s.writeUse(p, state, u)
		return u.current == nil && !u.late
	})
	if p.Anonymous() {
		return
	}
	subject := s.registry.Group(state.resource, state.labels)
	subject.Born(p.Started)
	for mode, ticks := range [...]uint64{p.Stat.User, p.Stat.System} {
		subject.Total(schema.ProcessCPUTime, processModes[mode], float64(ticks)/proc.TicksPerSecond, p.Started)
	}
	if p.HasIO {
		for direction, labels := range diskDirections {
			subject.Total(schema.ProcessDiskIO, labels, float64(p.IO[proc.DiskRead+direction]), p.Started)
			subject.Total(schema.ProcessIO, labels, float64(p.IO[proc.CallRead+direction]), p.Started)
		}
	}
	if !s.disabled[schema.ProcessIOWaitTime.Index] {
		subject.Add(schema.ProcessIOWaitTime, series.Labels{}, p.Waited-state.waited, now)
		state.waited = p.Waited
	}
	if p.Allowance.CPUs > 0 && !p.Exited {
		pool, _ := text.Label(p.Allowance.Pool)
		subject.Set(schema.ProcessCPULimit, series.NewLabels(series.Str(schema.AttrCPUPool, pool)), opt.Some(p.Allowance.CPUs))
	}
	subject.Set(schema.ProcessMemoryUsage, series.Labels{}, opt.Float{Value: float64(p.Stat.Resident), OK: !p.Exited})
}

// relabel ends the kernel's totals under the old labels, since they go on under
// the new ones. Energy, which we add up ourselves, stays where it was counted.
func (s *processSeries) relabel(p *track.Process, state *processState) {
	if state.labels.Key() != "" {
		s.registry.Group(state.resource, state.labels).Cut(schema.ProcessCPUTime, schema.ProcessDiskIO, schema.ProcessIO)
	}
	for _, u := range state.uses {
		if u.labels.Key() != "" {
			s.registry.Group(state.resource, u.labels).Cut(schema.ProcessGPUMemoryPeak)
		}
		u.labels = series.Labels{}
	}
	info := &p.Info
	container := []series.Label{series.Str(schema.AttrContainerID, info.Container), series.Str(schema.AttrK8sPodUID, info.PodUID)}
	state.info, state.resource = *info, s.resource.With(container...)
	state.labels = series.NewLabels(
		series.Int(schema.AttrProcessPID, p.PID),
		series.Str(schema.AttrProcessExecutableName, info.Executable),
		series.Str(schema.AttrProcessTitle, info.Title),
		series.Str(schema.AttrProcessOwner, info.User),
		series.Str(schema.AttrHPCScheduler, info.Scheduler),
		series.Str(schema.AttrHPCJobID, info.Job),
		series.Str(schema.AttrHPCJobStep, info.Step),
		series.Str(schema.AttrInferenceEngine, info.Engine),
		series.Str(schema.AttrGenAIRequestModel, info.Model),
	).With(container...)
	if info.ServerPID != 0 {
		state.labels = state.labels.With(series.Int(schema.AttrInferenceServerPID, info.ServerPID))
	}
}

func (s *processSeries) writeUse(p *track.Process, state *processState, u *use) {
	if u.labels.Key() == "" {
		u.labels = state.labels.With(series.Str(schema.AttrHWID, u.id), series.Int(schema.AttrGPUIndex, u.index))
	}
	subject := s.registry.Group(state.resource, u.labels)
	subject.Born(p.Started)
	subject.Peak(schema.ProcessGPUMemoryPeak, series.Labels{}, u.peak)
	for attribution, joules := range u.joules {
		if joules.OK {
			subject.Add(schema.ProcessGPUEnergy, attributions[attribution], joules.Value, u.since)
		}
	}
	u.peak, u.joules, u.since = opt.Float{}, [2]opt.Float{}, time.Time{}
	if u.late {
		subject.Hold()
	}
	if c := u.current; c != nil {
		subject.Keep(schema.ProcessGPUEnergy)
		subject.Set(schema.ProcessGPUMemoryUsage, series.Labels{}, c.Memory)
		subject.Set(schema.ProcessGPUUtilization, series.Labels{}, c.Utilization)
		for direction, rate := range c.pcie {
			subject.Set(schema.ProcessGPUPCIeThroughput, attributedDirections[c.attribution][direction], rate)
		}
	}
}
