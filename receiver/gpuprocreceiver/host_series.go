package gpuprocreceiver

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/host/hoststat"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

var (
	hostModes    = series.Each(schema.AttrCPUMode, hoststat.CPUModes[:]...)
	memoryStates = series.Each(schema.AttrSystemMemoryState, hoststat.MemoryStates[:]...)
)

const (
	// slowHostEvery spaces out memory and InfiniBand, whose counters come from firmware.
	slowHostEvery = time.Second
	// maxHostDevices bounds the interfaces, the ports and the disks, each.
	maxHostDevices = 256
)

// hostSeries emits the host's series, and the receiver's counts of its own trouble.
type hostSeries struct {
	registry     *series.Registry
	resource     series.Labels
	notices      *notice.Board
	host         *hoststat.Host
	groups       *hoststat.Groups // nil unless asked for
	boot, last   time.Time
	diskInterval time.Duration

	cpu                [len(hoststat.CPUModes)]opt.Float
	memory             [len(hoststat.MemoryStates)]opt.Float
	slow, disk         pace.Clock
	nics, ports, disks deviceSeries
}

// deviceSeries is one kind of device with a counter per direction.
type deviceSeries struct {
	metric     *schema.Metric
	key        string
	directions []series.Labels
	devices    map[string]*hostDevice
}

type hostDevice struct {
	labels   series.Labels
	counters [2]series.Counter
}

func newHostSeries(registry *series.Registry, resource series.Labels, cfg *Config, boot time.Time, notices *notice.Board) *hostSeries {
	network := deviceSeries{metric: schema.SystemNetworkIO, key: schema.AttrNetworkInterfaceName, directions: directions}
	return &hostSeries{
		registry: registry, resource: resource, notices: notices, host: hoststat.New(cfg.RootPath),
		boot: boot, last: time.Now(), diskInterval: cfg.DiskInterval, nics: network, ports: network,
		disks: deviceSeries{metric: schema.SystemDiskIO, key: schema.AttrSystemDevice, directions: diskDirections},
	}
}

func (h *hostSeries) ok(what string, err error) bool {
	if err != nil {
		h.notices.Fail(notice.Host, fmt.Sprintf("The host's %s figures cannot be read, so they are left out. Check that /proc and /sys are mounted under root_path.", what), zap.Error(err))
	}
	return err == nil
}

// readCPU keeps the last shares if the kernel has counted no time since.
func (h *hostSeries) readCPU(ctx context.Context) {
	shares, counted, err := h.host.CPU(ctx)
	if !h.ok("CPU", err) || counted {
		for i, share := range shares {
			h.cpu[i] = opt.Float{Value: share, OK: counted}
		}
	}
}

func (h *hostSeries) collect(ctx context.Context, now time.Time) {
	h.readCPU(ctx)
	nics, err := h.host.Network(ctx)
	h.ok("network", err)
	h.write(&h.nics, nics, now)
	if h.slow.Due(now, slowHostEvery) {
		bytes, err := h.host.Memory(ctx)
		ok := h.ok("memory", err)
		for i := range bytes {
			h.memory[i] = opt.Float{Value: float64(bytes[i]), OK: ok}
		}
		h.write(&h.ports, h.host.InfiniBand(), now)
	} else {
		h.hold(&h.ports)
	}
	if h.disk.Due(now, h.diskInterval) {
		disks, err := h.host.Disks()
		h.ok("disk", err)
		h.write(&h.disks, disks, now)
	} else {
		h.hold(&h.disks)
	}

	subject := h.registry.Group(h.resource, series.Labels{})
	for i, v := range h.cpu {
		subject.Set(schema.SystemCPUUtilization, hostModes[i], v)
	}
	for i, v := range h.memory {
		subject.Set(schema.SystemMemoryUsage, memoryStates[i], v)
	}
	h.writeCounts(subject)
	h.last = now
	if h.groups != nil {
		for name, share := range h.groups.Shares() {
			group := h.registry.Group(h.resource, series.NewLabels(series.Str(schema.AttrProcessExecutableName, name)))
			group.Set(schema.ProcessGroupCPUUtilization, series.Labels{}, opt.Some(share))
		}
	}
}

func (h *hostSeries) writeCounts(subject *series.Group) {
	failures, overflows := h.notices.TakeCounts()
	for source, n := range failures {
		subject.Add(schema.GpuprocErrors, series.NewLabels(series.Str(schema.AttrGpuprocSource, string(source))), float64(n), h.last)
	}
	for limit, n := range overflows {
		subject.Add(schema.GpuprocOverflow, series.NewLabels(series.Str(schema.AttrGpuprocLimit, string(limit))), float64(n), h.last)
	}
	subject.Keep(schema.GpuprocErrors)
	subject.Keep(schema.GpuprocOverflow)
}

func (h *hostSeries) write(s *deviceSeries, traffic []hoststat.Traffic, now time.Time) {
	if extra := len(traffic) - maxHostDevices; extra > 0 {
		h.notices.Overflow(notice.HostDevices, extra, "The host has more than 256 disks, interfaces or ports, so the rest are left out.")
		traffic = traffic[:maxHostDevices]
	}
	devices := make(map[string]*hostDevice, len(traffic))
	for _, t := range traffic {
		d := s.devices[t.Name]
		if d == nil {
			d = &hostDevice{labels: series.NewLabels(series.Str(s.key, t.Name))}
		}
		devices[t.Name] = d
		subject := h.registry.Group(h.resource, d.labels)
		for i, bytes := range t.Bytes {
			d.counters[i].Observe(float64(bytes), now, h.boot)
			subject.Total(s.metric, s.directions[i], float64(bytes), d.counters[i].Start)
		}
	}
	s.devices = devices
}

// hold emits nothing between readings, since a repeated counter would read as a pause and then a burst.
func (h *hostSeries) hold(s *deviceSeries) {
	for _, d := range s.devices {
		h.registry.Group(h.resource, d.labels).Hold()
	}
}
