// Package gpu is the model of a GPU that sources, the receiver and the
// processor share.
package gpu

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/opt"
	"github.com/gpuproc/gpuproc/internal/schema"
	"github.com/gpuproc/gpuproc/internal/series"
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
	Device
	// Late says that the GPU has not answered yet. Only Device is set.
	Late   bool
	Values Values
	// PCIeBytes is the traffic since the last reading, received then transmitted.
	PCIeBytes [2]opt.Float
	// PCIeSpot says that the PCIe figures come from brief spot readings.
	PCIeSpot bool
	// NoProfiling says that the source has no profiling counters for this card.
	NoProfiling bool
	// Xids are the Xid errors since the last reading.
	Xids      []int
	Processes []Process
	// ProcessesLate says that only Processes has not been answered yet.
	ProcessesLate bool
	// Holders are the jobs and pods that the source itself names.
	Holders []Holder
}

// Holder is a job or a pod that a GPU can be allocated to.
type Holder struct {
	Scheduler, Job, User       string
	PodUID, PodName, Namespace string
}

// Labels returns the holder's attributes.
func (h Holder) Labels() series.Labels {
	return series.NewLabels(
		series.Str(schema.AttrHPCScheduler, h.Scheduler),
		series.Str(schema.AttrHPCJobID, h.Job),
		series.Str(schema.AttrProcessOwner, h.User),
		series.Str(schema.AttrK8sPodUID, h.PodUID),
		series.Str(schema.AttrK8sPodName, h.PodName),
		series.Str(schema.AttrK8sNamespaceName, h.Namespace),
	)
}

// HolderOf is the reverse of Holder.Labels.
func HolderOf(attribute func(key string) string) Holder {
	return Holder{
		attribute(schema.AttrHPCScheduler), attribute(schema.AttrHPCJobID), attribute(schema.AttrProcessOwner),
		attribute(schema.AttrK8sPodUID), attribute(schema.AttrK8sPodName), attribute(schema.AttrK8sNamespaceName),
	}
}

// String names the holder for people.
func (h Holder) String() string {
	if h.Job != "" {
		return strings.TrimSpace(h.User + " job " + h.Job)
	}
	return "pod " + strings.TrimPrefix(h.Namespace+"/"+cmp.Or(h.PodName, h.PodUID[:min(len(h.PodUID), 8)]), "/")
}

// Round is one request for readings.
type Round struct {
	Now time.Time
	// Full asks for every field. Other rounds need only what must not be missed
	// between collections: processes, their memory, energy and utilization.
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
