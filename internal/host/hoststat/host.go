// Package hoststat reads the host's CPU, memory, network and disks.
package hoststat

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/shirou/gopsutil/v3/common"
	"github.com/shirou/gopsutil/v3/cpu"
	"github.com/shirou/gopsutil/v3/mem"
)

// Host reads the host whose / is mounted at a root.
type Host struct {
	root string
	env  common.EnvMap
	cpu  [len(CPUModes)]float64
	// nics and disks remember which devices count.
	nics, disks deviceFilter
}

// New returns a reader of the host at root.
func New(root string) *Host {
	return &Host{root: root, env: common.EnvMap{
		common.HostProcEnvKey: filepath.Join(root, "proc"),
		common.HostSysEnvKey:  filepath.Join(root, "sys"),
	}}
}

func (h *Host) context(ctx context.Context) context.Context {
	return context.WithValue(ctx, common.EnvKey, h.env)
}

// CPUModes are the values of cpu.mode, in the order of CPU's result.
var CPUModes = [...]string{"user", "system", "nice", "idle", "iowait", "interrupt", "steal"}

// CPU returns each mode's share of the machine's time since the last call. ok
// is false on the first call, and if no time has been counted since.
func (h *Host) CPU(ctx context.Context) (shares [len(CPUModes)]float64, ok bool, err error) {
	times, err := cpu.TimesWithContext(h.context(ctx), false)
	if len(times) == 0 {
		return shares, false, errors.Join(err, errors.New("/proc/stat has no cpu line"))
	}
	t := times[0]
	now := [...]float64{t.User, t.System, t.Nice, t.Idle, t.Iowait, t.Irq + t.Softirq, t.Steal}
	var total float64
	for i := range now {
		shares[i] = max(now[i]-h.cpu[i], 0) // iowait can fall
		total += shares[i]
	}
	ok = h.cpu != [len(CPUModes)]float64{} && total > 0
	h.cpu = now
	for i := range shares {
		shares[i] /= total
	}
	return shares, ok, nil
}

// MemoryStates are the values of system.memory.state, in the order of Memory's result.
var MemoryStates = [...]string{"used", "free", "buffers", "cached"}

// Memory returns the bytes in each state.
func (h *Host) Memory(ctx context.Context) (bytes [len(MemoryStates)]uint64, err error) {
	m, err := mem.VirtualMemoryWithContext(h.context(ctx))
	if err != nil || m.Total == 0 {
		return bytes, errors.Join(err, errors.New("/proc/meminfo has no total"))
	}
	return [...]uint64{m.Used, m.Free, m.Buffers, m.Cached}, nil
}
