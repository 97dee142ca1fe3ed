package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/format/cell"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// tick is one reading of each GPU in a log.
type tick struct {
	// at is zero if the log does not give it. empty counts the readings before this one that had no rows.
	at    time.Time
	empty int
	// spread says that it shares its time in the log with other ticks.
	spread bool
	// line is the number of its first line, and block counts the headers above that.
	line, block int
	samples     []dcgm.Sample
	// processes holds those of each sample, by the GPU's ID.
	processes map[string][]device.Process
	programs  map[int]string
	// lost holds the IDs of the GPUs that have fallen off the bus.
	lost []string
}

// timeline gives each tick of a log a time of its own, and turns it into a frame.
type timeline struct {
	*Reader
	source    func() (*tick, error)
	converter dcgm.Converter
	// ready holds the ticks that have their times. ahead is the one that was read after them, or err what came instead.
	ready []*tick
	ahead *tick
	err   error
	last  *tick
	// step is the latest time between two ticks, and known holds the GPUs so far.
	step  time.Duration
	known []gpu.Device
	// afterEnd counts the ticks that were added for errors at the end of the log.
	afterEnd int
	// stepsBack counts the ticks in a row that were earlier than the one before.
	stepsBack int
	// stepped says that a tick has had no time, and timed that one has had.
	stepped, timed bool
}

func newTimeline(r *Reader, source func() (*tick, error)) *timeline {
	return &timeline{Reader: r, source: source, converter: dcgm.Converter{Estimated: true}}
}

func (t *timeline) read() (Frame, error) {
	next, err := t.nextInOrder()
	if errors.Is(err, io.EOF) {
		if turnsErr := t.hosts.checkTurns(); turnsErr != nil {
			return Frame{}, turnsErr
		}
		next = t.failuresAtEnd()
	}
	if next == nil {
		return Frame{}, t.end(err)
	}
	t.reportDates()
	late := t.addMissing(next)
	frame := Frame{At: next.at, Programs: next.programs}
	for i := range next.samples {
		if t.dropImpossible(&next.samples[i], next.line) {
			frame.Damaged = append(frame.Damaged, next.samples[i].ID)
		}
	}
	frame.Readings = t.converter.Readings(next.samples, next.at)
	next.complete(frame.Readings, frame.Damaged)
	frame.Readings = append(frame.Readings, late...)
	if t.last != nil && next.at.After(t.last.at) {
		t.step = next.at.Sub(t.last.at)
	}
	if t.last != nil {
		t.spare = t.last.samples[:0]
	}
	t.last = next
	return frame, nil
}

// nextInOrder skips a tick whose time does not lie between those of its neighbours.
func (t *timeline) nextInOrder() (*tick, error) {
	for {
		if len(t.ready) == 0 {
			err := t.fill()
			if err != nil {
				return nil, err
			}
		}
		next := t.ready[0]
		t.ready = t.ready[1:]
		if after := t.following(); t.last != nil && after != nil && after.at.After(t.last.at) &&
			(next.at.Before(t.last.at) || next.at.After(after.at)) && !t.stepped {
			t.skip(next.line, "its time does not lie between those of the readings around it")
			continue
		}
		err := cmp.Or(t.checkOrder(next), t.hosts.observe(t.last, next))
		if err != nil {
			return nil, atLine(next.line, err)
		}
		return next, nil
	}
}

// following returns the tick after the one in hand, if there is one.
func (t *timeline) following() *tick {
	if len(t.ready) > 0 {
		return t.ready[0]
	}
	t.ahead, _ = t.pull() // An error stays in t.err.
	return t.ahead
}

func (t *timeline) end(err error) error {
	if errors.Is(err, io.EOF) && t.timed && !t.stepped && !t.StepAssumed {
		t.report(notice.Notice{Key: KeyStepUnused, Problem: " has times of its own, so the step that was given is not used."})
	}
	return err
}

func (t *timeline) pull() (*tick, error) {
	if t.ahead == nil && t.err == nil {
		t.ahead, t.err = t.source()
	}
	next := t.ahead
	t.ahead = nil
	if next == nil {
		return nil, t.err
	}
	return next, nil
}

