package render

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// labels are for the keys whose own words do not do.
var labels = map[string]string{
	"joules_per_1000_output_tokens":      "Joules per 1,000 output tokens",
	"gpu_seconds_per_1000_output_tokens": "GPU-seconds per 1,000 tokens",
	"joules_per_1000_tokens":             "Joules per 1,000 tokens",
	"seconds":                            "Length, seconds",
	"gpu_seconds":                        "GPU-seconds",
	"joules":                             "Energy, joules",
	"avg_gpu_utilization":                "GPU utilization",
	"avg_real_utilization":               "Real Utilization",
	"avg_flop_utilization":               "FLOP utilization",
	"cost":                               "Cost at the given price",
	"total_requests":                     "Requests",
	"avg_kv_cache_utilization":           "Mean KV cache use",
	report.PeakVRAMKey:                   "Peak VRAM of a process",
	"gpus":                               "GPUs",
	"gpu_hours":                          "GPU-hours",
	"idle_gpu_hours":                     "Idle GPU-hours",
	"unknown_gpu_hours":                  "GPU-hours of no known class",
	"unmeasured_gpu_hours":               "Unmeasured GPU-hours",
	report.KeyAllocatedCPUs:              "CPUs allocated",
	report.KeyPeakRAM:                    "Peak RAM",
	report.KeyAllocatedRAM:               "RAM allocated",
	"kwh":                                "Energy in kWh",
	"cpu_cores":                          "CPU cores in use",
	"kv_cache":                           "KV cache",
	"io":                                 "Storage",
	"cpu":                                "CPU allowance",
}

var fieldWords = map[string]string{"avg": "mean", "gpu": "GPU", "cpu": "CPU", "pcie": "PCIe", "vram": "VRAM", "1000": "1,000"}

// labelOf turns a key into words for people.
func labelOf(key string) string {
	if class, ok := strings.CutPrefix(key, report.ClassPrefix); ok {
		return "Time as " + classify.ClassNamed(class).Label()
	}
	if phase, ok := strings.CutPrefix(key, report.StartupPrefix); ok {
		return "Start-up: " + phase
	}
	if part, ok := strings.CutPrefix(key, report.BudgetPrefix); ok {
		return "Share of " + partLabel(part)
	}
	words := strings.Split(key, "_")
	for i, word := range words {
		words[i] = cmp.Or(fieldWords[word], word)
	}
	label := cmp.Or(labels[key], strings.Join(words, " "))
	if label == "" || label[0] < 'a' || label[0] > 'z' || strings.HasPrefix(label, "p9") {
		return label
	}
	return strings.ToUpper(label[:1]) + label[1:]
}

// countKeys are shown whole. Their values are not, where a window begins or ends between two readings.
var countKeys = []string{"output_tokens", "total_requests", "requests", "transfers", "calls", "steps", "tokens"}

// valueText writes a value by what its key says that it is.
func valueText(key string, v opt.Float) string {
	isTime := func(part string) bool { return strings.Contains(key, part) }
	switch {
	case !v.OK:
		return unit.Dash
	case report.IsRatio(key):
		return unit.Number(v.Times(100), 1, "%")
	case strings.HasSuffix(key, "bytes"):
		return unit.Bytes(v)
	case strings.HasSuffix(key, "gpu_hours"), key == "kwh", key == "cpu_cores":
		if v.Value > 0 && v.Value < 0.005 {
			return "<0.01"
		}
		return unit.Number(v, 2, "")
	case slices.Contains(countKeys, key):
		return unit.Number(v, 0, "")
	case slices.ContainsFunc([]string{"latency", "time_to", "time_per", report.StartupPrefix}, isTime) || strings.HasSuffix(key, "_time"):
		return significant(v.Value) + " s"
	case strings.HasSuffix(key, "cost") && v.Value >= 1:
		return unit.Number(v, 2, "")
	default:
		return significant(v.Value)
	}
}

