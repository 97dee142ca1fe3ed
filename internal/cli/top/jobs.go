package top

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// jobColumn is a column and its order. Numbers sort largest first.
type jobColumn struct {
	column[*job]
	compare func(a, b *job) int
}

func numeric(title string, width, from int, get func(*job) opt.Float, format func(opt.Float) string) jobColumn {
	key := func(j *job) float64 { return get(j).Or(opt.Some(-1)).Value }
	return jobColumn{
		column[*job]{title: title, width: width, from: from, text: func(j *job) string { return format(get(j)) }},
		func(a, b *job) int { return cmp.Compare(key(b), key(a)) },
	}
}

func label(title string, width, from int, get func(*job) string) jobColumn {
	text := func(j *job) string { return cmp.Or(get(j), unit.Dash) }
	return jobColumn{
		column[*job]{title: title, width: width, from: from, left: true, text: text},
		func(a, b *job) int { return strings.Compare(text(a), text(b)) },
	}
}

var jobColumns = []jobColumn{
	{column[*job]{title: "GPU", left: true, text: func(j *job) string { return j.name }}, func(a, b *job) int { return a.gpu - b.gpu }},
	{column[*job]{title: "PID", width: 7, text: func(j *job) string { return strconv.Itoa(j.PID) }},
		func(a, b *job) int { return a.PID - b.PID }},
	label("USER", 5, 0, func(j *job) string { return j.User }),
	label("JOB", 4, 70, (*job).holder),
	numeric("VRAM", 5, 0, func(j *job) opt.Float { return j.use.Memory }, unit.Bytes),
	numeric("UTIL", 5, 0, func(j *job) opt.Float { return j.use.Utilization }, unit.Percent),
	{column[*job]{title: "PCIE/s", width: 7, from: 90, text: func(j *job) string {
		if j.use.Estimated && j.pcie().OK {
			return "~" + unit.Bytes(j.pcie())
		}
		return unit.Bytes(j.pcie())
	}}, numeric("", 0, 0, (*job).pcie, nil).compare},
	numeric("DISK/s", 7, 78, func(j *job) opt.Float { return j.disk }, unit.Bytes),
	numeric("IO/s", 6, 120, func(j *job) opt.Float { return j.io }, unit.Bytes),
	numeric("CPU", 5, 0, func(j *job) opt.Float { return j.cpu }, unit.Percent),
	numeric("RAM", 5, 110, func(j *job) opt.Float { return j.Memory }, unit.Bytes),
	{column[*job]{title: "AGE", width: 6, from: 100}, func(a, b *job) int { return a.Started.Compare(b.Started) }},
	{column[*job]{title: "PROCESS", width: 12, grow: 1000, left: true}, func(a, b *job) int {
		return cmp.Or(strings.Compare(a.Title, b.Title), strings.Compare(a.Model, b.Model),
			len(a.Rank)-len(b.Rank), strings.Compare(a.Rank, b.Rank))
	}},
}

// drawProcess draws what tells a process apart, the most telling first, since the edge cuts the rest.
func (m *model) drawProcess(c canvas, j *job) {
	x := 0
	word := func(s style, text string) {
		if text != "" && x < c.w {
			x = c.text(x, 0, s, text) + 1
		}
	}
	if j.owner != nil {
		word(faint, "└")
		word(plain, cmp.Or(j.Title, unit.Dash))
		return
	}
	// On a narrow screen a model stands for its process.
	if name := nameOf(j.Process, j.Details); j.Model == "" || c.w >= width(name+j.Model)+4 {
		word(plain, cmp.Or(name, unit.Dash))
	}
	word(brightCyan, j.Model)
	word(cyan, rankOf(j.Process))
	if len(j.workers) > 0 && !m.isUnfolded(j) {
		word(bold, "+"+strconv.Itoa(len(j.workers)))
	}
	for _, f := range m.now.Findings {
		if f.PID == j.PID && f.GPU == j.use.GPU {
			word(yellow, "! "+f.Kind.Label())
		}
	}
	args := strings.Join(j.Args, " ")
	switch {
	case nameOf(j.Process, j.Details) != j.Title:
		args = "" // a kernel's arguments name only its connection file
	case j.shared > 0 && x+width(args) > c.w:
		args = "… " + strings.Join(j.Args[j.shared:], " ")
	}
	word(faint, args)
	if j.Directory != "" && x+4 < c.w {
		word(blue, tail(j.Directory, c.w-x))
	}
}

// tail cuts a path at its beginning, since its end says the most.
func tail(path string, room int) string {
	if width(path) <= room {
		return path
	}
	return ansi.TruncateLeft(path, width(path)-room+1, "…")
}

func (m *model) ageOf(p *live.Process) string {
	if p.Started.IsZero() {
		return unit.Dash
	}
	return unit.Span(m.now.At.Sub(p.Started))
}

// drawJobs draws a table of rows. cursor is the position of the chosen one, or -1.
func (m *model) drawJobs(c canvas, rows []*job, cursor int) {
	if len(rows) == 0 {
		c.text(0, 0, faint, "No processes are known on these GPUs.")
		return
	}
	columns := make([]column[*job], len(jobColumns))
	for i := range columns {
		columns[i] = jobColumns[i].column
		switch columns[i].title {
		case "GPU":
			columns[i].width = m.nameWidth() + 1
		case "USER", "JOB":
			for _, row := range rows {
				columns[i].width = max(columns[i].width, min(width(columns[i].text(row)), 8+c.w/40))
			}
		case "AGE":
			columns[i].text = func(j *job) string { return m.ageOf(j.Process) }
		case "PROCESS":
			columns[i].draw = m.drawProcess
		}
	}
	t, mark := fit(columns, c.w), "▾"
	if m.reversed {
		mark = "▴"
	}
	t.heading(c, jobColumns[m.order].title, mark)
	c = c.below(1)
	from, to := window(c, len(rows), cursor)
	for i := from; i < to; i++ {
		t.row(c, i-from, rows[i])
		if i == cursor {
			c.part(0, i-from, t[0].width+1+t[1].width, 1).restyle(selected)
		}
	}
}

// drawJobScreen draws the table, and under it the whole command of the chosen process.
func (m *model) drawJobScreen(c canvas) {
	rows := m.jobs("")
	at := m.rowCursor(rows)
	if len(rows) > 0 && rows[at].Command != "" && c.h > 6 {
		chosen := rows[at]
		c.text(0, c.h-2, blue, tail(cmp.Or(chosen.Notebook, chosen.Directory), c.w))
		c.text(0, c.h-1, faint, chosen.Command)
		c.h -= 2
	}
	m.drawJobs(c, rows, at)
}

// rowCursor returns the position of the chosen row.
func (m *model) rowCursor(rows []*job) int {
	return max(slices.IndexFunc(rows, func(j *job) bool { return j.key() == m.row }), 0)
}

// moveRow returns the row that it has chosen, or nil if there is none.
func (m *model) moveRow(by int) *job {
	rows := m.jobs("")
	if len(rows) == 0 {
		return nil
	}
	row := rows[min(max(m.rowCursor(rows)+by, 0), len(rows)-1)]
	m.row = row.key()
	return row
}

// toggleFold folds or unfolds the workers of the chosen row, or those that it is one of.
func (m *model) toggleFold() {
	row := m.moveRow(0)
	if row != nil {
		row = cmp.Or(row.owner, row)
		m.row, m.unfolded[row.PID] = row.key(), !m.unfolded[row.PID]
	}
}
