package history

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// A frame is one collection as JSON: a time in milliseconds, and tables whose
// rows start with a subject's id. null was not measured. The layout is stored in
// users' files, so a row may only grow at its end. web/protocol.d.ts names the cells.
type frame struct {
	T         int64        `json:"t"`
	GPUs      [][]*float64 `json:"g"`
	Processes [][]*float64 `json:"p"`
	Uses      [][]*float64 `json:"u"`
	Names     [][]*float64 `json:"n"`
	Engines   [][]*float64 `json:"e"`
	System    [][]*float64 `json:"s"`
}

// Subject is something that frames have rows of.
type Subject struct {
	ID   int    `json:"id"`
	Kind string `json:"kind"`
	// Ordinal counts the subjects of its kind, and chooses its colour.
	Ordinal int `json:"ordinal"`
	// Key tells it from others of its kind.
	Key   string `json:"key"`
	Label string `json:"label"`
	Model string `json:"model,omitempty"`
	// Holder is a GPU's jobs and pods, or a process's.
	Holder string `json:"holder,omitempty"`
	Health string `json:"health,omitempty"`
	User   string `json:"user,omitempty"`
	PID    int    `json:"pid,omitempty"`
	// ServerPID links an engine to its processes.
	ServerPID int   `json:"serverPid,omitempty"`
	Started   int64 `json:"started,omitempty"`
}

// table writes rows without the encoder's reflection, five times a second.
type table struct{ out []byte }

func (t *table) begin(name string) { t.out = append(append(append(t.out, `,"`...), name...), `":[`...) }
func (t *table) end()              { t.out = append(t.out, ']') }

// row leaves out a subject for which there was no room.
func (t *table) row(id int, cells ...opt.Float) {
	if id < 0 {
		return
	}
	if t.out[len(t.out)-1] == ']' {
		t.out = append(t.out, ',')
	}
	t.out = strconv.AppendInt(append(t.out, '['), int64(id), 10)
	for _, c := range cells {
		switch t.out = append(t.out, ','); {
		case !c.OK || !(math.Abs(c.Value) < 1e15):
			t.out = append(t.out, "null"...)
		case c.Value >= 1000:
			t.out = strconv.AppendInt(t.out, int64(math.Round(c.Value)), 10)
		default:
			t.out = strconv.AppendFloat(t.out, math.Round(c.Value*100)/100, 'f', -1, 64)
		}
	}
	t.end()
}

func percent(v opt.Float) opt.Float { return v.Times(100) }
func kib(v opt.Float) opt.Float     { return v.Times(1.0 / (1 << 10)) }
func mib(v opt.Float) opt.Float     { return v.Times(1.0 / (1 << 20)) }

// encode writes a snapshot as a frame.
func (h *History) encode(s *live.Snapshot) []byte {
	t := table{strconv.AppendInt(append(h.scratch[:0], `{"t":`...), s.At.UnixMilli(), 10)}
	gpus, processes := make(map[string]int, len(s.GPUs)), make([]int, len(s.Processes))
	t.begin("g")
	for i := range s.GPUs {
		g := &s.GPUs[i]
		if id := h.identify(gpuSubject(g)); g.Fresh && id >= 0 {
			gpus[g.ID] = id
			t.row(id, percent(g.Busy()), percent(g.Score), opt.Some(float64(g.Class)), mib(g.Get(gpu.MemoryUsed)), mib(g.Get(gpu.MemoryLimit)),
				kib(g.Get(gpu.PCIeReceive)), kib(g.Get(gpu.PCIeTransmit)), g.Get(gpu.Power), g.Get(gpu.Temperature))
		}
	}
	t.end()
	t.begin("p")
	for i := range s.Processes {
		p := &s.Processes[i]
		processes[i] = h.identify(processSubject(p))
		t.row(processes[i], percent(p.CPU), mib(p.Memory), kib(p.Disk[0]), kib(p.Disk[1]), kib(p.IO[0]), kib(p.IO[1]))
	}
	t.end()
	t.begin("u")
	for i := range s.Processes {
		for _, use := range s.Processes[i].Uses {
			if id, ok := gpus[use.GPU]; ok {
				t.row(processes[i], opt.Some(float64(id)), mib(use.Memory), percent(use.Utilization))
			}
		}
	}
	t.end()
	t.begin("n")
	for _, name := range slices.Sorted(maps.Keys(s.System.Groups)) {
		t.row(h.identify(Subject{Kind: "name", Key: name, Label: name}), percent(opt.Some(s.System.Groups[name])))
	}
	t.end()
	t.begin("e")
	for i := range s.Engines {
		e := &s.Engines[i]
		t.row(h.identify(Subject{Kind: "engine", Key: e.Address + " " + e.Model, Label: e.Name, Model: e.Model, ServerPID: e.PID, Health: e.State}),
			e.OutputRate, e.Running, e.Waiting, percent(e.KVCache), e.FirstToken.Times(1000))
	}
	t.end()
	t.begin("s")
	sys := &s.System
	t.row(0, percent(sys.CPU), mib(sys.MemoryUsed), kib(sys.Network[0]), kib(sys.Network[1]), kib(sys.Disk[0]), kib(sys.Disk[1]))
	t.end()
	t.out = append(t.out, '}')
	h.scratch = t.out
	return slices.Clone(h.scratch)
}

func gpuSubject(g *live.GPU) Subject {
	s := Subject{Kind: "gpu", Key: g.ID, Label: g.Name(), Model: g.Model, Holder: g.HeldBy()}
	if g.Health.Level != "ok" && g.Health.Level != "" {
		s.Health = g.Health.Level + ": " + g.Health.Reason
	}
	return s
}

func processSubject(p *live.Process) Subject {
	s := Subject{Kind: "process", Label: cmp.Or(p.Title, "unnamed"), Model: p.Model, User: p.User, PID: p.PID, ServerPID: p.ServerPID}
	if !p.Started.IsZero() {
		s.Started = p.Started.UnixMilli()
	}
	if s.Key = strconv.Itoa(p.PID) + "@" + strconv.FormatInt(s.Started, 10); p.Job != "" || p.PodUID != "" {
		s.Holder = gpu.Holder{Job: p.Job, PodUID: p.PodUID}.String()
	}
	return s
}