// significant keeps four digits, and all before the point.
func significant(v float64) string {
	if math.Abs(v) < 1000 {
		v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 4, 64), 64)
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return strconv.FormatFloat(v, 'f', 0, 64)
}

// brief keeps two digits, and all before the point.
func brief(v float64) string {
	const mostDecimals = 6
	if v == 0 {
		return "0"
	}
	return strconv.FormatFloat(v, 'f', min(max(1-int(math.Floor(math.Log10(math.Abs(v)))), 0), mostDecimals), 64)
}

// lowerFirst lets a label stand inside a sentence. One that begins with an abbreviation stays.
func lowerFirst(label string) string {
	if len(label) < 2 || label[0] < 'A' || label[0] > 'Z' || (label[1] >= 'A' && label[1] <= 'Z') {
		return label
	}
	return strings.ToLower(label[:1]) + label[1:]
}

func stageLabel(p report.Period) string {
	if len(p.Spans) > 1 {
		return fmt.Sprintf("%s ×%d", p.Name, len(p.Spans))
	}
	return p.Name
}

func earlierRun(c *report.Comparison) string {
	name := "the earlier run"
	if c.From.Year() > 1970 {
		name = "the run of " + c.From.Format(dateLayout)
	}
	if c.Simulated {
		name += " on SIMULATED GPUs"
	}
	return name
}

var chip = regexp.MustCompile(`\bRTX (PRO )?\w+|\b[A-Z]+\d+[A-Z]*\b`)

