package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Comparison is what has changed since an earlier report.
type Comparison struct {
	// Source, From and Simulated are the earlier report's.
	Source    string    `json:"source"`
	From      time.Time `json:"from,omitzero"`
	Simulated bool      `json:"simulated"`
	// CauseBefore is the earlier limit.cause, if it was another.
	CauseBefore string `json:"cause_before,omitempty"`
	// Changes has the whole run's before the stages', and of each the largest first.
	Changes []Change `json:"changes"`
}

// Change is one value in two reports.
type Change struct {
	Stage string `json:"stage,omitempty"`
	// Key is one of the cost or the summary, PeakVRAMKey, or a name after one of the prefixes.
	Key    string   `json:"key"`
	Before *float64 `json:"before,omitempty"`
	Now    *float64 `json:"now,omitempty"`
	// A ratio changes by percentage points, and any other value by a percentage of what it was.
	Percent *float64 `json:"percent,omitempty"`
	Points  *float64 `json:"points,omitempty"`
	// MarksBefore and MarksNow are those of the two values: partial, coarse or estimated.
	MarksBefore []string `json:"marks_before,omitempty"`
	MarksNow    []string `json:"marks_now,omitempty"`
}

// The keys of what is compared beside the cost and the summary.
const (
	PeakVRAMKey   = "peak_vram_bytes"
	ClassPrefix   = "class."
	StartupPrefix = "startup."
	BudgetPrefix  = BudgetKey + "."
)

// IsRatio reports whether a key's value is a part of a whole, from 0 to 1.
func IsRatio(key string) bool {
	return strings.HasSuffix(key, "utilization") || key == "share" || strings.HasPrefix(key, ClassPrefix) ||
		strings.HasPrefix(key, BudgetPrefix)
}

// Compare adds what has changed since an earlier report, and a note for each way in which the two runs are not alike.
func (r *Report) Compare(old *Report) {
	c := &Comparison{Source: text.Clean(old.Source), From: old.From, Simulated: old.Simulated}
	before, now := old.comparable(), r.comparable()
	for _, values := range []map[string]markedValue{before, now} {
		maps.DeleteFunc(values, func(key string, _ markedValue) bool { return old.coversOtherTime(key) })
	}
	c.Changes = changesOf("", before, now)
	for _, stage := range r.Stages {
		if at := slices.IndexFunc(old.Stages, func(p Period) bool { return p.Name == stage.Name }); at >= 0 {
			changes := changesOf(stage.Name, old.Stages[at].comparable(), stage.comparable())
			isUnlike := func(c Change) bool { return old.Engine != nil && old.coversOtherTime(c.Key) }
			c.Changes = append(c.Changes, slices.DeleteFunc(changes, isUnlike)...)
		}
	}
	slices.SortStableFunc(c.Changes, func(a, b Change) int {
		return cmp.Or(cmp.Compare(min(len(a.Stage), 1), min(len(b.Stage), 1)), cmp.Compare(b.size(), a.size()))
	})
	if r.Limit != nil && old.Limit != nil && r.Limit.Cause != old.Limit.Cause {
		c.CauseBefore = text.Clean(old.Limit.Cause)
	}
	r.Comparison = c
	for _, difference := range r.differences(old) {
		sentence := "The two runs are not alike: " + text.Clean(difference) + "."
		r.Notes = append(r.Notes, Note{Kind: NoteUnlikeRuns, From: r.From, To: r.To, Text: sentence})
	}
}

// coversOtherTime reports whether an earlier version gave a value of a whole run for less than its held time.
func (r *Report) coversOtherTime(key string) bool {
	overHeldTime := slices.Contains(CostKeys, key) || key == "cost" || strings.HasPrefix(key, ClassPrefix) ||
		strings.HasPrefix(key, BudgetPrefix)
	return (r.Version == 1 || r.Version == 2) && overHeldTime && !strings.HasSuffix(key, "output_tokens")
}

type markedValue struct {
	number float64
	marks  []string
}

func (p *Period) comparable() map[string]markedValue {
	values := map[string]markedValue{}
	for _, v := range slices.Concat(p.Cost, p.Summary) {
		values[v.Key] = markedValue{number: v.Number, marks: p.Of(v.Key)}
	}
	for _, v := range p.ClientSummary {
		values[ClientPrefix+v.Key] = markedValue{number: v.Number}
	}
	for _, part := range p.Budget {
		if share := p.Share(part.Key); share.OK {
			values[BudgetPrefix+part.Key] = markedValue{number: share.Value, marks: p.BudgetMarks(part.Key)}
		}
	}
	// Classes are compared by their share of the time, because runs differ in length.
	var total float64
	for _, class := range p.Classes {
		total += class.Number
	}
	for _, class := range p.Classes {
		if total > 0 {
			values[ClassPrefix+class.Key] = markedValue{number: class.Number / total, marks: p.Of(ClassesKey)}
		}
	}
	return values
}

