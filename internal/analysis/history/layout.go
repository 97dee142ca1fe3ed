package history

import (
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// A frame's rows are arrays, which keeps 15 minutes of them small. Nothing reads
// a cell by its position: the file and the browser each get a Layout first.

// Layout says what the cells of rows mean.
type Layout struct {
	// Columns holds, for each table, the names of a row's cells after its first, which is an entity's id.
	Columns map[string][]string `json:"columns"`
	// Dictionaries holds, for a column of words, the words that its numbers stand for.
	Dictionaries map[string][]string `json:"dictionaries"`
	// Texts names the columns whose numbers are the ids of texts. 0 is the empty text.
	Texts []string `json:"texts"`
}

// The tables of a frame.
const (
	gpuTable     = "g"
	processTable = "p"
	useTable     = "u"
	nameTable    = "n"
	engineTable  = "e"
	systemTable  = "s"
)

var tableNames = []string{gpuTable, processTable, useTable, nameTable, engineTable, systemTable}

// CurrentLayout is that of the frames that are written today. web/protocol.d.ts has its names as types.
var CurrentLayout = Layout{
	Columns: map[string][]string{
		gpuTable: namesOf(gpuColumns), processTable: namesOf(processColumns), useTable: namesOf(useColumns),
		nameTable: namesOf(nameColumns), engineTable: namesOf(engineColumns), systemTable: namesOf(systemColumns),
	},
	Dictionaries: map[string][]string{"class": classNames, "bottleneck": bottleneckNames, "health": healthLevels},
	Texts:        slices.Concat(textsOf(gpuColumns), textsOf(processColumns), textsOf(engineColumns), textsOf(systemColumns)),
}

var healthLevels = []string{classify.LevelOK, classify.LevelHot, classify.LevelWarn, classify.LevelCrit}

var classNames, bottleneckNames = func() (classes, bottlenecks []string) {
	for c := range classify.NumClasses {
		classes = append(classes, c.String())
		if !slices.Contains(bottlenecks, c.Bottleneck()) {
			bottlenecks = append(bottlenecks, c.Bottleneck())
		}
	}
	return classes, bottlenecks
}()

// column is one cell of the rows of a T. Its name ends in its unit, and is also its name in the page's CSV.
type column[T any] struct {
	name string
	// One of value and text is set.
	value func(*T) opt.Float
	text  func(*T) string
}

func number[T any](name string, value func(*T) opt.Float) column[T] {
	return column[T]{name: name, value: value}
}
func words[T any](name string, text func(*T) string) column[T] {
	return column[T]{name: name, text: text}
}

func textsOf[T any](columns []column[T]) []string {
	return namesOf(slices.DeleteFunc(slices.Clone(columns), func(c column[T]) bool { return c.text == nil }))
}

func namesOf[T any](columns []column[T]) (names []string) {
	for _, c := range columns {
		names = append(names, c.name)
	}
	return names
}

func percent(v opt.Float) opt.Float { return v.Times(100) }
func kib(v opt.Float) opt.Float     { return v.Times(1.0 / (1 << 10)) }
func mib(v opt.Float) opt.Float     { return v.Times(1.0 / (1 << 20)) }

func wordIn(dictionary []string, word string) opt.Float {
	at := slices.Index(dictionary, word)
	return opt.Float{Value: float64(at), OK: at >= 0}
}

var gpuColumns = []column[gpuRow]{
	number("util_pct", func(g *gpuRow) opt.Float { return percent(g.Busy()) }),
	number("real_util_pct", func(g *gpuRow) opt.Float { return percent(g.Score) }),
	number("class", func(g *gpuRow) opt.Float { return wordIn(classNames, g.Class.String()) }),
	number("vram_mib", func(g *gpuRow) opt.Float { return mib(g.Get(gpu.MemoryUsed)) }),
	number("vram_total_mib", func(g *gpuRow) opt.Float { return mib(g.Get(gpu.MemoryLimit)) }),
	number("pcie_rx_kib_s", func(g *gpuRow) opt.Float { return kib(g.Get(gpu.PCIeReceive)) }),
	number("pcie_tx_kib_s", func(g *gpuRow) opt.Float { return kib(g.Get(gpu.PCIeTransmit)) }),
	number("power_w", func(g *gpuRow) opt.Float { return g.Get(gpu.Power) }),
	number("temp_c", func(g *gpuRow) opt.Float { return g.Get(gpu.Temperature) }),
	number("bottleneck", func(g *gpuRow) opt.Float { return wordIn(bottleneckNames, g.Bottleneck) }),
	number("flop_estimate_pct", func(g *gpuRow) opt.Float { return percent(g.FLOPUtilization) }),
	number("age_s", func(g *gpuRow) opt.Float { return opt.Some(g.age.Seconds()) }),
	words("holder", func(g *gpuRow) string { return g.HeldBy() }),
	number("health", func(g *gpuRow) opt.Float { return wordIn(healthLevels, g.Health.Level) }),
	words("health_reason", func(g *gpuRow) string { return g.reason() }),
	words("findings", func(g *gpuRow) string { return g.findings.labels }),
	words("advice", func(g *gpuRow) string { return g.findings.advice }),
	words("jobs", func(g *gpuRow) string { return g.jobs }),
	number("fan_pct", func(g *gpuRow) opt.Float { return percent(g.Get(gpu.FanSpeed)) }),
}

var processColumns = []column[live.Process]{
	number("cpu_pct", func(p *live.Process) opt.Float { return percent(p.CPU) }),
	number("ram_mib", func(p *live.Process) opt.Float { return mib(p.Memory) }),
	number("disk_read_kib_s", func(p *live.Process) opt.Float { return kib(p.Disk[0]) }),
	number("disk_write_kib_s", func(p *live.Process) opt.Float { return kib(p.Disk[1]) }),
	number("io_read_kib_s", func(p *live.Process) opt.Float { return kib(p.IO[0]) }),
	number("io_write_kib_s", func(p *live.Process) opt.Float { return kib(p.IO[1]) }),
	words("title", func(p *live.Process) string { return p.Title }),
}

// use is a process on the GPU with an entity's id.
type use struct {
	*live.Use
	gpu int
}

var useColumns = []column[use]{
	number("gpu", func(u *use) opt.Float { return opt.Some(float64(u.gpu)) }),
	number("vram_mib", func(u *use) opt.Float { return mib(u.Memory) }),
	number("util_pct", func(u *use) opt.Float { return percent(u.Utilization) }),
}

var nameColumns = []column[float64]{
	number("cpu_pct", func(share *float64) opt.Float { return percent(opt.Some(*share)) }),
}

var engineColumns = []column[live.Engine]{
	number("output_tokens_s", func(e *live.Engine) opt.Float { return e.OutputRate }),
	number("running", func(e *live.Engine) opt.Float { return e.Running }),
	number("waiting", func(e *live.Engine) opt.Float { return e.Waiting }),
	number("kv_cache_pct", func(e *live.Engine) opt.Float { return percent(e.KVCache) }),
	number("first_token_ms", func(e *live.Engine) opt.Float { return e.FirstToken.Times(1000) }),
	words("state", func(e *live.Engine) string { return e.State }),
}

// systemRow is the host, and what is wrong with it.
type systemRow struct {
	*live.System
	problems []string
}

var systemColumns = []column[systemRow]{
	number("cpu_pct", func(s *systemRow) opt.Float { return percent(s.CPU) }),
	number("ram_mib", func(s *systemRow) opt.Float { return mib(s.MemoryUsed) }),
	number("net_rx_kib_s", func(s *systemRow) opt.Float { return kib(s.Network[0]) }),
	number("net_tx_kib_s", func(s *systemRow) opt.Float { return kib(s.Network[1]) }),
	number("disk_read_kib_s", func(s *systemRow) opt.Float { return kib(s.Disk[0]) }),
	number("disk_write_kib_s", func(s *systemRow) opt.Float { return kib(s.Disk[1]) }),
	number("ram_total_mib", func(s *systemRow) opt.Float { return mib(s.MemoryTotal) }),
	words("problems", func(s *systemRow) string { return strings.Join(s.problems, "\n") }),
}
