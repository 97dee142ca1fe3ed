package top

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// jsonVersion changes only when a key goes or changes its meaning.
const jsonVersion = 1

// JSON writes a line for each collection of each host, until the feed or ctx ends or out is closed.
// With once it writes one for each host: the present, or the end of a file.
func JSON(ctx context.Context, source feed.Feed, options Options, out io.Writer, once bool) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	if !once {
		options.describe(source)
		options.History = 0
		m := newModel(options, nil)
		return quiet(settled(ctx, source, options, func(s *live.Snapshot) error {
			m.update(s)
			if h := m.hosts[s.Host]; len(h.now.GPUs) > 0 {
				m.tick(time.Now())
				return encoder.Encode(m.encode(h))
			}
			return nil
		}))
	}
	m, err := present(ctx, source, options)
	if m == nil {
		return err
	}
	for _, h := range m.hostsByName() {
		err := encoder.Encode(m.encode(h))
		if err != nil {
			return quiet(err)
		}
	}
	return nil
}

// number is null where it was not measured.
type number opt.Float

// MarshalJSON implements json.Marshaler.
func (n number) MarshalJSON() ([]byte, error) {
	if !n.OK || math.IsNaN(n.Value) || math.IsInf(n.Value, 0) {
		return []byte("null"), nil
	}
	return json.Marshal(math.Round(n.Value*1e4) / 1e4)
}

// known is null for what is not known.
func known[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}

// listOf is never null.
func listOf[T, J any](items []T, encode func(*T) J) []J {
	list := make([]J, len(items))
	for i := range items {
		list[i] = encode(&items[i])
	}
	return list
}

func (m *model) encode(h *hostView) snapshotJSON {
	s := h.now
	return snapshotJSON{
		Version: jsonVersion, Host: s.Host, Time: s.At.UTC(), Simulated: s.Simulated(), Stale: h.silence > 0, FromService: s.Supplemented,
		GPUs:      listOf(s.GPUs, func(g *live.GPU) gpuJSON { return encodeGPU(g, s) }),
		Processes: listOf(s.Processes, func(p *live.Process) processJSON { return m.encodeProcess(p, h) }),
		Engines:   listOf(s.Engines, encodeEngine),
		Jobs:      listOf(h.jobsNow(), func(j **live.Job) jobJSON { return encodeJob(*j, s.Host) }),
		Findings: listOf(h.findings(), func(f *finding) findingJSON {
			return findingJSON{Kind: f.kind, GPU: known(f.gpu), PID: known(f.pid), Since: f.since.UTC(), Text: f.text, Advice: f.advice}
		}),
	}
}

func encodeGPU(g *live.GPU, s *live.Snapshot) gpuJSON {
	field := func(f gpu.Field) number { return number(g.Get(f)) }
	j := gpuJSON{
		ID: g.ID, Name: g.Name(), Parent: known(g.Parent), Model: known(g.Model), Stale: s.At.Sub(g.At) > live.LateAfter,
		Class: g.Class.String(), Bottleneck: known(g.Bottleneck), Health: known(g.Health.Level),
		Utilization: number(g.Busy()), RealUtilization: number(g.Score), FLOPUtilization: number(g.FLOPUtilization),
		SM: field(gpu.SM), Tensor: field(gpu.Tensor), DRAM: field(gpu.DRAM),
		MemoryUsed: field(gpu.MemoryUsed), MemoryTotal: field(gpu.MemoryLimit),
		Power: field(gpu.Power), PowerLimit: field(gpu.PowerLimit), Temperature: field(gpu.Temperature),
		PCIeReceive: field(gpu.PCIeReceive), PCIeTransmit: field(gpu.PCIeTransmit), NVLink: number(g.NVLink()),
		Holders: listOf(g.Holders, encodeHolder),
	}
	if g.Index >= 0 {
		j.Index = &g.Index
	}
	if g.Health.Level != "ok" {
		j.HealthReason = known(g.Health.Reason)
	}
	return j
}

func encodeHolder(h *gpu.Holder) holderJSON {
	return holderJSON{
		Scheduler: known(h.Scheduler), Job: known(h.Job), JobName: known(h.JobName), User: known(h.User), Account: known(h.Account),
		Namespace: known(h.Namespace), Pod: known(h.PodName), PodUID: known(h.PodUID),
		ArrayJob: known(h.ArrayJob), ArrayTask: known(h.ArrayTask),
	}
}

func (m *model) encodeProcess(p *live.Process, h *hostView) processJSON {
	d := m.options.details(p)
	j := processJSON{
		PID: p.PID, Parent: known(d.Parent), Title: known(p.Title), User: known(p.User), Job: known(p.Job), Step: known(p.Step),
		PodUID: known(p.PodUID), Engine: known(p.Engine), Model: known(p.Model),
		Command: known(d.Command), Directory: known(d.Directory), Notebook: known(d.Notebook), Started: known(p.Started.UTC()),
		CPU: number(p.CPU), Memory: number(p.Memory),
		DiskRead: number(p.Disk[0]), DiskWrite: number(p.Disk[1]), IORead: number(p.IO[0]), IOWrite: number(p.IO[1]),
		DiskReadTotal: number(p.DiskTotal[0]), DiskWriteTotal: number(p.DiskTotal[1]),
		IOReadTotal: number(p.IOTotal[0]), IOWriteTotal: number(p.IOTotal[1]),
		GPUs: listOf(p.Uses, func(u *live.Use) useJSON {
			return useJSON{
				ID: u.GPU, Memory: number(u.Memory), Utilization: number(u.Utilization),
				PCIeReceive: number(u.PCIe[0]), PCIeTransmit: number(u.PCIe[1]), PCIeEstimated: u.Estimated,
			}
		}),
	}
	if rank, err := strconv.Atoi(p.Rank); err == nil {
		j.Rank = &rank
	}
	if len(p.Uses) == 0 {
		j.WorkerOf = known(m.options.ownerOf(p, h.now))
	}
	return j
}

func encodeEngine(e *live.Engine) engineJSON {
	return engineJSON{
		Engine: known(e.Name), Model: known(e.Model), Address: e.Address, State: e.State, PID: known(e.PID),
		OutputRate: number(e.OutputRate), Running: number(e.Running), Waiting: number(e.Waiting),
		KVCache: number(e.KVCache), FirstToken: number(e.FirstToken),
	}
}
