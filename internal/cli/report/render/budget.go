package render

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func partLabel(part string) string {
	return cmp.Or(map[string]string{"startup": "start-up"}[part], strings.ReplaceAll(part, "_", " "))
}

// mergedLine is a line in all ranks together.
type mergedLine struct {
	report.SourceLine
	// who names its ranks, if it is not in all of them.
	who []string
}

// mergeLines adds up the ranks of each line, and keeps lines of equal cost in their order.
func mergeLines(r *report.Report, lines []report.SourceLine) (merged []mergedLine) {
	for _, line := range lines {
		at := slices.IndexFunc(merged, func(m mergedLine) bool { return m.Frame == line.Frame && m.Part == line.Part })
		if at < 0 {
			at, merged = len(merged), append(merged, mergedLine{SourceLine: line})
			merged[at].GPUSeconds = 0
		}
		// Ranks come by their cost, and one that has a small part of the first one's is not named.
		if m := &merged[at]; line.GPUSeconds >= m.GPUSeconds/float64(4*max(len(m.who), 1)) {
			m.who = append(m.who, line.Who())
		}
		merged[at].GPUSeconds += line.GPUSeconds
	}
	for i := range merged {
		if len(r.GPUs) == 1 && len(merged[i].who) == 1 {
			merged[i].who = nil
		}
	}
	slices.SortStableFunc(merged, func(a, b mergedLine) int { return cmp.Compare(b.GPUSeconds, a.GPUSeconds) })
	return merged
}

func (m *mergedLine) ranks() string {
	const mostNamed = 3
	if len(m.who) > mostNamed {
		return counted(len(m.who), "rank")
	}
	return strings.Join(slices.Sorted(slices.Values(m.who)), ", ")
}

// text is the place, the ranks and the source, as far as they fit.
func (m *mergedLine) text(withRanks bool, width int) string {
	where := m.Where()
	if withRanks && len(m.who) > 0 {
		where += " (" + m.ranks() + ")"
	}
	return ansi.Truncate(strings.TrimSpace(where+"   "+m.Source), width, "…")
}

// writeBudget draws a bar for each part, with the lines at which that time was lost.
func (s *screen) writeBudget() {
	const barWidth, lineWidth, leastShare = 24, 76, 0.005
	parts := slices.DeleteFunc(slices.Clone(s.Budget), func(v report.Value) bool {
		return !s.Share(v.Key).AtLeast(leastShare) && (v.Key != judge.Compute.String() || !s.Share(v.Key).OK)
	})
	place := func(v report.Value) float64 {
		if v.Key == judge.Compute.String() {
			return math.Inf(1)
		}
		return v.Number
	}
	slices.SortStableFunc(parts, func(a, b report.Value) int { return cmp.Compare(place(b), place(a)) })
	lines, held := head(mergeLines(s.Report, s.Lines), s.lines), 0.0
	for _, part := range s.Budget {
		held += part.Number
	}
	var rows [][]string
	for _, part := range head(parts, s.parts) {
		share := s.Share(part.Key)
		bar := strings.Repeat("█", int(math.Round(barWidth*min(max(share.Value, 0), 1))))
		row := []string{partLabel(part.Key), s.marks.marked(s.BudgetMarks(part.Key), unit.Percent(share)), bar}
		own := slices.DeleteFunc(slices.Clone(lines), func(l mergedLine) bool { return l.Part != part.Key })
		for _, line := range own {
			text := line.text(len(line.who) < len(s.GPUs), lineWidth)
			// A line that stands for less than its part, or for its peers' wait too, says how much.
			if ratio := line.GPUSeconds / part.Number; len(own) > 1 || ratio < 0.8 || ratio > 1.2 {
				text = unit.Percent(opt.Some(line.GPUSeconds/held)) + " at " + text
			}
			rows, row = append(rows, append(row, text)), []string{"", "", ""}
		}
		if len(own) == 0 {
			rows = append(rows, row)
		}
	}
	if len(rows) > 0 {
		s.gap()
		writeRows(&s.Builder, table{Rows: rows, Numbers: 1, Prose: 2})
	}
}

