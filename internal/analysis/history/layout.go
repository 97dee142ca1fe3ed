package history

import (
	"slices"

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
	Dictionaries: map[string][]string{"class": classNames, "bottleneck": bottleneckNames},
}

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
	name  string
	value func(*T) opt.Float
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

var gpuColumns = []column[live.GPU]{
	{"util_pct", func(g *live.GPU) opt.Float { return percent(g.Busy()) }},
	{"real_util_pct", func(g *live.GPU) opt.Float { return percent(g.Score) }},
	{"class", func(g *live.GPU) opt.Float { return wordIn(classNames, g.Class.String()) }},
	{"vram_mib", func(g *live.GPU) opt.Float { return mib(g.Get(gpu.MemoryUsed)) }},
	{"vram_total_mib", func(g *live.GPU) opt.Float { return mib(g.Get(gpu.MemoryLimit)) }},
	{"pcie_rx_kib_s", func(g *live.GPU) opt.Float { return kib(g.Get(gpu.PCIeReceive)) }},
	{"pcie_tx_kib_s", func(g *live.GPU) opt.Float { return kib(g.Get(gpu.PCIeTransmit)) }},
	{"power_w", func(g *live.GPU) opt.Float { return g.Get(gpu.Power) }},
	{"temp_c", func(g *live.GPU) opt.Float { return g.Get(gpu.Temperature) }},
	{"bottleneck", func(g *live.GPU) opt.Float { return wordIn(bottleneckNames, g.Bottleneck) }},
}

var processColumns = []column[live.Process]{
	{"cpu_pct", func(p *live.Process) opt.Float { return percent(p.CPU) }},
	{"ram_mib", func(p *live.Process) opt.Float { return mib(p.Memory) }},
	{"disk_read_kib_s", func(p *live.Process) opt.Float { return kib(p.Disk[0]) }},
	{"disk_write_kib_s", func(p *live.Process) opt.Float { return kib(p.Disk[1]) }},
	{"io_read_kib_s", func(p *live.Process) opt.Float { return kib(p.IO[0]) }},
	{"io_write_kib_s", func(p *live.Process) opt.Float { return kib(p.IO[1]) }},
}

// use is a process on the GPU with an entity's id.
type use struct {
	*live.Use
	gpu int
}

var useColumns = []column[use]{
	{"gpu", func(u *use) opt.Float { return opt.Some(float64(u.gpu)) }},
	{"vram_mib", func(u *use) opt.Float { return mib(u.Memory) }},
	{"util_pct", func(u *use) opt.Float { return percent(u.Utilization) }},
}

var nameColumns = []column[float64]{
	{"cpu_pct", func(share *float64) opt.Float { return percent(opt.Some(*share)) }},
}

var engineColumns = []column[live.Engine]{
	{"output_tokens_s", func(e *live.Engine) opt.Float { return e.OutputRate }},
	{"running", func(e *live.Engine) opt.Float { return e.Running }},
	{"waiting", func(e *live.Engine) opt.Float { return e.Waiting }},
	{"kv_cache_pct", func(e *live.Engine) opt.Float { return percent(e.KVCache) }},
	{"first_token_ms", func(e *live.Engine) opt.Float { return e.FirstToken.Times(1000) }},
}

var systemColumns = []column[live.System]{
	{"cpu_pct", func(s *live.System) opt.Float { return percent(s.CPU) }},
	{"ram_mib", func(s *live.System) opt.Float { return mib(s.MemoryUsed) }},
	{"net_rx_kib_s", func(s *live.System) opt.Float { return kib(s.Network[0]) }},
	{"net_tx_kib_s", func(s *live.System) opt.Float { return kib(s.Network[1]) }},
	{"disk_read_kib_s", func(s *live.System) opt.Float { return kib(s.Disk[0]) }},
	{"disk_write_kib_s", func(s *live.System) opt.Float { return kib(s.Disk[1]) }},
}
