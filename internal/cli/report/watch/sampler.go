package watch

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/stacks"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/python"
)

const (
	// sampleInterval is the mean time between a rank's samples. Each is drawn anew, so that none keeps in step with a loop.
	sampleInterval = 20 * time.Millisecond
	// lookInterval is how often the job's processes are listed, and its chunk is handed on.
	lookInterval = 250 * time.Millisecond
	// maxMembers bounds the processes that are kept open, and maxSampled the ranks among them.
	maxMembers, maxSampled = 512, 64
)

// sampler reads the Python stacks of a job's ranks. When a rank waits for a worker or a thread, it reads that one's too.
// It has a goroutine of its own and holds no lock while it reads, since reading a process's memory blocks when the process does.
type sampler struct {
	procs  *proc.FS
	reader *python.Reader
	writer *stacks.Writer
	// members are the job's processes. ranks are sampled every time, and the others in turn.
	members       map[int]*member
	ranks, others []*member
	searched      map[string]bool
	complained    bool
	turn          int
	// missesHelper says that a rank waits for somebody unknown, who may be a worker that has just started.
	missesHelper bool
	// now gives the time on the run's timeline, and deliver takes the samples.
	now     func() time.Time
	deliver func(stacks.Chunk)

	mu sync.Mutex
	// roots are the processes whose descendants are the job's. The value says whether the driver has seen it on a GPU.
	roots map[int]bool

	stop, stopped chan struct{}
}

func newSampler(procs *proc.FS, now func() time.Time, deliver func(stacks.Chunk)) *sampler {
	return &sampler{
		procs: procs, reader: python.NewReader(procs), writer: stacks.NewWriter(), now: now, deliver: deliver,
		members: map[int]*member{}, searched: map[string]bool{}, roots: map[int]bool{},
		stop: make(chan struct{}), stopped: make(chan struct{}),
	}
}

// follow adds a process and its descendants.
func (s *sampler) follow(pid int, onGPU bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.roots) < maxMembers {
		s.roots[pid] = s.roots[pid] || onGPU
	}
}

func (s *sampler) run() {
	defer close(s.stopped)
	timer := time.NewTimer(0)
	var looked time.Time
	for running := true; running; {
		select {
		case <-s.stop:
			running = false
		case <-timer.C:
		}
		pause := sampleInterval/2 + rand.N(sampleInterval)
		if len(s.ranks)+len(s.others) == 0 {
			pause = lookInterval
		}
		timer.Reset(pause)
		if !running || time.Since(looked) >= lookInterval || (s.missesHelper && time.Since(looked) >= lookInterval/5) {
			if chunk, filled := s.writer.Take(); filled {
				s.deliver(chunk)
			}
			s.look()
			looked, s.missesHelper = time.Now(), false
		}
		s.turn++
		for _, rank := range s.ranks {
			s.sample(rank)
		}
		if len(s.others) > 0 && s.turn%4 == 0 {
			s.sample(s.others[s.turn/4%len(s.others)])
		}
	}
	for _, m := range s.members {
		m.close()
	}
}

// end stops the sampler. One that is stuck in a read is left behind.
func (s *sampler) end() {
	close(s.stop)
	select {
	case <-s.stopped:
	case <-time.After(10 * Interval):
	}
}

func (m *member) isTrainer(id uint64, main bool) bool {
	return id == m.thread || (main && m.thread == 0)
}

func (s *sampler) sample(m *member) {
	const searchEvery = 8
	m.samples++
	threads, at := m.threads(m.isTrainer), s.now()
	if len(threads) == 0 && m.thread != 0 {
		m.thread, m.settled = 0, false
	}
	for _, thread := range threads {
		seen := s.writer.See(thread, false)
		if seen.IsWorker() {
			s.noteWorker(m)
			return
		}
		m.trains, m.settled = m.trains || seen.Trains(), m.settled || seen.Trains()
		var helper stacks.Stack
		var workers int
		if seen.Waits() {
			helper, workers = s.helperOf(m, seen)
			s.missesHelper = s.missesHelper || (helper.ID == 0 && m.isRank)
		}
		if !m.isRank {
			m.backlog.Add(at, m.pid, seen)
			continue
		}
		s.writer.AddBacklog(&m.backlog)
		s.writer.Add(at, m.pid, seen, helper, workers)
		s.findLoaders(m, seen)
	}
	// Ray Train and others run the training loop in a thread.
	if !m.settled && m.samples%searchEvery == 0 {
		for _, thread := range m.threads(func(_ uint64, main bool) bool { return !main }) {
			if s.writer.See(thread, false).Trains() {
				m.trains, m.settled, m.thread = true, true, thread.ID
			}
		}
	}
}

func (s *sampler) noteWorker(m *member) {
	if m.isWorker {
		return
	}
	m.isWorker = true
	for _, rank := range s.ranks {
		if slices.Contains(rank.helpers, m) {
			rank.started++
		}
	}
}

// helperOf finds a worker or a thread that does what a rank waits for, and counts the processes that serve that wait.
// The others, such as the workers of another loader, are looked at only now and then.
func (s *sampler) helperOf(rank *member, waiting stacks.Stack) (best stacks.Stack, workers int) {
	const maxReads, recheckEvery, memory, maxWaits = 3, 8, 8, 256
	score, reads := 0, 0
	for range rank.helpers {
		rank.turn++
		m := rank.helpers[rank.turn%len(rank.helpers)]
		if m.served[waiting.ID] < 0 && rand.N(recheckEvery) > 0 {
			continue
		}
		if len(m.served) > maxWaits {
			clear(m.served)
		}
		for _, thread := range m.threads(func(_ uint64, main bool) bool { return main }) {
			seen, change := s.writer.See(thread, true), -1
			if seen.IsWorker() {
				s.noteWorker(m)
			}
			if score = seen.Serves(waiting); score > 0 {
				best, change = seen, 2
			}
			m.served[waiting.ID] = min(max(m.served[waiting.ID]+change, -memory/2), memory)
		}
		if reads++; score > 0 || reads == maxReads {
			break
		}
	}
	for _, m := range rank.helpers {
		if served, tried := m.served[waiting.ID]; served > 0 || (m.isWorker && !tried) {
			workers++
		}
	}
	if best.IsWorker() {
		return best, workers
	}
	threads := rank.threads(func(id uint64, main bool) bool { return !rank.isTrainer(id, main) })
	for _, i := range rand.Perm(len(threads)) {
		if seen := s.writer.See(threads[i], true); seen.Serves(waiting) > score {
			best, score = seen, seen.Serves(waiting)
		}
	}
	return best, workers
}

// findLoaders notes where the user's files make a DataLoader, which no stack shows.
func (s *sampler) findLoaders(m *member, seen stacks.Stack) {
	const maxFiles = 256
	for _, file := range seen.OwnFiles() {
		if !s.searched[file] && len(s.searched) < maxFiles && m.python != nil {
			s.searched[file] = true
			s.writer.Loaders = append(s.writer.Loaders, m.python.Mentions(file, "DataLoader(")...)
		}
	}
}
