// Package device is the interface between the receiver and whatever reads GPUs.
// Each vendor implements it in a folder below this one.
package device

import (
	"context"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Process is a process as the driver sees it on one GPU.
type Process struct {
	PID int
	// Memory is in bytes.
	Memory opt.Float
	// Utilization runs from 0 to 1.
	Utilization opt.Float
}

// Reading is what a source knows of a GPU at one time.
type Reading struct {
	gpu.Device
	// Late says that the GPU has not answered yet. Only Device is set.
	Late   bool
	Values gpu.Values
	// EnergyLater says that the GPU has an energy counter, which a later reading will give.
	EnergyLater bool
	// PCIeBytes is the traffic since the last reading, received then transmitted.
	PCIeBytes [2]opt.Float
	// PCIeSpot says that the PCIe values come from brief spot readings.
	PCIeSpot bool
	// NoProfiling says that the source has no profiling counters for this card.
	NoProfiling bool
	// Xids are the Xid errors since the last reading.
	Xids      []int
	Processes []Process
	// ProcessesLate says that only Processes has not been answered yet.
	ProcessesLate bool
	// Unlisted says that Processes may lack some, since the driver does not list them.
	Unlisted bool
	// Holders are the jobs and pods that the source itself names.
	Holders []gpu.Holder
}

// Find returns the reading of the GPU with this ID, or nil.
func Find(readings []Reading, id string) *Reading {
	for i := range readings {
		if readings[i].ID == id {
			return &readings[i]
		}
	}
	return nil
}

// Round is one request for readings.
type Round struct {
	Now time.Time
	// Full asks for every field. Other rounds need only what must not be missed
	// between collections: processes, their memory, power and utilization.
	Full bool
}

// Source reads GPUs.
type Source interface {
	// Read returns a reading per GPU. It returns when ctx ends at the latest,
	// with the GPUs that have not answered marked as Late.
	Read(ctx context.Context, round Round) []Reading
	// Close releases the source. It returns when ctx ends at the latest.
	Close(ctx context.Context)
}

// Enumerator is a Source that knows how many GPUs there are, also of those that it cannot name.
type Enumerator interface {
	// FailedUnidentified returns the indices of the GPUs that have failed before they gave an ID, and so have no reading.
	FailedUnidentified() []int
}

// FailedUnidentified asks a source that is an Enumerator.
func FailedUnidentified(source Source) []int {
	if enumerator, ok := source.(Enumerator); ok {
		return enumerator.FailedUnidentified()
	}
	return nil
}