// shortTitle names the GPUs of a plain command by their model, in place of its user and host.
func shortTitle(r *report.Report) string {
	if r.Job == nil || r.Allocation != nil || r.Job.ID+r.Job.Pod != "" || len(r.Job.Hosts) != 1 || len(r.GPUs) == 0 {
		return title(r)
	}
	model := chip.FindString(r.GPUs[0].Model)
	isOther := func(g report.GPU) bool { return g.Model != r.GPUs[0].Model || strings.Contains(g.Name, "mig") }
	if model == "" || slices.ContainsFunc(r.GPUs, isOther) {
		model = "GPU"
	}
	return cmp.Or(r.Job.Command, "GPU run") + " on " + counted(len(r.GPUs), model)
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func title(r *report.Report) string {
	switch {
	case r.Allocation != nil:
		return allocationTitle(r)
	case r.Engine != nil:
		return strings.Join(strings.Fields(fmt.Sprintf("%s %s at %s on %s", r.Engine.Name, r.Engine.Model, r.Engine.Address,
			r.Engine.Host)), " ")
	case r.Job == nil:
		return "GPU run"
	}
	job, name := r.Job, cmp.Or(r.Job.Command, "GPU run")
	what := cmp.Or(job.Name, job.Command)
	switch {
	case job.ID != "":
		name = "Job " + job.ID
	case job.Pod != "":
		name = "Pod " + strings.TrimPrefix(job.Namespace+"/"+job.Pod, "/")
	default:
		what = ""
	}
	if what != "" {
		name += " (" + what + ")"
	}
	if job.User != "" {
		name += " of " + job.User
	}
	switch len(job.Hosts) {
	case 0:
		return name
	case 1:
		return strings.TrimSuffix(fmt.Sprintf("%s on %s of %s", name, counted(len(r.GPUs), "GPU"), job.Hosts[0]), " of ")
	default:
		return fmt.Sprintf("%s on %s of %s", name, counted(len(r.GPUs), "GPU"), counted(len(job.Hosts), "host"))
	}
}

const dateLayout = time.DateTime + " MST"

func roundLength(d time.Duration) time.Duration {
	if d >= time.Minute {
		return d.Round(time.Second)
	}
	return d.Round(100 * time.Millisecond)
}

func subtitle(r *report.Report) string {
	if r.Allocation != nil {
		return whenAndHow(r) + " From " + r.Source + "."
	}
	var sentences []string
	length := roundLength(r.To.Sub(r.From))
	switch lead := roundLength(r.From.Sub(r.Start)); {
	case r.From.IsZero():
	case r.From.Year() == 1970: // where a log without dates is put
		sentences = append(sentences, fmt.Sprintf("Undated, %s long.", length))
	case r.Start.IsZero() || lead <= 0:
		sentences = append(sentences, fmt.Sprintf("%s for %s.", r.From.Format(dateLayout), length))
	default:
		sentences = append(sentences, fmt.Sprintf("Start %s; measured for %s from %s after it.", r.Start.Format(dateLayout), length, lead))
	}
	sentences = append(sentences, "From "+r.Source+".")
	if r.ExitStatus != nil {
		sentences = append(sentences, fmt.Sprintf("Exit status %d.", *r.ExitStatus))
	}
	if r.Simulated {
		sentences = append(sentences, "The GPUs are SIMULATED.")
	}
	return strings.Join(sentences, " ")
}

func gateText(g report.Gate) string {
	return text.Clean(fmt.Sprintf("The run fails --fail-if %s: %s.", g.Rule, g.Text))
}

// noteTexts returns the notes, after the rules of --fail-if that failed.
func noteTexts(r *report.Report) (texts []string) {
	for _, gate := range r.Gates {
		if gate.Failed {
			texts = append(texts, gateText(gate))
		}
	}
	for _, n := range r.Notes {
		texts = append(texts, text.Clean(n.Text))
	}
	return texts
}

// verdict is what limits a run, in words.
type verdict struct{ Heading, Explanation, Culprit, Advice string }

var causeHeadings = map[string]string{
	"unknown":          "No verdict",
	"gpu":              "Limited by the GPUs themselves",
	"cpu":              "Limited by the job's CPU allowance",
	"io":               "Limited by storage",
	"pcie":             "Limited by PCIe",
	"one_process":      "Limited by one process",
	"data_loading":     "Limited by data loading",
	"lagging_gpu":      "Held back by one rank",
	"throttling":       "Held back by a throttled GPU",
	"checkpoint":       "Held back by checkpoints",
	"unused_gpus":      "Some GPUs were never used",
	"never_used":       "The GPUs were never used",
	"hang":             "The job hangs",
	"out_of_memory":    "Out of GPU memory",
	"gpu_failed":       "A GPU failed",
	"idle":             "The GPUs are mostly at rest",
	"startup":          "Mostly start-up",
	"communication":    "Limited by communication",
	"compile":          "Limited by compiling",
	"host_wait":        "The GPUs wait for the host",
	"small_kernels":    "Limited by small kernels",
	"memory_bandwidth": "Limited by memory bandwidth",
	"precision":        "Limited by precision",
	"engine_stall":     "The engine has stalled",
	"few_requests":     "Short of requests",
	"kv_cache":         "Limited by the KV cache",
	"queue":            "Limited by the queue",
}

func headingOf(cause string) string { return cmp.Or(causeHeadings[cause], labelOf(cause)) }

func verdictOf(l *report.Limit) *verdict {
	if l == nil {
		return nil
	}
	v := &verdict{
		Heading: headingOf(l.Cause), Explanation: l.Explanation, Culprit: culpritText(l.Culprit), Advice: l.Advice,
	}
	if gainOf(l) > 1 {
		v.Explanation += fmt.Sprintf(" Without that, it would be up to %.1f times as fast.", l.Speedup)
	}
	return v
}

// gainOf is the speed-up where it is worth saying. Releasing GPUs that are at rest makes nothing faster.
func gainOf(l *report.Limit) float64 {
	if l.Cause == judge.CauseIdle {
		return 0
	}
	return l.Speedup
}

func culpritText(c *judge.Culprit) string {
	if c == nil {
		return ""
	}
	var parts []string
	if c.Host != "" {
		parts = append(parts, "host "+c.Host)
	}
	if c.GPU != nil {
		parts = append(parts, fmt.Sprint("GPU ", *c.GPU))
	}
	if c.Rank != nil {
		parts = append(parts, fmt.Sprint("rank ", *c.Rank))
	}
	return strings.Join(parts, ", ")
}
