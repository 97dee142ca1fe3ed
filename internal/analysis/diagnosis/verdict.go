// Package diagnosis says what limits a training run, where, and what to try. It works on the series of a job of
// any number of GPUs and hosts. docs/diagnosis.md describes each rule.
package diagnosis

import "time"

// The causes. Each is also the name of the check that looks for it.
const (
	Unknown     = "unknown"
	NeverUsed   = "never_used"
	UnusedGPUs  = "unused_gpus"
	GPUFailed   = "gpu_failed"
	OutOfMemory = "out_of_memory"
	Hang        = "hang"
	Throttling  = "throttling"
	Checkpoint  = "checkpoint"
	LaggingGPU  = "lagging_gpu"
	CPU         = "cpu"
	IO          = "io"
	PCIe        = "pcie"
	OneProcess  = "one_process"
	DataLoading = "data_loading"
	GPU         = "gpu"
)

// Verdict is what holds a training run back.
type Verdict struct {
	// Cause is the name of the check that explains the run best, or Unknown.
	Cause       string `json:"cause"`
	Explanation string `json:"explanation"`
	// Advice is what to try next.
	Advice string `json:"advice,omitempty"`
	// Culprit is nil unless one host, GPU or rank is at fault.
	Culprit *Culprit `json:"culprit,omitempty"`
	// Since is when a hang, a failure or a slow rank began.
	Since time.Time `json:"since,omitzero"`
	// LostGPUSeconds is what a hang, a slow rank or checkpoints have cost, over all of the job's GPUs.
	LostGPUSeconds float64 `json:"estimated_lost_gpu_seconds,omitempty"`
	Checks         []Check `json:"checks,omitempty"`
}

// Culprit is where the fault lies.
type Culprit struct {
	Host string `json:"host,omitempty"`
	// GPU is the index on its host, and Rank the global rank. Each is nil if it is not known.
	GPU  *int `json:"gpu,omitempty"`
	Rank *int `json:"rank,omitempty"`
}

// Check is one possible cause.
type Check struct {
	Name string `json:"name"`
	// Holds is nil if it could not be measured.
	Holds    *bool  `json:"holds,omitempty"`
	Evidence string `json:"evidence"`
}
