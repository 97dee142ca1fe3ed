package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/faults"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/nvmlsource"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// driver is what the receiver's own source gets from NVML.
type driver struct {
	version  string
	err      error
	readings []device.Reading
	// warnings are the notices of lesser trouble.
	warnings []notice.Notice
	// unidentified has, by index, the notices of GPUs that failed before they gave a UUID, and so have no reading.
	unidentified map[string]notice.Notice
	// service is the snapshot of the host's collector, or nil.
	service *live.Snapshot
}

const (
	between = 200 * time.Millisecond
	// patience is longer than the time after which the source counts a GPU as hung.
	patience = 7 * time.Second
)

// readDriver reads until all GPUs have answered twice in a row, since profiling counters need two samples.
func readDriver(ctx context.Context, library string) (d driver) {
	core, logs := observer.New(zap.WarnLevel)
	source := nvmlsource.New(nvmlsource.Options{LibraryPath: library, Interval: between}, notice.NewBoard(zap.New(core)))
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	kept := faults.Keep(source, faults.Options{Directory: faults.ServiceDirectory(), ReadOnly: true}, notice.NewBoard(zap.NewNop()))
	defer kept.Close(ctx)
	for complete := 0; complete < 2 && ctx.Err() == nil; {
		round, cancel := context.WithTimeout(ctx, patience/2)
		d.readings = kept.Read(round, device.Round{Now: time.Now(), Full: true})
		cancel()
		complete++
		if source.Busy() || slices.ContainsFunc(d.readings, func(r device.Reading) bool { return r.Late }) {
			complete = 0
		}
		d.version, d.err = source.Status()
		if d.err != nil {
			return d
		}
		time.Sleep(between)
	}
	slices.SortFunc(d.readings, func(a, b device.Reading) int { return gpu.Compare(&a.Device, &b.Device) })
	d.unidentified = map[string]notice.Notice{}
	for _, entry := range logs.All() {
		n, _ := notice.Of(entry.Context)
		name := strings.TrimPrefix(nvmlsource.CriticalGPU(n), "GPU ")
		if name == "" {
			d.warnings = append(d.warnings, n)
		} else if !slices.ContainsFunc(d.readings, func(r device.Reading) bool { return r.Is(name) }) {
			d.unidentified[name] = n
		}
	}
	return d
}

func answers(r *device.Reading) bool { return !r.Late && !r.Values.Get(gpu.StatusFailed).AtLeast(1) }

func (d *driver) lackProfiling() (n int) {
	for i := range d.readings {
		if r := &d.readings[i]; answers(r) && !r.Partitioned && !r.Values.Get(gpu.SM).OK {
			n++
		}
	}
	return n
}

func (d *driver) checks(hasDCGM bool) []Check {
	if cause, ok := errors.AsType[*nvmlsource.OpenError](d.err); ok {
		return []Check{checkOf("driver", Failed, cause.Notice())}
	}
	working, all := 0, len(d.readings)+len(d.unidentified)
	for i := range d.readings {
		if answers(&d.readings[i]) {
			working++
		}
	}
	check := Check{Name: "driver", Status: OK}
	check.Detail = fmt.Sprintf("Driver %s; %d of %d GPUs answer.", d.version, working, all)
	for _, n := range d.warnings {
		check.add(n)
	}
	if working < all || len(d.warnings) > 0 {
		check.Status = Limited
	}
	if working == 0 {
		check.Status = Failed
	}
	if check.Status != OK && check.Remedy == "" {
		check.Remedy = "See dmesg for Xid lines; a GPU may need a reset or a reboot."
	}
	if working == 0 {
		return []Check{check, d.checkHealth()}
	}

	profiling := Check{Name: "profiling_counters", Status: OK}
	profiling.Detail = "Every GPU gives them through NVML, so Real Utilization and classes need no DCGM."
	if n := d.lackProfiling(); n > 0 && hasDCGM {
		profiling.Detail = fmt.Sprintf("%d GPUs give none through NVML; they are asked of DCGM, which has them on data-centre cards.", n)
	} else if n > 0 {
		profiling.Status = Limited
		profiling.Detail = fmt.Sprintf("%d GPUs give none through NVML, so they have no Real Utilization, "+
			"and their class is idle or unknown.", n)
		profiling.Remedy = "On data-centre cards before Hopper, install DCGM and start nv-hostengine. " +
			"Most consumer cards have no such counters."
	}
	return []Check{check, d.checkHealth(), profiling}
}

// scope is the devices that can have a metric.
type scope uint8

const (
	// whole is a physical GPU without MIG, parent one with MIG, and instance one of its instances.
	whole scope = 1 << iota
	parent
	instance
)

func scopeOf(r *device.Reading) scope {
	switch {
	case r.Parent != "":
		return instance
	case r.Partitioned:
		return parent
	default:
		return whole
	}
}

var metrics = []struct {
	name  string
	field gpu.Field
	scope scope
}{
	{"memory total", gpu.MemoryLimit, whole | parent | instance},
	{"utilization", gpu.Utilization, whole},
	{"profiling counters", gpu.SM, whole | instance},
	{"PCIe traffic", gpu.PCIeReceive, whole | parent},
	{"power", gpu.Power, whole | parent},
	{"energy", gpu.Energy, whole | parent},
	{"temperature", gpu.Temperature, whole | parent},
	{"throttle reasons", gpu.ThrottlePowerCap, whole | parent},
	{"ECC counters", gpu.ECCUncorrected, whole | parent},
}

func (d *driver) gpus() []GPU {
	gpus := []GPU{}
	for i := range d.readings {
		r := &d.readings[i]
		g := GPU{ID: r.ID, Index: r.Index, Model: r.Model, Missing: []string{}}
		for _, m := range metrics {
			replaced := m.field == gpu.PCIeReceive && r.Values.Get(gpu.C2CReceive).OK
			if m.scope&scopeOf(r) != 0 && !r.Values.Get(m.field).OK && !replaced {
				g.Missing = append(g.Missing, m.name)
			}
		}
		if r.Parent == "" {
			health, _ := d.healthOf(r)
			g.Health, g.HealthReason = health.Level, health.Reason
		}
		if !answers(r) {
			g.Missing = []string{"answer"}
		}
		gpus = append(gpus, g)
	}
	return gpus
}
