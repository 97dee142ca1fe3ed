// Package nvmlsource reads GPUs and their processes through NVML.
//
// A driver call cannot be cancelled and may never return. So each board has one
// goroutine that makes its calls, another opens and reopens the driver, and
// Read only waits for them as long as it is allowed to.
package nvmlsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Options configure a Source.
type Options struct {
	// LibraryPath is empty for the loader's search.
	LibraryPath string
	// GPUs selects what is read. Other boards are only named, and always Late.
	GPUs gpu.Selection
	// Interval is the time between full rounds.
	Interval time.Duration
	// ProcessesOnly is for a source that adds to DCGM's figures.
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
	// known are the boards seen so far. One that the driver no longer shows has failed.
	known []gpu.Device

	mu      sync.Mutex
	session *session
	err     error
}

// New starts a source. It keeps trying until the driver can be opened.
func New(options Options, notices *notice.Board) *Source {
	options.LibraryPath = cmp.Or(options.LibraryPath, defaultLibrary)
	s := &Source{
		options: options, notices: notices, began: time.Now(),
		tried: make(chan struct{}), stop: make(chan struct{}), done: make(chan struct{}),
		err: errors.New("the NVIDIA driver does not answer. Check nvidia-smi, and dmesg for NVRM lines"),
	}
	go s.supervise()
	return s
}

// Status returns the driver's version, or why it cannot be read.
func (s *Source) Status() (version string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session == nil {
		return "", s.err
	}
	return s.session.version, nil
}

func (s *Source) set(session *session, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.session, s.err = session, err
}

// complain says that the driver cannot be opened, and returns the message.
func (s *Source) complain(err error) (message string) {
	if s.options.ProcessesOnly {
		message = fmt.Sprintf("GPU processes are left out: %v.", err)
		s.notices.Info(message)
		return message
	}
	message = fmt.Sprintf("No GPU can be read: %v. Host metrics continue, and GPUs will appear when the driver does.", err)
	s.notices.Fail(notice.Driver, message)
	return message
}

func (s *Source) supervise() {
	defer close(s.done)
	lib := nvml.New(nvml.WithLibraryPath(s.options.LibraryPath))
	markTried := sync.OnceFunc(func() { close(s.tried) })
	var complaint string
	// A driver that opens but has no working GPU is reopened less and less often.
	for patience := retryEvery; ; patience = min(2*patience, time.Minute) {
		session, err := openSession(lib, &s.options, s.notices)
		s.set(session, err)
		if err != nil {
			complaint, patience = s.complain(err), retryEvery/2
			markTried()
			if !s.sleep(retryEvery) {
				return
			}
			continue
		}
		s.notices.Forget(complaint)
		s.notices.Info(fmt.Sprintf("Opened NVIDIA driver %s, which shows %d GPUs.", session.version, len(session.boards)))
		markTried()

		running := s.sleep(retryEvery)
		for running && ((time.Since(session.began) < patience && !session.broken.Load()) || !session.outdated()) {
			running = s.sleep(retryEvery)
		}
		s.set(nil, errors.New("the NVIDIA driver is being reopened"))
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
	settled := true
	if session != nil {
		readings, settled = session.read(ctx, round)
	} else if time.Since(s.began) >= hangAfter && !closed(s.tried) {
		s.complain(err)
	}
	return s.addVanished(readings, settled)
}

func closed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// read asks every free board and gathers the answers. settled is false while a
// board has yet to say who it is.
func (s *session) read(ctx context.Context, round device.Round) (readings []device.Reading, settled bool) {
	asked := make([]*board, 0, len(s.boards))
	for _, b := range s.boards {
		if b.ask(round) {
			asked = append(asked, b)
		}
	}
	for _, b := range asked {
		select {
		case <-b.answered:
		case <-ctx.Done():
		}
	}
	settled = true
	readings = make([]device.Reading, 0, len(s.boards))
	for _, b := range s.boards {
		var known bool
		readings, known = b.take(readings)
		settled = settled && known
	}
	return readings, settled
}

func (s *Source) addVanished(readings []device.Reading, settled bool) []device.Reading {
	for i := range readings {
		r := &readings[i]
		if r.Parent == "" && len(s.known) < 2*maxBoards && !slices.ContainsFunc(s.known, func(d gpu.Device) bool { return d.ID == r.ID }) {
			s.known = append(s.known, r.Device)
		}
	}
	for _, d := range s.known {
		if !slices.ContainsFunc(readings, func(r device.Reading) bool { return r.ID == d.ID }) {
			r := device.Reading{Device: d, Late: true}
			if settled {
				r = failedReading(d)
			}
			readings = append(readings, r)
		}
	}
	return readings
}

func failedReading(d gpu.Device) device.Reading {
	r := device.Reading{Device: d}
	r.Values.SetStatus(gpu.StatusFailed)
	return r
}

// Close implements device.Source.
func (s *Source) Close(ctx context.Context) {
	close(s.stop)
	select {
	case <-s.done:
	case <-ctx.Done():
		s.notices.Warn("A driver call has not returned, so the driver is left open.")
	}
}
