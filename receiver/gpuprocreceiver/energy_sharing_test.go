package gpuprocreceiver

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/host/track"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

// tenancy is a process that is on the GPU after second from, up to second to, and then exits.
type tenancy struct{ from, to int }

type energyRun struct {
	tenancies []tenancy
	// The counter moves every period seconds. Samples are a second apart, from second first to second 60.
	period, first int
	// stopped has the seconds without a sample, and unlisted those in which the driver's list of processes is late.
	stopped, unlisted tenancy
}

func (t tenancy) has(second int) bool { return second > t.from && second <= t.to }

// joules returns the last value of each series of process.gpu.energy for a GPU that draws 400 W.
func (run energyRun) joules() map[string]int {
	registry := series.NewRegistry(&series.Scope{}, time.Minute)
	gpus := newGPUSeries(registry, series.Labels{}, atSecond(0), notice.NewBoard(zap.NewNop()))
	processes := newProcessSeries(registry, series.Labels{}, &schema.Mask{}, energySharer{lag: time.Second, cadence: time.Second})
	tracked, got := map[int]*track.Process{}, map[string]int{}
	for second := run.first; second <= 62; second++ {
		if run.stopped.has(second) {
			continue
		}
		now := atSecond(float64(second))
		r := device.Reading{Device: gpu.Device{ID: "gpu0"}, ProcessesLate: run.unlisted.has(second)}
		r.Values.Set(gpu.Power, opt.Some(400))
		r.Values.Set(gpu.Energy, opt.Some(float64(400*(second-second%run.period))))
		var ended, all []*track.Process
		for i, t := range run.tenancies {
			pid := i + 1
			if t.has(second) {
				if tracked[pid] == nil {
					born := atSecond(float64(t.from))
					tracked[pid] = &track.Process{PID: pid, Started: born, Born: born, Described: true, Exited: true}
				}
				r.Processes, all = append(r.Processes, device.Process{PID: pid}), append(all, tracked[pid])
			} else if tracked[pid] != nil {
				ended = append(ended, tracked[pid])
				delete(tracked, pid)
			}
		}
		processes.begin(ended, now)
		processes.sample(&r, gpus.sample(&r, now), now, func(pid int) *track.Process { return tracked[pid] })
		processes.collect(all, []device.Reading{r}, now)
		for _, p := range flat.Of(registry.Flush(now)).Named("process.gpu.energy").Live() {
			got[fmt.Sprint(p.Attributes["process.pid"], " ", p.Attributes["gpu.attribution"])] = int(p.Value + 0.5)
		}
	}
	return got
}

func TestEnergyIsSharedByTime(t *testing.T) {
	for name, c := range map[string]struct {
		run  energyRun
		want map[string]int
	}{
		"one job": {
			energyRun{period: 1, tenancies: []tenancy{{10, 20}}},
			map[string]int{"1 exclusive": 4000},
		},
		"one job, while the driver's list is late": {
			energyRun{period: 1, tenancies: []tenancy{{10, 20}}, unlisted: tenancy{12, 16}},
			map[string]int{"1 exclusive": 4000},
		},
		"one job throughout on a slow counter": {
			energyRun{period: 30, tenancies: []tenancy{{-5, 99}}},
			map[string]int{"1 exclusive": 24000},
		},
		"two jobs in turn on a slow counter": {
			energyRun{period: 30, tenancies: []tenancy{{0, 24}, {24, 30}}},
			map[string]int{"1 estimated": 9600, "2 estimated": 2400},
		},
		"a short job on an idle GPU with a slow counter": {
			energyRun{period: 30, tenancies: []tenancy{{40, 46}}},
			map[string]int{"1 estimated": 2400},
		},
		"the first rise covers time before the first sample": {
			energyRun{period: 30, first: 25, tenancies: []tenancy{{24, 30}}},
			map[string]int{"1 estimated": 2000},
		},
		"two jobs in turn while the collector is stopped": {
			energyRun{period: 1, tenancies: []tenancy{{0, 24}, {24, 30}}, stopped: tenancy{10, 29}},
			map[string]int{"1 exclusive": 4000, "1 estimated": 5600, "2 estimated": 2400},
		},
	} {
		assert.Equal(t, c.want, c.run.joules(), name)
	}
}
