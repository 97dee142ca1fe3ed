package straggler

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/diagnosis"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Kind is what was found.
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
	Culprits []diagnosis.Culprit `json:"culprits,omitempty"`
	Since    time.Time           `json:"since"`
	Until    time.Time           `json:"until"`
	// FromStart says that it may have begun before the data does, and Ongoing that it lasts to the data's end.
	FromStart bool `json:"from_start,omitempty"`
	Ongoing   bool `json:"ongoing"`
	// Delay is the share of the job's time that was lost meanwhile, and LostGPUSeconds that time over all of its GPUs.
	Delay          float64 `json:"estimated_delay"`
	LostGPUSeconds float64 `json:"estimated_lost_gpu_seconds"`
	// Evidence and Advice are whole sentences.
	Evidence string `json:"evidence"`
	Advice   string `json:"advice"`
}

func culpritOf(g *GPU) diagnosis.Culprit {
	c := diagnosis.Culprit{Host: g.Host}
	if g.Index >= 0 {
		c.GPU = new(g.Index)
	}
	if g.Rank >= 0 {
		c.Rank = new(g.Rank)
	}
	return c
}

// Culprit returns what the culprits have in common: all of one GPU, the host of several, or nil.
func (f *Finding) Culprit() *diagnosis.Culprit {
	if len(f.Culprits) == 1 {
		return &f.Culprits[0]
	}
	if f.hosts() != 1 {
		return nil
	}
	return &diagnosis.Culprit{Host: f.Culprits[0].Host}
}

func (f *Finding) hosts() int {
	return countHosts(each(f.Culprits, func(c diagnosis.Culprit) string { return c.Host }))
}

// Where names the culprits in a few words, such as "gpu17 GPU 3 (rank 27)". It is empty without any.
func (f *Finding) Where() string {
	if len(f.Culprits) == 0 {
		return ""
	}
	var gpus, ranks []string
	for _, c := range f.Culprits {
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
	case f.hosts() > 1:
		return fmt.Sprintf("%d GPUs of %s and %d more hosts", len(f.Culprits), where, f.hosts()-1)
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
	length := unit.Span(f.Until.Sub(f.Since))
	if f.FromStart {
		length += " or more"
	}
	return strings.TrimSuffix(fmt.Sprintf("%s for %s: %s", f.Kind, length, f.Where()), ": ")
}

// Explanation says in whole sentences what was found, since when, and what it has cost.
func (f *Finding) Explanation() string {
	const layout = "2006-01-02 15:04 MST"
	when := "since " + f.Since.Local().Format(layout)
	if !f.Ongoing {
		when = fmt.Sprintf("from %s to %s", f.Since.Local().Format(layout), f.Until.Local().Format(layout))
	}
	if f.FromStart {
		when += ", and maybe before"
	}
	lost := unit.Number(opt.Some(f.LostGPUSeconds/3600), 1, " GPU-hours")
	if f.Kind == Hang {
		return fmt.Sprintf("No GPU of the job has worked %s. %s That has cost %s.", when, f.Evidence, lost)
	}
	return fmt.Sprintf("The other ranks wait for %s %s. %s That has cost an estimated %s of that time, or %s.",
		f.Where(), when, f.Evidence, percent(f.Delay), lost)
}

// Verdict returns the finding as what limits a run.
func (f *Finding) Verdict() *diagnosis.Verdict {
	cause := diagnosis.LaggingGPU
	if f.Kind == Hang {
		cause = diagnosis.Hang
	}
	return &diagnosis.Verdict{
		Cause: cause, Explanation: f.Explanation(), Advice: f.Advice, Culprit: f.Culprit(), Since: f.Since, LostGPUSeconds: f.LostGPUSeconds,
	}
}

func percent(share float64) string { return unit.Percent(opt.Some(share)) }

func byIndex(a, b diagnosis.Culprit) int {
	if a.GPU == nil || b.GPU == nil {
		return 0
	}
	return *a.GPU - *b.GPU
}
