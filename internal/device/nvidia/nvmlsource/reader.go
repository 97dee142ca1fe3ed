package nvmlsource

import (
	"fmt"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// target is what physical GPUs and MIG instances have in common.
type target struct {
	caller
	identity gpu.Device
	// handles has one entry, except on a MIG instance with several compute instances.
	handles   []nvml.Device
	values    gpu.Values
	processes processReader
	gpm       *gpmReader
	// c2c says that traffic to the host goes over NVLink-C2C, so that PCIe says nothing about it.
	c2c bool
}

// gpuReader makes all calls for one physical GPU and its instances. Only the GPU's worker uses it.
type gpuReader struct {
	target
	worker    *worker
	instances []*instance
	spot      *spotSampler
	xids      xidReader
	fields    fieldReader
	// hasGPM is the driver's answer on GPM, and gpmKnown says that it has given one.
	hasGPM, gpmKnown bool
	gpmQueryFailures int
	// resetReported says that the need of a reset has been logged.
	resetReported bool
	// utilization and memoryController are averaged over the rounds of a collection.
	utilization, memoryController opt.Mean

	identifying, layout, limits pace.Clock
	sensors, slowSensors        schedule
}

func newGPUReader(w *worker) *gpuReader {
	r := &gpuReader{worker: w}
	name := fmt.Sprintf("GPU %d", w.index)
	r.caller = caller{session: w.session, since: &w.since, model: name, id: name}
	return r
}

func (r *gpuReader) handle() nvml.Device { return r.handles[0] }

// slowPeriod is the time between two readings of what only an admin changes.
func (r *gpuReader) slowPeriod() time.Duration {
	if r.identity.Partitioned {
		return layoutEvery
	}
	return clamp(3*r.session.options.Interval, layoutEvery, 3*layoutEvery)
}

func (r *gpuReader) read(request request) []device.Reading {
	round := request.Round
	r.begin(request)
	if r.handles == nil && (!r.identifying.Due(round.Now, retryEvery) || !r.identify()) {
		r.worker.down.Store(true)
		return nil
	}
	if r.layout.Due(round.Now, r.slowPeriod()) {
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
	reading := device.Reading{Device: r.identity}
	r.readMemory()
	if !r.identity.Partitioned {
		r.readUtilization(round)
		reading.Processes, reading.Unlisted = r.processes.read(&r.target, round)
	}
	if !r.session.options.ProcessesOnly {
		r.readMetrics(round, &reading)
	}

	wasDown := r.worker.down.Swap(r.failed())
	if r.failed() {
		return r.failedReadings()
	}
	if wasDown {
		r.session.notices.Resolve(keyLost + r.id)
	}
	r.storeResetRequired()
	r.storeSensorFault()
	reading.Values, reading.NoProfiling = r.values, r.lacksGPM()
	if r.gpm.warmingUp(request) {
		reading = device.Reading{Device: r.identity, Late: true}
	}
	return r.readInstances(request, []device.Reading{reading})
}

func (r *gpuReader) readMetrics(round device.Round, reading *device.Reading) {
	if !r.gpmKnown {
		r.askGPMSupport()
	}
	reading.EnergyLater = r.energyWaits(round)
	if !reading.EnergyLater {
		r.readFields(round)
	}
	if r.sensors.due(round, sensorsEvery) {
		r.sensors.done(round.Now)
		r.readSensors()
		if r.limits.Due(round.Now, r.slowPeriod()) {
			r.readLimits()
		}
	}
	if r.slowSensors.due(round, healthEvery) {
		r.slowSensors.done(round.Now)
		r.readSlowSensors()
	}
	r.readTraffic(round, reading)
	r.xids.read(r, round)
}

func (r *gpuReader) identify() bool {
	d := gpu.Device{Index: r.worker.index, Minor: -1}
	h, ok := answer(&r.caller, callHandle, func() (nvml.Device, nvml.Return) {
		return r.session.lib.DeviceGetHandleByIndex(d.Index)
	})
	if ok {
		d.ID, ok = label(&r.caller, callUUID, h.GetUUID)
	}
	if !ok {
		r.storeResetRequired()
		// A GPU that has fallen off the bus may give any error for its handle, such as "unknown error" or "not ready".
		refused := time.Now().Before(r.muted[callHandle]) || time.Now().Before(r.muted[callUUID])
		r.worker.refused.Store(refused)
		if !refused && !r.resetReported && !r.session.broken.Load() {
			r.session.notices.ReportFailure(notice.Driver, notice.Notice{
				Key:     keyLost + r.id,
				Problem: r.id + " is lost and gives no UUID.",
				Remedy:  "See dmesg for Xid 79; it needs a reset or a reboot.",
			})
		}
		return false
	}
	r.session.notices.Resolve(keyLost + r.id)
	r.id = d.ID
	d.Model, ok = label(&r.caller, callName, h.GetName)
	if ok {
		r.model = d.Model
	}
	if minor, ok := answer(&r.caller, callMinor, h.GetMinorNumber); ok {
		d.Minor = minor
	}
	r.identity, r.handles, r.c2c = d, []nvml.Device{h}, nvidia.UsesC2C(d.Model)
	r.session.uuids.Store(h, d.ID)
	r.worker.introduce(d)
	return true
}

// label makes a call that gives text. Drivers have returned names that are not UTF-8 (gpustat#170), for which
// exporters drop the whole series.
func label(c *caller, which call, get func() (string, nvml.Return)) (string, bool) {
	raw, ok := answer(c, which, get)
	if !ok {
		return "", false
	}
	clean, _ := text.Label(raw)
	return clean, true
}

// wanted reports whether the selection includes the GPU or one of its instances.
func (r *gpuReader) wanted() bool {
	selection := r.session.options.GPUs
	return selection.Has(&r.identity) ||
		slices.ContainsFunc(r.instances, func(in *instance) bool { return selection.Has(&in.identity) })
}

// storeResetRequired joins the recovery action with the return codes of all calls.
func (r *gpuReader) storeResetRequired() {
	required := r.fields.recoveryNeedsReset
	if slices.Contains(r.demandsReset[:], true) {
		required = opt.Some(1)
	}
	r.values.Set(gpu.ResetRequired, required)
	switch needed := required.Max(r.values.Get(gpu.RowRemapPending)); {
	case needed.AtLeast(1) && !r.resetReported:
		r.resetReported = true
		r.session.notices.Report(notice.Notice{
			Key:       keyReset + r.id,
			Problem:   r.id + " needs a reset.",
			Remedy:    "Drain it, stop the collector and run nvidia-smi --gpu-reset, or reboot the node.",
			CLIRemedy: "Drain it, stop all that has the driver open and run nvidia-smi --gpu-reset, or reboot the node.",
		})
	case needed.Below(1) && r.resetReported:
		r.resetReported = false
		r.session.notices.Resolve(keyReset + r.id)
	}
}

func (r *gpuReader) failedReadings() []device.Reading {
	if !r.session.broken.Load() {
		r.session.notices.ReportFailure(notice.Driver, notice.Notice{
			Key:     keyLost + r.id,
			Problem: r.id + " does not answer and counts as failed.",
			Remedy:  "See dmesg for Xid lines; it may need a reset or a reboot.",
		})
	}
	// Nothing read before the failure may be repeated after it.
	r.values, r.processes, r.fields = gpu.Values{}, processReader{}, fieldReader{}
	r.sensors, r.slowSensors, r.layout, r.limits = schedule{}, schedule{}, pace.Clock{}, pace.Clock{}
	r.gpm.restart()
	readings := []device.Reading{failedReading(r.identity)}
	for _, in := range r.instances {
		in.gpm.restart()
		readings = append(readings, failedReading(in.identity))
	}
	return readings
}

// readTraffic gets profiling counters and host traffic from GPM, and PCIe
// traffic from spot readings where GPM has none.
func (r *gpuReader) readTraffic(round device.Round, reading *device.Reading) {
	if r.hasGPM && !r.identity.Partitioned {
		if r.gpm == nil {
			r.gpm = &gpmReader{call: callGPMSample, sample: r.handle().GpmSampleGet}
		}
		reading.PCIeBytes = r.gpm.read(&r.target, round)
		if !r.gpm.lacksPCIe {
			return
		}
	}
	if r.c2c {
		return
	}
	if r.spot == nil {
		r.spot = startSpotSampler(r)
	}
	r.spot.read(round, &r.values, reading)
}

func (r *gpuReader) release() {
	for _, in := range r.instances {
		in.gpm.release()
	}
	r.gpm.release()
	r.xids.release()
}
