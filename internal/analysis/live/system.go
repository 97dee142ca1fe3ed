package live

import (
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// maxNames bounds each kind of device, and the process names.
const maxNames = 512

type systemState struct {
	cpu, memory, groups map[string]*cell
	network, disks      map[string]*[2]rate
}

func newSystemState() systemState {
	return systemState{map[string]*cell{}, map[string]*cell{}, map[string]*cell{}, map[string]*[2]rate{}, map[string]*[2]rate{}}
}

func (s *systemState) take(metric *schema.Metric, p *point) {
	reading := func(cells map[string]*cell, key string) {
		if c := entry(cells, p.text(key), p, maxNames); c != nil {
			c.take(p)
		}
	}
	traffic := func(devices map[string]*[2]rate, key string, direction int) {
		if rates := entry(devices, p.raw(key), p, maxNames); rates != nil {
			rates[direction].take(p, 0)
		}
	}
	switch metric {
	case schema.SystemCPUUtilization:
		reading(s.cpu, schema.AttrCPUMode)
	case schema.SystemMemoryUsage:
		reading(s.memory, schema.AttrSystemMemoryState)
	case schema.ProcessGroupCPUUtilization:
		reading(s.groups, schema.AttrProcessExecutableName)
	case schema.SystemNetworkIO:
		traffic(s.network, schema.AttrNetworkInterfaceName, p.second(schema.AttrNetworkIODirection, "transmit"))
	case schema.SystemDiskIO:
		traffic(s.disks, schema.AttrSystemDevice, p.second(schema.AttrDiskIODirection, "write"))
	}
}

func (s *systemState) now(m *Model) (system System) {
	live := func(cells map[string]*cell, visit func(name string, v opt.Float)) {
		for name, c := range cells {
			if c.OK && !m.forgotten(c.at) {
				visit(name, c.Float)
			} else {
				delete(cells, name)
			}
		}
	}
	live(s.cpu, func(mode string, v opt.Float) {
		if mode != "idle" && mode != "iowait" {
			system.CPU = system.CPU.Sum(v)
		}
	})
	live(s.memory, func(state string, v opt.Float) {
		if system.MemoryTotal = system.MemoryTotal.Sum(v); state == "used" {
			system.MemoryUsed = v
		}
	})
	system.Groups = make(map[string]float64, len(s.groups))
	live(s.groups, func(name string, v opt.Float) { system.Groups[name] = v.Value })
	total := func(devices map[string]*[2]rate) (sum [2]opt.Float) {
		for name, rates := range devices {
			if !rates[0].last.OK || m.forgotten(rates[0].last.at) {
				delete(devices, name)
				continue
			}
			sum = [2]opt.Float{sum[0].Sum(rates[0].Float), sum[1].Sum(rates[1].Float)}
		}
		return sum
	}
	system.Network, system.Disk = total(s.network), total(s.disks)
	return system
}
