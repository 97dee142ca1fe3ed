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
		s.MemoryTotal = s.MemoryTotal.Sum(c.value)
		if c.Get(schema.AttrSystemMemoryState) == "used" {
			s.MemoryUsed = c.value
		}
	case schema.ProcessGroupCPUUtilization:
		s.Groups[c.Get(schema.AttrProcessExecutableName)] = c.value.Value
	case schema.SystemNetworkIO:
		s.Network[c.outbound] = s.Network[c.outbound].Sum(c.rate.Float)
	case schema.SystemDiskIO:
		s.Disk[c.outbound] = s.Disk[c.outbound].Sum(c.rate.Float)
	}
}
