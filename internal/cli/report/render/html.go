package render

import (
	_ "embed" // for the page
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/analysis/timerange"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Parse(pageSource))

// tile is a headline figure.
type tile struct{ Value, Label string }

// chart is a plot in a box of 1000 by 100.
type chart struct {
	Title, Top, Half, Length string
	Lines                    []path
	// From and Width mark the time that the figures are taken over.
	From, Width float64
}

type path struct{ Name, Path string }

// HTML writes a report as one page that needs nothing else. old is one to compare with, or nil.
func HTML(w io.Writer, r, old *report.Report) error {
	content := struct {
		Title, Subtitle string
		Notes           []string
		Tiles           []tile
		Charts          []chart
		Tables          []table
	}{Title: title(r), Subtitle: subtitle(r), Notes: noteTexts(r), Tables: tables(r, old)}
	for _, headline := range [][2]string{
		{"output_tokens_per_second", "output tokens a second"}, {"joules_per_1000_output_tokens", "joules per 1,000 output tokens"},
		{"gpu_seconds_per_1000_output_tokens", "GPU-seconds per 1,000"}, {"avg_time_to_first_token", "mean time to the first token"},
		{"avg_real_utilization", "Real Utilization"}, {"avg_gpu_utilization", "GPU utilization"},
	} {
		if v := slices.Concat(r.Summary, r.Cost).Get(headline[0]); v.OK {
			if slices.Contains(r.Estimated, headline[0]) {
				headline[1] += ", estimated"
			}
			if slices.Contains(r.Partial, headline[0]) {
				headline[1] += ", partial"
			}
			content.Tiles = append(content.Tiles, tile{figure(headline[0], v), headline[1]})
		}
	}
	for _, plot := range r.Plots {
		content.Charts = append(content.Charts, draw(plot, r))
	}
	return page.Execute(w, content)
}

func draw(plot report.Plot, r *report.Report) chart {
	top := 0.01
	for _, line := range plot.Lines {
		for _, v := range line.Values {
			top = max(top, v.Value)
		}
	}
	step := 2 * math.Pow10(int(math.Floor(math.Log10(top/2.001))))
	top = math.Ceil(top/step-1e-6) * step
	x := func(t time.Time) float64 {
		return math.Round(1000 * (timerange.Seconds(t) - plot.Window.From) / plot.Window.Length())
	}
	c := chart{Title: plot.Title, Top: significant(top), Half: significant(top / 2), From: x(r.From), Width: x(r.To) - x(r.From),
		Length: time.Duration(plot.Window.Length() * float64(time.Second)).Round(time.Second).String()}
	for _, line := range plot.Lines {
		p, width := path{Name: line.Name}, 1000/float64(len(line.Values))
		for i, v := range line.Values {
			switch y := 100 - 100*v.Value/top; {
			case !v.OK:
			case i == 0 || !line.Values[i-1].OK:
				p.Path += fmt.Sprintf("M%.1f %.1fh%.1f", float64(i)*width, y, width)
			default:
				p.Path += fmt.Sprintf("V%.1fH%.1f", y, float64(i+1)*width)
			}
		}
		c.Lines = append(c.Lines, p)
	}
	return c
}
