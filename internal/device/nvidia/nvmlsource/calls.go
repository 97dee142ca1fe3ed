package nvmlsource

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// call is a driver call that the source makes. All of them only read.
type call uint8

const (
	callHandle call = iota
	callUUID
	callName
	callMinor
	callMemoryV2
	callMemory
	callUtilization
	callEncoder
	callDecoder
	callPower
	callPowerLimit
	callEnergy
	callTemperature
	callClock
	callEventReasons
	callThrottleReasons
	callFields
	callPCIe
	callComputeList
	callGraphicsList
	callMPSList
	callProcessUtilization
	callMIGMode
	callMIGCount
	callMIGHandle
	callMIGInstanceID
	callMIGInstance
	callMIGPlacement
	callGPMSupport
	callGPMSample
	callGPMMIGSample
	callGPMMetrics
	callRegisterEvents
	callWaitEvent
	callProcessesUtilizationInfo
	callThreshold
	callMemoryThreshold
	callMargin
	callMaxClock
	callPCIeWidth
	callMaxPCIeWidth
	callPCIeGeneration
	callMaxPCIeGeneration
	callFan
	numCalls
)

// calls gives each call's C symbol, and what users lose without it. That is
// empty where another call stands in, or where nothing is lost.
var calls = [numCalls]struct{ symbol, gives string }{
	callHandle:             {"nvmlDeviceGetHandleByIndex", "access"},
	callUUID:               {"nvmlDeviceGetUUID", "UUID"},
	callName:               {"nvmlDeviceGetName", "model name"},
	callMinor:              {"nvmlDeviceGetMinorNumber", ""},
	callMemoryV2:           {"nvmlDeviceGetMemoryInfo_v2", ""},
	callMemory:             {"nvmlDeviceGetMemoryInfo", "memory total"},
	callUtilization:        {"nvmlDeviceGetUtilizationRates", "utilization"},
	callEncoder:            {"nvmlDeviceGetEncoderUtilization", "encoder utilization"},
	callDecoder:            {"nvmlDeviceGetDecoderUtilization", "decoder utilization"},
	callPower:              {"nvmlDeviceGetPowerUsage", "power reading"},
	callPowerLimit:         {"nvmlDeviceGetEnforcedPowerLimit", "power limit"},
	callEnergy:             {"nvmlDeviceGetTotalEnergyConsumption", "energy counter"},
	callTemperature:        {"nvmlDeviceGetTemperature", "temperature"},
	callClock:              {"nvmlDeviceGetClockInfo", "clock frequency"},
	callEventReasons:       {"nvmlDeviceGetCurrentClocksEventReasons", ""},
	callThrottleReasons:    {"nvmlDeviceGetCurrentClocksThrottleReasons", "throttle reasons"},
	callFields:             {"nvmlDeviceGetFieldValues", "error counters"},
	callPCIe:               {"nvmlDeviceGetPcieThroughput", "PCIe throughput"},
	callComputeList:        {"nvmlDeviceGetComputeRunningProcesses", "list of compute processes"},
	callGraphicsList:       {"nvmlDeviceGetGraphicsRunningProcesses", "list of graphics processes"},
	callMPSList:            {"nvmlDeviceGetMPSComputeRunningProcesses", "list of MPS clients"},
	callProcessUtilization: {"nvmlDeviceGetProcessUtilization", ""},
	callMIGMode:            {"nvmlDeviceGetMigMode", ""},
	callMIGCount:           {"nvmlDeviceGetMaxMigDeviceCount", "list of MIG instances"},
	callMIGHandle:          {"nvmlDeviceGetMigDeviceHandleByIndex", "list of MIG instances"},
	callMIGInstanceID:      {"nvmlDeviceGetGpuInstanceId", "list of MIG instances"},
	callMIGInstance:        {"nvmlDeviceGetGpuInstanceById", ""},
	callMIGPlacement:       {"nvmlGpuInstanceGetInfo", ""},
	callGPMSupport:         {"nvmlGpmQueryDeviceSupport", ""},
	callGPMSample:          {"nvmlGpmSampleGet", "profiling counters"},
	callGPMMIGSample:       {"nvmlGpmMigSampleGet", "profiling counters"},
	callGPMMetrics:         {"nvmlGpmMetricsGet", "profiling counters"},
	callRegisterEvents:     {"nvmlDeviceRegisterEvents", "Xid events"},
	callWaitEvent:          {"nvmlEventSetWait", "Xid events"},

	callProcessesUtilizationInfo: {"nvmlDeviceGetProcessesUtilizationInfo", "utilization per process"},
	callThreshold:                {"nvmlDeviceGetTemperatureThreshold", ""},
	callMemoryThreshold:          {"nvmlDeviceGetTemperatureThreshold", ""},
	callMargin:                   {"nvmlDeviceGetMarginTemperature", "temperature limit"},
	callMaxClock:                 {"nvmlDeviceGetMaxClockInfo", "maximum clock frequency"},
	callPCIeWidth:                {"nvmlDeviceGetCurrPcieLinkWidth", "PCIe link width"},
	callMaxPCIeWidth:             {"nvmlDeviceGetMaxPcieLinkWidth", "PCIe link width"},
	callPCIeGeneration:           {"nvmlDeviceGetCurrPcieLinkGeneration", "PCIe generation"},
	callMaxPCIeGeneration:        {"nvmlDeviceGetMaxPcieLinkGeneration", "PCIe generation"},
	callFan:                      {"nvmlDeviceGetFanSpeed", ""},
}

// How long a refused call is left alone. Support changes with the MIG mode, and
// permission with a container's cgroup.
const (
	retryUnsupported = 5 * time.Minute
	retryForbidden   = 30 * time.Second
)

