package sim

/*
#cgo LDFLAGS: -lm
#include "csrc/gpu.h"

#define SIM_NAME(name) #name,
static const char *call_name(int call) {
	static const char *names[] = {SIM_CALLS(SIM_NAME)};
	return names[call];
}

static void init_state(struct sim_state *s) {
	pthread_mutexattr_t attr;
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&s->lock, &attr);
	s->began = sim_clock(CLOCK_MONOTONIC);
	s->began_realtime = sim_clock(CLOCK_REALTIME);
	s->began_boottime = sim_clock(CLOCK_BOOTTIME);
}

static double joules(struct sim_state *s, int gpu) {
	sim_lock(s);
	sim_advance(s);
	double used = s->engines[gpu].integral[SIM_WATTS] - s->engines[gpu].at_load[SIM_WATTS];
	pthread_mutex_unlock(&s->lock);
	return used;
}
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// state is the file that the simulated library maps.
type state struct {
	memory []byte
	shared *C.struct_sim_state
	staged *C.struct_sim_world
	began  time.Time
}

var callIndex = func() map[string]int {
	m := map[string]int{}
	for i := range int(C.SIM_NUM_CALLS) {
		m[C.GoString(C.call_name(C.int(i)))] = i
	}
	return m
}()

func createState(path string) (*state, error) {
	f, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// The collector may run as another user, and counts its calls in the file.
	err = errors.Join(f.Chmod(0o666), f.Truncate(C.sizeof_struct_sim_state))
	if err != nil {
		return nil, err
	}
	memory, err := syscall.Mmap(int(f.Fd()), 0, C.sizeof_struct_sim_state, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	s := &state{memory: memory, shared: (*C.struct_sim_state)(unsafe.Pointer(&memory[0])), staged: new(C.struct_sim_world)}
	C.init_state(s.shared)
	s.began = time.Now()
	return s, nil
}

func (s *state) close() error { return syscall.Munmap(s.memory) }

func (s *state) calls() map[string]uint64 {
	counts := map[string]uint64{}
	for name, i := range callIndex {
		counts[name] = atomic.LoadUint64((*uint64)(&s.shared.calls[i]))
	}
	return counts
}

func (s *state) joules(gpu int) float64 {
	return float64(C.joules(s.shared, C.int(gpu)))
}

// launch reports whether the GPU's queue had room.
func (s *state) launch(gpu, pid int, notBefore time.Time, k Kernel) bool {
	return C.sim_launch(s.shared, C.int(gpu), &C.struct_sim_kernel{
		pid: C.uint32_t(pid), not_before: C.double(notBefore.Sub(s.began).Seconds()), seconds: C.double(k.Length.Seconds()),
		load: k.Load.levels(),
	}) != 0
}

func (l Load) levels() (levels [C.SIM_LOADS]C.double) {
	for level, value := range [C.SIM_LOADS]float64{
		C.SIM_UTILIZATION: l.Utilization, C.SIM_GRAPHICS_ENGINE: l.Utilization - l.Copying, C.SIM_SM: l.SM, C.SIM_TENSOR: l.Tensor,
		C.SIM_DRAM: l.DRAM, C.SIM_FP32: l.FP32, C.SIM_FP64: l.FP64,
		C.SIM_FROM_HOST: l.PCIeRx, C.SIM_TO_HOST: l.PCIeTx, C.SIM_NVLINK: l.NVLink,
	} {
		levels[level] = C.double(value)
	}
	return levels
}

// Power returns the GPU's draw in watts under its steady load.
func (g *GPU) Power() float64 {
	levels, clock := g.Load().levels(), float64(g.SMClockMHz)/float64(max(g.MaxSMClockMHz, 1))
	return cmp.Or(g.Watts, float64(C.sim_watts(C.double(g.restWatts()), C.double(g.LimitWatts), C.double(clock), &levels[0])))
}

func (s *state) publish(w *World) error {
	out := s.staged
	setText(out.version[:], w.DriverVersion)
	out.init_return, out.generation = C.int32_t(w.Init), C.uint32_t(w.Generation)
	out.boot_timestamps, out.real = flag(w.BootTimestamps), flag(w.Real)
	clear(out.latency_us[:])
	for name, latency := range w.Latency {
		i, ok := callIndex[name]
		if !ok {
			return fmt.Errorf("the simulated driver has no call %q", name)
		}
		out.latency_us[i] = C.uint32_t(latency.Microseconds())
	}
	out.gpu_count, out.device_count = C.uint32_t(len(w.GPUs)), 0
	add := func(g *GPU, parent int, fault Return) error {
		if out.device_count == C.SIM_MAX_DEVICES || len(g.Processes) > C.SIM_MAX_PROCESSES {
			return fmt.Errorf("the simulated driver holds at most %d devices of %d processes", C.SIM_MAX_DEVICES, C.SIM_MAX_PROCESSES)
		}
		out.device_count++
		return encodeDevice(&out.devices[out.device_count-1], g, parent, fault, w.Real)
	}
	var errs []error
	for _, g := range w.GPUs {
		errs = append(errs, add(g, -1, g.Fault))
	}
	for i := range min(len(w.GPUs), C.SIM_MAX_DEVICES) {
		out.devices[i].xid_set = C.uint32_t((i + w.XidSetOffset) % len(w.GPUs))
	}
	for parent, g := range w.GPUs {
		for _, instance := range g.Instances {
			errs = append(errs, add(instance, parent, g.Fault))
		}
	}
	err := errors.Join(errs...)
	if err != nil {
		return err
	}
	C.sim_publish(s.shared, out)
	return nil
}

func encodeDevice(d *C.struct_sim_device, g *GPU, parent int, fault Return, realistic bool) error {
	load := g.Load()
	*d = C.struct_sim_device{
		parent: C.int32_t(parent), instance_id: C.uint32_t(g.InstanceID), minor: C.uint32_t(g.Minor),
		mig_mode: flag(g.MIG), gpm: flag(g.GPM),
		memory_total: C.uint64_t(g.Memory), memory_reserved: C.uint64_t(g.Reserved), memory_used: C.uint64_t(g.MemoryUsed()),
		raw_utilization: C.uint32_t(g.RawUtilization), load: load.levels(), rest_watts: C.double(g.restWatts()), watts: C.double(g.Watts),
		temperature: C.uint32_t(g.Temperature()), power_limit: C.uint32_t(g.LimitWatts),
		sm_clock: C.uint32_t(g.SMClockMHz), memory_clock: C.uint32_t(g.MemoryClockMHz),
		encoder: C.uint32_t(load.Encoder), decoder: C.uint32_t(load.Decoder), max_sm_clock: C.uint32_t(g.MaxSMClockMHz),
		temperature_limit: C.uint32_t(g.LimitCelsius), memory_temperature_limit: C.uint32_t(g.MemoryLimitCelsius),
		fan:        C.uint32_t(g.FanPercent),
		pcie_width: C.uint32_t(g.PCIeWidth), max_pcie_width: C.uint32_t(g.MaxPCIeWidth),
		pcie_generation: C.uint32_t(g.PCIeGeneration), max_pcie_generation: C.uint32_t(g.MaxPCIeGeneration),
		nvlinks: C.uint32_t(g.NVLinks), nvlinks_down: C.uint32_t(g.NVLinksDown), nvlink_errors: C.uint32_t(g.NVLinkErrors),
		c2c:           flag(g.C2C),
		clock_reasons: C.uint64_t(g.ClockReasons), xid_count: C.uint32_t(len(g.Xids)), process_count: C.uint32_t(len(g.Processes)),
	}
	setText(d.uuid[:], g.UUID)
	setText(d.name[:], g.Name)
	if realistic && g.empty() && g.SMClockMHz == g.MaxSMClockMHz {
		d.idle_sm_clock = C.uint32_t(g.IdleSMClockMHz)
	}
	for id := range d.field {
		d.field[id] = -1
	}
	for id, value := range g.Fields {
		if id < 0 || id >= len(d.field) {
			return fmt.Errorf("the simulated driver has no field %d", id)
		}
		d.field[id] = C.int64_t(value)
	}
	for name, ret := range g.Returns {
		i, ok := callIndex[name]
		if !ok {
			return fmt.Errorf("the simulated driver has no call %q", name)
		}
		d.returns[i] = C.int32_t(ret)
	}
	for i := range d.returns {
		if fault != 0 && i != C.CALL_EventSetWait {
			d.returns[i] = C.int32_t(fault)
		}
	}
	for i, xid := range g.Xids {
		d.xids[i%C.SIM_XID_RING] = C.uint32_t(xid)
	}
	for i, p := range g.Processes {
		d.processes[i] = C.struct_sim_process{
			pid: C.uint32_t(p.PID), sample_pid: C.uint32_t(cmp.Or(p.SamplePID, p.PID)), lists: C.uint32_t(cmp.Or(p.Lists, Compute)),
			memory: C.uint64_t(p.Memory), utilization: C.double(p.Load.Utilization),
		}
	}
	return nil
}

func setText(out []C.char, text string) {
	clear(out)
	for i := range min(len(text), len(out)-1) {
		out[i] = C.char(text[i])
	}
}

func flag(b bool) C.uint32_t {
	if b {
		return 1
	}
	return 0
}
