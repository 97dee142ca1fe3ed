package live

import (
	"maps"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// Metrics lists what the live views show.
var Metrics = slices.Concat(gpuMetrics(), processMetrics, systemMetrics, engineMetrics, collectorMetrics)

// Judging lists what they read where the verdicts on jobs come from the same batches.
var Judging = slices.Concat(Metrics, evidence.Metrics)

// shown and judged say, by its index, whether a metric is among Metrics and among the judge's.
var shown, judged = indexed(Metrics), indexed(evidence.Metrics)

func indexed(metrics []*schema.Metric) (has [len(schema.All)]bool) {
	for _, m := range metrics {
		has[m.Index] = true
	}
	return has
}

var collectorMetrics = []*schema.Metric{schema.GpuprocErrors, schema.GpuprocUnreadable}

func gpuMetrics() []*schema.Metric {
	metrics := []*schema.Metric{
		schema.GPURealUtilization, schema.GPUFLOPUtilization, schema.GPUWorkloadState, schema.GPUHealth, schema.GPUAllocation,
	}
	for _, spec := range gpu.Specs {
		if !slices.Contains(metrics, spec.Metric) {
			metrics = append(metrics, spec.Metric)
		}
	}
	return metrics
}

const (
	// MaxSeries bounds the series of all hosts.
	MaxSeries = 1 << 20
	// forgetHostAfter is how long, by this machine's clock, a silent host is kept.
	forgetHostAfter = 15 * time.Minute
	// lateBatches is how many batches in a row must be out of order before they are taken for the present.
	lateBatches = 2
)

// State is the present state of any number of hosts. Only one goroutine may use it.
type State struct {
	// Overflowed says that series have been left out because of MaxSeries.
	Overflowed bool
	// Orphaned reports whether a process is a worker whose parent has ended, which no metric says. Set it only for
	// batches of this host. Without it, the only orphans that are found are workers whose engine's server was seen to exit.
	Orphaned func(*Process) bool
	// Run returns what tells a rank's run from others, or "". No metric says that either, so without it no two ranks are surely peers.
	Run func(*Process) string
	// ContainerName returns the name of the container with an id, or "". It too is only for batches of this host.
	ContainerName func(id string) string
	// Service, if set, returns a recent snapshot for Snapshot.Supplement, or nil.
	Service func() *Snapshot
	// Jobs, if set, returns the verdicts of a source that has the last hour. Otherwise the state keeps that hour, and judges it.
	Jobs func() []*Job

	// given is what Jobs returned for the last batch.
	given  []*Job
	court  *court
	reader *reader.Reader
	hosts  map[string]*hostState
	// changed holds the hosts of the batch that is being applied.
	changed []*hostState
	swept   time.Time
}

// NewState returns the state of no host.
func NewState() *State {
	s := &State{hosts: map[string]*hostState{}, court: newCourt()}
	s.reader = reader.New(reader.Options{Metrics: Judging, MaxSeries: MaxSeries}, sink{s})
	return s
}

// Apply reads a batch, and returns a new snapshot of each host that the batch has changed, or for which Jobs has new verdicts.
func (s *State) Apply(batch pmetric.Metrics) []*Snapshot {
	s.reader.Read(batch)
	if s.Jobs == nil && s.court.data.Span.To >= s.court.due {
		s.court.judge(true)
	}
	now := time.Now()
	snapshots := s.takeVerdicts()
	for _, h := range s.changed {
		h.snapshot = h.build(s.reader)
		if s.Service != nil {
			h.snapshot.Supplement(s.Service())
		}
		for j := range h.snapshot.Processes {
			p := &h.snapshot.Processes[j]
			if s.Run != nil && p.Rank != "" {
				p.run = s.Run(p)
			}
			if s.ContainerName != nil && p.Container != "" {
				p.ContainerName = s.ContainerName(p.Container)
			}
		}
		h.find(s.reader, s.Orphaned)
		h.snapshot.Jobs, h.snapshot.Heard, h.changed = s.jobsOf(h.snapshot), now, false
		snapshots = append(snapshots, h.snapshot)
	}
	s.changed = s.changed[:0]
	s.sweep(now)
	return snapshots
}

// jobsOf gives no verdict to a snapshot of a server's past, since it would tell of what came later.
func (s *State) jobsOf(snapshot *Snapshot) []*Job {
	const oldestPresent = 3 * time.Minute
	if s.Jobs == nil {
		return jobsOn(snapshot, s.court.jobs)
	}
	return slices.DeleteFunc(jobsOn(snapshot, s.given), func(j *Job) bool { return j.To.Sub(snapshot.At) > oldestPresent })
}

// takeVerdicts asks Jobs. New ones do not wait for a host's next collection, which may be a minute away.
func (s *State) takeVerdicts() (snapshots []*Snapshot) {
	if s.Jobs == nil {
		return nil
	}
	before := s.given
	if s.given = s.Jobs(); slices.Equal(before, s.given) {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(s.hosts)) {
		if h := s.hosts[name]; !h.changed && s.renew(h) {
			h.snapshot.Collected, snapshots = false, append(snapshots, h.snapshot)
		}
	}
	return snapshots
}

// renew gives a host a copy of its snapshot with the present verdicts, and reports whether it has or had any.
func (s *State) renew(h *hostState) bool {
	again := *h.snapshot
	if again.Jobs = s.jobsOf(h.snapshot); len(again.Jobs)+len(h.snapshot.Jobs) == 0 {
		return false
	}
	h.snapshot = &again
	return true
}

// Rejudge returns the latest snapshot of each host with a job again, with the verdicts as they are now.
// It is for the end of a file.
func (s *State) Rejudge() (snapshots []*Snapshot) {
	if s.Jobs == nil {
		s.court.judge(false)
	}
	for _, latest := range s.Hosts() {
		if h := s.hosts[latest.Host]; s.renew(h) {
			snapshots = append(snapshots, h.snapshot)
		}
	}
	return snapshots
}

// Hosts returns the latest snapshot of every host, by name.
func (s *State) Hosts() []*Snapshot {
	snapshots := make([]*Snapshot, 0, len(s.hosts))
	for h := range maps.Values(s.hosts) {
		snapshots = append(snapshots, h.snapshot)
	}
	slices.SortFunc(snapshots, func(a, b *Snapshot) int { return strings.Compare(a.Host, b.Host) })
	return snapshots
}

func (s *State) sweep(now time.Time) {
	if now.Sub(s.swept) < time.Minute {
		return
	}
	s.swept = now
	for _, h := range s.hosts {
		if now.Sub(h.snapshot.Heard) > forgetHostAfter {
			h.forgetAll(s.reader)
			delete(s.hosts, h.name)
		}
	}
}

// sink keeps the reader's interface out of State's.
type sink struct{ *State }

func (s sink) Sample(sample *reader.Sample) {
	h := s.hosts[sample.Series.Host]
	if h == nil {
		h = newHostState(sample.Series.Host)
		s.hosts[h.name] = h
	}
	if !h.changed {
		h.changed = true
		s.changed = append(s.changed, h)
	}
	h.add(sample)
	if s.Jobs == nil && judged[sample.Series.Metric.Index] {
		s.court.data.Add(sample)
	}
}

func (s sink) Event(e reader.Event) {
	h := s.hosts[e.Host]
	switch {
	case e.Kind == reader.Overflow:
		s.Overflowed = true
	case e.Kind == reader.OutOfOrder && h != nil:
		// A clock has stepped back with no counter to show it, or a file goes on with an earlier run.
		h.late++
		if h.late >= lateBatches {
			h.forgetAll(s.reader)
			s.court = newCourt()
		}
	}
}
