// Package evidence reads from a store what the judge needs of jobs. Every command goes through it,
// so the same series give the same answer, whichever command is asked.
package evidence

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Metrics lists what is read. The judge does without any but utilization, and says what it then cannot tell.
var Metrics = append([]*schema.Metric{
	schema.GPUAllocation, schema.HWGPUUtilization, schema.GPUActivity, schema.GPURealUtilization, schema.HWPower, schema.GPUPowerLimit,
	schema.GPUClockFrequency, schema.GPUClockLimit, schema.GPUThrottled, schema.GPUHealth, schema.HWGPUMemoryUsage, schema.HWGPUMemoryLimit,
	schema.GPUPCIeThroughput, schema.GPUNVLinkThroughput, schema.GPUC2CThroughput,
	schema.ProcessGPUMemoryUsage, schema.ProcessGPUUtilization, schema.ProcessGPUEnergy, schema.ProcessCPUTime, schema.ProcessCPULimit,
	schema.ProcessMemoryUsage, schema.ProcessWaitTime, schema.ProcessIOWaitTime, schema.ProcessIO, schema.ProcessDiskIO,
	schema.ProcessNetworkIO, schema.ProcessTreeIO,
}, EngineMetrics...)

// Reader reads jobs on one grid.
type Reader struct {
	Store store.Store
	Grid  store.Grid
	// Coarse leaves out all but the GPUs' activity, memory and health, which makes a long period of a large cluster affordable.
	Coarse bool

	edges   []float64
	steps   int
	jobs    []*Job
	cards   map[cardKey]*card
	servers map[[2]string]*server
}

// Job is a job's evidence.
type Job struct {
	judge.Job
	// Key is what the caller has called it, and Holder is its first.
	Key    string
	Holder gpu.Holder
	// Running says that it held a GPU when that was last measured.
	Running bool
	// Server is set for an engine whose GPUs are not known.
	Server Server

	seats []*seat
}

// Seat is a GPU that a job is known to have held.
type Seat struct {
	Host string
	gpu.Device
	// Share is the job's part of it. Whole takes all of its work for the job's, whoever's processes it has.
	Share float64
	Whole bool
}

// One reads a job whose GPUs and time are known. owns says whose processes are the job's.
// Steps of the grid around the window show whether it began and ended there.
func (r *Reader) One(ctx context.Context, held timerange.Window, seats []Seat, owns func(gpu.Holder) bool) (*Job, error) {
	r.begin()
	job := &Job{}
	r.jobs = []*Job{job}
	for _, known := range seats {
		s := r.seat(job, known.Host, known.Device, owns)
		s.whole = known.Whole
		for i := range r.steps {
			step := timerange.Window{From: r.edges[i], To: r.edges[i+1]}
			if step.Overlaps(held) {
				s.present[i], s.share[i] = step.Within(held).Length()/step.Length(), known.Share
			}
		}
	}
	err := r.Store.Read(ctx, r.Grid, r.firstQueries()...)
	if err != nil {
		return nil, err
	}
	return job, r.finish(ctx)
}

// Holding is what a job is told by: a GPU's allocation or, with a Program, a process on it.
type Holding struct {
	gpu.Holder
	Host, Workload, Program string
}

// workloadAttribute is what the Helm chart adds to a pod's series.
const workloadAttribute = "k8s.workload.name"

// All reads every job. keyOf names the job of an allocation, or of a process whose holder has none, and is "" to leave that out.
func (r *Reader) All(ctx context.Context, keyOf func(Holding) string) ([]*Job, error) {
	r.begin()
	byKey, seats := map[string]*Job{}, map[*Job]map[cardKey]*seat{}
	seatOf := func(h Holding, device gpu.Device) *seat {
		key := keyOf(h)
		if key == "" {
			return nil
		}
		if byKey[key] == nil {
			job := &Job{Key: key, Holder: h.Holder}
			byKey[key], seats[job], r.jobs = job, map[cardKey]*seat{}, append(r.jobs, job)
		}
		job, place := byKey[key], cardKey{h.Host, device.ID}
		if seats[job][place] == nil {
			seats[job][place] = r.seat(job, h.Host, device, func(other gpu.Holder) bool { return isSame(h.Holder, other) })
		}
		return seats[job][place]
	}
	allocations := func(how store.Reduce, of func(*seat) judge.Track) store.Query {
		by := slices.Concat(DeviceAttributes, HolderAttributes,
			[]string{workloadAttribute, schema.AttrHPCScheduler, schema.AttrHPCJobArrayID, schema.AttrHPCJobArrayTask})
		return store.Query{Metric: schema.GPUAllocation, By: by, Reduce: how, Take: func(row store.Row) {
			if s := seatOf(Holding{Holder: holderOf(&row), Host: row.Host, Workload: row.Get(workloadAttribute)}, DeviceOf(&row)); s != nil {
				Raise(of(s), row.Values)
			}
		}}
	}
	err := r.Store.Read(ctx, r.Grid, slices.Concat([]store.Query{
		allocations(store.Count, func(s *seat) judge.Track { return s.present }),
		allocations(store.Peak, func(s *seat) judge.Track { return s.share }),
	}, r.firstQueries())...)
	if err != nil {
		return nil, err
	}
	for _, c := range r.sortedCards() {
		c.seatProcesses(seatOf)
	}
	err = r.finish(ctx)
	return slices.DeleteFunc(r.jobs, func(j *Job) bool { return len(j.GPUs) == 0 }), err
}

