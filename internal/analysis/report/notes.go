package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Note says what went wrong with the run or with its data.
type Note struct {
	Kind NoteKind  `json:"kind"`
	Text string    `json:"text"`
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
}

// NoteKind is for programs to tell notes apart.
type NoteKind string

// The kinds of notes.
const (
	NoteGap             NoteKind = "gap"
	NoteRestart         NoteKind = "restart"
	NoteEnergyLeap      NoteKind = "energy_leap"
	NoteGPULost         NoteKind = "gpu_lost"
	NoteClockStep       NoteKind = "clock_step"
	NoteOutOfOrder      NoteKind = "out_of_order"
	NotePartialAnswer   NoteKind = "partial_answer"
	NoteOtherRuns       NoteKind = "other_runs"
	NoteStage           NoteKind = "stage"
	NoteLimit           NoteKind = "limit"
	NotePayload         NoteKind = "payload"
	NoteCommandFailed   NoteKind = "command_failed"
	NoteSurvivor        NoteKind = "surviving_process"
	NoteMarks           NoteKind = "marks"
	NoteChoice          NoteKind = "choice"
	NoteSeveralJobs     NoteKind = "several_jobs"
	NoteSharedGPU       NoteKind = "shared_gpu"
	NoteWholeGPU        NoteKind = "whole_gpu"
	NoteMissingCounters NoteKind = "missing_counters"
	NoteNotOnGPU        NoteKind = "not_on_gpu"
	NoteLaunchUnseen    NoteKind = "launch_unseen"
	NoteUnlikeRuns      NoteKind = "unlike_runs"
	// NoteSource is a warning from reading the data, such as a skipped line or an assumed step.
	NoteSource NoteKind = "source"
	// NoteOther is a note of version 1, which had only its text.
	NoteOther NoteKind = "other"
)

// UnmarshalJSON also reads the notes of version 1.
func (n *Note) UnmarshalJSON(data []byte) error {
	if strings.HasPrefix(string(data), `"`) {
		n.Kind = NoteOther
		return json.Unmarshal(data, &n.Text)
	}
	type plain Note
	return json.Unmarshal(data, (*plain)(n))
}

func noteOver(kind NoteKind, w timerange.Window, format string, args ...any) Note {
	return Note{Kind: kind, Text: fmt.Sprintf(format, args...), From: timerange.Time(w.From), To: timerange.Time(w.To)}
}

// clockTime writes a time for a note, whose report gives the date.
func clockTime(at float64) string { return timerange.Time(at).Format(time.TimeOnly + " MST") }

// lengthOf writes seconds for a note.
func lengthOf(seconds float64) string {
	length := time.Duration(math.Abs(seconds) * float64(time.Second))
	if length < 10*time.Second {
		return length.Round(100 * time.Millisecond).String()
	}
	return length.Round(time.Second).String()
}

// stretchOf describes some windows, of which there is at least one.
func stretchOf(ws timerange.Windows) string {
	first, last := ws[0], ws[len(ws)-1]
	if len(ws) == 1 {
		return fmt.Sprintf("for %s from %s", lengthOf(first.Length()), clockTime(first.From))
	}
	return fmt.Sprintf("for %s in %d stretches between %s and %s", lengthOf(ws.Length()), len(ws), clockTime(first.From), clockTime(last.To))
}

func hullOf(ws timerange.Windows) timerange.Window { return ws[0].Hull(ws[len(ws)-1]) }

// maxNotesPerKind keeps the notes of a large job readable.
const maxNotesPerKind = 8

// firstNotes cuts a list of notes of one kind short.
func firstNotes(notes []Note) []Note {
	if extra := len(notes) - maxNotesPerKind; extra > 0 {
		return append(notes[:maxNotesPerKind], Note{Kind: notes[0].Kind, Text: fmt.Sprintf("The same goes for %d more.", extra)})
	}
	return notes
}

