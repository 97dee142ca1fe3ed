package gpudashboardexporter

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// gauge is one of Dynamo's gauges. Its "gbps" and "mbps" are bytes, in powers of 1024.
type gauge struct {
	desc  *prometheus.Desc
	scale float64
}

func newGauge(name, help string, scale float64, labels ...string) gauge {
	return gauge{prometheus.NewDesc("dynamo_"+name, help, labels, nil), scale}
}

const perGiB, perMiB = 1.0 / (1 << 30), 1.0 / (1 << 20)

var (
	processMemory = newGauge("gpu_memory_used_gib", "GPU memory that a process holds, in GiB.", perGiB, "gpu", "pid", "process_name")
	cpu           = newGauge("cpu_utilization_percent", "Busy share of the whole machine.", 100)
	groupCPU      = newGauge("cpu_process_percent", "Share of the whole machine used by the processes of one name.", 100, "process_name")
	network       = [2]gauge{
		newGauge("network_recv_mbps", "Network traffic received, in MiB/s.", perMiB),
		newGauge("network_sent_mbps", "Network traffic sent, in MiB/s.", perMiB),
	}
	disk = [2]gauge{
		newGauge("disk_read_mbps", "Reads from disks, in MiB/s.", perMiB),
		newGauge("disk_write_mbps", "Writes to disks, in MiB/s.", perMiB),
	}
	gpuGauges = map[gpu.Field]gauge{
		gpu.MemoryLimit:  newGauge("gpu_memory_total_gib", "Size of the GPU's memory, in GiB.", perGiB, "gpu"),
		gpu.Utilization:  newGauge("gpu_utilization_percent", "Share of time in which any kernel ran.", 100, "gpu"),
		gpu.Temperature:  newGauge("gpu_temperature_celsius", "Temperature of the GPU.", 1, "gpu"),
		gpu.PCIeTransmit: newGauge("gpu_pcie_tx_gbps", "PCIe traffic from the GPU, in GiB/s.", perGiB, "gpu"),
		gpu.PCIeReceive:  newGauge("gpu_pcie_rx_gbps", "PCIe traffic to the GPU, in GiB/s.", perGiB, "gpu"),
	}
)

const (
	// leastGroup is the share up to which Dynamo leaves a name out.
	leastGroup = 0.001
	// gaugesLast is how long the gauges outlive the last collection.
	gaugesLast = 5 * time.Minute
)

// dynamoGauges is a prometheus.Collector of the first host's latest snapshot. The gauges have no label for a host.
type dynamoGauges struct{ *dashboard }

func (dynamoGauges) Describe(chan<- *prometheus.Desc) {}

func (d dynamoGauges) Collect(out chan<- prometheus.Metric) {
	s := d.firstSnapshot()
	if s == nil || time.Since(s.Heard) > gaugesLast {
		return
	}
	emit := func(g gauge, v opt.Float, labels ...string) {
		if v.OK {
			out <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, v.Value*g.scale, labels...)
		}
	}
	// Dynamo knows physical GPUs only, so a process on a MIG instance counts under its GPU.
	indices := map[string]string{}
	for i := range s.GPUs {
		g := &s.GPUs[i]
		indices[g.ID] = strconv.Itoa(g.Index)
		if !g.Instance() {
			for f, gauge := range gpuGauges {
				emit(gauge, g.Get(f), indices[g.ID])
			}
		}
	}
	for i := range s.Processes {
		p, held := &s.Processes[i], map[string]opt.Float{}
		for _, use := range p.Uses {
			if index, ok := indices[use.GPU]; ok {
				held[index] = held[index].Sum(use.Memory)
			}
		}
		for index, bytes := range held {
			emit(processMemory, bytes, index, strconv.Itoa(p.PID), processName(p, s.Launchers[p.ServerPID]))
		}
	}
	emit(cpu, s.System.CPU)
	for name, share := range s.System.Groups {
		emit(groupCPU, opt.Float{Value: share, OK: share > leastGroup}, name)
	}
	for i := range 2 {
		emit(network[i], s.System.Network[i])
		emit(disk[i], s.System.Disk[i])
	}
}

// processName names a process as Dynamo's monitor does. launcher is the test or script that started its engine.
func processName(p *live.Process, launcher string) string {
	runsScript := strings.HasPrefix(p.Executable, "python") && p.Title != "" && !strings.HasPrefix(p.Title, "python")
	if p.Engine == "" && !runsScript {
		return fmt.Sprintf("%s:%d", p.Executable, p.PID)
	}
	parts := []string{p.Title, p.Model, launcher, "PID=" + strconv.Itoa(p.PID)}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}
