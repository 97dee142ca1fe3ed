package inspect

import (
	"errors"
	"sync"
	"time"

	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/python"
	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// Stack is where a process's main thread is. Both fields are empty if it runs no Python.
type Stack struct {
	Frames []stack.Frame
	// Problem says why it cannot be read.
	Problem string
}

// stackReader reads one process at a time, which is the one that a user looks at.
type stackReader struct {
	mu      sync.Mutex
	reader  *python.Reader
	reading bool
	pid     int
	read    time.Time
	latest  Stack
}

// Stack returns the Python stack of the process with a PID and a start time, as it was a moment ago.
func (i *Inspector) Stack(pid int, started time.Time) Stack {
	const freshFor = time.Second
	s, done := &i.stacks, make(chan struct{})
	s.mu.Lock()
	if s.reading || (s.pid == pid && time.Since(s.read) < freshFor) {
		close(done)
	} else {
		s.reading = true
		go func() {
			defer close(done)
			latest := i.readStack(pid, started)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.reading, s.pid, s.read, s.latest = false, pid, time.Now(), latest
		}()
	}
	s.mu.Unlock()
	select {
	case <-done:
	case <-time.After(patience):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pid != pid {
		return Stack{}
	}
	return s.latest
}

func (i *Inspector) readStack(pid int, started time.Time) Stack {
	stat, err := i.fs.StatOf(pid)
	if err != nil || !sameStart(i.fs.Started(&stat), started) {
		return Stack{}
	}
	process, err := i.stacks.reader.Open(pid)
	switch {
	case errors.Is(err, python.ErrNotPython) || proc.Gone(err):
		return Stack{}
	case err != nil:
		return Stack{Problem: python.Explain(err)}
	}
	defer process.Close()
	threads, _ := process.Threads(func(_ uint64, main bool) bool { return main }) // One that has ended has none.
	if len(threads) == 0 {
		return Stack{}
	}
	return Stack{Frames: threads[0].Frames}
}
