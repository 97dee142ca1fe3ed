package emit

import (
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// A loop is stuck when it has missed stuckIntervals collections, and has been silent for stuckSoonest.
const (
	stuckIntervals = 3
	stuckSoonest   = 30 * time.Second
)

var stuck = notice.Notice{
	Key:     "receiver.stuck",
	Problem: "The receiver has stopped collecting: an exporter or a read of /proc or /sys does not return.",
	Remedy:  "Check the exporters' log lines, and restart the collector if this lasts.",
}

// status tells the Collector, and so its health_check extension, how a receiver's loop is doing.
// A stuck loop and a refusing pipeline are recoverable errors, and a loop that fails is a permanent one.
type status struct {
	mu sync.Mutex
	// host is nil unless the loop runs.
	host     component.Host
	notices  *notice.Board
	failing  bool
	patience time.Duration
	watchdog *time.Timer
}

func (s *status) watch(host component.Host, interval time.Duration, notices *notice.Board) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.host, s.notices = host, notices
	if interval > 0 {
		s.patience = max(stuckIntervals*interval, stuckSoonest)
		s.watchdog = time.AfterFunc(s.patience, s.suspect)
	}
}

// suspect runs when the loop has been silent for too long. It gives the loop another
// moment, since the whole process may just have been continued after a stop.
func (s *status) suspect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.host != nil {
		s.watchdog = time.AfterFunc(s.patience/stuckIntervals, s.reportStuck)
	}
}

func (s *status) reportStuck() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.host != nil {
		s.notices.Report(stuck)
		s.set(errors.New(stuck.Problem))
	}
}

// delivered takes the outcome of one collection.
func (s *status) delivered(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.host == nil {
		return
	}
	if s.watchdog != nil {
		s.watchdog.Stop()
		s.watchdog = time.AfterFunc(s.patience, s.suspect)
		s.notices.Resolve(stuck.Key)
	}
	s.set(err)
}

func (s *status) set(err error) {
	// Only changes are reported, since health_check measures how long an error has lasted from its latest report.
	if err != nil && !s.failing {
		componentstatus.ReportStatus(s.host, componentstatus.NewRecoverableErrorEvent(masked(err)))
	} else if err == nil && s.failing {
		componentstatus.ReportStatus(s.host, componentstatus.NewEvent(componentstatus.StatusOK))
	}
	s.failing = err != nil
}

// end takes the outcome of the loop. Nothing is reported after it.
func (s *status) end(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchdog != nil {
		s.watchdog.Stop()
	}
	if err != nil && s.host != nil {
		componentstatus.ReportStatus(s.host, componentstatus.NewPermanentErrorEvent(masked(err)))
	}
	s.host = nil
}

// masked hides credentials, since health_check shows the error to whoever asks.
func masked(err error) error { return errors.New(text.MaskSecrets(err.Error())) }