// caller makes one goroutine's driver calls for one device, and deals with
// their failures.
type caller struct {
	session *session
	// model and id name the device in messages.
	model, id string
	muted     [numCalls]time.Time
	// since is when the call in progress began, in nanoseconds of the session's
	// age, or 0. Other goroutines read it.
	since *atomic.Int64
	// demandsReset marks the calls whose last answer was that the GPU needs a reset.
	demandsReset [numCalls]bool
	// failing marks the calls whose last answer was an error that a sound GPU does not give.
	failing [numCalls]bool
	// queueUntil is that of the round's request.
	queueUntil time.Time
	// lost and stale report what the round's calls said.
	lost, stale            bool
	unknownErrors, answers int
}

// begin starts a round.
func (c *caller) begin(request request) {
	c.queueUntil = request.queueUntil
	c.lost, c.stale, c.unknownErrors, c.answers = false, false, 0, 0
}

// How long a call may hold a gate before others stop waiting for it. Both are below the sampler's wait for a round.
const minPatience, maxPatience = 80 * time.Millisecond, 250 * time.Millisecond

// enter waits at a gate, and reports whether the caller may go through. A reading that is overdue keeps its place
// in the queue even if that makes the round late, so that no GPU is always the one to give up.
func (c *caller) enter(g *gate, overdue bool) bool {
	deadline := c.queueUntil
	if overdue {
		deadline = time.Time{}
	}
	if g.enter(clamp(c.session.options.Interval/4, minPatience, maxPatience), deadline) {
		if g.reported.Load() && g.reported.Swap(false) {
			c.session.notices.Resolve(g.key())
		}
		return true
	}
	if g.held() > hangAfter {
		g.reported.Store(true)
		c.session.notices.Report(notice.Notice{
			Key: g.key(),
			Problem: "A driver call hangs on one GPU, and only one of its kind may run at a time, so the other GPUs' " +
				g.gives + " are left out until it returns.",
			Remedy: "Reset the GPU that has failed.",
		})
	}
	return false
}

// failed reports whether the device has stopped answering. After some faults
// the driver says only "unknown error", to every call.
func (c *caller) failed() bool { return c.lost || (c.unknownErrors >= 2 && c.answers == 0) }

// do makes a call and reports whether it succeeded.
func (c *caller) do(which call, f func() nvml.Return) bool { return c.try(which, f) == nvml.SUCCESS }

// try makes a call unless it is known to be useless. Calling a symbol that the
// library lacks would end the process.
func (c *caller) try(which call, f func() nvml.Return) nvml.Return {
	if c.lost && which != callWaitEvent {
		return nvml.ERROR_GPU_IS_LOST
	}
	began := time.Now()
	if began.Before(c.muted[which]) {
		return nvml.ERROR_NOT_SUPPORTED
	}
	ret := nvml.ERROR_FUNCTION_NOT_FOUND
	if c.session.has[which] {
		c.since.Store(int64(began.Sub(c.session.began)) + 1)
		ret = f()
		c.since.Store(0)
		if observe := c.session.options.Observe; observe != nil {
			observe(calls[which].symbol, time.Since(began), ret == nvml.SUCCESS)
		}
	}
	c.demandsReset[which], c.failing[which] = ret == nvml.ERROR_RESET_REQUIRED, false
	if ret != nvml.SUCCESS {
		c.handle(which, ret, began)
	} else if which != callWaitEvent {
		c.answers++
	}
	return ret
}

func (c *caller) handle(which call, ret nvml.Return, now time.Time) {
	notices, symbol, gives := c.session.notices, calls[which].symbol, calls[which].gives
	switch ret {
	case nvml.ERROR_NOT_FOUND, nvml.ERROR_INSUFFICIENT_SIZE, nvml.ERROR_RESET_REQUIRED:
		// An empty MIG slot, no new utilization samples, or what demandsReset has noted.
	case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_FUNCTION_NOT_FOUND, nvml.ERROR_ARGUMENT_VERSION_MISMATCH:
		c.muted[which] = now.Add(retryUnsupported)
		if gives != "" {
			notices.Inform(notice.Notice{
				Key:     "nvml.unsupported/" + c.model + "/" + gives,
				Problem: fmt.Sprintf("%s has no %s with driver %s, so it is left out.", c.model, gives, c.session.version),
			})
		}
	case nvml.ERROR_NO_PERMISSION:
		c.muted[which] = now.Add(retryForbidden)
		if gives != "" {
			notices.ReportFailure(notice.Driver, notice.Notice{
				Key:     "nvml.forbidden/" + c.model + "/" + gives,
				Problem: fmt.Sprintf("The driver refuses this user the %s of %s.", gives, c.model),
				Remedy:  "Run as root, or give the container or job access to the GPU.",
			})
		}
	case nvml.ERROR_GPU_IS_LOST:
		c.lost = true
	case nvml.ERROR_UNINITIALIZED, nvml.ERROR_DRIVER_NOT_LOADED, nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		c.lost = true
		c.session.broken.Store(true)
	default:
		if ret == nvml.ERROR_TIMEOUT && which == callWaitEvent {
			return
		}
		c.failing[which] = true
		// MIG handles go stale when the GPU is partitioned anew.
		c.stale = c.stale || ret == nvml.ERROR_INVALID_ARGUMENT
		if ret == nvml.ERROR_UNKNOWN {
			c.unknownErrors++
		}
		notices.ReportFailure(notice.Driver, notice.Notice{
			Key:     fmt.Sprintf("nvml.call/%s/%d", c.id, int32(ret)), // A broken GPU fails some twenty calls alike.
			Problem: fmt.Sprintf("Driver calls such as %s fail on %s, so their values are left out.", symbol, c.id),
			Remedy:  "See dmesg for NVRM lines.",
		}, zap.Int32("nvml_return", int32(ret)))
	}
}
