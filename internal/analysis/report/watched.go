package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"syscall"

	"go.opentelemetry.io/collector/pdata/pmetric"
	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/analysis/stacks"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// watchedRun is what the events say of one run that `gpuproc report` watched.
type watchedRun struct {
	// window has no end until the run has one.
	window     timerange.Window
	program    string
	exitStatus *int
	// parents holds the run's processes. The parent of a root is "0".
	parents     map[string]string
	visible     gpu.Selection
	inContainer bool
	survivors   []Event

	stages []Stage
	// isWhole says of each stage's name whether all of its times were kept.
	isWhole       map[string]bool
	steps, tokens progress
	markNotes     []Note
	stacks        stacks.Samples
}

// These bound what a recording's events can make us keep.
const maxWatchedRuns, maxOwnProcesses = 256, 1 << 16

// Read adds a batch to data that NewData made, and keeps the events of a watched run that it may hold.
func (o *Options) Read(data *timerange.Data, batch pmetric.Metrics) {
	replan := false
	for _, e := range eventsOf(batch) {
		switch {
		case e.Kind == EventStart && len(o.runs) < maxWatchedRuns:
			window := timerange.Window{From: timerange.Seconds(e.At), To: timerange.Always.To}
			o.runs = append(o.runs, &watchedRun{window: window, program: e.Text, parents: map[string]string{}})
		case len(o.runs) > 0:
			o.runs[len(o.runs)-1].add(e)
		default:
			o.headless = o.headless || e.Kind == EventEnd
		}
		replan = replan || e.Kind == EventStart || e.Kind == EventStage || e.Kind == EventEnd
	}
	if len(o.runs) > 0 {
		for _, chunk := range chunksOf(batch) {
			o.runs[len(o.runs)-1].stacks.Read(chunk)
		}
	}
	if replan {
		data.Replan()
	}
	data.Read(batch)
}

func (r *watchedRun) add(e Event) {
	switch at := timerange.Seconds(e.At); e.Kind {
	case EventVisibleGPU:
		if len(r.visible) < gpu.MaxDevices {
			r.visible = append(r.visible, e.Text)
		}
	case EventContainer:
		r.inContainer = true
	case EventProcess:
		if len(r.parents) < maxOwnProcesses {
			r.parents[e.Text] = strconv.Itoa(int(e.Number))
		}
	case EventStage:
		r.beginStage(e)
	case EventSteps:
		r.steps.add(at, e.Number)
	case EventTokens:
		r.tokens.add(at, e.Number)
	case EventFromZero:
		r.steps.fromZero, r.tokens.fromZero = true, true
	case EventBuffered:
		r.steps.buffered = r.steps.buffered || e.Text == string(EventSteps)
		r.tokens.buffered = r.tokens.buffered || e.Text == string(EventTokens)
	case EventMarksCut:
		r.steps.cut, r.tokens.cut = true, true
		r.noteMark(at, "The lines in GPUPROC_MARKS came faster than they are read, and the last are left out.")
	case EventBadMark:
		r.noteMark(at, e.Text)
	case EventExit:
		r.exitStatus = new(int(e.Number))
	case EventEnd:
		r.window.To = at
	case EventSurvivor:
		if len(r.survivors) < maxProcessRows {
			r.survivors = append(r.survivors, e)
		}
	}
}

func (r *watchedRun) noteMark(at float64, text string) {
	isKnown := slices.ContainsFunc(r.markNotes, func(n Note) bool { return n.Text == text })
	if !isKnown && len(r.markNotes) < maxNotesPerKind {
		r.markNotes = append(r.markNotes, noteOver(NoteMarks, timerange.Window{From: at, To: at}, "%s", text))
	}
}

// runsAsked returns the watched runs that lie in the time range. One without an end lasts until the next.
func (o *Options) runsAsked() (runs []*watchedRun) {
	asked := o.window(timerange.Always.From)
	for i, r := range o.runs {
		w := r.window
		if i+1 < len(o.runs) && math.IsInf(w.To, 1) {
			w.To = o.runs[i+1].window.From
		}
		if w.Within(asked).Length() > 0 {
			runs = append(runs, r)
		}
	}
	return runs
}

