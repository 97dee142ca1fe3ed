package render

import (
	"math"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// stageTags has what stands for each stage in the charts, where a name has no room: the names themselves if all are short, and
// else letters, which unlike numbers are not mistaken for a name.
type stageTags map[string]string

func tagsOf(stages []report.Period) stageTags {
	const short, letters = 3, 26
	tags := stageTags{}
	areShort := !slices.ContainsFunc(stages, func(p report.Period) bool { return len(p.Name) > short })
	for i, stage := range stages {
		switch {
		case areShort:
			tags[stage.Name] = stage.Name
		case i < letters:
			tags[stage.Name] = string(rune('A' + i))
		default:
			tags[stage.Name] = string([]rune{rune('A' + i/letters - 1), rune('A' + i%letters)})
		}
	}
	return tags
}

// legend explains a stage's tag. label is how its name is shown.
func (tags stageTags) legend(name, label string) string {
	if tags[name] == name {
		return label
	}
	return tags[name] + " = " + label
}

// sweepChart is one value against throughput.
type sweepChart struct {
	// Top, Half and Right label the scales.
	Title, Top, Half, Right string
	Points                  []sweepPoint
}

// sweepPoint is a stage. Its place, and that of the stage before it, are in percent from the top left.
type sweepPoint struct {
	Tag, Tip           string
	X, Y, FromX, FromY float64
	// DX and DY are the pixels from the point to the middle of its tag.
	DX, DY float64
	Marked bool
}

// chartedKeys are those of a sweep's values that get a chart.
var chartedKeys = []string{
	"avg_time_to_first_token", "avg_time_per_output_token", "avg_request_latency", "p99_request_latency",
	"joules_per_1000_output_tokens", "cost_per_million_output_tokens",
}

func sweepCharts(points []report.Labelled, tags stageTags) (charts []sweepChart) {
	for _, key := range chartedKeys {
		if c := drawSweep(points, key, tags); len(c.Points) > 0 {
			charts = append(charts, c)
		}
	}
	return charts
}

func drawSweep(points []report.Labelled, key string, tags stageTags) sweepChart {
	scaleOf := func(key string) float64 {
		var values []opt.Float
		for i := range points {
			v, _ := sweepValue(&points[i], key)
			values = append(values, v)
		}
		return scaleTop(report.Plot{Lines: []report.Line{{Values: values}}})
	}
	top, right := scaleOf(key), scaleOf(report.SweepAxis)
	c := sweepChart{Title: labelOf(key), Right: significant(right)}
	c.Top, c.Half = valueText(key, opt.Some(top)), valueText(key, opt.Some(top/2))
	for _, point := range points {
		x, _ := sweepValue(&point, report.SweepAxis)
		y, ownKey := sweepValue(&point, key)
		if !y.OK {
			continue
		}
		if ownKey != key {
			c.Title = labelOf(key) + ", by the client"
		}
		marks := slices.Compact(slices.Concat(point.Of(key), point.Of(report.SweepAxis)))
		tip := point.Name + ": " + valueText(key, y) + " at " + significant(x.Value) + " tokens/s"
		p := sweepPoint{Tag: tags[point.Name], Marked: len(marks) > 0, Tip: strings.Join(append([]string{tip}, marks...), ", ")}
		p.X, p.Y = math.Round(1000*x.Value/right)/10, math.Round(1000-1000*y.Value/top)/10
		p.FromX, p.FromY = p.X, p.Y
		if n := len(c.Points); n > 0 {
			p.FromX, p.FromY = c.Points[n-1].X, c.Points[n-1].Y
		}
		c.Points = append(c.Points, p)
	}
	c.placeTags()
	return c
}

// box is a rectangle around a middle, in the pixels of the narrowest chart. In a wider one, things only move apart.
type box struct{ x, y, width, height float64 }

const narrowestChart, sweepHeight = 220, 150

func (b box) overlaps(other box) bool {
	return math.Abs(b.x-other.x) < (b.width+other.width)/2 && math.Abs(b.y-other.y) < (b.height+other.height)/2
}

// placeTags puts each tag in the nearest place beside its point that is free and within the chart. Where that would
// be too far to tell whose it is, the point has only its tip.
func (c *sweepChart) placeTags() {
	const dot, character, line = 10, 8, 13
	var taken []box
	for _, p := range c.Points {
		taken = append(taken, box{p.X * narrowestChart / 100, p.Y * sweepHeight / 100, dot, dot})
	}
	for i := range c.Points {
		p, own := &c.Points[i], taken[i]
		tag, width := p.Tag, character*float64(len(p.Tag))+2
		p.Tag = ""
		for _, place := range tagPlaces {
			b := box{own.x + place[0]*(width+dot)/2, own.y + place[1]*line, width, line}
			isInside := b.x >= width/2 && b.x <= narrowestChart-width/2 && b.y >= 0 && b.y <= sweepHeight-line/2
			if isInside && !slices.ContainsFunc(taken, b.overlaps) {
				p.Tag, p.DX, p.DY, taken = tag, b.x-own.x, b.y-own.y, append(taken, b)
				break
			}
		}
	}
}

// tagPlaces are steps to the side and down, the nearest first.
var tagPlaces = [][2]float64{
	{0, -1}, {-1, 0}, {1, 0}, {0, 1}, {-1, -1}, {1, -1}, {-1, 1}, {1, 1},
	{0, -2}, {0, 2}, {-1, -2}, {1, -2}, {-1, 2}, {1, 2}, {-3, 0}, {3, 0}, {-3, -1}, {-3, 1}, {0, -3}, {0, 3},
}
