package live

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/straggler"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// JobWindow is how far back Jobs looks.
const JobWindow = time.Hour

// Signal is one of the values by which a job's GPUs are compared.
type Signal int

// The signals. Transfers is a GPU's part of the bytes per second that its job reads and writes.
const (
	Utilization Signal = iota
	SMActivity
	TensorActivity
	DRAMActivity
	RealUtilization
	Power
	SMClock
	MemoryUsed
	Transfers
	NumSignals
)

// Minute is a GPU's means over one minute.
type Minute struct {
	// Number counts the minutes from 1970 to its beginning.
	Number int64
	// Job is the JobKey of the GPU's only holder, or empty.
	Job   string
	Means [NumSignals]opt.Float
}

// Past is what a GPU did before a view began, oldest first.
type Past struct {
	Host string
	gpu.Device
	Minutes []Minute
}

// JobKey names a job or a pod. It is empty for other holders.
func JobKey(job, podUID string) string {
	switch {
	case job != "":
		return "job " + job
	case podUID != "":
		return "pod " + podUID
	default:
		return ""
	}
}

// Jobs keeps the recent minutes of every GPU, to find the stragglers and hangs of jobs across hosts.
type Jobs struct {
	gpus map[string]*jobGPU
	// Changed says that a minute has been added since Findings was called.
	Changed bool
}

type jobGPU struct {
	Past
	holder, program string
	rank            int
	powerLimit      float64
	// open is the minute that is being added up in sums.
	open Minute
	sums [NumSignals]opt.Mean
}

func (j *Jobs) gpu(id string) *jobGPU {
	if j.gpus == nil {
		j.gpus = map[string]*jobGPU{}
	}
	if j.gpus[id] == nil {
		j.gpus[id] = &jobGPU{rank: -1}
	}
	return j.gpus[id]
}

// Add takes a host's snapshot.
func (j *Jobs) Add(s *Snapshot) {
	if !s.Collected {
		return
	}
	keys, gpusOf := make([]string, len(s.GPUs)), map[string]float64{}
	for i := range s.GPUs {
		keys[i] = s.jobOn(&s.GPUs[i])
		gpusOf[keys[i]]++
	}
	transfers := s.transfersByJob()
	for i := range s.GPUs {
		g := &s.GPUs[i]
		if !g.Fresh || g.Partitioned || g.Parent != "" {
			continue
		}
		t := j.gpu(g.ID)
		if number := g.At.Unix() / 60; number != t.open.Number || keys[i] != t.open.Job {
			j.Changed = t.close(number) || j.Changed
			t.open = Minute{Number: number, Job: keys[i]}
			t.describe(g, s)
		}
		for signal, v := range [...]opt.Float{
			Utilization: g.Busy(), SMActivity: g.Get(gpu.SM), TensorActivity: g.Get(gpu.Tensor), DRAMActivity: g.Get(gpu.DRAM),
			RealUtilization: g.Score, Power: g.Get(gpu.Power), SMClock: g.Get(gpu.SMClock), MemoryUsed: g.Get(gpu.MemoryUsed),
			Transfers: transfers[keys[i]].Times(1 / gpusOf[keys[i]]),
		} {
			t.sums[signal].Add(v)
		}
	}
}

// close ends the open minute, and reports whether it was kept. One in which the GPU changed hands is not.
func (t *jobGPU) close(next int64) bool {
	for signal := range t.sums {
		t.open.Means[signal] = t.sums[signal].Take()
	}
	if t.open.Means[Utilization].OK && next > t.open.Number {
		t.Minutes = append(slices.DeleteFunc(t.Minutes, func(m Minute) bool { return m.Number == t.open.Number }), t.open)
	}
	t.Minutes = slices.DeleteFunc(t.Minutes, func(m Minute) bool {
		return m.Number >= next || m.Number < next-int64(JobWindow/time.Minute)
	})
	return len(t.Minutes) > 0
}

func (t *jobGPU) describe(g *GPU, s *Snapshot) {
	t.Host, t.Device, t.powerLimit, t.holder, t.program, t.rank = s.Host, g.Device, g.Get(gpu.PowerLimit).Value, g.HeldBy(), "", -1
	if p := s.largestOn(g.ID); p != nil {
		t.program = p.Title
		if rank, err := strconv.Atoi(p.Rank); err == nil {
			t.rank = rank
		}
	}
}

func (s *Snapshot) largestOn(id string) (largest *Process) {
	for i := range s.Processes {
		p := &s.Processes[i]
		if use := p.On(id); use != nil && (largest == nil || use.Memory.Value > largest.On(id).Memory.Value) {
			largest = p
		}
	}
	return largest
}

// jobOn returns the key of a GPU's only holder. Outside a scheduler, one user's ranks of one program are a job,
// unless they are known to be of several runs.
func (s *Snapshot) jobOn(g *GPU) string {
	if len(g.Holders) > 1 {
		return ""
	}
	if len(g.Holders) == 1 && isScheduled(g.Holders[0]) {
		return JobKey(g.Holders[0].Job, g.Holders[0].PodUID)
	}
	if p := s.largestOn(g.ID); p != nil {
		return s.jobOf(p)
	}
	return ""
}

