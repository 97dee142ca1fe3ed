package doctor

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/nvmlsource"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// driver is what the receiver's own source gets from NVML.
type driver struct {
	version  string
	err      error
	readings []device.Reading
	warnings []string
}

const (
	between  = 200 * time.Millisecond
	patience = 3 * time.Second
)

// readDriver reads twice, since profiling counters need two samples.
func readDriver(ctx context.Context, library string) (d driver) {
	core, logs := observer.New(zap.WarnLevel)
	source := nvmlsource.New(nvmlsource.Options{LibraryPath: library, Interval: between}, notice.NewBoard(zap.New(core)))
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	defer source.Close(ctx)
	for range 2 {
		reading, cancel := context.WithTimeout(ctx, patience)
		d.readings = source.Read(reading, device.Round{Now: time.Now(), Full: true})
		cancel()
		if d.version, d.err = source.Status(); d.err != nil {
			return d
		}
		time.Sleep(between)
	}
	for _, entry := range logs.All() {
		d.warnings = append(d.warnings, entry.Message)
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
	if d.err != nil {
		cause, remedy, _ := strings.Cut(d.err.Error(), ". ")
		return []Check{{"driver", Failed, "No GPU can be read: " + cause + ".", remedy + "."}}
	}
	working := 0
	for i := range d.readings {
		if answers(&d.readings[i]) {
			working++
		}
	}
	check := Check{"driver", OK, fmt.Sprintf("Driver %s; %d of %d GPUs answer.", d.version, working, len(d.readings)), strings.Join(d.warnings, " ")}
	if working < len(d.readings) || len(d.warnings) > 0 {
		check.Status = Limited
	}
	if working == 0 {
		check.Status = Failed
	}
	if check.Status != OK && check.Remedy == "" {
		check.Remedy = "See dmesg for Xid lines; a GPU may need a reset or a reboot."
	}
	if working == 0 {
		return []Check{check}
	}

	profiling := Check{Name: "profiling_counters", Status: OK, Detail: "Every GPU gives them through NVML, so Real Utilization and classes need no DCGM."}
	if n := d.lackProfiling(); n > 0 && hasDCGM {
		profiling.Detail = fmt.Sprintf("%d GPUs give none through NVML; they are asked of DCGM, which has them on data-centre cards.", n)
	} else if n > 0 {
		profiling.Status = Limited
		profiling.Detail = fmt.Sprintf("%d GPUs give none through NVML, so they have no Real Utilization, and their class is idle or unknown.", n)
		profiling.Remedy = "On data-centre cards before Hopper, install DCGM and start nv-hostengine. Most consumer cards have no such counters."
	}
	return []Check{check, profiling}
}

var figures = []struct {
	name  string
	field gpu.Field
	// ofBoard marks what a MIG instance never has, and ofWhole what a partitioned board has not either.
	ofBoard, ofWhole bool
}{
	{"memory total", gpu.MemoryLimit, false, false},
	{"utilization", gpu.Utilization, true, true},
	{"profiling counters", gpu.SM, false, true},
	{"PCIe traffic", gpu.PCIeReceive, true, false},
	{"power", gpu.Power, true, false},
	{"energy", gpu.Energy, true, false},
	{"temperature", gpu.Temperature, true, false},
	{"throttle reasons", gpu.ThrottlePowerCap, true, false},
	{"ECC counters", gpu.ECCUncorrected, true, false},
}

func (d *driver) gpus() []GPU {
	gpus := []GPU{}
	for i := range d.readings {
		r := &d.readings[i]
		g := GPU{ID: r.ID, Index: r.Index, Model: r.Model, Missing: []string{}}
		for _, f := range figures {
			expected := (!f.ofBoard || r.Parent == "") && (!f.ofWhole || !r.Partitioned)
			if expected && !r.Values.Get(f.field).OK {
				g.Missing = append(g.Missing, f.name)
			}
		}
		if !answers(r) {
			g.Missing = []string{"answer"}
		}
		gpus = append(gpus, g)
	}
	return gpus
}
