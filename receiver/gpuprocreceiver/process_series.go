package gpuprocreceiver

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/sockets"
	"github.com/gpuproc/gpuproc/internal/host/track"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

var (
	processModes   = series.Each(schema.AttrCPUMode, "user", "system")
	diskDirections = series.Each(schema.AttrDiskIODirection, "read", "write")
	tcpDirections  = series.Each(schema.AttrNetworkIODirection, "receive", "transmit")
	waitReasons    = series.Each(schema.AttrProcessWaitReason, "cpu", "network", "timer")
)

// processSeries turns tracked processes into the per-process series.
type processSeries struct {
	registry *series.Registry
	resource series.Labels
	disabled *schema.Mask
	trees    *treeSeries
	states   map[*track.Process]*processState
	// mostStates is the largest size that states has had.
	mostStates int
	// sharers are by GPU. Each starts as a copy of newSharer.
	sharers   map[string]*energySharer
	newSharer energySharer
}

type processState struct {
	process *track.Process
	// ended says that the process is no longer tracked. It can still be owed energy.
	ended bool
	// info is what labels and resource were made from.
	info             identity.Info
	labels, resource series.Labels
	// start is when the counters began under these labels. before is what they had reached under
	// earlier labels, and written what they had reached at the last collection.
	start           time.Time
	before, written processCounters
	writtenAt       time.Time
	uses            []*use
	// waited is what has been added of the process's Waited.
	waited float64
	part   treePart
}

type processCounters struct {
	// ticks is indexed like processModes.
	ticks [2]uint64
	io    proc.IO
	tcp   sockets.Bytes
	waits track.Waits
}

// use is what a process has done on one GPU since the last collection.
type use struct {
	id     string
	index  int
	labels series.Labels
	peak   opt.Float
	// joules is indexed by attribution. While the process is on the GPU, it is 0 for a series that has begun.
	joules [2]opt.Float
	since  time.Time
	// present says that the process was on the GPU at the last sample, which current describes.
	present bool
	current presence
	late    bool
}

type presence struct {
	device.Process
	pcie        [2]opt.Float
	attribution int
}

func newProcessSeries(registry *series.Registry, resource series.Labels, disabled *schema.Mask, sharer energySharer) *processSeries {
	return &processSeries{
		registry: registry, disabled: disabled, resource: resource, trees: newTreeSeries(registry, resource),
		states: map[*track.Process]*processState{}, sharers: map[string]*energySharer{}, newSharer: sharer,
	}
}

