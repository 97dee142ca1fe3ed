package render

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// stageColumns returns the stages, each followed by the client's own summary of it if that has any of the keys.
// Those of a sweep have a table of their own.
func stageColumns(r *report.Report, keys []string) (columns []report.Period) {
	for _, stage := range r.Stages {
		if slices.ContainsFunc(r.Sweep, func(point report.Labelled) bool { return point.Name == stage.Name }) {
			continue
		}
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

func engineTimeTable(r *report.Report) table {
	return table{Title: "The engine's time", Lead: engineTimeText(r)}
}

// engineTimeText says what an engine's time went to, and which of it the rates are over.
func engineTimeText(r *report.Report) string {
	if r.EngineTime == nil {
		return ""
	}
	var parts []string
	for _, v := range r.EngineTime.Seconds {
		if length := roundLength(time.Duration(v.Number * float64(time.Second))); length > 0 {
			parts = append(parts, fmt.Sprint(strings.Replace(v.Key, "waiting", "waiting for requests", 1), " ", length))
		}
	}
	return labelOf(strings.Join(parts, ", ")) + ". Rates and costs per token are over the time serving or stalled, and totals over all of it."
}

// servingTotals says what a job that serves a model has made, and what that has cost.
func servingTotals(t *table, r *report.Report) string {
	var parts []string
	for _, each := range [][2]string{
		{"output_tokens", "%s output tokens"}, {report.SweepAxis, "%s a second"},
		{"joules_per_1000_output_tokens", "%s J per 1,000"}, {"cost_per_million_output_tokens", "cost %s per million"},
	} {
		if v := slices.Concat(r.Cost, r.Summary).Get(each[0]); v.OK {
			parts = append(parts, fmt.Sprintf(each[1], strings.ReplaceAll(t.marked(r.Of(each[0]), valueText(each[0], v)), " ", "")))
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return strings.Join(parts, ", ") + "."
}

var sweepHeadings = map[string]string{
	report.SweepAxis: "tokens/s", "avg_time_to_first_token": "TTFT", "p99_time_to_first_token": "p99",
	"avg_time_per_output_token": "TPOT", "p99_time_per_output_token": "p99", "avg_request_latency": "latency", "p99_request_latency": "p99",
	"joules_per_1000_output_tokens": "J/1,000", "cost_per_million_output_tokens": "cost/M",
}

// sweepValue returns a point's value or else its client's, and the key under which it has that.
func sweepValue(point *report.Labelled, key string) (v opt.Float, ownKey string) {
	if v := point.Figures.Get(key); v.OK {
		return v, key
	}
	return point.Figures.Get(report.ClientPrefix + key), report.ClientPrefix + key
}

func isTime(key string) bool {
	return strings.Contains(key, "time") || strings.Contains(key, "latency")
}

// threeDigits keeps three, and all before the point.
func threeDigits(v float64) string {
	if v < 100 {
		v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return strconv.FormatFloat(v, 'f', 0, 64)
}

func sweepTable(points []report.Labelled) table {
	t := table{Title: "Sweep", Numbers: 1}
	t.Rows = t.sweepRows(points)
	t.Prose = len(t.Rows[0])
	return t
}

// sweepRows has a row for each stage. Names are cut so that a row fits 100 columns.
func (t *table) sweepRows(points []report.Labelled) [][]string {
	const width, between = 100, 2
	rows, room := [][]string{{"stage"}}, width-between
	hasOwn := slices.ContainsFunc(points, func(p report.Labelled) bool { return p.Figures.Get(report.SweepAxis).OK })
	for range points {
		rows = append(rows, []string{""})
	}
	for _, key := range report.SweepKeys {
		cells, widest, hasAny := []string{sweepHeadings[key]}, 0, false
		for i := range points {
			v, ownKey := sweepValue(&points[i], key)
			cell := unit.Dash
			if isTime(key) && v.OK {
				v = v.Times(1000)
				t.footnote("TTFT", "(time to first token), TPOT (time per output token) and latency are means and p99s in ms.")
			}
			if v.OK {
				write := threeDigits
				if key == report.SweepAxis {
					write = significant
				}
				cell = strings.ReplaceAll(t.marked(points[i].Of(ownKey), write(v.Value)), " ", "")
			}
			if v.OK && ownKey != key && hasOwn {
				cell = t.footnote("c", "The client's value.") + cell
			}
			cells, hasAny = append(cells, cell), hasAny || v.OK
		}
		if !hasAny {
			continue
		}
		for i, cell := range cells {
			rows[i], widest = append(rows[i], cell), max(widest, ansi.StringWidth(cell))
		}
		room -= widest + between
	}
	const leastRoom = 8
	for i, point := range points {
		rows[i+1][0] = shortened(point.Name, max(room, leastRoom))
	}
	return rows
}

// shortened keeps both ends of a name, since those of stages often differ only in the last.
func shortened(name string, room int) string {
	length := ansi.StringWidth(name)
	if length <= room {
		return name
	}
	end := (room - 1) / 2
	return ansi.Truncate(name, room-end-1, "") + "…" + ansi.TruncateLeft(name, length-end, "")
}