// resolved returns the options with what the events have told: the run's times, processes and exit status.
func (o *Options) resolved() *Options {
	all := *o
	all.run = &watchedRun{}
	if runs := o.runsAsked(); len(runs) == 1 {
		all.run = runs[0]
		w := o.window(timerange.Always.From).Within(all.run.window)
		all.From = timerange.Time(w.From)
		if !math.IsInf(w.To, 1) {
			// A command may end within the millisecond to which times are rounded.
			all.To = timerange.Time(max(w.To, w.From+0.001))
		}
		if w.To == all.run.window.To {
			all.ExitStatus = all.run.exitStatus
		}
	}
	if len(o.PIDs) > 0 || len(all.run.parents) > 0 {
		all.Own = all.run.descendants(o.PIDs)
	}
	return &all
}

// descendants returns some processes with all that they started, or without any the run's own.
func (r *watchedRun) descendants(roots []string) map[string]bool {
	const maxDepth = 64
	own := map[string]bool{}
	for _, root := range roots {
		own[root] = true
	}
	for process := range r.parents {
		ancestor := process
		for depth := 0; depth < maxDepth && ancestor != "" && !own[ancestor]; depth++ {
			ancestor = r.parents[ancestor]
		}
		if len(roots) == 0 || own[ancestor] {
			own[process] = true
		}
	}
	return own
}

// checkOneWatchedRun asks for a choice if recordings of several watched runs were joined.
func (o *Options) checkOneWatchedRun(data *timerange.Data) error {
	var windows []timerange.Window
	for _, r := range o.runsAsked() {
		windows = append(windows, r.window.Within(data.Span))
	}
	if len(windows) > 1 {
		return fmt.Errorf("%w:%s", ErrSeveralRuns, listRuns(windows))
	}
	return nil
}

// commandNotes say how a watched command ended, and what it left behind.
func (s *target) commandNotes(o *Options) (notes []Note) {
	end := timerange.Window{From: s.run.To, To: s.run.To}
	if o.ExitStatus != nil && *o.ExitStatus != 0 {
		notes = append(notes,
			noteOver(NoteCommandFailed, end, "The command failed with exit status %d%s.", *o.ExitStatus, signalOf(*o.ExitStatus)))
	}
	if o.run.program != "" && o.To.IsZero() {
		notes = append(notes, noteOver(NoteGap, end, "The recording ends before the command did, so its exit status is not known."))
	}
	if o.headless {
		notes = append(notes, noteOver(NoteGap, timerange.Window{From: s.run.From, To: s.run.From},
			"The recording begins after the command did."))
	}
	for _, e := range o.run.survivors {
		name := "PID " + e.Text
		if title := s.data.Of(presence...).With(pid, e.Text).Get(schema.AttrProcessTitle); title != "" {
			name += " (" + title + ")"
		}
		notes = append(notes, noteOver(NoteSurvivor, end,
			"%s outlived the command and still holds %s of VRAM. If it is not meant to stay, end it with `kill %s`.",
			name, sizeOf(e.Number), e.Text))
	}
	return append(notes, o.run.markNotes...)
}

// signalOf explains an exit status above 128, by which a shell says that a signal ended the command.
func signalOf(status int) string {
	name := unix.SignalName(syscall.Signal(status - 128))
	if status > 128 && name != "" {
		return ", which stands for " + name
	}
	return ""
}

func sizeOf(bytes float64) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%.0f MiB", bytes/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", bytes/(1<<30))
}

// isCutShort reports whether a recording lacks the beginning or the end of its watched run, and no time range leaves that out.
func (o *Options) isCutShort(given *Options) bool {
	return (o.run.program != "" && math.IsInf(o.run.window.To, 1) && given.To.IsZero()) || (o.headless && given.From.IsZero())
}