func (s *screen) writeRankLines() {
	const lineWidth = 90
	var rows [][]string
	for _, line := range head(mergeLines(s.Report, s.RankLines), s.lines) {
		verb := map[bool]string{false: "at", true: "differs, at"}[line.Differs]
		row := []string{line.ranks(), verb + " " + line.text(false, lineWidth)}
		if row[0] == "" {
			row = []string{"It is " + row[1]}
		}
		rows = append(rows, row)
	}
	if len(rows) > 0 {
		s.gap()
		writeRows(&s.Builder, table{Rows: rows})
	}
}

func lineTables(r *report.Report) []table {
	lost := table{Title: "Lines at which the GPUs waited", Numbers: 1, Prose: 2}
	lost.Rows = [][]string{{"line", "GPU-seconds", "part", "ranks", "in", "source"}}
	for _, l := range mergeLines(r, r.Lines) {
		seconds := lost.marked(append(r.Of(report.BudgetKey), report.MarkEstimated), significant(l.GPUSeconds))
		lost.Rows = append(lost.Rows, []string{l.Where(), seconds, partLabel(l.Part), l.ranks(), l.Call, l.Source})
	}
	standing := table{Title: "Where each rank stands", Rows: [][]string{{"rank", "differs", "line", "in", "source"}}}
	for _, l := range r.RankLines {
		standing.Rows = append(standing.Rows, []string{l.Who(), map[bool]string{true: "yes"}[l.Differs], l.Where(), l.Call, l.Source})
	}
	return []table{lost, standing}
}

// timeline is a GPU's budget over time.
type timeline struct {
	Name  string
	Areas []path
}

// timelines draws each GPU's budget, or of many GPUs those that have lost the least and the most.
func timelines(r *report.Report) (all []timeline, legend []path) {
	const bins, mostGPUs = 120, 16
	if r.Account == nil || len(r.Budget) == 0 {
		return nil, nil
	}
	gpus, from, to := r.Account.Job().GPUs, float64(r.From.UnixMilli())/1000, float64(r.To.UnixMilli())/1000
	var chosen []int
	lost := make([]float64, len(gpus))
	for i := range gpus {
		b := r.Account.OfGPU(i, from, to)
		chosen, lost[i] = append(chosen, i), b.Lost()
	}
	if len(chosen) > mostGPUs {
		slices.SortStableFunc(chosen, func(a, b int) int { return cmp.Compare(lost[a], lost[b]) })
		chosen = slices.Delete(chosen, mostGPUs/2, len(chosen)-mostGPUs/2)
	}
	for _, i := range chosen {
		var areas [judge.NumParts]strings.Builder
		for bin := range bins {
			b, y := r.Account.OfGPU(i, from+(to-from)*float64(bin)/bins, from+(to-from)*float64(bin+1)/bins), float64(chartHeight)
			for part, seconds := range b {
				if height := chartHeight * seconds / b.Held(); height >= 0.5 {
					const width = float64(chartWidth) / bins
					fmt.Fprintf(&areas[part], "M%.1f %.1fh%.1fv%.1fh%.1fz", float64(bin)*width, y, width+0.1, -height, -width-0.1)
					y -= height
				}
			}
		}
		t := timeline{Name: gpus[i].Host + " GPU " + gpus[i].Name}
		if gpus[i].Rank >= 0 {
			t.Name = fmt.Sprintf("Rank %d, on %s", gpus[i].Rank, t.Name)
		}
		for part := range judge.NumParts {
			area := path{Name: partLabel(part.String()), Class: part.String(), Path: areas[part].String()}
			if area.Path == "" {
				continue
			}
			t.Areas = append(t.Areas, area)
			if !slices.ContainsFunc(legend, func(p path) bool { return p.Name == area.Name }) {
				legend = append(legend, area)
			}
		}
		all = append(all, t)
	}
	return all, legend
}
