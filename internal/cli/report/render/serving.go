package render

import (
	"math"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// stageColumns returns the stages, each followed by the client's own summary of it if that has any of the keys.
func stageColumns(r *report.Report, keys []string) (columns []report.Period) {
	for _, stage := range r.Stages {
		isClientsAlone := stage.From.IsZero() && stage.ClientSummary != nil
		if !isClientsAlone {
			columns = append(columns, stage)
		}
		if slices.ContainsFunc(keys, func(key string) bool { return stage.ClientSummary.Get(key).OK }) {
			columns = append(columns, report.Period{Name: stage.Name + ", client", Summary: stage.ClientSummary})
		}
	}
	return columns
}

// addBuckets adds the row that says between which bounds a quantile is known to lie.
func (t *table) addBuckets(periods []report.Period, key string) {
	row, hasAny := []string{"  in the bucket"}, false
	for _, p := range periods {
		bucket, known := p.Buckets[key]
		switch {
		case !known:
			row = append(row, unit.Dash)
		case bucket.AtMost == nil:
			row = append(row, "over "+significant(bucket.Above)+" s")
		default:
			row = append(row, significant(bucket.Above)+"–"+significant(*bucket.AtMost)+" s")
		}
		hasAny = hasAny || known
	}
	if hasAny {
		t.Rows, t.Keys = append(t.Rows, row), append(t.Keys, "")
	}
}

// sweepChart is one value against throughput.
type sweepChart struct {
	// Top, Half and Right label the scales.
	Title, Top, Half, Right string
	Points                  []sweepPoint
}

// sweepPoint is a stage. Its place, and that of the stage before it, are in percent from the top left.
type sweepPoint struct {
	Name, Tip          string
	X, Y, FromX, FromY float64
	Marked             bool
}

func sweepCharts(points []report.Labelled) (charts []sweepChart) {
	keys := []string{report.SweepAxis}
	for _, point := range points {
		for _, v := range point.Figures {
			if !slices.Contains(keys, v.Key) {
				keys, charts = append(keys, v.Key), append(charts, drawSweep(points, v.Key))
			}
		}
	}
	return charts
}

func drawSweep(points []report.Labelled, key string) sweepChart {
	scaleOf := func(key string) float64 {
		var values []opt.Float
		for _, point := range points {
			values = append(values, point.Figures.Get(key))
		}
		return scaleTop(report.Plot{Lines: []report.Line{{Values: values}}})
	}
	top, right := scaleOf(key), scaleOf(report.SweepAxis)
	c := sweepChart{Title: labelOf(key), Right: significant(right)}
	c.Top, c.Half = valueText(key, opt.Some(top)), valueText(key, opt.Some(top/2))
	for _, point := range points {
		x, y := point.Figures.Get(report.SweepAxis), point.Figures.Get(key)
		if !y.OK {
			continue
		}
		marks := slices.Compact(slices.Concat(point.Of(key), point.Of(report.SweepAxis)))
		tip := point.Name + ": " + valueText(key, y) + " at " + significant(x.Value) + " tokens/s"
		p := sweepPoint{Name: point.Name, Marked: len(marks) > 0, Tip: strings.Join(append([]string{tip}, marks...), ", ")}
		p.X, p.Y = math.Round(1000*x.Value/right)/10, math.Round(1000-1000*y.Value/top)/10
		p.FromX, p.FromY = p.X, p.Y
		if n := len(c.Points); n > 0 {
			p.FromX, p.FromY = c.Points[n-1].X, c.Points[n-1].Y
		}
		c.add(p)
	}
	return c
}

// add lets a point share the label of an earlier one that it would cover, as the stages past an engine's saturation do.
func (c *sweepChart) add(p sweepPoint) {
	const nearX, nearY = 12, 9
	at := slices.IndexFunc(c.Points, func(other sweepPoint) bool {
		return other.Name != "" && math.Abs(other.X-p.X) < nearX && math.Abs(other.Y-p.Y) < nearY
	})
	if at >= 0 {
		c.Points[at].Name += ", " + p.Name
		p.Name = ""
	}
	c.Points = append(c.Points, p)
}
