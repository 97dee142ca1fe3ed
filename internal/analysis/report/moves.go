package report

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// An engine that is started anew can have other GPUs, as in a sweep over its tensor-parallel size.

// onGPUsOf returns the engine without the GPUs on which it had no process in a window. A GPU that gave no readings then may have had one.
func (s *target) onGPUsOf(w timerange.Window) *target {
	held := s.gpus.Where(func(g *timerange.Series) bool { return s.heldFor(g, w) > 0 || s.readings(g).Coverage(w).Partial })
	if s.named || len(held) == 0 || len(held) == len(s.gpus) {
		return s
	}
	narrowed := *s
	narrowed.gpus = held
	return &narrowed
}

// heldFor returns for how many seconds of a window the engine had a process on a GPU.
func (s *target) heldFor(g *timerange.Series, w timerange.Window) float64 {
	var spans []timerange.Window
	for _, p := range s.ofGPU(g, presence...).Where(s.owns) {
		spans = append(spans, p.Span())
	}
	return timerange.Union(spans).Within(w).Length()
}

// movedIn reports whether the engine had some of its GPUs for clearly less of a window than others.
func (s *target) movedIn(w timerange.Window) bool {
	if s.named || len(s.gpus) < 2 {
		return false
	}
	var lengths []float64
	for _, g := range s.gpus {
		lengths = append(lengths, s.heldFor(g, w))
	}
	slack := 0.02*w.Length() + 2*s.ofGPUs(presence[0]).Step()
	return slices.Min(lengths) < w.Length()-slack && (slices.Max(lengths)-slices.Min(lengths) > slack || s.downtime.Overlap(w))
}
