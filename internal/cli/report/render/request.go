package render

import (
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// requestText says how a job ended, and what it has used of what it asked SLURM for.
func requestText(a *report.Allocation) string {
	if a == nil || a.ExitState == "" {
		return ""
	}
	sentences := []string{"SLURM: " + a.ExitState}
	if a.ExitCode != "" && a.ExitCode != "0:0" {
		sentences[0] += ", exit code " + a.ExitCode
	}
	span := func(v opt.Float) string { return unit.Span(time.Duration(v.Value) * time.Second) }
	against := func(label, usedKey, askedKey string, spell func(opt.Float) string) {
		used, asked := a.Figures.Get(usedKey), a.Figures.Get(askedKey)
		mark := ""
		if len(a.Of(usedKey)) > 0 {
			mark = "about "
		}
		switch {
		case used.OK && asked.OK:
			sentences = append(sentences, label+" "+mark+spell(used)+" of "+spell(asked)+" ("+unit.Percent(used.Over(asked))+")")
		case used.OK:
			sentences = append(sentences, label+" "+mark+spell(used))
		case asked.OK:
			sentences = append(sentences, label+" "+unit.Dash+" of "+spell(asked))
		}
	}
	against("CPUs", report.KeyCPUCores, report.KeyAllocatedCPUs,
		func(v opt.Float) string { return strings.TrimSuffix(unit.Number(v, 1, ""), ".0") })
	against("RAM", report.KeyPeakRAM, report.KeyAllocatedRAM, unit.Bytes)
	against("Time", report.KeyElapsed, report.KeyTimeLimit, span)
	against("Queued for", report.KeyWait, "", span)
	return strings.Join(sentences, ". ") + "."
}

func nextTimeText(a *report.Allocation) string {
	if a == nil || len(a.NextTime) == 0 {
		return ""
	}
	return "ask for " + strings.Join(a.NextTime, "; ") + "."
}