// dataNotes returns what is wrong with the target's data. asked is the window that the user named.
func (s *target) dataNotes(asked timerange.Window) (notes []Note) {
	for _, ofKind := range [][]Note{s.clockNotes(), s.lostGPUNotes(), s.gapNotes(), s.restartNotes(), s.leapNotes(), s.edgeNotes(asked)} {
		notes = append(notes, firstNotes(ofKind)...)
	}
	if s.data.Dropped {
		text := fmt.Sprintf("There are more than %d series, so later processes are left out. Narrow the time range.", timerange.MaxSeries)
		notes = append(notes, Note{Kind: NoteLimit, Text: text})
	}
	return notes
}

func (s *target) clockNotes() (notes []Note) {
	for _, step := range s.data.ClockSteps {
		direction := "forward"
		if step.Seconds < 0 {
			direction = "back"
		}
		notes = append(notes, noteOver(NoteClockStep, timerange.Window{From: step.At, To: step.At},
			"The clock of %s stepped %s by about %s at %s. Later times here go on from before the step.",
			step.Host, direction, lengthOf(step.Seconds), clockTime(step.At)))
	}
	if early := s.data.LeftOut(); len(early) > 0 {
		w := hullOf(early)
		notes = append(notes, noteOver(NoteOutOfOrder, w,
			"The data from %s to %s comes after later data, so it is left out. Put the lines in the order of their times.",
			timerange.Time(w.From).Format(time.RFC3339), timerange.Time(w.To).Format(time.RFC3339)))
	}
	return notes
}

// failures returns the times in which the driver called a GPU failed.
func (s *target) failures(g *timerange.Series) timerange.Windows {
	return s.ofGPU(g, schema.GPUHealth).With(schema.AttrGPUHealthReason, "gpu_lost").Measured(s.run)
}

func (s *target) lostGPUNotes() (notes []Note) {
	for _, g := range s.gpus {
		if lost := s.failures(g); len(lost) > 0 {
			notes = append(notes, noteOver(NoteGPULost, hullOf(lost),
				"GPU %s of %s was lost %s, so there is no data of it for that time. Look for an Xid in that host's kernel log.",
				deviceOf(g).Name(), g.Host, stretchOf(lost)))
		}
	}
	return notes
}

// gapNotes gives one note to the GPUs of a host that lack the same time.
func (s *target) gapNotes() (notes []Note) {
	type gap struct {
		host    string
		missing timerange.Windows
		gpus    []string
	}
	var gaps []gap
	for _, g := range s.gpus {
		readings := s.readings(g)
		missing := slices.DeleteFunc(readings.Missing(s.run), s.explainedBy(g))
		at := slices.IndexFunc(gaps, func(other gap) bool { return other.host == g.Host && slices.Equal(other.missing, missing) })
		switch {
		case len(missing) == 0 || len(readings) == 0:
		case at < 0:
			gaps = append(gaps, gap{host: g.Host, missing: missing, gpus: []string{deviceOf(g).Name()}})
		default:
			gaps[at].gpus = append(gaps[at].gpus, deviceOf(g).Name())
		}
	}
	for _, g := range gaps {
		notes = append(notes, noteOver(NoteGap, hullOf(g.missing), "There is no data of GPU %s of %s %s. That time is unmeasured.",
			strings.Join(g.gpus, ", "), g.host, stretchOf(g.missing)))
	}
	if s.engine == nil {
		return notes
	}
	answering := s.answering()
	span := answering.Span()
	starting := s.watched || s.ofEngine(schema.InferenceStatus).Span().From < span.From
	missing := slices.DeleteFunc(answering.Missing(s.run), func(m timerange.Window) bool {
		atAnEdge := !m.Overlaps(span)
		return atAnEdge && (!reader.IsGap(m.Length(), answering.Step()) || (m.From < span.From && starting))
	})
	if len(missing) > 0 {
		notes = append(notes, noteOver(NoteGap, hullOf(missing), "The engine at %s gave no metrics %s.", s.address(), stretchOf(missing)))
	}
	return notes
}

