package gpudashboardexporter

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
)

// source is what `gpuproc monitor` knows about its feed, and the batches do not say.
// It tells the dashboard through the methods below. In a collector all of it is zero.
type source struct {
	Name     string `json:"name,omitempty"`
	Recorded bool   `json:"recorded,omitempty"`
	Ended    bool   `json:"ended,omitempty"`
	// Lag is the most milliseconds that a reading waits to be fetched.
	Lag int64 `json:"lag,omitempty"`

	trouble func() (sentences []string, down bool)
	review  func(*live.Snapshot) (shown *live.Snapshot, problems []string)
}

func (s *source) state() (trouble []string, down bool) {
	if s.trouble == nil {
		return nil, false
	}
	return s.trouble()
}

// DescribeSource names a server or a file, and gives a function that says what is wrong with it, and whether it cannot be reached.
func (d *dashboard) DescribeSource(name string, recorded bool, lag time.Duration, trouble func() ([]string, bool)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.source.Name, d.source.Recorded, d.source.Lag, d.source.trouble = name, recorded, lag.Milliseconds(), trouble
}

// ReviewWith gives a function that returns what to show of a snapshot, or nil, and what is wrong with its host.
func (d *dashboard) ReviewWith(review func(*live.Snapshot) (*live.Snapshot, []string)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.source.review = review
}

// InspectWith gives the live state's Orphaned, Run and ContainerName, which only this host can answer.
func (d *dashboard) InspectWith(orphaned func(*live.Process) bool, run func(*live.Process) string, container func(string) string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state.Orphaned, d.state.Run, d.state.ContainerName = orphaned, run, container
}

// SupplementWith gives the live state's Service, the collector that knows what happened on this host before the dashboard began.
func (d *dashboard) SupplementWith(service func() *live.Snapshot) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state.Service = service
}

// JudgeWith gives the verdicts of a server, which has the time before the dashboard began.
func (d *dashboard) JudgeWith(jobs func() []*live.Job) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state.Jobs = jobs
}

// EndSource says that a recording is over. Its end stays on show, and so gets a last frame with the final verdicts.
func (d *dashboard) EndSource() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.source.Ended = true
	for _, s := range d.state.Rejudge() {
		s.At = s.At.Add(time.Millisecond)
		d.add(s)
	}
}
