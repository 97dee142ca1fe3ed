package nvmlsource

import (
	"fmt"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// The slow clocks. Between two readings the last value is repeated.
const (
	sensorsEvery = time.Second
	healthEvery  = 2 * time.Second
	layoutEvery  = 10 * time.Second
)

// target is what boards and MIG instances have in common.
type target struct {
	caller
	identity gpu.Device
	// handles has one entry, except on a MIG instance with several compute instances.
	handles   []nvml.Device
	values    gpu.Values
	processes processReader
	gpm       *gpmReader
}

// boardReader makes all calls for one board and its instances. Only the
// board's worker uses it.
type boardReader struct {
	target
	board     *board
	instances []*instance
	spot      *spotSampler
	xids      xidReader
	hasGPM    bool
	degraded  bool
	// utilization and memoryController are averaged over the rounds of a collection.
	utilization, memoryController opt.Mean

	identifying, sensors, health, layout pace.Clock
}

func newBoardReader(b *board) *boardReader {
	r := &boardReader{board: b}
	name := fmt.Sprintf("GPU %d", b.index)
	r.caller = caller{session: b.session, since: &b.since, model: name, id: name}
	return r
}

func (r *boardReader) handle() nvml.Device { return r.handles[0] }

func (r *boardReader) read(round device.Round) []device.Reading {
	r.reset()
	if r.handles == nil && (!r.identifying.Due(round.Now, retryEvery) || !r.identify()) {
		r.board.down.Store(true)
		return nil
	}
	if r.layout.Due(round.Now, layoutEvery) {
		r.readLayout()
		r.answers = 0
	}
	if !r.wanted() {
		readings := []device.Reading{{Device: r.identity, Late: true}}
		for _, in := range r.instances {
			readings = append(readings, device.Reading{Device: in.identity, Late: true})
		}
		return readings
	}
	reading := device.Reading{Device: r.identity, NoProfiling: !r.hasGPM}
	r.readMemory()
	if !r.identity.Partitioned {
		r.readUtilization(round)
		reading.Processes = r.processes.read(&r.target, round.Now)
	}
	if !r.session.options.ProcessesOnly {
		r.readFigures(round, &reading)
	}

	r.board.down.Store(r.failed())
	if r.failed() {
		return r.failedReadings(reading.Xids)
	}
	r.session.notices.Forget(r.lostMessage())
	state := gpu.StatusOK
	if r.degraded || r.needsReset {
		state = gpu.StatusDegraded
	}
	r.values.SetStatus(state)
	reading.Values = r.values
	return r.readInstances(round, []device.Reading{reading}, state)
}

func (r *boardReader) readFigures(round device.Round, reading *device.Reading) {
	r.readPower()
	if round.Full && r.sensors.Due(round.Now, sensorsEvery) {
		r.readSensors()
	}
	if round.Full && r.health.Due(round.Now, healthEvery) {
		r.readHealth()
	}
	r.readTraffic(round, reading)
	reading.Xids = r.xids.read(r, round.Now)
}

func (r *boardReader) identify() bool {
	var h nvml.Device
	d := gpu.Device{Index: r.board.index, Minor: -1}
	if !r.do(callHandle, func() (ret nvml.Return) { h, ret = r.session.lib.DeviceGetHandleByIndex(d.Index); return }) ||
		!r.do(callUUID, func() (ret nvml.Return) { d.ID, ret = h.GetUUID(); return }) {
		if r.lost && !r.session.broken.Load() {
			r.session.notices.Fail(notice.Driver, r.id+" is lost and gives no UUID, so it has no series. See dmesg for Xid 79; it needs a reset or a reboot.")
		}
		return false
	}
	r.id = d.ID
	if r.do(callName, func() (ret nvml.Return) { d.Model, ret = h.GetName(); return }) {
		r.model = d.Model
	}
	var minor int
	if r.do(callMinor, func() (ret nvml.Return) { minor, ret = h.GetMinorNumber(); return }) {
		d.Minor = minor
	}
	r.identity, r.handles = d, []nvml.Device{h}
	r.board.introduce(d)
	var support nvml.GpmSupport
	r.hasGPM = !r.session.options.ProcessesOnly && r.do(callGPMSupport, func() (ret nvml.Return) { support, ret = h.GpmQueryDeviceSupport(); return }) && support.IsSupportedDevice != 0
	return true
}

// wanted reports whether the selection includes the board or one of its instances.
func (r *boardReader) wanted() bool {
	selection := r.session.options.GPUs
	return selection.Has(&r.identity) || slices.ContainsFunc(r.instances, func(in *instance) bool { return selection.Has(&in.identity) })
}

func (r *boardReader) lostMessage() string {
	return r.id + " does not answer and counts as failed. See dmesg for Xid lines; it may need a reset or a reboot."
}

func (r *boardReader) failedReadings(xids []int) []device.Reading {
	if !r.session.broken.Load() {
		r.session.notices.Fail(notice.Driver, r.lostMessage())
	}
	// Nothing read before the failure may be repeated after it.
	r.values, r.processes = gpu.Values{}, processReader{}
	r.sensors, r.health, r.layout = pace.Clock{}, pace.Clock{}, pace.Clock{}
	readings := []device.Reading{failedReading(r.identity)}
	readings[0].Xids = xids
	for _, in := range r.instances {
		readings = append(readings, failedReading(in.identity))
	}
	return readings
}

// readTraffic takes profiling counters and PCIe traffic from GPM, and PCIe
// traffic from spot readings where GPM has none.
func (r *boardReader) readTraffic(round device.Round, reading *device.Reading) {
	if r.hasGPM && !r.identity.Partitioned {
		if r.gpm == nil {
			r.gpm = newGPMReader(r.session, callGPMSample, r.handle().GpmSampleGet)
		}
		if round.Full {
			reading.PCIeBytes = r.gpm.read(&r.target)
		}
		if !r.gpm.lacksPCIe {
			return
		}
	}
	if r.spot == nil {
		r.spot = startSpotSampler(r)
	}
	r.spot.read(round, &r.values, reading)
}

func (r *boardReader) release() {
	for _, in := range r.instances {
		in.gpm.release()
	}
	r.gpm.release()
	r.xids.release()
}