func (r *Reader) begin() {
	r.edges = r.Grid.Edges()
	r.steps, r.jobs, r.cards = len(r.edges)-1, nil, map[cardKey]*card{}
}

func (r *Reader) finish(ctx context.Context) error {
	for _, job := range r.jobs {
		for _, s := range job.seats {
			s.findTrainer()
		}
	}
	err := r.Store.Read(ctx, r.Grid, r.furtherQueries()...)
	if err == nil && !r.Coarse {
		err = r.readEngines(ctx)
	}
	for _, job := range r.jobs {
		r.assemble(job)
	}
	return err
}

func (r *Reader) sortedCards() (cards []*card) {
	for _, c := range r.cards {
		cards = append(cards, c)
	}
	slices.SortFunc(cards, func(a, b *card) int { return cmp.Or(cmp.Compare(a.host, b.host), gpu.Compare(&a.device, &b.device)) })
	return cards
}

var (
	// DeviceAttributes are those that DeviceOf reads.
	DeviceAttributes = []string{schema.AttrHWID, schema.AttrGPUIndex, schema.AttrHWModel, schema.AttrHWParent}
	// HolderAttributes tell jobs apart.
	HolderAttributes = []string{
		schema.AttrHPCJobID, schema.AttrProcessOwner, schema.AttrK8sPodUID, schema.AttrK8sPodName, schema.AttrK8sNamespaceName,
	}
	// roleAttributes are equal for the processes that do the same work, such as the loader workers of one rank.
	roleAttributes = append(slices.Clone(HolderAttributes), schema.AttrProcessRank, schema.AttrProcessTitle)
)

func holderOf(row *store.Row) gpu.Holder {
	h := gpu.HolderOf(row.Get)
	h.Cluster = row.Cluster
	return h
}

// DeviceOf returns the GPU of a row.
func DeviceOf(row *store.Row) gpu.Device {
	return gpu.Device{
		ID: row.Get(schema.AttrHWID), Parent: row.Get(schema.AttrHWParent), Model: row.Get(schema.AttrHWModel),
		Index: number(row.Get(schema.AttrGPUIndex)), Minor: -1,
	}
}

// number returns -1 for a text that is none.
func number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		return -1
	}
	return n
}

// isSame reports whether two holders on one host are one. A process does not always know its pod's name, nor an allocation its UID.
func isSame(a, b gpu.Holder) bool {
	aIsPod, bIsPod := a.PodUID+a.PodName != "", b.PodUID+b.PodName != ""
	switch {
	case a.Job != "" || b.Job != "":
		return a.Job == b.Job
	case a.PodUID != "" && b.PodUID != "":
		return a.PodUID == b.PodUID
	case a.PodName != "" && b.PodName != "":
		return a.PodName == b.PodName && a.Namespace == b.Namespace
	default:
		return aIsPod == bIsPod && (aIsPod || a.User == b.User)
	}
}

// Raise gives each step of a track the higher of its value and another.
func Raise(track judge.Track, values []float64) judge.Track {
	if track == nil {
		return slices.Clone(values)
	}
	for i, v := range values {
		if !math.IsNaN(v) && !(track[i] > v) {
			track[i] = v
		}
	}
	return track
}

// add adds values to a track.
func add(track judge.Track, values []float64) judge.Track {
	if track == nil {
		return slices.Clone(values)
	}
	for i, v := range values {
		if !math.IsNaN(v) {
			track[i] = track.Or(i, 0) + v
		}
	}
	return track
}