// maxPerSecond bounds the ticks that can share one time.
const maxPerSecond = 1000

var errNoRise = errors.New("the timestamp does not rise; save times with their seconds")

// fill reads the next tick, and all that have the same time.
func (t *timeline) fill() error {
	first, err := t.pull()
	if err != nil {
		return err
	}
	t.ready = []*tick{first}
	if first.at.IsZero() {
		first.at = t.nextStep(first)
		return nil
	}
	t.timed = true
	for repeats := 0; ; {
		next, _ := t.pull() // An error stays in t.err until these ticks are out.
		switch {
		case next == nil || !next.at.Equal(first.at):
			t.ahead = next
			t.spread()
			return nil
		case !cell.WholeSecond(first.at):
			t.skipText(next.line, "it repeats the time of the reading before it")
			if repeats++; repeats > maxPerSecond {
				return atLine(next.line, errNoRise)
			}
		case len(t.ready) == maxPerSecond:
			return atLine(next.line, errNoRise)
		default:
			t.ready = append(t.ready, next)
		}
	}
}

// spread gives the ticks of one second a part of it each.
func (t *timeline) spread() {
	if len(t.ready) == 1 {
		return
	}
	t.report(notice.Notice{
		Key:     KeyCoarseTimes,
		Problem: fmt.Sprintf(" has several readings in one second, first at line %d. They are spread evenly over it.", t.ready[0].line),
	})
	span := time.Second
	if t.ahead != nil && t.ahead.at.After(t.ready[0].at) {
		span = min(span, t.ahead.at.Sub(t.ready[0].at))
	}
	for i, each := range t.ready {
		each.spread = true
		each.at = each.at.Add(span * time.Duration(i) / time.Duration(len(t.ready)))
	}
}

func (t *timeline) nextStep(next *tick) time.Time {
	t.stepped = true
	if t.last == nil {
		t.clock.Undated = true
		return cell.Origin
	}
	t.reportStep()
	return t.last.at.Add(time.Duration(1+next.empty) * t.Step)
}

func (r *Reader) reportStep() {
	if r.StepAssumed {
		r.report(notice.Notice{
			Key:       KeyStepAssumed,
			Problem:   fmt.Sprintf(" has no times, so a step of %s between its readings is assumed. Durations and energy depend on it.", r.Step),
			Remedy:    "Set replay.step to the interval at which it was logged.",
			CLIRemedy: "Give the interval at which it was logged with --step, such as --step 100ms.",
		})
	}
}

func (r *Reader) reportDates() {
	if r.clock.OrderAssumed && !r.reported[KeyDateOrder] {
		r.report(notice.Notice{
			Key: KeyDateOrder, Remedy: "If that is the wrong day, save dates with the year first.",
			Problem: fmt.Sprintf(" is of one day whose number cannot be told from its month. It is read as %s; no duration depends on that.",
				r.clock.Last().Format("2 January 2006")),
		})
	}
	switch {
	case r.reported[KeyUndated]:
	case r.clock.Undated:
		r.report(notice.Notice{Key: KeyUndated, Problem: " has no dates, so its readings are placed at the start of Unix time."})
	case r.clock.Yearless:
		r.report(notice.Notice{Key: KeyUndated, Problem: " has dates without a year, so the year is that of the file's last change."})
	}
}

// checkOrder tells a clock that has stepped back from rows that were sorted by something else than time.
func (t *timeline) checkOrder(next *tick) error {
	if t.last == nil || next.at.After(t.last.at) {
		t.stepsBack = 0
		return nil
	}
	t.stepsBack++
	sameGPU := slices.ContainsFunc(t.last.samples, func(s dcgm.Sample) bool { return s.ID == next.samples[0].ID })
	if t.stepsBack > 1 || !sameGPU {
		return errors.New("the timestamp does not rise; sort the rows by timestamp")
	}
	t.report(notice.Notice{
		Key:     KeyClockStep,
		Problem: fmt.Sprintf(": the time steps back by %s at line %d.", t.last.at.Sub(next.at), next.line),
		Remedy:  "If logs were joined, put them in order.",
	})
	t.converter = dcgm.Converter{Estimated: true} // No traffic is counted across the step.
	return nil
}
