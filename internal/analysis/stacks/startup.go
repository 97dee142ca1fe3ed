package stacks

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// maxBacklog bounds a backlog's samples.
const maxBacklog = 256

// Backlog keeps the samples of a process that is no rank yet, since it may be in the start-up of one. The zero value is empty.
type Backlog struct {
	samples [][7]int64
	// spacing is the least milliseconds between two samples.
	spacing int64
}

// Add keeps a sample, or as many as stay evenly spread over the time.
func (b *Backlog) Add(at time.Time, pid int, seen Stack) {
	if n := len(b.samples); seen.ID == 0 || (n > 0 && at.UnixMilli()-b.samples[n-1][0] < b.spacing) {
		return
	}
	b.samples = append(b.samples, [7]int64{at.UnixMilli(), int64(pid), int64(seen.ID), int64(seen.state)})
	if len(b.samples) == maxBacklog {
		for i := range maxBacklog / 2 {
			b.samples[i] = b.samples[2*i]
		}
		b.samples = b.samples[:maxBacklog/2]
		b.spacing = (b.samples[len(b.samples)-1][0] - b.samples[0][0]) / int64(len(b.samples)-1)
	}
}

// AddBacklog moves the samples of a process that has become a rank into the chunk.
func (w *Writer) AddBacklog(b *Backlog) {
	w.Samples, *b = append(w.Samples, b.samples...), Backlog{}
}

// Longest returns the user's line at which the ranks were for the longest between two times, and its mean seconds for a rank.
// A time without samples counts for no line.
func (s *Samples) Longest(from, to float64) (line stack.Frame, seconds float64) {
	// Samples are rarer before a process is a rank, so each bin counts by its length.
	const bins = 16
	edges := make([]float64, bins+1)
	for i := range edges {
		edges[i] = from + (to-from)*float64(i)/bins
	}
	byPID, atLine := s.bySteps(edges), map[stack.Frame]float64{}
	for _, pid := range s.PIDs() {
		for _, samples := range byPID[pid] {
			for _, sample := range scaled(samples, (to-from)/bins/float64(len(byPID))) {
				at, isUsers := sample.trainer.line()
				if atLine[at.Frame] += sample.weight; isUsers && atLine[at.Frame] > seconds {
					line, seconds = at.Frame, atLine[at.Frame]
				}
			}
		}
	}
	return line, seconds
}
