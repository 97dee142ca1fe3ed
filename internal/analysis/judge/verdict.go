package judge

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The causes. Each is also the name of the check that looks for it.
const (
	CauseGPUFailed       = "gpu_failed"
	CauseOutOfMemory     = "out_of_memory"
	CauseHang            = "hang"
	CauseNeverUsed       = "never_used"
	CauseUnusedGPUs      = "unused_gpus"
	CauseIdle            = "idle"
	CauseStartup         = "startup"
	CauseThrottling      = "throttling"
	CauseLaggingGPU      = "lagging_gpu"
	CauseCommunication   = "communication"
	CausePCIe            = "pcie"
	CauseCheckpoint      = "checkpoint"
	CauseDataLoading     = "data_loading"
	CauseCPU             = "cpu"
	CauseIO              = "io"
	CauseCompile         = "compile"
	CauseOneProcess      = "one_process"
	CauseHostWait        = "host_wait"
	CauseSmallKernels    = "small_kernels"
	CauseMemoryBandwidth = "memory_bandwidth"
	CausePrecision       = "precision"
	CauseGPU             = "gpu"
	// CauseUnknown means only that the data is missing.
	CauseUnknown = "unknown"
)

// Causes lists them all but the unknown one.
var Causes = []string{
	CauseGPUFailed, CauseOutOfMemory, CauseHang, CauseNeverUsed, CauseUnusedGPUs, CauseIdle, CauseStartup, CauseThrottling, CauseLaggingGPU,
	CauseCommunication, CausePCIe, CauseCheckpoint, CauseDataLoading, CauseCPU, CauseIO, CauseCompile, CauseOneProcess, CauseHostWait,
	CauseSmallKernels, CauseMemoryBandwidth, CausePrecision, CauseGPU,
}

// Verdict is what holds a job back.
type Verdict struct {
	Cause       string `json:"cause"`
	Explanation string `json:"explanation"`
	// Brief is the explanation in the few words that fit a table's cell.
	Brief string `json:"-"`
	// Advice is what to try next.
	Advice string `json:"advice,omitempty"`
	// Warning is what Advice begins with, apart from the cause.
	Warning string `json:"-"`
	// Speedup is how many times as fast the work would run without the cause, at most. It is 0 where there is no bound.
	Speedup float64 `json:"speedup,omitempty"`
	// Culprit is nil unless one host, GPU or rank is at fault.
	Culprit *Culprit `json:"culprit,omitempty"`
	// Since is when a hang, a failure, a rest or a slow rank began.
	Since time.Time `json:"since,omitzero"`
	// LostGPUSeconds is what the cause has cost, over all of the job's GPUs.
	LostGPUSeconds float64 `json:"estimated_lost_gpu_seconds,omitempty"`
	// BestLoad is set for an engine that has served.
	BestLoad *BestLoad `json:"best_load,omitempty"`
	Checks   []Check   `json:"checks,omitempty"`
}

// CannotTell returns the verdict for a job whose data is missing.
func CannotTell(why, advice string) Verdict {
	return Verdict{
		Cause: CauseUnknown, Explanation: "Cannot tell: " + why, Brief: "cannot tell: " + strings.TrimSuffix(why, "."), Advice: advice,
	}
}

// Culprit is where the fault lies.
type Culprit struct {
	Host string `json:"host,omitempty"`
	// GPU is the index on its host, and Rank the global rank. Each is nil if it is not known.
	GPU  *int `json:"gpu,omitempty"`
	Rank *int `json:"rank,omitempty"`
}

// Check is the evidence for or against one cause.
type Check struct {
	Name string `json:"name"`
	// Holds is nil if it could not be measured.
	Holds    *bool  `json:"holds,omitempty"`
	Evidence string `json:"evidence"`
}

// Kind is what a finding is about.
type Kind string

// The kinds.
const (
	Straggler Kind = "straggler"
	Hang      Kind = "hang"
)

// Finding is a hang, or the stragglers of one host.
type Finding struct {
	Kind Kind `json:"kind"`
	// Culprits are the GPUs that the others wait for. A hang in which every rank waits has none.
	Culprits []Culprit `json:"culprits,omitempty"`
	Since    time.Time `json:"since"`
	Until    time.Time `json:"until"`
	// FromStart says that it may have begun before the data does, and Ongoing that it lasts to the data's end.
	FromStart bool `json:"from_start,omitempty"`
	Ongoing   bool `json:"ongoing"`
	// Delay is the share of the job's time that was lost meanwhile, and LostGPUSeconds that time over all of its GPUs.
	Delay          float64 `json:"estimated_delay"`
	LostGPUSeconds float64 `json:"estimated_lost_gpu_seconds"`
	// Evidence and Advice are whole sentences.
	Evidence string `json:"evidence"`
	Advice   string `json:"advice"`

	cards []*card
	// throttled says that the culprits are slow because of their clocks, and toTheEnd that they were for as long as the job worked.
	throttled, toTheEnd bool
}

// Where names the culprits in a few words, such as "gpu17 GPU 3 (rank 27)". It is empty without any.
func (f *Finding) Where() string {
	if len(f.Culprits) == 0 {
		return ""
	}
	var gpus, ranks []string
	hosts := map[string]bool{}
	for _, c := range f.Culprits {
		hosts[c.Host] = true
		if c.GPU != nil {
			gpus = append(gpus, strconv.Itoa(*c.GPU))
		}
		if c.Rank != nil {
			ranks = append(ranks, strconv.Itoa(*c.Rank))
		}
	}
	const mostListed = 3
	where := f.Culprits[0].Host
	switch {
	case len(hosts) > 1:
		return fmt.Sprintf("%d GPUs of %s and %d more hosts", len(f.Culprits), where, len(hosts)-1)
	case len(f.Culprits) > mostListed:
		return fmt.Sprintf("%d GPUs of %s", len(f.Culprits), where)
	case len(gpus) > 0:
		where += " GPU " + strings.Join(gpus, ", ")
	}
	if len(ranks) > 0 {
		where += " (rank " + strings.Join(ranks, ", ") + ")"
	}
	return where
}

// Brief fits a table's cell, such as "straggler for 42m: gpu17 GPU 3 (rank 27)".
func (f *Finding) Brief() string {
	length := span(f.Until.Sub(f.Since).Seconds())
	if f.FromStart {
		length += " or more"
	}
	return strings.TrimSuffix(fmt.Sprintf("%s for %s: %s", f.Kind, length, f.Where()), ": ")
}

// Explanation says in whole sentences what was found, since when, and what it has cost.
func (f *Finding) Explanation() string {
	when := "since " + clockTime(f.Since)
	if !f.Ongoing {
		when = fmt.Sprintf("from %s to %s", clockTime(f.Since), clockTime(f.Until))
	}
	if f.FromStart {
		when += ", and maybe before"
	}
	if f.Kind == Hang {
		return fmt.Sprintf("No GPU of the job has worked %s. %s That has cost %s.", when, f.Evidence, gpuTime(f.LostGPUSeconds))
	}
	return fmt.Sprintf("The other ranks wait for %s %s. %s That has cost an estimated %s of that time, or %s.",
		f.Where(), when, f.Evidence, percent(f.Delay), gpuTime(f.LostGPUSeconds))
}

func (f *Finding) verdict() Verdict {
	return Verdict{
		Explanation: f.Explanation(), Brief: f.Brief(), Advice: f.Advice, Culprit: blame(f.cards...), Since: f.Since,
		LostGPUSeconds: f.LostGPUSeconds,
	}
}
