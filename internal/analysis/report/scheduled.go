package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// JobKind is what an id has turned out to name.
type JobKind string

// The kinds of jobs.
const (
	KindJob      JobKind = "job"
	KindArray    JobKind = "array"
	KindPod      JobKind = "pod"
	KindWorkload JobKind = "workload"
)

// IsGroup reports whether the kind has tasks or pods as its members.
func (k JobKind) IsGroup() bool { return k == KindArray || k == KindWorkload }

// JobState says whether a job still holds GPUs.
type JobState string

// The states. That of a job whose hosts have fallen silent is unknown.
const (
	StateRunning JobState = "running"
	StateEnded   JobState = "ended"
	StateUnknown JobState = "unknown"
)

// The kinds of notes on a job that was looked up by its id.
const (
	NoteReusedID   NoteKind = "reused_id"
	NotePartOfJob  NoteKind = "part_of_job"
	NoteResolution NoteKind = "resolution"
	NoteNotJudged  NoteKind = "not_judged"
)

// Scheduled is what a report has besides if its job was looked up in a cluster's data.
type Scheduled struct {
	Allocation *Allocation `json:"allocation,omitempty"`
	Hosts      []Labelled  `json:"hosts,omitempty"`
	// Members are the tasks of an array or the pods of a workload, those with the most idle GPU-hours first.
	Members []Labelled `json:"members,omitempty"`
}

// Allocation is all that an id names. Of an array or a workload, the rest of the report may describe only some members.
type Allocation struct {
	Kind JobKind `json:"kind"`
	// State is empty if the time that was asked about ends before the job does.
	State     JobState `json:"state,omitempty"`
	Partition string   `json:"partition,omitempty"`
	// Ledger is whose record its hours are: "collector" or "slurm". ExitState and ExitCode are SLURM's.
	Ledger    string `json:"ledger,omitempty"`
	ExitState string `json:"exit_state,omitempty"`
	ExitCode  string `json:"exit_code,omitempty"`
	// NextTime has what the next such job should ask for.
	NextTime []string `json:"next_time,omitempty"`
	// From and To are its first and last sample, or SLURM's times.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Labelled has its name, and what a scheduler would bill.
	Labelled
}

// The keys of what an allocation has asked for and used, beside its GPUs.
const (
	KeyCPUCores      = "cpu_cores"
	KeyAllocatedCPUs = "allocated_cpus"
	KeyPeakRAM       = "peak_ram_bytes"
	KeyAllocatedRAM  = "allocated_ram_bytes"
	KeyElapsed       = "elapsed_seconds"
	KeyTimeLimit     = "time_limit_seconds"
	KeyWait          = "wait_seconds"
)

// Empty returns a report without any values.
func Empty(source string) *Report { return &Report{Format: format, Version: version, Source: source} }

// Put sets a value with its marks, or says why it is absent.
func (l *Labelled) Put(key string, v timerange.Measure, reason string) {
	l.put(&l.Figures, key, v, reason)
}

// MarkEstimated marks those of the keys that have a value.
func (l *Labelled) MarkEstimated(keys ...string) { l.markEstimated(l.Figures, keys...) }

// The keys of each GPU's memory.
const (
	GPUPeakKey  = "peak_vram_bytes"
	GPULimitKey = "vram_limit_bytes"
)

// addMemory gives each GPU the most memory that the job has held on it, and its size.
func (s *target) addMemory(r *Report, run timerange.Window) {
	for i, device := range s.gpus {
		g := &r.GPUs[i]
		own := s.ofGPU(device, schema.ProcessGPUMemoryUsage, schema.ProcessGPUMemoryPeak).Where(s.owns)
		peak, held := own.Peak(), own.Where(func(s *timerange.Series) bool { return s.Metric == schema.ProcessGPUMemoryUsage })
		if len(held) > 1 {
			for _, bin := range run.Bins(120) {
				peak = peak.Max(held.Rate(bin).Float)
			}
		}
		// A log, or a driver that lists no processes, has only what is in use on the whole GPU.
		whole := s.ofGPU(device, schema.HWGPUMemoryUsage).Peak()
		isWhole := len(s.ofGPU(device, schema.ProcessGPUMemoryUsage)) == 0 && !peak.OK && whole.AtLeast(littleMemory)
		if isWhole {
			peak = whole
		}
		g.put(&g.Figures, GPUPeakKey, timerange.Measure{Float: peak, Coverage: timerange.Whole}, "no process of the job was seen on it")
		if isWhole {
			g.markEstimated(g.Figures, GPUPeakKey)
		}
		g.Figures.set(GPULimitKey, s.ofGPU(device, schema.HWGPUMemoryLimit).Peak())
	}
}

