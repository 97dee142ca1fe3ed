// Package report works out how a run went, what limited it, and what a token cost.
package report

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
)

// Users keep reports and compare with them, so fields may be added to this version but none changed.
// Version 1 differs in its notes, which were plain texts. In versions 1 and 2, a job's values are over the time in which it had a
// process on a GPU, and not over all of its held time.
const (
	format  = "gpuproc-report"
	version = 3
)

// Report is what --json writes.
type Report struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	// Source says where the values come from.
	Source    string  `json:"source"`
	Simulated bool    `json:"simulated"`
	Engine    *Engine `json:"engine,omitempty"`
	Notes     []Note  `json:"notes,omitempty"`
	// ExitStatus is that of a watched command.
	ExitStatus *int `json:"exit_status,omitempty"`
	Job        *Job `json:"job,omitempty"`
	// Start is the time from which the distances of --stage count. For an engine it lies before start-up and the load.
	Start time.Time `json:"start,omitzero"`
	Price float64   `json:"price_per_gpu_hour,omitempty"`
	Period
	Stages []Period `json:"stages,omitempty"`
	// Sweep has a point for each stage in which an engine made tokens.
	Sweep []Labelled `json:"sweep,omitempty"`
	// Client is the load generator's own summary.
	Client     Values      `json:"client,omitempty"`
	GPUs       []GPU       `json:"gpus,omitempty"`
	Processes  []Process   `json:"processes,omitempty"`
	Startup    []Phase     `json:"startup,omitempty"`
	Limit      *Limit      `json:"limit,omitempty"`
	Pipeline   []Labelled  `json:"omni_stages,omitempty"`
	Transfers  []Labelled  `json:"omni_transfers,omitempty"`
	Payloads   []Labelled  `json:"payloads,omitempty"`
	Comparison *Comparison `json:"comparison,omitempty"`
	Gates      []Gate      `json:"fail_if,omitempty"`
	Plots      []Plot      `json:"-"`
	// Findings are the job's hang and its stragglers. The first of them may be the verdict too.
	Findings []judge.Finding `json:"findings,omitempty"`
	// Account has a job's budget for any GPU and time.
	Account *judge.Result `json:"-"`
	Scheduled
	Stacks
}

// Engine is the engine that the report is about.
type Engine struct {
	Name    string   `json:"name"`
	Model   string   `json:"model,omitempty"`
	Host    string   `json:"host"`
	Address string   `json:"address"`
	Servers []Server `json:"servers,omitempty"`
}

// Period is the values of the whole run or of a stage.
type Period struct {
	Name string    `json:"name,omitempty"`
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
	// Spans are the times of a stage that came more than once. Its values are of all of them together.
	Spans []Span `json:"spans,omitempty"`
	// repeats is the name that a marked stage had before it was numbered.
	repeats string
	// omitsCached says that the engine's input lacks what its prompt cache had.
	omitsCached bool
	// Summary has inference-perf's keys, and Cost the GPUs' side.
	Summary Values `json:"summary,omitempty"`
	Cost    Values `json:"cost,omitempty"`
	// EngineTime is set where an engine gave metrics.
	EngineTime *EngineTime `json:"engine_time,omitempty"`
	// ClientSummary is the load generator's own summary of a stage.
	ClientSummary Values `json:"client_summary,omitempty"`
	// Budget is a job's held GPU-seconds by what they went to.
	Budget Values `json:"budget,omitempty"`
	// Classes is GPU-seconds by workload class.
	Classes Values `json:"class_seconds,omitempty"`
	Marks
}

// Span is a time.
type Span struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// GPU is a GPU that was counted.
type GPU struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Host  string `json:"host"`
	Model string `json:"model,omitempty"`
	// Shared says that others used it too, so its share is an estimate.
	Shared  bool   `json:"shared"`
	Figures Values `json:"figures"`
	Marks
}

// Process is a process's most memory on one GPU.
type Process struct {
	PID   string `json:"pid"`
	Title string `json:"title"`
	GPU   string `json:"gpu"`
	// Host is set if the run has several.
	Host string  `json:"host,omitempty"`
	Peak float64 `json:"peak_vram_bytes"`
}

// Labelled is a row of values.
type Labelled struct {
	Name    string `json:"name"`
	Figures Values `json:"figures"`
	Marks
}
