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
	// portsWait is how long a collection waits for InfiniBand's counters. Later ones go out with a later collection.
	portsWait = 20 * time.Millisecond
	// portsStuck is how long that read may take before the ports' series end.
	portsStuck = 30 * time.Second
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
	portsRead          pace.Background[[]hoststat.Traffic]
	// troubles holds the series of the receiver's own counts that have begun.
	troubles map[troubleKey]series.Labels
	// lag is how much of the scheduler's has been counted.
	lag time.Duration
}

type troubleKey struct {
	metric *schema.Metric
	value  string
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
		troubles: map[troubleKey]series.Labels{},
		disks:    deviceSeries{metric: schema.SystemDiskIO, key: schema.AttrSystemDevice, directions: diskDirections},
	}
}

func (h *hostSeries) ok(what string, err error) bool {
	if err != nil {
		h.notices.ReportFailure(notice.Host, notice.Notice{
			Key: "host.unreadable/" + what, Problem: fmt.Sprintf("The host's %s metrics cannot be read, so they are left out.", what),
			Remedy: "Check that /proc and /sys are mounted under root_path.", CLIRemedy: "Check that /proc and /sys are mounted.",
		}, zap.Error(err))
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
	slowDue := h.slow.Due(now, slowHostEvery)
	if slowDue {
		h.portsRead.Start(now, h.host.InfiniBand)
	}
	h.readCPU(ctx)
	nics, err := h.host.Network(ctx)
	h.ok("network", err)
	h.write(&h.nics, nics, now)
	if slowDue {
		bytes, err := h.host.Memory(ctx)
		ok := h.ok("memory", err)
		for i := range bytes {
			h.memory[i] = opt.Float{Value: float64(bytes[i]), OK: ok}
		}
	}
	if h.disk.Due(now, h.diskInterval) {
		disks, err := h.host.Disks()
		h.ok("disk", err)
		h.write(&h.disks, disks, now)
	} else {
		h.hold(&h.disks)
	}
	h.collectPorts(now)

	group := h.registry.Group(h.resource, series.Labels{})
	for i, v := range h.cpu {
		group.Set(schema.SystemCPUUtilization, hostModes[i], v)
	}
	for i, v := range h.memory {
		group.Set(schema.SystemMemoryUsage, memoryStates[i], v)
	}
	h.writeCounts(group)
	h.last = now
	if h.groups != nil {
		for name, share := range h.groups.Shares() {
			named := h.registry.Group(h.resource, series.NewLabels(series.Str(schema.AttrProcessExecutableName, name)))
			named.Set(schema.ProcessGroupCPUUtilization, series.Labels{}, opt.Some(share))
		}
	}
}

var portsBlocked = notice.Notice{
	Key:     "host.infiniband_blocked",
	Problem: "A read of InfiniBand's counters does not return, so the ports' traffic is left out.",
	Remedy:  "Look for the adapter's firmware errors in dmesg.",
}

// collectPorts fetches InfiniBand's counters, which are read beside the loop since the adapter's firmware can block.
func (h *hostSeries) collectPorts(now time.Time) {
	pending := h.portsRead.Pending(now)
	var wait time.Duration
	if pending == 0 {
		wait = portsWait
	}
	ports, answered := h.portsRead.Fetch(wait)
	switch {
	case answered && pending <= max(portsStuck, now.Sub(h.last)):
		h.notices.Resolve(portsBlocked.Key)
		h.write(&h.ports, ports, now)
	case answered: // its values are of no known time
	case pending > portsStuck:
		h.notices.ReportFailure(notice.Host, portsBlocked)
		for _, d := range h.ports.devices {
			h.registry.Group(h.resource, d.labels).Retire()
		}
	default:
		h.hold(&h.ports)
	}
}

func (h *hostSeries) writeCounts(group *series.Group) {
	add := func(m *schema.Metric, attribute, value string, n int) {
		labels := series.NewLabels(series.Str(attribute, value))
		h.troubles[troubleKey{metric: m, value: value}] = labels
		group.Add(m, labels, float64(n), h.last)
	}
	failures, overflows := h.notices.TakeCounts()
	for source, n := range failures {
		add(schema.GpuprocErrors, schema.AttrGpuprocSource, string(source), n)
	}
	for limit, n := range overflows {
		add(schema.GpuprocOverflow, schema.AttrGpuprocLimit, string(limit), n)
	}
	if lag := h.notices.Lag(); lag > 0 {
		group.Add(schema.GpuprocSchedulerLag, series.Labels{}, (lag - h.lag).Seconds(), h.last)
		h.lag = lag
	}
	for key, labels := range h.troubles {
		group.Add(key.metric, labels, 0, h.last)
	}
}

func (h *hostSeries) write(s *deviceSeries, traffic []hoststat.Traffic, now time.Time) {
	if extra := len(traffic) - maxHostDevices; extra > 0 {
		h.notices.ReportOverflow(notice.HostDevices, extra, notice.Notice{
			Key: "host.too_many_devices", Problem: "The host has more than 256 disks, interfaces or ports, so the rest are left out.",
		})
		traffic = traffic[:maxHostDevices]
	}
	devices := make(map[string]*hostDevice, len(traffic))
	for _, t := range traffic {
		d := s.devices[t.Name]
		if d == nil {
			d = &hostDevice{labels: series.NewLabels(series.Str(s.key, t.Name))}
		}
		devices[t.Name] = d
		group := h.registry.Group(h.resource, d.labels)
		for i, bytes := range t.Bytes {
			d.counters[i].Observe(float64(bytes), now, h.boot)
			group.SetCounter(s.metric, s.directions[i], series.Cumulative{Value: float64(bytes), Start: d.counters[i].Start})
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
