package trouble

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Complete returns a snapshot of this host with the GPUs that failed before they gave a UUID.
func (l *Log) Complete(s *live.Snapshot) *live.Snapshot {
	for _, kind := range []string{lostKey, hungKey, resetKey} {
		for _, device := range l.absent(s, kind) {
			g := live.GPU{Device: device, At: s.At, Fresh: true}
			if kind == resetKey {
				g.Set(gpu.ResetRequired, opt.Some(1))
			} else {
				g.SetStatus(gpu.StatusFailed)
			}
			g.Health = classify.Assess(&g.Values, classify.Limits{}, classify.History{})
			more := *s
			more.GPUs = append(slices.Clone(s.GPUs), g)
			slices.SortFunc(more.GPUs, func(a, b live.GPU) int { return gpu.Compare(&a.Device, &b.Device) })
			s = &more
		}
	}
	return s
}

// Awaits reports whether a complete snapshot lacks a GPU that has neither given its first readings nor failed.
// That lasts until a driver call has hung for long enough to count as failed.
func (l *Log) Awaits(s *live.Snapshot) bool { return len(l.absent(s, lateKey)) > 0 }

// absent returns the GPUs that notices of one kind name by their index, and that a snapshot should have and does not.
func (l *Log) absent(s *live.Snapshot, kind string) (devices []gpu.Device) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key := range l.states {
		index, ofKind := strings.CutPrefix(key, kind+"GPU ")
		if !ofKind {
			continue
		}
		if device, ok := gpu.Named(index); ok && !has(s, index) && l.maySelect(&device, s) {
			devices = append(devices, device)
		}
	}
	return devices
}

func has(s *live.Snapshot, entry string) bool {
	return slices.ContainsFunc(s.GPUs, func(g live.GPU) bool { return g.Is(entry) })
}

// maySelect takes a selected UUID that no GPU has given for that of a GPU that has given none.
func (l *Log) maySelect(d *gpu.Device, s *live.Snapshot) bool {
	return l.Selection.Has(d) || slices.ContainsFunc(l.Selection, func(entry string) bool {
		_, err := strconv.Atoi(entry)
		return err != nil && !has(s, entry)
	})
}
