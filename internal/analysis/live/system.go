package live

import "github.com/gpuproc/gpuproc/internal/model/schema"

var systemMetrics = []*schema.Metric{
	schema.SystemCPUUtilization, schema.SystemMemoryUsage, schema.SystemNetworkIO, schema.SystemDiskIO, schema.ProcessGroupCPUUtilization,
}

func (s *System) add(c *cell) {
	switch c.Metric {
	case schema.SystemCPUUtilization:
		if mode := c.Get(schema.AttrCPUMode); mode != "idle" && mode != "iowait" {
			s.CPU = s.CPU.Sum(c.value)
		}
	case schema.SystemMemoryUsage:
		s.memorySum = s.memorySum.Sum(c.value)
		switch c.Get(schema.AttrSystemMemoryState) {
		case "used":
			s.MemoryUsed = c.value
		case "free":
			s.hasFree = true
		}
		if s.hasFree { // A store may keep only the used memory, which is no total.
			s.MemoryTotal = s.memorySum
		}
	case schema.ProcessGroupCPUUtilization:
		s.Groups[c.Get(schema.AttrProcessExecutableName)] = c.value.Value
	case schema.SystemNetworkIO:
		s.Network[c.outbound] = s.Network[c.outbound].Sum(c.rate.Float)
	case schema.SystemDiskIO:
		s.Disk[c.outbound] = s.Disk[c.outbound].Sum(c.rate.Float)
	}
}
