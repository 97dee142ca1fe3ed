package sim

/*
#include <string.h>
#include "csrc/state.h"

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
}

static void publish(struct sim_state *s, const struct sim_world *w) {
	sim_lock(s);
	double now = sim_now();
	for (unsigned d = 0; d < s->world.device_count; d++) {
		s->energy_step[d] = w->generation == s->world.generation ? sim_energy(s, d, now) : 0;
		for (int level = 0; level < SIM_LEVELS; level++)
			s->integral[d][level] = w->generation == s->world.generation ? sim_integral(s, d, level, now) : 0;
	}
	s->integral_at = now;
	memcpy(&s->world, w, (const char *)&w->devices[w->device_count] - (const char *)w);
	pthread_mutex_unlock(&s->lock);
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
	"unsafe"
)

// state is the file that the simulated library maps.
type state struct {
	memory []byte
	shared *C.struct_sim_state
	staged *C.struct_sim_world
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
	return float64(C.sim_integral(s.shared, C.int(gpu), C.SIM_LEVEL_POWER, C.sim_now()))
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
		return encodeDevice(&out.devices[out.device_count-1], g, parent, fault)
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
	C.publish(s.shared, out)
	return nil
}

func encodeDevice(d *C.struct_sim_device, g *GPU, parent int, fault Return) error {
	load := g.Load()
	*d = C.struct_sim_device{
		parent: C.int32_t(parent), instance_id: C.uint32_t(g.InstanceID), minor: C.uint32_t(g.Minor),
		mig_mode: flag(g.MIG), gpm: flag(g.GPM),
		memory_total: C.uint64_t(g.Memory), memory_reserved: C.uint64_t(g.Reserved), memory_used: C.uint64_t(g.MemoryUsed()),
		utilization: C.uint32_t(cmp.Or(g.RawUtilization, uint32(load.Utilization))), memory_utilization: C.uint32_t(load.DRAM),
		temperature: C.uint32_t(g.Temperature()), power_limit: C.uint32_t(g.LimitWatts),
		sm_clock: C.uint32_t(g.SMClockMHz), memory_clock: C.uint32_t(g.MemoryClockMHz),
		encoder: C.uint32_t(load.Encoder), decoder: C.uint32_t(load.Decoder), max_sm_clock: C.uint32_t(g.MaxSMClockMHz),
		temperature_limit: C.uint32_t(g.LimitCelsius), memory_temperature_limit: C.uint32_t(g.MemoryLimitCelsius),
		pcie_width: C.uint32_t(g.PCIeWidth), max_pcie_width: C.uint32_t(g.MaxPCIeWidth),
		pcie_generation: C.uint32_t(g.PCIeGeneration), max_pcie_generation: C.uint32_t(g.MaxPCIeGeneration),
		nvlinks: C.uint32_t(g.NVLinks), nvlinks_down: C.uint32_t(g.NVLinksDown), nvlink_errors: C.uint32_t(g.NVLinkErrors),
		c2c:           flag(g.C2C),
		clock_reasons: C.uint64_t(g.ClockReasons), xid_count: C.uint32_t(len(g.Xids)), process_count: C.uint32_t(len(g.Processes)),
	}
	setText(d.uuid[:], g.UUID)
	setText(d.name[:], g.Name)
	toHost, fromHost := 20, 21
	if g.C2C {
		toHost, fromHost = C.SIM_LEVEL_C2C_TX, C.SIM_LEVEL_C2C_RX
	}
	for id, level := range map[int]float64{
		1: load.Utilization, 2: load.SM, 3: load.SM / 2, 5: load.Tensor, 7: load.Tensor, 10: load.DRAM,
		11: load.FP64, 12: load.SM / 10, 13: load.SM / 20, toHost: load.PCIeTx, fromHost: load.PCIeRx,
		60: load.NVLink, 61: load.NVLink, C.SIM_LEVEL_POWER: g.Power(),
	} {
		d.level[id] = C.double(level)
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
			memory: C.uint64_t(p.Memory), busy: C.double(p.Load.Utilization / 100),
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
