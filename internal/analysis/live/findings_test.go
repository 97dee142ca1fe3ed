package live

import (
	"fmt"
	"maps"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

const gib = 1 << 30

// load is what a GPU with one process does.
type load struct{ busy, sm, tensor, dram, nvlink float64 }

var (
	resting      = load{}
	training     = load{busy: 0.98, sm: 0.8, tensor: 0.5, dram: 0.4}
	waiting      = load{busy: 1, sm: 0.15}
	smallKernels = load{busy: 0.93, sm: 0.2, dram: 0.05}
	allReducing  = load{busy: 1, sm: 0.15, nvlink: 100e9}
)

// on returns the values of a GPU and of its process, whose PID is 100 more than the index.
func (l load) on(index int, gibibytes float64, attributes string) map[string]float64 {
	card := fmt.Sprintf(" hw.id=GPU-%d gpu.index=%d", index, index)
	process := fmt.Sprintf(" process.pid=%d %s", 100+index, attributes)
	return map[string]float64{
		"hw.gpu.utilization hw.gpu.task=general" + card: l.busy, "gpu.nvlink.throughput" + card: l.nvlink,
		"gpu.activity gpu.unit=sm" + card: l.sm, "gpu.activity gpu.unit=tensor" + card: l.tensor, "gpu.activity gpu.unit=dram" + card: l.dram,
		"hw.gpu.memory.limit" + card: 80 * gib, "hw.gpu.memory.usage" + card: gibibytes * gib, "process.memory.usage" + process: gib,
		"process.gpu.memory.usage" + card + process: gibibytes * gib, "process.gpu.utilization" + card + process: l.busy,
	}
}

func both(a, b map[string]float64) map[string]float64 {
	maps.Copy(a, b)
	return a
}

// watch applies a collection every 10 s, but for those that are nil. It returns the last snapshot and every kind that was found.
func watch(s *State, seconds float64, at func(second float64) map[string]float64) (last *Snapshot, ever map[FindingKind]bool) {
	ever = map[FindingKind]bool{}
	for second := 0.0; second <= seconds; second += 10 {
		if values := at(second); values != nil {
			last = apply(s, "h", second, values)
			for _, f := range last.Findings {
				ever[f.Kind] = true
			}
		}
	}
	return last, ever
}

func after[T any](second, change float64, before, later T) T {
	if second < change {
		return before
	}
	return later
}

func TestFindings(t *testing.T) {
	const script, rank = "process.title=train.py", "process.title=train.py process.rank="
	for name, c := range map[string]struct {
		at      func(second float64) map[string]float64
		seconds float64
		want    Finding
		since   float64
	}{
		"an idle notebook": {
			at: func(s float64) map[string]float64 {
				return after(s, 60, training, resting).on(0, 20, "process.title=ipykernel")
			},
			seconds: 400, since: 60, want: Finding{Kind: IdleMemory, Text: `^ipykernel \(PID 100\) holds 20.0G on GPU 0`},
		},
		"a leak": {
			at:      func(s float64) map[string]float64 { return training.on(0, 20+s/60, script) },
			seconds: 600, since: 420, want: Finding{Kind: GrowingMemory, Text: `grows by 1.0G a minute.*full in about 50m\.`},
		},
		"a slow leak in steps": {
			at:      func(s float64) map[string]float64 { return training.on(0, 20+math.Floor(s/150)/4, script) },
			seconds: 2000, since: 60, want: Finding{Kind: GrowingMemory, Text: `grows by 102M a minute`},
		},
		"a rank that has stopped": {
			at: func(s float64) map[string]float64 {
				return both(after(s, 60, training, waiting).on(0, 20, rank+"0"), after(s, 60, training, resting).on(1, 20, rank+"1"))
			},
			seconds: 90, since: 60, want: Finding{Kind: WaitsForPeers, Text: `GPU 1 does not wait, but may be of another run`, Advice: "--pid 100"},
		},
		"rank 0, with its peers elsewhere": {
			at:      func(float64) map[string]float64 { return waiting.on(0, 20, rank+"0") },
			seconds: 20, want: Finding{Kind: WaitsForPeers, Text: `^Rank 0.*waits for its peers\.$`, Advice: "--pid 100"},
		},
		"a hang from before the data, with peers elsewhere": {
			at:      func(float64) map[string]float64 { return waiting.on(0, 20, rank+"9") },
			seconds: 20, want: Finding{Kind: WaitsForPeers, Text: `^Rank 9.*waits for its peers\.$`, Advice: "--pid 100"},
		},
		"a worker whose server has exited": {
			at: func(s float64) map[string]float64 {
				values := resting.on(0, 70, "inference.engine=vllm inference.server.pid=7")
				return both(values, map[string]float64{"process.memory.usage process.pid=7": after[float64](s, 30, gib, ended)})
			},
			seconds: 50, since: 30, want: Finding{Kind: Orphan, Text: `holds 70.0G on GPU 0 and does no work`, Advice: "kill 100"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			last, ever := watch(NewState(), c.seconds, c.at)
			require.Len(t, last.Findings, 1)
			f := last.FindingsOn("GPU-0")[0]
			assert.Equal(t, map[FindingKind]bool{c.want.Kind: true}, ever)
			assert.Regexp(t, c.want.Text, f.Text)
			assert.Contains(t, f.Advice, c.want.Advice)
			assert.Equal(t, reader.Time(origin+c.since), f.Since)
			assert.Equal(t, 100, f.PID)
			assert.Empty(t, last.Only(gpu.Selection{"5"}).Findings)
		})
	}
}

func TestWhatOnlyLooksLikeAFindingIsNone(t *testing.T) {
	const script, rank = "process.title=train.py", "process.title=train.py process.rank="
	for name, at := range map[string]func(s float64) map[string]float64{
		"an idle engine": func(float64) map[string]float64 {
			return resting.on(0, 70, "inference.engine=vllm inference.server.pid=7")
		},
		"an idle web server": func(float64) map[string]float64 { return resting.on(0, 70, "process.title=uvicorn") },
		"a bare context":     func(float64) map[string]float64 { return resting.on(0, 0.5, script) },
		"a kernel every four minutes": func(s float64) map[string]float64 {
			return after(math.Mod(s, 240), 10, training, resting).on(0, 20, script)
		},
		"idle on both sides of each gap": func(s float64) map[string]float64 {
			return after(math.Mod(s, 400), 200, resting.on(0, 20, script), nil)
		},
		"no utilization is measured": func(float64) map[string]float64 {
			return map[string]float64{"hw.power" + card: 1, "process.gpu.memory.usage process.pid=1" + card: 20 * gib}
		},
		"a warm-up":              func(s float64) map[string]float64 { return training.on(0, 10+min(s, 180)/4, script) },
		"a pool that levels off": func(s float64) map[string]float64 { return training.on(0, 70-60*math.Exp(-s/200), script) },
		"a model that loads":     func(s float64) map[string]float64 { return load{busy: 0.02}.on(0, 1+min(s, 900)/15, script) },
		"memory that is freed":   func(s float64) map[string]float64 { return training.on(0, 20+math.Mod(s, 120)/4, script) },
		"small kernels":          func(float64) map[string]float64 { return smallKernels.on(0, 20, rank+"1") },
		"a long all-reduce":      func(s float64) map[string]float64 { return after(s, 60, training, allReducing).on(0, 20, rank+"1") },
		"a process on its own":   func(s float64) map[string]float64 { return after(s, 60, training, waiting).on(0, 20, script) },
		"short waits": func(s float64) map[string]float64 {
			return after(math.Mod(s, 60), 40, training, waiting).on(0, 20, rank+"1")
		},
	} {
		_, ever := watch(NewState(), 2400, at)
		assert.Empty(t, ever, name)
	}
}

func TestAnOrphanThatStillWorksIsLeftAlone(t *testing.T) {
	for seconds, want := range map[float64]int{60: 0, 90: 1} {
		s := NewState()
		s.Orphaned = func(*Process) bool { return true }
		last, _ := watch(s, seconds, func(s float64) map[string]float64 { return after(s, 60, training, resting).on(0, 20, "") })
		assert.Len(t, last.Findings, want)
	}
}

func TestOnlyARankOfTheSameRunIsBlamed(t *testing.T) {
	const rank = "process.title=train.py process.rank="
	for other, want := range map[string]string{
		"a": `GPU 1 does not wait\. .*--pid 101`, "b": `for its peers\. A checkpoint .*--pid 100`, "": `may be of another run\. .*--pid 100`,
	} {
		s := NewState()
		s.Run = func(p *Process) string { return map[int]string{100: "a", 101: other}[p.PID] }
		last, _ := watch(s, 30, func(float64) map[string]float64 {
			return both(waiting.on(0, 20, rank+"0"), training.on(1, 20, rank+"1"))
		})
		require.Len(t, last.Findings, 1)
		assert.Regexp(t, want, last.Findings[0].Text+" "+last.Findings[0].Advice)
	}
}
