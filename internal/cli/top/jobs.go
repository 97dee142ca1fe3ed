package top

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// job is a row: a process on one GPU, or one that is on none.
type job struct {
	*live.Process
	use live.Use
	// gpu is the GPU's position in the snapshot, and name its name.
	gpu  int
	name string
}

func (j *job) pcie() opt.Float { return j.use.PCIe[0].Plus(j.use.PCIe[1]) }

func (j *job) holder() string {
	if j.Job == "" && j.PodUID != "" {
		return "pod " + j.PodUID
	}
	return j.Job
}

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

func label(title string, width, grow, from int, get func(*job) string) jobColumn {
	text := func(j *job) string { return cmp.Or(get(j), unit.Dash) }
	return jobColumn{
		column[*job]{title: title, width: width, grow: grow, from: from, left: true, text: text},
		func(a, b *job) int { return strings.Compare(text(a), text(b)) },
	}
}

var jobColumns = []jobColumn{
	{column[*job]{title: "GPU", left: true, text: func(j *job) string { return j.name }}, func(a, b *job) int { return a.gpu - b.gpu }},
	{column[*job]{title: "PID", width: 7, text: func(j *job) string { return strconv.Itoa(j.PID) }},
		func(a, b *job) int { return a.PID - b.PID }},
	label("USER", 6, 8, 0, func(j *job) string { return j.User }),
	label("JOB", 7, 6, 70, (*job).holder),
	numeric("VRAM", 5, 0, func(j *job) opt.Float { return j.use.Memory }, unit.Bytes),
	numeric("UTIL", 5, 0, func(j *job) opt.Float { return j.use.Utilization }, unit.Percent),
	{column[*job]{title: "PCIE/s", width: 7, from: 60, text: func(j *job) string {
		if j.use.Estimated && j.pcie().OK {
			return "~" + unit.Bytes(j.pcie())
		}
		return unit.Bytes(j.pcie())
	}}, numeric("", 0, 0, (*job).pcie, nil).compare},
	numeric("DISK/s", 7, 78, func(j *job) opt.Float { return j.Disk[0].Plus(j.Disk[1]) }, unit.Bytes),
	numeric("IO/s", 6, 120, func(j *job) opt.Float { return j.IO[0].Plus(j.IO[1]) }, unit.Bytes),
	numeric("CPU", 5, 0, func(j *job) opt.Float { return j.CPU }, unit.Percent),
	numeric("RAM", 5, 110, func(j *job) opt.Float { return j.Memory }, unit.Bytes),
	label("PROCESS", 12, 20, 0, func(j *job) string { return j.Title }),
	label("MODEL", 12, 36, 100, func(j *job) string { return j.Model }),
}

// jobs returns the rows of one GPU, or of all if id is empty, in the chosen order.
func (m *model) jobs(id string) (rows []*job) {
	gpus := m.now.GPUs
	for i := range m.now.Processes {
		p := &m.now.Processes[i]
		if len(p.Uses) == 0 && id == "" {
			rows = append(rows, &job{Process: p, gpu: len(gpus), name: unit.Dash})
		}
		for _, use := range p.Uses {
			if at := slices.IndexFunc(gpus, func(g live.GPU) bool { return g.ID == use.GPU }); at >= 0 && (id == "" || id == use.GPU) {
				rows = append(rows, &job{Process: p, use: use, gpu: at, name: gpus[at].Name()})
			}
		}
	}
	slices.SortStableFunc(rows, jobColumns[m.order].compare)
	if m.reversed {
		slices.Reverse(rows)
	}
	return rows
}

func (m *model) drawJobs(c canvas, id string, scroll int) {
	rows := m.jobs(id)
	if len(rows) == 0 {
		c.text(0, 0, faint, "No processes are known on these GPUs.")
		return
	}
	columns := make([]column[*job], len(jobColumns))
	for i := range columns {
		// On a narrow screen the model has no column, and stands for its process.
		columns[i] = jobColumns[i].column
		if columns[i].title == "PROCESS" && c.w < 100 {
			columns[i].text = func(j *job) string { return cmp.Or(j.Model, j.Title, unit.Dash) }
		}
	}
	columns[0].width = m.nameWidth() + 1
	t, mark := fit(columns, c.w), "▾"
	if m.reversed {
		mark = "▴"
	}
	t.heading(c, jobColumns[m.order].title, mark)
	c = c.below(1)
	from, to := window(c, len(rows), 1, scroll+(c.h-1)/2)
	for i := from; i < to; i++ {
		t.row(c, i-from, rows[i])
	}
}