func (r *Report) comparable() map[string]markedValue {
	values := r.Period.comparable()
	if peak, _, marks := r.PeakVRAM(); peak.OK {
		values[PeakVRAMKey] = markedValue{number: peak.Value, marks: marks}
	}
	for _, v := range r.Client {
		values[ClientPrefix+v.Key] = markedValue{number: v.Number}
	}
	for _, phase := range r.Startup {
		if phase.Seconds != nil {
			values[StartupPrefix+phase.Name] = markedValue{number: *phase.Seconds, marks: []string{MarkEstimated}}
		}
	}
	return values
}

// leastChange is the smallest change that is listed, in percent or points.
const leastChange = 0.05

func changesOf(stage string, before, now map[string]markedValue) []Change {
	keys := slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(now)))
	slices.Sort(keys)
	changes := []Change{}
	for _, key := range slices.Compact(keys) {
		c := Change{Stage: stage, Key: text.Clean(key)}
		c.Before, c.MarksBefore = lookUp(before, key)
		c.Now, c.MarksNow = lookUp(now, key)
		switch {
		case c.Before == nil || c.Now == nil:
		case *c.Before == *c.Now:
			continue
		case IsRatio(key):
			c.Points = finite(100 * (*c.Now - *c.Before))
		default:
			c.Percent = finite(100 * (*c.Now - *c.Before) / math.Abs(*c.Before))
		}
		if amount := cmp.Or(c.Points, c.Percent); amount == nil || math.Abs(*amount) >= leastChange {
			changes = append(changes, c)
		}
	}
	return changes
}

func finite(v float64) *float64 {
	if math.IsInf(v, 0) || math.IsNaN(v) {
		return nil
	}
	return &v
}

// lookUp returns a value. A class that is not among the classes of a run had none of its time.
func lookUp(values map[string]markedValue, key string) (*float64, []string) {
	if v, ok := values[key]; ok {
		return &v.number, v.marks
	}
	for other, v := range values {
		if strings.HasPrefix(key, ClassPrefix) && strings.HasPrefix(other, ClassPrefix) {
			return new(0.0), v.marks
		}
	}
	return nil, nil
}

// size ranks a change from 0 to 1, so that a half and a double are alike. A value that only one run has comes last.
func (c *Change) size() float64 {
	switch {
	case c.Before == nil || c.Now == nil:
		return -1
	case c.Points != nil:
		return math.Abs(*c.Points) / 100
	default:
		return math.Abs(*c.Now-*c.Before) / max(math.Abs(*c.Now), math.Abs(*c.Before))
	}
}

// traits are what two runs must have in common for their values to be comparable.
func (r *Report) traits() [][2]string {
	var models, stages []string
	for _, g := range r.GPUs {
		models = append(models, g.Model)
	}
	for _, stage := range r.Stages {
		stages = append(stages, stage.Name)
	}
	slices.Sort(models)
	slices.Sort(stages)
	kind, gpus := "a job", "real"
	if r.Engine != nil {
		kind = strings.TrimSpace(r.Engine.Name + " " + r.Engine.Model)
	}
	if r.Simulated {
		gpus = "simulated"
	}
	return [][2]string{
		{"the number of GPUs was", fmt.Sprint(len(r.GPUs))},
		{"the GPU model was", cmp.Or(strings.Join(slices.Compact(models), ", "), "unknown")},
		{"the GPUs were", gpus},
		{"the run was of", kind},
		{"the stages, of which only those with one name are compared, were", cmp.Or(strings.Join(stages, ", "), "none")},
	}
}

func (r *Report) differences(old *Report) (differences []string) {
	before := old.traits()
	for i, now := range r.traits() {
		if now != before[i] {
			differences = append(differences, fmt.Sprintf("%s %s before, and %s now", now[0], before[i][1], now[1]))
		}
	}
	differ := func(what string, a, b opt.Float, factor float64) {
		if a.OK && b.OK && max(a.Value, b.Value) > factor*min(a.Value, b.Value) {
			differences = append(differences, fmt.Sprintf("%s was %.6g before, and %.6g now", what, a.Value, b.Value))
		}
	}
	differ("the mean number of prompt tokens", old.Summary.Get("avg_prompt_tokens"), r.Summary.Get("avg_prompt_tokens"), 1.25)
	differ("the mean number of output tokens", old.Summary.Get("avg_output_tokens"), r.Summary.Get("avg_output_tokens"), 1.25)
	differ("the length in seconds, on which all sums depend,", old.Cost.Get("seconds"), r.Cost.Get("seconds"), 2)
	differ("the price of a GPU-hour", opt.Float{Value: old.Price, OK: old.Price > 0}, opt.Float{Value: r.Price, OK: r.Price > 0}, 1)
	if old.coversOtherTime("seconds") {
		differences = append(differences, fmt.Sprintf("the earlier report is of version %d, whose totals and means leave out "+
			"the time before and after the job's work, so those are not compared", old.Version))
	}
	if old.ExitStatus != nil && *old.ExitStatus != 0 {
		differences = append(differences, fmt.Sprintf("the earlier command failed with exit status %d", *old.ExitStatus))
	}
	return differences
}
