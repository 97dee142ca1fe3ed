package clustersim

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Options say what Generate makes. The same options give the same history.
type Options struct {
	Seed uint64
	Span Span
	// Hosts have 8 GPUs each. Jobs is about how many there are; they hold some 70% of the GPUs.
	Hosts, Jobs int
	// Restarts and Gaps are how many of each every host has. A gap lasts from 10 minutes to 3 hours.
	Restarts, Gaps int
}

const (
	gpusPerHost = 8
	// pause is the least time between two jobs on a GPU.
	pause = 180
)

var users = []struct{ name, account string }{
	{"ada", "vision"}, {"bo", "vision"}, {"chen", "language"}, {"dara", "language"},
	{"emre", "language"}, {"femi", "physics"}, {"gita", "physics"}, {"hugo", "robotics"},
}

// kinds are drawn with equal chances. A job with a second load changes to it part of the way through.
var kinds = []struct {
	name        string
	first, then *Load
	oneGPUWorks bool
}{
	{name: "pretrain", first: Training}, {name: "pretrain", first: Training}, {name: "ablation", first: Training},
	{name: "finetune", first: FineTuning}, {name: "distill", first: FineTuning}, {name: "eval", first: Decoding},
	{name: "segment", first: Starved}, {name: "rollout", first: Spinning}, {name: "legacy", first: Unprofiled},
	{name: "notebook", first: FineTuning, then: Parked}, {name: "sweep", first: Training, oneGPUWorks: true}, {name: "bash", first: Idle},
}

type generator struct {
	Options
	random  *rand.Rand
	history *History
}

// Generate returns a history of SLURM jobs of 1 to 16 GPUs, some pods and some use outside both, sampled each minute.
// Their lengths vary a hundredfold, and some are running at either end.
func Generate(options Options) *History {
	g := generator{options, rand.New(rand.NewPCG(options.Seed, 16)), &History{Span: options.Span, Interval: 60}}
	for i := range g.Hosts {
		g.history.Hosts = append(g.history.Hosts, g.host(i))
	}
	// A trial finds the length that gives as many jobs as were asked for.
	meanLength := float64(g.Span.Seconds()) * float64(g.Hosts*gpusPerHost) / float64(4*g.Jobs)
	for range 3 {
		g.history.Jobs = nil
		for first := 0; first < g.Hosts; first += 2 {
			g.fill(first, min(2, g.Hosts-first), meanLength)
		}
		meanLength *= float64(len(g.history.Jobs)) / float64(g.Jobs)
	}
	slices.SortStableFunc(g.history.Jobs, func(a, b Job) int { return cmp.Compare(a.From, b.From) })
	for i := range g.history.Jobs {
		g.describe(&g.history.Jobs[i], 4000+i)
	}
	return g.history
}

func (g *generator) host(index int) Host {
	host := Host{Name: fmt.Sprintf("gpu%03d", index+1), GPUs: gpusPerHost}
	for i := range int64(g.Restarts) {
		part := g.Span.Seconds() / int64(g.Restarts)
		at := g.Span.From + i*part + g.random.Int64N(part-60)
		host.Stops = append(host.Stops, Span{at, at + 20})
	}
	for range g.Gaps {
		at := g.Span.From + g.random.Int64N(g.Span.Seconds())
		host.Gaps = append(host.Gaps, Span{at, at + 600 + g.random.Int64N(170*60)})
	}
	return host
}

// fill places jobs on one or two hosts, each on the GPUs that are free first.
func (g *generator) fill(firstHost, hosts int, meanLength float64) {
	sizes := []int{1, 1, 1, 1, 1, 1, 2, 2, 2, 4, 4, 4, 8, 8, 8 * hosts}
	freeAt := slices.Repeat([]int64{g.Span.From}, hosts*gpusPerHost)
	for {
		size := sizes[g.random.IntN(len(sizes))]
		if slices.Min(freeAt) >= g.Span.To {
			return
		}
		// Large jobs would leave most GPUs waiting, so a job shrinks until it can start soon.
		first, start := earliest(freeAt, size)
		for size > 1 && float64(start-slices.Min(freeAt)) > meanLength {
			size /= 2
			first, start = earliest(freeAt, size)
		}
		length := 60 + int64(meanLength*math.Min(g.random.ExpFloat64(), 4))
		job := Job{Span: Span{start + g.random.Int64N(1+int64(meanLength/2)), 0}}
		job.To = job.From + length
		for i := first; i < first+size; i++ {
			job.Slots, freeAt[i] = append(job.Slots, Slot{firstHost + i/gpusPerHost, i % gpusPerHost}), job.To+pause
		}
		if job.From < g.Span.To {
			g.history.Jobs = append(g.history.Jobs, job)
		}
	}
}

// earliest returns the aligned group of GPUs that is free first, and when.
func earliest(freeAt []int64, size int) (first int, at int64) {
	at = math.MaxInt64
	for i := 0; i < len(freeAt); i += size {
		if free := slices.Max(freeAt[i : i+size]); free < at {
			first, at = i, free
		}
	}
	return first, at
}

func (g *generator) describe(j *Job, id int) {
	user, kind := users[g.random.IntN(len(users))], kinds[g.random.IntN(len(kinds))]
	j.Holder = gpu.Holder{
		Scheduler: "slurm", Job: strconv.Itoa(id), User: user.name, Account: user.account, Partition: "gpu", QOS: "normal", JobName: kind.name,
	}
	switch draw := g.random.IntN(10); {
	case len(j.Slots) == 1 && draw == 0 && kind.first != Idle:
		j.Holder = gpu.Holder{Scheduler: gpu.NoScheduler, User: user.name}
	case len(j.Slots) <= 4 && draw == 1:
		j.Holder = gpu.Holder{
			PodUID: fmt.Sprintf("%08x-0000-4000-8000-000000000000", id), PodName: fmt.Sprintf("%s-%d", kind.name, id), Namespace: user.account,
		}
	}
	startup := min(j.Seconds()/10, 30+g.random.Int64N(240))
	j.Phases = []Phase{{j.From + startup, kind.first}}
	if kind.then != nil {
		j.Phases = append(j.Phases, Phase{j.From + startup + g.random.Int64N(j.Seconds()/2), kind.then})
	}
	if kind.oneGPUWorks {
		j.Phases, j.ByRank = nil, map[int][]Phase{0: j.Phases}
	}
}