// PeakVRAM returns the most memory that the run has held on one GPU, and that GPU's size. A peak may lie in a gap, so it is
// partial if the time is. Reports before version 3 have only the peaks of single processes.
func (r *Report) PeakVRAM() (peak, limit opt.Float, marks []string) {
	for _, p := range r.Processes {
		peak = peak.Max(opt.Some(p.Peak))
	}
	for _, g := range r.GPUs {
		if own := g.Figures.Get(GPUPeakKey); own.AtLeast(peak.Value) {
			peak, limit, marks = own, g.Figures.Get(GPULimitKey), g.Of(GPUPeakKey)
		}
	}
	if slices.Contains(r.Partial, "gpu_seconds") {
		marks = union([]string{MarkPartial}, marks)
	}
	return peak, limit, marks
}

// AddHosts sums up the GPUs of each host.
func (r *Report) AddHosts() {
	for rest := r.GPUs; len(rest) > 0; {
		n := slices.IndexFunc(rest, func(g GPU) bool { return g.Host != rest[0].Host })
		if n < 0 {
			n = len(rest)
		}
		r.Hosts, rest = append(r.Hosts, hostRow(rest[:n])), rest[n:]
	}
}

func hostRow(gpus []GPU) Labelled {
	row := Labelled{Name: gpus[0].Host}
	row.Figures.set("gpus", opt.Some(float64(len(gpus))))
	for _, key := range []string{"avg_gpu_utilization", "avg_real_utilization", "avg_watts", "joules", GPUPeakKey} {
		all := timerange.Measure{Coverage: timerange.Whole}
		var known, highest opt.Float
		var reason string
		for _, g := range gpus {
			v, share := g.Figures.Get(key), g.Coverage.Get(key).Or(opt.Some(1))
			all.Float, highest, reason = all.Float.Sum(v), highest.Max(v), cmp.Or(reason, g.Absent[key])
			all.Coverage = all.And(timerange.Coverage{Share: share.Value, Partial: slices.Contains(g.Partial, key) || (!v.OK && key != GPUPeakKey)})
			known = known.Sum(opt.Flag(v.OK))
		}
		switch key {
		case GPUPeakKey:
			all.Float = highest
		case "joules":
		default:
			all.Float = all.Float.Over(known)
		}
		row.Put(key, all, reason)
		if slices.ContainsFunc(gpus, func(g GPU) bool { return slices.Contains(g.Estimated, key) }) {
			row.MarkEstimated(key)
		}
	}
	return row
}

// partNotes say that a time range begins or ends while the job runs, as far as the data reaches past it.
func (s *target) partNotes(asked timerange.Window, given *Options) (notes []Note) {
	held := slices.Concat(s.allocations, s.ofEachGPU(func(g *timerange.Series) timerange.Set {
		return s.ofGPU(g, presence...).In(s.run).Where(s.owns).Where(isScheduled)
	}))
	span, slack := held.Span(), max(held.Step()/2, 1)
	if s.several || len(held) == 0 {
		return nil
	}
	start, end := "the watch did", "the watch"
	if !given.From.IsZero() && timerange.Seconds(given.From) >= asked.From-slack {
		start = "--from"
	}
	if !given.To.IsZero() && timerange.Seconds(given.To) <= asked.To+slack {
		end = "--to"
	}
	if span.From < asked.From-slack {
		notes = append(notes, PartNote("began before "+start))
	}
	if span.To > asked.To+slack {
		notes = append(notes, PartNote("goes on after "+end))
	}
	return notes
}

// PartNote completes "The job …".
func PartNote(how string) Note {
	return Note{Kind: NotePartOfJob, Text: "The job " + how + ", so these values are of a part of it. `gpuproc job ID` finds all of a job."}
}
