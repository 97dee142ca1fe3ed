// Package straggler finds the rank that holds a synchronous job back, and the job that hangs, from what its GPUs did
// over minutes to weeks. It needs nothing from inside the job. docs/job.md describes the rules.
//
// Package diagnosis judges the same signs over a whole run, with the job's processes. This one needs only a few series
// of each GPU, finds what began late in a run, and is cheap enough to ask of every job of a cluster.
package straggler

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/diagnosis"
)

// Job is the GPUs of one job over equal steps of time.
type Job struct {
	// Start is when the first step begins.
	Start time.Time
	Step  time.Duration
	GPUs  []GPU
	// Transfers is the bytes per second that the job's processes read and wrote.
	Transfers Values
}

// Values holds the mean of each step, or NaN where that was not measured. It may end early, or be nil.
type Values []float64

// GPU is one GPU of a job. Only Utilization is needed, and each other value makes more faults visible.
type GPU struct {
	Host, Model string
	// Index is the GPU's on its host, and Rank the global rank on it. Each is -1 if it is not known.
	Index, Rank int
	// Program is the title of the process on it.
	Program string
	// These are shares from 0 to 1.
	Utilization, SM, Tensor, DRAM, RealUtilization Values
	// Clock is the SM clock in hertz, and Memory what is in use in bytes.
	Watts, Clock, Memory Values
	// NVLink is the traffic in bytes per second.
	NVLink Values
	// PowerLimit is in watts, or 0.
	PowerLimit float64
}

// Detect returns a job's hang, if it ends in one, and then its stragglers, the costliest first.
// A job of one GPU has neither. The time that it takes grows with GPUs times steps.
func Detect(job Job) []Finding {
	if len(job.GPUs) < 2 || job.Step <= 0 {
		return nil
	}
	r := newRun(job)
	findings := r.findStragglers()
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(b.LostGPUSeconds, a.LostGPUSeconds) })
	if hang, ok := r.findHang(); ok {
		findings = slices.Insert(findings, 0, hang)
	}
	if !slices.ContainsFunc(job.GPUs, func(g GPU) bool { return g.Rank >= 0 }) {
		for i := range findings {
			findings[i].Evidence += diagnosis.UnlessIndependent
		}
	}
	return findings
}
