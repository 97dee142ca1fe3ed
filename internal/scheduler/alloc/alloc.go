// Package alloc says which jobs, pods and users hold each GPU, and how much of it.
//
// A holder is first known by its key, a gpu.Holder with nothing but what identifies it. Its other attributes
// can take a moment to arrive, so they are looked up when points are written, and then stay as they are.
package alloc

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/scheduler/kubelet"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// Checkpoint is where the kubelet writes down which pod got which device.
const Checkpoint = kubelet.Checkpoint

// lookEvery is how often the host's cgroups and the kubelet are looked at. A job or pod that shows on a GPU is looked up at once.
const lookEvery = 2 * time.Second

// Schedulers listens to SLURM and the kubelet, off the sampling loop. Holders, Incomplete and Describe
// belong to that loop's goroutine.
type Schedulers struct {
	slurmWatcher   *slurm.Watcher
	kubeletWatcher *kubelet.Watcher
	// seenJobs holds the SLURM jobs of the processes on GPUs.
	seenJobs atomic.Pointer[[]string]
	slurm    atomic.Pointer[slurm.State]
	pods     atomic.Pointer[podList]
	// askedSlurm says that the first look at SLURM is over.
	askedSlurm atomic.Bool
	// Each of these channels holds at most one signal.
	wakeSlurm, wakeKubelet, answered chan struct{}

	records  map[gpu.Holder]*record
	findings findings
	// looks lets the looks go with a sample, since waking the process costs more than they do.
	looks pace.Clock
	// order replaces the configured order of SLURM's indices once the jobs' processes have shown that one to be wrong.
	order *slurm.Order
	// incomplete is about the last call of Holders.
	incomplete bool
}

// podList is what the kubelet said in a look that began at a time.
type podList struct {
	pods       []kubelet.Pod
	at         time.Time
	incomplete bool
}

// New returns schedulers that have said nothing until they run.
func New(options slurm.Options, notices *notice.Board) *Schedulers {
	s := &Schedulers{
		slurmWatcher: slurm.NewWatcher(options, notices), kubeletWatcher: kubelet.NewWatcher(options.Root, notices),
		wakeSlurm: make(chan struct{}, 1), wakeKubelet: make(chan struct{}, 1), answered: make(chan struct{}, 1),
		records:  map[gpu.Holder]*record{},
		findings: findings{notices: notices, open: map[string]*finding{}},
	}
	s.seenJobs.Store(new([]string))
	s.slurm.Store(new(slurm.State))
	s.pods.Store(new(podList))
	return s
}

// Run listens until ctx ends. A slow controller does not hold up the kubelet's answers.
func (s *Schedulers) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { repeat(ctx, s.wakeSlurm, s.askSlurm) })
	loops.Go(func() { repeat(ctx, s.wakeKubelet, s.askKubelet) })
	loops.Wait()
}

// Asked reports whether the first look at each scheduler is over. Any goroutine may call it.
func (s *Schedulers) Asked() bool { return s.askedSlurm.Load() && !s.pods.Load().at.IsZero() }

// Incomplete reports whether a GPU for which Holders has last found no holder may have one: a scheduler has not answered,
// or has allocated a device that is none of the GPUs.
func (s *Schedulers) Incomplete() bool { return s.incomplete }

func (s *Schedulers) askSlurm(ctx context.Context, now time.Time) {
	s.slurm.Store(new(s.slurmWatcher.Update(ctx, now, *s.seenJobs.Load())))
	s.askedSlurm.Store(true)
	signal(s.answered)
}

func (s *Schedulers) askKubelet(ctx context.Context, now time.Time) {
	pods := s.kubeletWatcher.Update(ctx, now)
	s.pods.Store(&podList{pods: pods, at: now, incomplete: s.kubeletWatcher.Incomplete()})
	signal(s.answered)
}

// tellSlurm passes on which jobs have processes on GPUs.
func (s *Schedulers) tellSlurm(jobs []string) {
	slices.Sort(jobs)
	jobs = slices.Compact(jobs)
	if !slices.Equal(jobs, *s.seenJobs.Swap(&jobs)) {
		signal(s.wakeSlurm)
	}
}

func repeat(ctx context.Context, wake <-chan struct{}, look func(context.Context, time.Time)) {
	for ctx.Err() == nil {
		look(ctx, time.Now())
		select {
		case <-ctx.Done():
		case <-time.After(lookEvery * 5 / 4): // Holders comes first, unless samples are far apart.
		case <-wake:
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
