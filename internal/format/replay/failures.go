package replay

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/smi"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// lineSpan is from the first line that has some message to the last.
type lineSpan struct{ first, last int }

// noteFailure reports whether the current line is nvidia-smi's error for a GPU, and remembers it.
func (r *Reader) noteFailure(content string) bool {
	failure, failed := smi.ParseFailure(content)
	if !failed {
		return false
	}
	r.lines.fruitful() // A log can go on like this for days.
	if span := r.failures[failure]; span != nil {
		span.last = r.lines.number
	} else if len(r.failures) < gpu.MaxDevices {
		r.failures[failure] = &lineSpan{first: r.lines.number, last: r.lines.number}
	}
	if !r.reported[KeyGPUError] {
		r.report(notice.Notice{
			Key: KeyGPUError, Remedy: "Look for an Xid in that host's kernel log.",
			Problem: fmt.Sprintf(": from line %d, nvidia-smi cannot reach a GPU: %.120q.", r.lines.number, content),
		})
	}
	return true
}

// hasFailed reports whether an error between two lines is about a GPU. A bus id that the log does not have otherwise
// is that GPU's if no other is missing.
func (t *timeline) hasFailed(d *gpu.Device, missing, after, before int) bool {
	for failure, span := range t.failures {
		isOnlyGPU := missing == 1 && failure.Index < 0 && t.hosts.identities[d.ID].address == ""
		if span.last > after && span.first < before && (isOnlyGPU || failure.Names(d.Index, t.hosts.identities[d.ID].address)) {
			return true
		}
	}
	return false
}

// addMissing accounts for the GPUs that a tick lacks. One that nvidia-smi could not reach has failed.
// For one whose line was skipped it returns a late reading, so that its series go on.
func (t *timeline) addMissing(next *tick) (late []device.Reading) {
	for i := range next.samples {
		if d := &next.samples[i].Device; i >= len(t.known) || t.known[i].ID != d.ID {
			t.learn(*d)
		}
	}
	for failure := range t.failures {
		if failure.Index >= 0 && !slices.ContainsFunc(t.known, func(d gpu.Device) bool { return d.Index == failure.Index || d.Index < 0 }) {
			never, _ := gpu.Named(strconv.Itoa(failure.Index))
			t.learn(never)
		}
	}
	missing := len(t.known) - len(next.samples)
	if missing == 0 {
		return nil
	}
	after, before := cmp.Or(t.last, &tick{}).line, math.MaxInt
	if following := t.following(); following != nil {
		before = following.line
	}
	for _, d := range t.known {
		switch {
		case slices.ContainsFunc(next.samples, func(s dcgm.Sample) bool { return s.ID == d.ID }):
		case !d.Instance() && t.hasFailed(&d, missing, after, before):
			next.samples, next.lost = append(next.samples, dcgm.Sample{Device: d}), append(next.lost, d.ID)
		case t.lastLost > after:
			late = append(late, device.Reading{Device: d, Late: true})
		}
	}
	return late
}

func (t *timeline) learn(d gpu.Device) {
	if len(t.known) < gpu.MaxDevices && !slices.ContainsFunc(t.known, func(other gpu.Device) bool { return other.ID == d.ID }) {
		t.known = append(t.known, d)
	}
}

// failuresAtEnd returns a tick of the GPUs whose errors have taken the place of all output, or nil.
// The errors have no times. Two ticks at the log's step are the least that show a state.
func (t *timeline) failuresAtEnd() *tick {
	if t.last == nil || t.afterEnd == 2 {
		return nil
	}
	next := &tick{at: t.last.at.Add(cmp.Or(t.step, t.Step)), line: t.last.line}
	for _, d := range t.known {
		if (t.afterEnd > 0 || !slices.Contains(t.last.lost, d.ID)) && !d.Instance() && t.hasFailed(&d, len(t.known), t.last.line, math.MaxInt) {
			next.samples, next.lost = append(next.samples, dcgm.Sample{Device: d}), append(next.lost, d.ID)
		}
	}
	if len(next.lost) == 0 {
		return nil
	}
	t.afterEnd++
	return next
}