// explainedBy returns a test for the gaps of a GPU that another note is about.
func (s *target) explainedBy(g *timerange.Series) func(timerange.Window) bool {
	lost, step := s.failures(g), s.readings(g).Step()
	return func(gap timerange.Window) bool {
		stepped := slices.ContainsFunc(s.data.ClockSteps, func(e reader.Event) bool { return e.At >= gap.From && e.At <= gap.To })
		return lost.Overlap(gap) || (stepped && !reader.IsGap(gap.Length(), step))
	}
}

func (s *target) restartNotes() (notes []Note) {
	add := func(counters timerange.Set, format string, args ...any) {
		var resets []timerange.Window
		for _, c := range counters {
			resets = append(resets, c.Resets().Within(s.run)...)
		}
		for _, w := range timerange.Union(resets) {
			notes = append(notes, noteOver(NoteRestart, w, format+" by %s.", append(args, clockTime(w.To))...))
		}
	}
	for _, energy := range s.ofGPUs(schema.HWEnergy).By(host) {
		add(energy, "An energy counter of %s started over, as after a GPU reset or a reload of the driver,", energy.Get(host))
	}
	notes = append(notes, s.downtimeNotes()...)
	slices.SortStableFunc(notes, func(a, b Note) int { return cmp.Compare(a.From.UnixMilli(), b.From.UnixMilli()) })
	return notes
}

func (s *target) leapNotes() (notes []Note) {
	for _, g := range s.gpus {
		if leaps := s.energyLeaps(g).Within(s.run); len(leaps) > 0 {
			notes = append(notes, noteOver(NoteEnergyLeap, hullOf(leaps),
				"The energy counter of %s rose by more than the GPU can draw, %s. It is not used for a period that holds that time.",
				s.gpuLabel(g), stretchOf(leaps)))
		}
	}
	return notes
}

// edgeNotes are about the parts of a time range that lie before or after all data.
func (s *target) edgeNotes(asked timerange.Window) (notes []Note) {
	step := max(s.ofGPUs(schema.GPUWorkloadTime).Step(), s.ofGPUs(schema.HWPower).Step(), 1)
	before, after := timerange.Window{From: asked.From, To: s.run.From}, timerange.Window{From: s.run.To, To: asked.To}
	if reader.IsGap(before.Length(), step) {
		notes = append(notes, noteOver(NoteGap, before, "The data begins %s after the time range does.", lengthOf(before.Length())))
	}
	if !math.IsInf(asked.To, 1) && reader.IsGap(after.Length(), step) {
		notes = append(notes, noteOver(NoteGap, after, "The data ends %s before the time range does.", lengthOf(after.Length())))
	}
	return notes
}

// SomeReadingsMissing is the text of a note that only explains a mark.
const SomeReadingsMissing = "Some readings are missing, or not every GPU has them, so the values that rest on them are marked as partial."

// explainPartialValues adds a note if values are partial for a cause that is too small for a note of its own.
func (r *Report) explainPartialValues() {
	explains := func(n Note) bool {
		unrelated := []NoteKind{NoteSource, NoteStage, NotePayload, NoteCommandFailed, NoteSurvivor, NoteSeveralJobs, NoteLaunchUnseen}
		return !slices.Contains(unrelated, n.Kind) && n.Kind != NotePartOfJob
	}
	isPartial := func(p Period) bool { return len(p.Partial) > 0 }
	if !slices.ContainsFunc(r.Notes, explains) && (isPartial(r.Period) || slices.ContainsFunc(r.Stages, isPartial)) {
		r.Notes = append(r.Notes, Note{Kind: NotePartialAnswer, From: r.From, To: r.To, Text: SomeReadingsMissing})
	}
}
