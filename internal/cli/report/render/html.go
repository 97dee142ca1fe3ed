package render

import (
	_ "embed" // for the page
	"html/template"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{"prose": prose, "grouped": grouped}).Parse(pageSource))

var quoted, longNumber = regexp.MustCompile("`([^`]+)`"), regexp.MustCompile(`(^|[^\d.])\d{4,}`)

// prose sets what stands between backticks as code.
func prose(text string) template.HTML {
	return template.HTML(quoted.ReplaceAllString(template.HTMLEscapeString(text), "<code>$1</code>")) //nolint:gosec // It is escaped first.
}

// grouped separates the thousands of the numbers in a value.
func grouped(value string) string {
	return longNumber.ReplaceAllStringFunc(value, func(number string) string {
		first := strings.IndexAny(number, "0123456789")
		for at := len(number) - 3; at > first; at -= 3 {
			number = number[:at] + "," + number[at:]
		}
		return number
	})
}

// pageNotes also name the lack of profiling counters, unless a note has a word on them.
func pageNotes(r *report.Report) []string {
	explains := func(n report.Note) bool {
		return n.Kind == report.NoteMissingCounters || n.Kind == report.NoteSharedGPU
	}
	values := slices.Concat(r.Summary, r.Cost)
	if values.Get("avg_real_utilization").OK || !values.Get("avg_gpu_utilization").OK || slices.ContainsFunc(r.Notes, explains) {
		return noteTexts(r)
	}
	return append(noteTexts(r), "The data has no profiling counters, so there is no Real Utilization, "+
		"and a busy GPU may have computed little. `gpuproc doctor` says whether a GPU has them.")
}

// pageContent is what the page shows, in its order.
type pageContent struct {
	Title, Subtitle string
	Notes           []string
	Verdict         *verdict
	Changes         []table
	Timelines       []timeline
	Parts           []path
	SomeGPUs        bool
	Flames          []*flame
	Tiles           []tile
	Charts          []chart
	Stages          []stageBand
	StageNames      []string
	Sweep           []sweepChart
	SweepNames      []string
	Tables          []table
}

// tile is a headline value.
type tile struct{ Value, Label string }

// headlines are the values that may become tiles, the most telling first.
var headlines = []struct{ key, label string }{
	{"output_tokens_per_second", "output tokens a second"},
	{"joules_per_1000_output_tokens", "joules per 1,000 output tokens"},
	{"cost_per_million_output_tokens", "cost per million output tokens at the given price"},
	{"avg_time_to_first_token", "mean time to the first token"},
	{"steps_per_second", "steps a second"},
	{"joules_per_step", "joules per step"},
	{"cost", "cost at the given price"},
	{"avg_gpu_utilization", "GPU utilization"},
	{"avg_real_utilization", "Real Utilization"},
	{"avg_flop_utilization", "FLOP utilization"},
	{"gpu_seconds", "GPU-seconds"},
	{"joules", "joules"},
}

const maxTiles = 6

// HTML writes a report as one page that needs nothing else.
func HTML(w io.Writer, r *report.Report) error {
	content := pageContent{
		Title: title(r), Subtitle: subtitle(r), Notes: pageNotes(r), Verdict: verdictOf(r.Limit), Tiles: tiles(r), Tables: tables(r),
	}
	if r.Comparison != nil {
		content.Changes, content.Tables = content.Tables[:1], content.Tables[1:]
	}
	content.Timelines, content.Parts = timelines(r)
	content.SomeGPUs = r.Account != nil && len(content.Timelines) < len(r.Account.Job().GPUs)
	content.Flames = flameGraph(r)
	tags := tagsOf(r.Stages)
	content.Sweep = sweepCharts(r.Sweep, tags)
	for _, point := range r.Sweep {
		content.SweepNames = append(content.SweepNames, tags.legend(point.Name, point.Name))
	}
	for _, plot := range r.Plots {
		content.Charts = append(content.Charts, draw(plot, r))
	}
	if len(r.Plots) > 0 {
		content.Stages = stageBands(r.Plots[0].Window, r.Stages)
		for _, stage := range r.Stages {
			if !stage.From.IsZero() {
				content.StageNames = append(content.StageNames, tags.legend(stage.Name, stageLabel(stage)))
			}
		}
	}
	return page.Execute(w, content)
}

func tiles(r *report.Report) (all []tile) {
	values := slices.Concat(r.Summary, r.Cost)
	if a := r.Allocation; a != nil { // What a scheduler bills stands in place of the cost of the run.
		for _, key := range []string{"gpu_hours", "kwh", "cost"} {
			if v := a.Figures.Get(key); v.OK {
				all = append(all, tile{Value: valueText(key, v), Label: strings.Join(append([]string{labelOf(key)}, a.Of(key)...), ", ")})
			}
		}
		values = slices.DeleteFunc(values, func(v report.Value) bool { return !report.IsRatio(v.Key) })
	}
	for _, headline := range headlines {
		if v := values.Get(headline.key); v.OK && len(all) < maxTiles {
			label := strings.Join(append([]string{headline.label}, r.Of(headline.key)...), ", ")
			all = append(all, tile{Value: valueText(headline.key, v), Label: label})
		}
	}
	return all
}
