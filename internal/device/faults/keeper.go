// Package faults keeps what has happened to a host's GPUs until the hardware shows a reset, the driver is reloaded or the host reboots,
// also through restarts of the collector. The driver tells of an Xid once, and only to those who listen at the time.
package faults

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Options say where faults are kept.
type Options struct {
	// Directory is empty to keep them in memory alone.
	Directory string
	// PublicDirectory, unless it is empty, gets a copy for the host's users, who may not enter Directory.
	PublicDirectory string
	// ReadOnly is for a command that begins with what the host's collector knows.
	ReadOnly bool
	// RootPath is where the host's / is mounted.
	RootPath string
}

// Keeper is a source whose readings have their status, and the faults from before them.
type Keeper struct {
	device.Source
	file *file
	// gpus holds the physical GPUs by their IDs.
	gpus map[string]*record
	// changed says that the file is behind, and savedAt is when it last was not.
	changed bool
	savedAt time.Time
	// continued says that a GPU has answered which the file knew, and whose counters have gone on since.
	continued bool
}

// record is what is kept of one GPU.
type record struct {
	Index  int           `json:"index"`
	Minor  int           `json:"minor"`
	Model  string        `json:"model"`
	Lost   bool          `json:"lost"`
	Status nvidia.Status `json:"status"`
	// Module is the nvidia.ModuleInstance under which the GPU last answered.
	Module uint64 `json:"module,omitzero"`
	// restored says that the source has not shown the GPU since the file was read.
	restored bool
}

// refreshEvery is how often a faulty GPU's energy counter is saved. A reset while no collector runs shows as a lower value.
const refreshEvery = 2 * time.Second

// Keep starts from the faults that an earlier collector has left since the host's boot.
func Keep(source device.Source, options Options, notices *notice.Board) *Keeper {
	k := &Keeper{Source: source, file: newFile(options, notices), changed: true}
	k.gpus = k.file.load()
	for _, known := range k.gpus {
		known.restored = true
	}
	return k
}

// Read implements device.Source.
func (k *Keeper) Read(ctx context.Context, round device.Round) []device.Reading {
	readings := k.Source.Read(ctx, round)
	faulty, module := false, nvidia.ModuleInstance(k.file.RootPath)
	for i := range readings {
		if r := &readings[i]; !r.Late && r.Parent == "" && !r.Values.Empty() {
			faulty = k.observe(r, module, round.Now) || faulty
		}
	}
	for i := range readings {
		if r := &readings[i]; r.Values.Get(gpu.StatusOK).AtLeast(1) && k.gpus[r.BoardID()] != nil {
			r.Values.SetStatus(k.gpus[r.BoardID()].Status.State())
		}
	}
	readings = k.addLost(readings, round.Now)
	if k.changed || (faulty || k.file.failing) && round.Now.Sub(k.savedAt) >= refreshEvery {
		k.changed, k.savedAt = !k.file.save(k.gpus), round.Now
	}
	return readings
}

// observe updates a physical GPU's record and its reading, and reports whether it has a fault.
func (k *Keeper) observe(r *device.Reading, module uint64, now time.Time) (faulty bool) {
	known := k.gpus[r.ID]
	if known == nil {
		if len(k.gpus) >= gpu.MaxDevices {
			return false
		}
		known = &record{}
		k.gpus[r.ID], k.changed = known, true
	}
	before, lost := *known, r.Values.Get(gpu.StatusFailed).AtLeast(1)
	reloaded := false
	if module != 0 && !lost {
		reloaded, known.Module = known.Module != 0 && known.Module != module, module
	}
	if reloaded {
		known.Status.Reset(&r.Values)
	}
	wasReset := known.Status.Observe(&r.Values, r.Xids, now) || reloaded
	known.Index, known.Minor, known.Model, known.Lost = r.Index, r.Minor, r.Model, lost
	if !lost {
		k.continued, known.restored = k.continued || known.restored && !wasReset, false
	}
	faulty = known.Status.Mark(&r.Values, now)
	before.Status.Energy, before.Status.Corrected = known.Status.Energy, known.Status.Corrected // These rise all the time.
	k.changed = k.changed || wasReset || before != *known
	return faulty
}

// addLost adds the GPUs that only the file can name, since a lost GPU gives no UUID.
func (k *Keeper) addLost(readings []device.Reading, now time.Time) []device.Reading {
	var absent []string
	for id, known := range k.gpus {
		if known.restored && device.Find(readings, id) == nil {
			absent = append(absent, id)
		}
	}
	if len(absent) == 0 {
		return readings
	}
	slices.Sort(absent)
	unidentified := device.FailedUnidentified(k.Source)
	// Where all other GPUs have started anew, the driver has been loaded again, and shows what the host has now.
	// A command may be shown only some of the GPUs, so their absence tells it nothing.
	sameDriver := !k.file.ReadOnly && (k.continued || len(readings) == 0)
	for _, id := range absent {
		if known := k.gpus[id]; slices.Contains(unidentified, known.Index) || known.Lost && sameDriver {
			r := device.Reading{Device: gpu.Device{ID: id, Index: known.Index, Minor: known.Minor, Model: known.Model}}
			r.Values.SetStatus(gpu.StatusFailed)
			known.Status.Mark(&r.Values, now)
			k.changed, known.Lost = k.changed || !known.Lost, true
			readings = append(readings, r)
		}
	}
	return readings
}

// FailedUnidentified implements device.Enumerator. It leaves out the GPUs that Read has named.
func (k *Keeper) FailedUnidentified() []int {
	return slices.DeleteFunc(device.FailedUnidentified(k.Source), func(index int) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(k.gpus)), func(r *record) bool { return r.restored && r.Index == index })
	})
}

// Close implements device.Source.
func (k *Keeper) Close(ctx context.Context) {
	k.file.await()
	k.file.save(k.gpus)
	k.Source.Close(ctx)
}
