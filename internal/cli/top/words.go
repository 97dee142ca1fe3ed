package top

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func classStyle(c classify.Class) style {
	switch c.Bottleneck() {
	case "compute":
		return green
	case "memory":
		return cyan
	case "io":
		return magenta
	case "mixed":
		return yellow
	default:
		return faint
	}
}

func classOf(g *live.GPU, s *live.Snapshot) (style, string) {
	switch lag := s.At.Sub(g.At); {
	case lag > live.LateAfter:
		return alarm, "STALE " + lag.Round(time.Second).String()
	case g.Partitioned && g.Class == classify.Unknown:
		return faint, "in MIG mode"
	case g.Bottleneck == classify.MemoryBound.Bottleneck() && g.Class.Bottleneck() != g.Bottleneck:
		return classStyle(classify.MemoryBound), "memory-bound compute"
	default:
		return classStyle(g.Class), g.Class.Label()
	}
}

func healthOf(g *live.GPU) (s style, level, reason string) {
	level, reason = strings.ToUpper(g.Health.Level), strings.ReplaceAll(g.Health.Reason, "_", " ")
	switch g.Health.Level {
	case "":
		return faint, unit.Dash, ""
	case "ok":
		return green, level, ""
	case "crit":
		return alarm, level, reason
	default:
		return brightRed, level, reason
	}
}

// modelOf drops the words that every GPU of the host has. The header says if they are simulated.
func modelOf(g *live.GPU) string {
	if _, profile, ok := strings.Cut(g.Model, " MIG "); ok {
		return profile
	}
	return strings.TrimPrefix(strings.TrimPrefix(g.Model, "Simulated "), "NVIDIA ")
}

func memoryOf(g *live.GPU) string {
	gib := func(f gpu.Field) opt.Float { return g.Get(f).Times(1.0 / (1 << 30)) }
	if !g.Get(gpu.MemoryLimit).OK {
		return unit.Number(gib(gpu.MemoryUsed), 1, "G")
	}
	return unit.Number(gib(gpu.MemoryUsed), 1, "") + "/" + unit.Number(gib(gpu.MemoryLimit), 0, "G")
}

func energyOf(g *live.GPU) string {
	energy := unit.Number(g.Get(gpu.Energy).Times(1/3.6e6), 2, "kWh")
	if g.EnergyEstimated {
		return "~" + energy
	}
	return energy
}

func flopOf(g *live.GPU) string {
	if !g.FLOPUtilization.OK {
		return unit.Dash
	}
	return "~" + unit.Percent(g.FLOPUtilization)
}

func megahertz(v opt.Float) string { return unit.Number(v.Times(1e-6), 0, "MHz") }

// usersOf returns a GPU's processes, the largest first.
func usersOf(g *live.GPU, s *live.Snapshot) (users []*live.Process) {
	for i := range s.Processes {
		if s.Processes[i].On(g.ID) != nil {
			users = append(users, &s.Processes[i])
		}
	}
	slices.SortStableFunc(users, func(a, b *live.Process) int { return cmp.Compare(b.On(g.ID).Memory.Value, a.On(g.ID).Memory.Value) })
	return users
}

// holdersOf names who holds a GPU: its jobs and pods, else the users of its processes.
func holdersOf(g *live.GPU, users []*live.Process) string {
	if len(g.Holders) > 0 {
		return g.HeldBy()
	}
	var names []string
	for _, p := range users {
		if p.User != "" && !slices.Contains(names, p.User) {
			names = append(names, p.User)
		}
	}
	return strings.Join(names, ", ")
}

// summaryOf says in one line who holds a GPU and what runs there.
func (m *model) summaryOf(g *live.GPU) string {
	users := usersOf(g, m.now)
	var titles []string
	for _, p := range users {
		if title := cmp.Or(p.Model, m.rankedName(p)); title != "" && !slices.Contains(titles, title) {
			titles = append(titles, title)
		}
	}
	return join(holdersOf(g, users), strings.Join(titles, ", "))
}

func (m *model) rankedName(p *live.Process) string {
	return strings.TrimSpace(nameOf(p, m.options.details(p)) + " " + rankOf(p))
}

// enginesOf says how the engines on a GPU are doing.
func enginesOf(g *live.GPU, s *live.Snapshot) string {
	var parts []string
	for _, e := range s.EnginesOn(g.ID) {
		if e.State != "up" {
			parts = append(parts, e.Name+" "+strings.ReplaceAll(e.State, "_", " "))
			continue
		}
		parts = append(parts, unit.Number(e.OutputRate, 0, "")+" tok/s  queue "+unit.Number(e.Waiting, 0, "")+
			"  KV "+unit.Percent(e.KVCache)+"  TTFT "+unit.Seconds(e.FirstToken))
	}
	return join(parts...)
}

func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), " · ")
}
