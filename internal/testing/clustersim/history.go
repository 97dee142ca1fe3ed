// Package clustersim makes a cluster's history whose truth is known, and writes it to a Prometheus or a
// VictoriaMetrics as the series that its collectors would have emitted. All times are Unix seconds.
package clustersim

import (
	"fmt"
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Span is the time after From, up to and including To.
type Span struct{ From, To int64 }

// Last returns the span of that length that ends at a time.
func Last(length time.Duration, end time.Time) Span { return Span{end.Add(-length).Unix(), end.Unix()} }

// Seconds returns the span's length.
func (s Span) Seconds() int64 { return max(s.To-s.From, 0) }

// Within returns the part of the span that lies in another.
func (s Span) Within(other Span) Span { return Span{max(s.From, other.From), min(s.To, other.To)} }

func (s Span) has(at int64) bool { return s.From < at && at <= s.To }

// History is all that happened on a cluster. Generate makes one, and a test can also write or change one.
type History struct {
	// Span is the time in which the hosts ran.
	Span
	Hosts []Host
	// Jobs are in the order of their starts.
	Jobs []Job
	// Interval is the seconds between two stored samples.
	Interval int64
	// Pushed leaves out the staleness markers of a scrape that fails.
	Pushed bool
	// Unmarked leaves out all staleness markers, as OTLP does.
	Unmarked bool
	// SparseClasses opens a holder's counter of a class only once it has time in it, as lean.yaml does.
	SparseClasses bool
	// FirstRelease leaves out the allocations' energy and the attributes that commit b849819 lacked.
	FirstRelease bool
	// AccountingOnly leaves out the series of GPUs and of processes.
	AccountingOnly bool
}

// Host is a host with its collector.
type Host struct {
	Name string
	GPUs int
	// Model is that of its GPUs, if they are not H100s. MIG cuts each into seven instances.
	Model string
	MIG   bool
	// Gaps are times whose samples the server lacks, though the collector counted on.
	Gaps []Span
	// Stops are times in which the collector did not run, in order. Its counters begin anew after each.
	Stops []Span
	// Relabels are the times, in order, at which the server began to give the host's series another pod label.
	Relabels []int64
	Faults   []Fault
	// LateJobs are the times, in order, at which the collector saw one two minutes late.
	LateJobs []int64
	// Resets are the times, in order, at which the driver's energy counters began anew.
	Resets []int64
	// EstimatedEnergy makes the GPUs' energy the collector's estimate.
	EstimatedEnergy bool
	// Cluster is the value of the label cluster, which the server adds from ClusterSince on.
	Cluster      string
	ClusterSince int64
	// Clock is the seconds by which the samples' timestamps are ahead.
	Clock int64
}

// Fault is a GPU's health from some time on.
type Fault struct {
	GPU   int
	Since int64
	// Until, unless it is 0, is when the collector stopped reporting it.
	Until int64
	classify.Health
	// Xid, unless it is 0, came at Since.
	Xid int
}

// Slot is a GPU, by its host's place in History.Hosts and its own index.
type Slot struct{ Host, GPU int }

// UUID returns the GPU's hw.id.
func (s Slot) UUID() string { return fmt.Sprintf("GPU-SIM%05d-0000-0000-0000-%012d", s.GPU, s.Host) }

// Job is a job, a pod or a user's work outside both. Two with one holder and GPU must be three minutes apart.
type Job struct {
	gpu.Holder
	Span
	// Slots are in the order of the ranks.
	Slots []Slot
	// Instance, on a host with MIG, is the one from 1 to 7 that it has of each GPU.
	Instance int
	// Share is its part of each GPU. 0 stands for all of it.
	Share float64
	// Phases are in order. The GPUs are idle until the first one.
	Phases []Phase
	// ByRank holds the phases of the ranks that differ. A rank that is only ever Idle has no process.
	ByRank map[int][]Phase
	// Workers is how many loader workers each rank has. They compute all the time, and are made anew for each Epoch, in seconds.
	Workers, Epoch int64
}

// Phase is a load from some time on.
type Phase struct {
	Since int64
	Load  *Load
}

func (j *Job) share() float64 {
	if j.Share == 0 {
		return 1
	}
	return j.Share
}

// ofBoard is how much of a GPU each of its devices is.
func (j *Job) ofBoard() float64 {
	if j.Instance > 0 {
		return 1.0 / instancesPerGPU
	}
	return 1
}

func (j *Job) timeline(rank int) timeline {
	phases, differs := j.ByRank[rank]
	if !differs {
		phases = j.Phases
	}
	t := timeline{{Since: j.From, Load: Idle}}
	for _, p := range phases {
		if p.Since < j.To {
			t = append(t, Phase{Since: max(p.Since, j.From), Load: p.Load})
		}
	}
	return t
}

// Totals are what the collectors have counted for a holder.
type Totals struct {
	// Seconds are GPU-seconds by class.
	Seconds [classify.NumClasses]float64
	Joules  float64
}

// Hours returns the GPU-hours in all classes.
func (t Totals) Hours() (hours float64) {
	for _, seconds := range t.Seconds {
		hours += seconds / 3600
	}
	return hours
}

// Truth returns what the collectors counted in a period, by the key that each holder has, whether or not the server saw it.
func (h *History) Truth(period Span, key func(gpu.Holder) string) map[string]Totals {
	truth := map[string]Totals{}
	for i := range h.Jobs {
		j := &h.Jobs[i]
		totals := truth[key(j.Holder)]
		for rank, slot := range j.Slots {
			for span, load := range j.timeline(rank).spans(j.To) {
				span = span.Within(period).Within(h.Span)
				seconds := span.Seconds()
				for _, stop := range h.Hosts[slot.Host].Stops {
					seconds -= span.Within(stop).Seconds()
				}
				totals.Seconds[load.workload().Class] += float64(seconds) * j.share() * j.ofBoard()
				totals.Joules += float64(seconds) * j.share() * j.ofBoard() * load.Watts
			}
		}
		if totals.Hours() > 0 {
			truth[key(j.Holder)] = totals
		}
	}
	return truth
}