func (s *Snapshot) jobOf(p *Process) string {
	if key := JobKey(p.Job, p.PodUID); key != "" || p.Rank == "" {
		return key
	}
	return s.Host + " " + p.User + " " + strings.TrimSuffix(p.Title, " worker") + "\n" + p.run
}

func (s *Snapshot) transfersByJob() map[string]opt.Float {
	own, trees := map[string]opt.Float{}, map[string]opt.Float{}
	for i := range s.Processes {
		p := &s.Processes[i]
		key := s.jobOf(p)
		own[key], trees[key] = own[key].Sum(p.IO[0]).Sum(p.IO[1]), trees[key].Sum(p.treeIO[0]).Sum(p.treeIO[1])
	}
	for key := range own {
		own[key] = own[key].Or(trees[key])
	}
	return own
}

// Backfill puts earlier minutes before those that Add has seen.
func (j *Jobs) Backfill(all []Past) {
	for _, past := range all {
		t := j.gpu(past.ID)
		seen := func(m Minute) bool { return t.open.Number != 0 && m.Number >= t.open.Number }
		earlier := slices.DeleteFunc(slices.Clone(past.Minutes), seen)
		if len(earlier) > 0 { // what Add has of the same minutes may be only a part of each
			t.Minutes = slices.DeleteFunc(t.Minutes, func(m Minute) bool { return m.Number <= earlier[len(earlier)-1].Number })
		}
		t.Minutes, t.Host, j.Changed = append(earlier, t.Minutes...), cmp.Or(t.Host, past.Host), true
		if t.ID == "" {
			t.Device = past.Device
		}
	}
}

// job returns the key of the job that had the GPU when it was last heard of.
func (t *jobGPU) job() string {
	if t.open.Number == 0 && len(t.Minutes) > 0 {
		return t.Minutes[len(t.Minutes)-1].Job
	}
	return t.open.Job
}

// JobFinding is a straggler or a hang that goes on.
type JobFinding struct {
	straggler.Finding
	// Holder names the job for people, and IsPod says that its workload may have more pods.
	Holder string
	IsPod  bool
	// GPUs holds the IDs of the job's GPUs, by host.
	GPUs map[string][]string
}

// Findings judges every job with several GPUs.
func (j *Jobs) Findings() (findings []JobFinding) {
	j.Changed = false
	byJob := map[string][]*jobGPU{}
	for _, t := range j.gpus {
		if key := t.job(); key != "" && len(t.Minutes) > 0 {
			byJob[key] = append(byJob[key], t)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byJob)) {
		gpus := byJob[key]
		slices.SortFunc(gpus, func(a, b *jobGPU) int { return cmp.Or(cmp.Compare(a.Host, b.Host), gpu.Compare(&a.Device, &b.Device)) })
		for _, f := range straggler.Detect(assemble(key, gpus)) {
			if !f.Ongoing {
				continue
			}
			found := JobFinding{Finding: f, IsPod: strings.HasPrefix(key, "pod "), GPUs: map[string][]string{}}
			for _, t := range gpus {
				found.Holder, found.GPUs[t.Host] = cmp.Or(found.Holder, t.holder), append(found.GPUs[t.Host], t.ID)
			}
			withoutRun, _, _ := strings.Cut(key, "\n")
			found.Holder = cmp.Or(found.Holder, withoutRun)
			findings = append(findings, found)
		}
	}
	return findings
}

// assemble lays a job's minutes side by side, from its first within the window.
func assemble(key string, gpus []*jobGPU) straggler.Job {
	first, last := int64(math.MaxInt64), int64(0)
	for _, t := range gpus {
		for _, m := range t.Minutes {
			if m.Job == key {
				first, last = min(first, m.Number), max(last, m.Number)
			}
		}
	}
	if len(gpus) < 2 || first > last {
		return straggler.Job{}
	}
	first = max(first, last+1-int64(JobWindow/time.Minute))
	unmeasured := func() straggler.Values { return slices.Repeat(straggler.Values{math.NaN()}, int(last-first+1)) }
	job := straggler.Job{Start: time.Unix(first*60, 0), Step: time.Minute, Transfers: unmeasured()}
	for _, t := range gpus {
		var values [NumSignals]straggler.Values
		for signal := range values {
			values[signal] = unmeasured()
			for _, m := range t.Minutes {
				if m.Job == key && m.Number >= first && m.Means[signal].OK {
					values[signal][m.Number-first] = m.Means[signal].Value
				}
			}
		}
		for i, v := range values[Transfers] {
			if math.IsNaN(job.Transfers[i]) {
				job.Transfers[i] = v
			} else if !math.IsNaN(v) {
				job.Transfers[i] += v
			}
		}
		job.GPUs = append(job.GPUs, straggler.GPU{
			Host: t.Host, Model: t.Model, Index: t.Index, Rank: t.rank, Program: t.program, PowerLimit: t.powerLimit,
			Utilization: values[Utilization], SM: values[SMActivity], Tensor: values[TensorActivity], DRAM: values[DRAMActivity],
			RealUtilization: values[RealUtilization], Watts: values[Power], Clock: values[SMClock], Memory: values[MemoryUsed],
		})
	}
	return job
}
