// Package nvmlsource reads GPUs and their processes through NVML.
//
// A driver call cannot be cancelled and may never return. So each physical GPU has one
// goroutine that makes its calls, another opens and reopens the driver, and
// Read only waits for them as long as it is allowed to.
package nvmlsource

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// Options configure a Source.
type Options struct {
	// LibraryPath is empty for the loader's search.
	LibraryPath string
	// GPUs selects what is read. Other GPUs are only named, and always Late.
	GPUs gpu.Selection
	// Interval is the time between full rounds.
	Interval time.Duration
	// ProcessesOnly is for a source that adds to DCGM's values.
	ProcessesOnly bool
	// Observe, if set, is told of each driver call, from several goroutines.
	Observe func(symbol string, took time.Duration, ok bool)
}

const (
	// hangAfter is how long a call may take before its GPU counts as failed.
	hangAfter = 5 * time.Second
	// retryEvery is how often a missing driver is tried and an open one checked.
	retryEvery = 2 * time.Second
)

// Source is a device.Source on NVML. Read must not be called concurrently.
type Source struct {
	options Options
	notices *notice.Board
	began   time.Time
	// tried closes after the first attempt to open the driver, and done when the driver is released.
	tried, stop, done chan struct{}
	check             chan struct{}
	checks            pace.Clock
	roster            roster
	xids              xidInbox
	// opened says that Read has been called.
	opened bool

	mu      sync.Mutex
	session *session
	err     *OpenError
}

// New starts a source. It keeps trying until the driver can be opened.
func New(options Options, notices *notice.Board) *Source {
	options.LibraryPath = cmp.Or(options.LibraryPath, defaultLibrary)
	s := &Source{
		options: options, notices: notices, began: time.Now(),
		tried: make(chan struct{}), stop: make(chan struct{}), done: make(chan struct{}),
		check: make(chan struct{}), err: errNoAnswer,
	}
	go s.supervise()
	return s
}

// Status returns the driver's version, or an *OpenError.
func (s *Source) Status() (version string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session == nil {
		return "", s.err
	}
	return s.session.version, nil
}

// Busy reports whether a GPU has yet to finish a round that it was asked for.
func (s *Source) Busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.session != nil && slices.ContainsFunc(s.session.workers, func(w *worker) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.busy
	})
}

// Unidentified returns the indices of the GPUs that this user may read, and that have given no UUID.
func (s *Source) Unidentified() []int { return s.unidentified(func(*worker) bool { return true }) }

// FailedUnidentified implements device.Enumerator. It leaves out a GPU whose first answer is still to come.
func (s *Source) FailedUnidentified() []int {
	return s.unidentified(func(w *worker) bool { return w.rounds > 0 || w.hangKey != "" })
}

func (s *Source) unidentified(wanted func(*worker) bool) (indices []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session == nil {
		return nil
	}
	for _, w := range s.session.workers {
		w.mu.Lock()
		if len(w.devices) == 0 && !w.refused.Load() && wanted(w) {
			indices = append(indices, w.index)
		}
		w.mu.Unlock()
	}
	return indices
}

func (s *Source) set(session *session, err *OpenError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.session, s.err = session, err
}

// complain says that the driver cannot be opened, and returns the notice's key.
func (s *Source) complain(err *OpenError) (key string) {
	n := err.Notice()
	if s.options.ProcessesOnly {
		n.Problem = "GPU processes are left out: " + err.Cause + "."
		s.notices.Inform(n)
		return n.Key
	}
	if n.CLIRemedy == "" {
		n.CLIRemedy = n.Remedy
	}
	n.Remedy += " Host metrics continue, and GPUs will appear when the driver does."
	s.notices.ReportFailure(notice.Driver, n)
	return n.Key
}

func (s *Source) supervise() {
	defer close(s.done)
	lib, release := useLibrary(s.options.LibraryPath)
	defer release()
	markTried := sync.OnceFunc(func() { close(s.tried) })
	complaints := map[string]bool{errNoAnswer.Notice().Key: true}
	// A driver that opens but has no working GPU is reopened less and less often.
	for patience := retryEvery; ; patience = min(2*patience, time.Minute) {
		session, err := openSession(lib, &s.options, s.notices, &s.xids)
		s.set(session, err)
		if err != nil {
			complaints[s.complain(err)], patience = true, retryEvery/2
			markTried()
			if !s.sleep(retryEvery) {
				return
			}
			continue
		}
		for key := range complaints {
			s.notices.Resolve(key)
		}
		s.notices.Inform(notice.Notice{
			Key:     fmt.Sprintf("nvml.opened/%s/%d", session.version, len(session.workers)),
			Problem: fmt.Sprintf("Opened NVIDIA driver %s, which shows %d GPUs.", session.version, len(session.workers)),
		})
		markTried()

		running := s.awaitCheck()
		for running && ((time.Since(session.began) < patience && !session.broken.Load()) || !session.outdated()) {
			running = s.awaitCheck()
		}
		s.set(nil, errReopening)
		session.close()
		if !running {
			return
		}
	}
}

func (s *Source) sleep(d time.Duration) (running bool) {
	select {
	case <-s.stop:
		return false
	case <-time.After(d):
		return true
	}
}

// awaitCheck waits until an open driver is to be checked. That goes with a Read, since waking the process costs more than the check.
func (s *Source) awaitCheck() (running bool) {
	select {
	case <-s.stop:
		return false
	case <-s.check:
	case <-time.After(retryEvery * 5 / 4):
	}
	return true
}

// Read implements device.Source.
func (s *Source) Read(ctx context.Context, round device.Round) []device.Reading {
	if time.Since(s.began) < hangAfter {
		select {
		case <-s.tried:
		case <-ctx.Done():
		}
	}
	s.mu.Lock()
	session, err := s.session, s.err
	s.mu.Unlock()

	var readings []device.Reading
	state := driverState{reopening: err == errReopening}
	if session != nil {
		request := request{Round: round, opening: !s.opened}
		if deadline, ok := ctx.Deadline(); ok {
			// The last fifth of the time is for the calls that follow.
			request.queueUntil = deadline.Add(-time.Until(deadline) / 5)
		}
		readings, state = session.read(ctx, request)
	} else if time.Since(s.began) >= hangAfter && !closed(s.tried) {
		s.complain(err)
	}
	if s.checks.Due(round.Now, retryEvery) && s.opened {
		select {
		case s.check <- struct{}{}:
		default:
		}
	}
	s.opened = true
	return s.roster.complete(readings, state, &s.xids, round.Now)
}

func closed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// read asks every free worker and gathers the answers.
func (s *session) read(ctx context.Context, request request) (readings []device.Reading, state driverState) {
	asked := make([]*worker, 0, len(s.workers))
	for _, w := range s.workers {
		if w.ask(request) {
			asked = append(asked, w)
		}
	}
	for _, w := range asked {
		select {
		case <-w.answered:
		case <-ctx.Done():
		case <-s.stop:
		}
	}
	readings = make([]device.Reading, 0, len(s.workers))
	for _, w := range s.workers {
		var known bool
		readings, known = w.appendReadings(readings)
		state.identifying = state.identifying || !known
	}
	state.reopening = s.broken.Load()
	return readings, state
}

// Close implements device.Source.
func (s *Source) Close(ctx context.Context) {
	close(s.stop)
	select {
	case <-s.done:
	case <-ctx.Done():
		s.notices.Report(notice.Notice{
			Key: "nvml.left_open", Problem: "A driver call has not returned, so the driver is left open.",
		})
	}
}
