package render

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// A chart is drawn in a box of this size, which the page stretches.
const chartWidth, chartHeight = 1000, 100

// lineColours is how many colours the page has. Further lines are dashed.
const lineColours = 8

type chart struct {
	Title string
	// Top and Half label the scale, and Begin, Middle and End the times.
	Top, Half, Begin, Middle, End string
	Lines                         []path
	HasLegend                     bool
	// Measured is the time that the values are taken over.
	Measured band
}

type path struct{ Name, Class, Path string }

// band is a stretch of a chart's width, in percent.
type band struct{ From, Width float64 }

// stageBand is a stage under a chart. Stages that overlap lie in different lanes.
type stageBand struct {
	band
	Name string
	Lane int
	// Label is the name if that has room, and else its tag, which the legend explains.
	Label string
	span  report.Span
}

func bandOf(w timerange.Window, from, to time.Time) band {
	percent := func(t time.Time) float64 {
		return min(max(math.Round(1e4*(timerange.Seconds(t)-w.From)/w.Length())/100, 0), 100)
	}
	return band{From: percent(from), Width: math.Round(100*(percent(to)-percent(from))) / 100}
}

func stageBands(w timerange.Window, stages []report.Period) (bands []stageBand) {
	// A character takes about this percentage of the narrowest chart.
	const characterWidth = 2.8
	var laneEnds []time.Time
	tags := tagsOf(stages)
	for _, b := range occurrences(w, stages) {
		for _, label := range []string{tags[b.Name], b.Name} {
			if float64(len(label))*characterWidth <= b.Width {
				b.Label = label
			}
		}
		for b.Lane < len(laneEnds) && laneEnds[b.Lane].After(b.span.From) {
			b.Lane++
		}
		if b.Lane == len(laneEnds) {
			laneEnds = append(laneEnds, b.span.To)
		}
		laneEnds[b.Lane] = b.span.To
		bands = append(bands, b)
	}
	return bands
}

// occurrences returns a band for each time of each stage, the earliest first. A stage that only the client knows of has none.
func occurrences(w timerange.Window, stages []report.Period) (bands []stageBand) {
	for _, stage := range slices.DeleteFunc(slices.Clone(stages), func(p report.Period) bool { return p.From.IsZero() }) {
		spans := stage.Spans
		if len(spans) == 0 {
			spans = []report.Span{{From: stage.From, To: stage.To}}
		}
		for _, span := range spans {
			bands = append(bands, stageBand{band: bandOf(w, span.From, span.To), Name: stage.Name, span: span})
		}
	}
	slices.SortStableFunc(bands, func(a, b stageBand) int { return a.span.From.Compare(b.span.From) })
	return bands
}

// Row is the lane as a grid's row.
func (b stageBand) Row() int { return b.Lane + 1 }

func draw(plot report.Plot, r *report.Report) chart {
	top, from, to := scaleTop(plot), timerange.Time(plot.Window.From), timerange.Time(plot.Window.To)
	measuredFrom, measuredTo := r.From, r.To
	if r.EngineTime != nil {
		measuredFrom, measuredTo = r.EngineTime.From, r.EngineTime.To
	}
	c := chart{
		Title: plot.Title, Top: significant(top), Half: significant(top / 2), Measured: bandOf(plot.Window, measuredFrom, measuredTo),
		Begin: from.Format(time.TimeOnly + " MST"), Middle: from.Add(to.Sub(from) / 2).Format(time.TimeOnly), End: to.Format(time.TimeOnly),
	}
	if to.Sub(from) >= 24*time.Hour {
		const layout = "Jan 2 15:04"
		c.Begin, c.Middle, c.End = from.Format(layout+" MST"), from.Add(to.Sub(from)/2).Format(layout), to.Format(layout)
	}
	// A single line needs its name if it is of one GPU among several.
	c.HasLegend = len(plot.Lines) > 1 || (len(r.GPUs) > 1 && strings.Contains(plot.Lines[0].Name, "GPU "))
	for i, line := range plot.Lines {
		class := fmt.Sprint("line", i%lineColours)
		if i >= lineColours {
			class += " dashed"
		}
		c.Lines = append(c.Lines, path{Name: line.Name, Class: class, Path: pathOf(line, top)})
	}
	return c
}

// scaleTop is a round number that no value exceeds.
func scaleTop(plot report.Plot) float64 {
	if strings.HasSuffix(plot.Title, "%") {
		return 100
	}
	top := 0.01
	for _, line := range plot.Lines {
		for _, v := range line.Values {
			top = max(top, v.Value)
		}
	}
	step := 2 * math.Pow10(int(math.Floor(math.Log10(top/2.001))))
	return math.Ceil(top/step-1e-6) * step
}

// pathOf draws a line as steps. A bin with a gap in it is a short dash that joins neither neighbour.
func pathOf(line report.Line, top float64) string {
	var d strings.Builder
	width, joins := chartWidth/float64(len(line.Values)), false
	for i, v := range line.Values {
		x, y := float64(i)*width, chartHeight*(1-v.Value/top)
		switch {
		case !v.OK:
		case line.Broken[i]:
			fmt.Fprintf(&d, "M%.1f %.1fh%.1f", x+width/3, y, width/3)
		case joins:
			fmt.Fprintf(&d, "V%.1fH%.1f", y, x+width)
		default:
			fmt.Fprintf(&d, "M%.1f %.1fh%.1f", x, y, width)
		}
		joins = v.OK && !line.Broken[i]
	}
	return d.String()
}