func (s *processSeries) state(p *track.Process) *processState {
	state := s.states[p]
	if state == nil {
		state = &processState{process: p}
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

// begin starts a sample with the processes that are no longer tracked. Their
// last counters go out with the next collection.
func (s *processSeries) begin(ended []*track.Process, now time.Time) {
	for _, state := range s.states {
		for _, u := range state.uses {
			u.present, u.late = false, false
		}
	}
	for _, p := range ended {
		state := s.state(p)
		s.write(state, now)
		state.ended = true
		delete(s.states, p)
	}
}

// sample shares a GPU's PCIe traffic and energy among its processes. find returns the tracked process with a PID, or nil.
func (s *processSeries) sample(r *device.Reading, used energy, now time.Time, find func(pid int) *track.Process) {
	attribution := exclusive
	if len(r.Processes) > 1 {
		attribution = estimated
	}
	occupants := make([]occupant, 0, len(r.Processes))
	for i, share := range device.Shares(r.Processes) {
		p := find(r.Processes[i].PID)
		if p == nil {
			continue
		}
		state := s.state(p)
		occupants = append(occupants, occupant{process: state, share: share})
		u := state.use(&r.Device)
		u.late, u.present = r.ProcessesLate, !r.ProcessesLate
		if u.present {
			u.current = presence{
				Process: r.Processes[i], attribution: attribution,
				pcie: [2]opt.Float{r.Values.Get(gpu.PCIeReceive).Times(share), r.Values.Get(gpu.PCIeTransmit).Times(share)},
			}
			u.peak = u.peak.Max(u.current.Memory)
		}
	}
	if r.Late {
		return
	}
	if r.ProcessesLate { // the list is an old one, so the energy waits for the next
		s.sharer(r.ID).postpone(used)
		return
	}
	s.sharer(r.ID).sample(now, occupants, used, func(p portion) {
		u := p.process.use(&r.Device)
		if u.since.IsZero() {
			u.since = p.since
		}
		u.joules[p.attribution] = opt.Some(u.joules[p.attribution].Value + p.joules)
		if p.process.ended {
			s.writeUses(p.process)
		}
	})
}

func (s *processSeries) sharer(id string) *energySharer {
	if s.sharers[id] == nil {
		sharer := s.newSharer
		s.sharers[id] = &sharer
	}
	return s.sharers[id]
}

// collect sets the series of the tracked processes, and forgets the GPUs that are no longer listed.
func (s *processSeries) collect(tracked []*track.Process, readings []device.Reading, now time.Time) {
	for _, p := range tracked {
		s.write(s.state(p), now)
	}
	s.trees.collect()
	if len(s.sharers) > len(readings) {
		maps.DeleteFunc(s.sharers, func(id string, _ *energySharer) bool {
			return !slices.ContainsFunc(readings, func(r device.Reading) bool { return r.ID == id })
		})
	}
	// A map gives no memory back after a burst of processes.
	s.mostStates = max(s.mostStates, len(s.states))
	if s.mostStates > 4*len(s.states)+64 {
		s.states, s.mostStates = maps.Collect(maps.All(s.states)), 0
	}
}

func (s *processSeries) write(state *processState, now time.Time) {
	p := state.process
	if p.Described {
		s.trees.add(p, &state.part, now)
	}
	if !p.Publish(now) {
		return
	}
	if state.labels.Key() == "" || state.info != p.Info {
		s.relabel(state)
	}
	s.writeUses(state)
	if p.Anonymous() {
		return
	}
	group := s.registry.GroupBorn(state.resource, state.labels, p.Started)
	set := func(m *schema.Metric, extra series.Labels, value float64) {
		group.SetCounter(m, extra, series.Cumulative{Value: value, Start: state.start})
	}
	state.written = processCounters{ticks: [...]uint64{p.Stat.User, p.Stat.System}, io: p.IO, tcp: p.Network.Bytes, waits: p.Waits}
	state.writtenAt = now
	for mode, ticks := range state.written.ticks {
		set(schema.ProcessCPUTime, processModes[mode], float64(ticks-min(ticks, state.before.ticks[mode]))/proc.TicksPerSecond)
	}
	if p.HasIO {
		for direction, labels := range diskDirections {
			set(schema.ProcessDiskIO, labels, float64(p.IO[proc.DiskRead+direction]-state.before.io[proc.DiskRead+direction]))
			set(schema.ProcessIO, labels, float64(p.IO[proc.CallRead+direction]-state.before.io[proc.CallRead+direction]))
		}
	}
	if p.Network.Measured {
		for direction, labels := range tcpDirections {
			set(schema.ProcessNetworkIO, labels, float64(p.Network.Bytes[direction]-state.before.tcp[direction]))
		}
	}
	for reason, labels := range waitReasons {
		// Most processes never wait for the network or a timer, and are spared those series.
		if p.HasWaits && (reason == track.ForCPU || p.Waits[reason] > 0) {
			set(schema.ProcessWaitTime, labels, (p.Waits[reason] - state.before.waits[reason]).Seconds())
		}
	}
	if !s.disabled[schema.ProcessIOWaitTime.Index] {
		group.Add(schema.ProcessIOWaitTime, series.Labels{}, p.Waited-state.waited, now)
		state.waited = p.Waited
	}
	if p.Allowance.CPUs > 0 && !p.Exited {
		pool, _ := text.Label(p.Allowance.Pool)
		group.Set(schema.ProcessCPULimit, series.NewLabels(series.Str(schema.AttrCPUPool, pool)), opt.Some(p.Allowance.CPUs))
	}
	group.Set(schema.ProcessMemoryUsage, series.Labels{}, opt.Float{Value: float64(p.Stat.Resident), OK: !p.Exited})
}

func ownerLabels(info *identity.Info) []series.Label {
	return []series.Label{
		series.Str(schema.AttrProcessOwner, info.User),
		series.Str(schema.AttrHPCScheduler, info.Scheduler),
		series.Str(schema.AttrHPCJobID, info.Job),
		series.Str(schema.AttrHPCJobStep, info.Step),
	}
}

// containerLabels also go on the resource, where the k8sattributes processor looks for them.
func containerLabels(info *identity.Info) []series.Label {
	return []series.Label{series.Str(schema.AttrContainerID, info.Container), series.Str(schema.AttrK8sPodUID, info.PodUID)}
}

// relabel ends the series under a process's old labels. Its counters start again
// from where those ended, so that a sum over all its series counts nothing twice.
func (s *processSeries) relabel(state *processState) {
	p, info := state.process, &state.process.Info
	state.start = p.Started
	if state.labels.Key() != "" {
		s.registry.GroupBorn(state.resource, state.labels, p.Started).Retire()
		state.start, state.before = state.writtenAt, state.written
	}
	for _, u := range state.uses {
		if u.labels.Key() != "" {
			s.registry.GroupBorn(state.resource, u.labels, p.Started).Retire()
		}
		u.labels = series.Labels{}
	}
	state.info, state.resource = *info, s.resource.With(containerLabels(info)...)
	state.labels = series.NewLabels(
		series.Int(schema.AttrProcessPID, p.PID),
		series.Str(schema.AttrProcessExecutableName, info.Executable),
		series.Str(schema.AttrProcessTitle, info.Title),
	).With(ownerLabels(info)...).With(
		series.Str(schema.AttrInferenceEngine, info.Engine),
		series.Str(schema.AttrGenAIRequestModel, info.Model),
	).With(containerLabels(info)...)
	if rank, err := strconv.Atoi(info.Rank); err == nil {
		state.labels = state.labels.With(series.Int(schema.AttrProcessRank, rank))
	}
	if info.ServerPID != 0 {
		state.labels = state.labels.With(series.Int(schema.AttrInferenceServerPID, info.ServerPID))
	}
}

func (s *processSeries) writeUses(state *processState) {
	state.uses = slices.DeleteFunc(state.uses, func(u *use) bool {
		s.writeUse(state, u)
		return !u.present && !u.late
	})
}

func (s *processSeries) writeUse(state *processState, u *use) {
	if u.labels.Key() == "" {
		u.labels = state.labels.With(series.Str(schema.AttrHWID, u.id), series.Int(schema.AttrGPUIndex, u.index))
	}
	group := s.registry.GroupBorn(state.resource, u.labels, state.process.Started)
	group.Set(schema.ProcessGPUMemoryPeak, series.Labels{}, u.peak)
	for attribution, joules := range u.joules {
		if joules.OK && (joules.Value > 0 || !u.late) {
			group.Add(schema.ProcessGPUEnergy, attributions[attribution], joules.Value, cmp.Or(u.since, state.writtenAt))
		}
		u.joules[attribution].Value = 0
	}
	u.peak, u.since = opt.Float{}, time.Time{}
	if u.late {
		group.Hold()
	}
	if u.present {
		group.Set(schema.ProcessGPUMemoryUsage, series.Labels{}, u.current.Memory)
		group.Set(schema.ProcessGPUUtilization, series.Labels{}, u.current.Utilization)
		for direction, rate := range u.current.pcie {
			group.Set(schema.ProcessGPUPCIeThroughput, attributedDirections[u.current.attribution][direction], rate)
		}
	}
}
