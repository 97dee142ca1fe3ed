package promquery

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"
)

// patience is how long queries may take before a user is shown that they go on. It is a variable for the tests.
var patience = time.Second

// progress is a line on a terminal. It is there only while a request is under way, so that no other output meets it.
type progress struct {
	terminal io.Writer
	server   string

	mu             sync.Mutex
	since          time.Time
	begun, running int
	shown          bool
}

// begin notes a query, and returns what to call at its end.
func (p *progress) begin() (end func()) {
	if p.terminal == nil {
		return func() {}
	}
	p.count(+1)
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		ticker := time.NewTicker(250 * time.Millisecond)
		defer ticker.Stop()
		for {
			p.draw()
			select {
			case <-done:
				return
			case <-ticker.C:
			}
		}
	})
	return func() {
		close(done)
		drawing.Wait()
		p.count(-1)
	}
}

func (p *progress) count(change int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.begun == 0 {
		p.since = time.Now()
	}
	p.begun, p.running = p.begun+max(change, 0), p.running+change
	if p.running == 0 && p.shown {
		fmt.Fprint(p.terminal, "\r"+ansi.EraseLineRight)
		p.shown = false
	}
}

func (p *progress) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if took := time.Since(p.since); took >= patience {
		// A line that wraps could not be erased.
		line := ansi.Truncate(fmt.Sprintf("%.0f s: query %d to %s; Ctrl-C ends it", took.Seconds(), p.begun, p.server), 79, "…")
		fmt.Fprint(p.terminal, "\r"+line+ansi.EraseLineRight)
		p.shown = true
	}
}
