package report

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

const host, pid, id, modelAttribute = schema.AttrHostName, schema.AttrProcessPID, schema.AttrHWID, schema.AttrHWModel

// target is what a report is about: an engine or a job, and its GPUs.
type target struct {
	data *timerange.Data
	run  timerange.Window
	// engine is one of the engine's series, or nil for a job.
	engine *timerange.Series
	engineTarget
	// owns says which process series are the target's.
	owns func(*timerange.Series) bool
	// gpus has one series of each GPU.
	gpus timerange.Set
	// several says that the processes belong to more than one job.
	several bool
	// watched says that the data is of one command from start to end.
	watched bool
	// trust is partial if any value may lack data that left no gap behind.
	trust timerange.Coverage
	// allocations say when a scheduler gave the job its GPUs, if that is known.
	allocations timerange.Set
	// wholeGPUs says that the target's processes could not be told from others, so its values are those of whole GPUs.
	wholeGPUs bool
	// marks is what a watched command told of itself. It is empty for other runs.
	marks *watchedRun
	// price is money per GPU-hour, or 0.
	price float64
	// notes are about how the target was chosen.
	notes []Note
	// byGPU is made when it is first needed, so that hundreds of GPUs do not each search all series.
	byGPU map[gpuSeries]timerange.Set
}

func alike(a *timerange.Series, keys ...string) func(*timerange.Series) bool {
	return func(b *timerange.Series) bool {
		return !slices.ContainsFunc(keys, func(key string) bool { return a.Get(key) != b.Get(key) })
	}
}

func (s *target) ofProcesses(m ...*schema.Metric) timerange.Set { return s.data.Of(m...).Where(s.owns) }

// gpuSeries is the key of one metric's series on one GPU.
type gpuSeries struct {
	metric   *schema.Metric
	host, id string
}

func (s *target) ofGPU(g *timerange.Series, metrics ...*schema.Metric) (set timerange.Set) {
	if s.byGPU == nil {
		s.byGPU = map[gpuSeries]timerange.Set{}
		for _, series := range s.data.Of(schema.All[:]...) {
			key := gpuSeries{series.Metric, series.Host, series.Get(id)}
			s.byGPU[key] = append(s.byGPU[key], series)
		}
	}
	for _, m := range metrics {
		set = append(set, s.byGPU[gpuSeries{m, g.Host, g.Get(id)}]...)
	}
	return set
}

func (s *target) ofGPUs(m *schema.Metric) timerange.Set {
	return s.ofEachGPU(func(g *timerange.Series) timerange.Set { return s.ofGPU(g, m) })
}

func (s *target) ofEachGPU(of func(g *timerange.Series) timerange.Set) (set timerange.Set) {
	for _, g := range s.gpus {
		set = append(set, of(g)...)
	}
	return set
}

// gaps returns the times between two readings in which none of the GPUs was read.
func (s *target) gaps() timerange.Windows {
	readings := s.ofEachGPU(s.readings)
	return readings.Missing(readings.Span().Within(s.run))
}

// isSeenLate reports whether what was first seen at a time may have happened much earlier, in a gap.
func (s *target) isSeenLate(at float64) bool {
	return s.gaps().Overlap(timerange.Window{From: at - s.ofEachGPU(s.readings).Step(), To: at})
}

// presence are the metrics that a process has only while it is on a GPU.
var presence = []*schema.Metric{schema.ProcessGPUMemoryUsage}

func deviceOf(s *timerange.Series) *gpu.Device { return new(s.Device()) }

// holds reports whether a series fits the host, job and pod that are asked for.
func (sel *Selector) holds(s *timerange.Series) bool {
	pod := sel.Pod[strings.LastIndexByte(sel.Pod, '/')+1:]
	return (sel.Host == "" || s.Get(host) == sel.Host) && (sel.Job == "" || s.Get(schema.AttrHPCJobID) == sel.Job) &&
		(pod == "" || s.Get(schema.AttrK8sPodName) == pod || (len(pod) >= 8 && strings.HasPrefix(s.Get(schema.AttrK8sPodUID), pod)))
}

// Narrows reports whether an engine or a job is named.
func (sel *Selector) Narrows() bool {
	return sel.Job != "" || sel.Pod != "" || len(sel.GPUs) > 0 || sel.Port != "" || len(sel.PIDs) > 0
}

func (s *target) useGPUsOf(set timerange.Set) {
	s.gpus = nil
	for _, group := range set.By(host, id) {
		s.gpus = append(s.gpus, group[0])
	}
	// A MIG instance is a part of its physical GPU, so the two must not be added up.
	physical := s.gpus.Where(func(g *timerange.Series) bool { return !deviceOf(g).Instance() })
	s.gpus = s.gpus.Where(func(g *timerange.Series) bool {
		d := deviceOf(g)
		holds := func(p *timerange.Series) bool {
			return p.Host == g.Host && (d.Index < 0 || d.Index == deviceOf(p).Index)
		}
		return !d.Instance() || !slices.ContainsFunc(physical, holds)
	})
	slices.SortFunc(s.gpus, func(a, b *timerange.Series) int {
		return cmp.Or(cmp.Compare(a.Get(host), b.Get(host)), gpu.Compare(deviceOf(a), deviceOf(b)))
	})
}

// isOwn reports whether a series is of the watched command or of one of its descendants.
func (o *Options) isOwn(s *timerange.Series) bool { return o.Own[s.Get(pid)] }

// isListed reports whether a series is of a GPU that --gpus allows.
func (o *Options) isListed(s *timerange.Series) bool { return o.GPUs.Has(deviceOf(s)) }

// listedGPUs returns series of all GPUs that --gpus allows.
func (o *Options) listedGPUs(data *timerange.Data, run timerange.Window) timerange.Set {
	return data.Of(schema.HWPower, schema.HWGPUMemoryUsage, schema.HWGPUUtilization, schema.GPUWorkloadTime).In(run).Where(o.isListed)
}
