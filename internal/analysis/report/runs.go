package report

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// ErrSeveralRuns says that the data holds runs that lie far apart, as a recording does that was added to.
var ErrSeveralRuns = errors.New("the data holds several runs, and a report is about one. Choose it with one of")

const (
	// runBreak is the shortest time without data, in seconds, that separates two runs.
	runBreak = 600
	// A stretch with less than strayShare of the longest one's length is a stray, and no run.
	strayShare = 0.05
)

// findRun returns the one run in a window. Strays are left out with a note.
func findRun(data *timerange.Data, w timerange.Window) (run timerange.Window, notes []Note, err error) {
	var runs []timerange.Window
	for _, part := range data.Of(schema.HWPower, schema.HWGPUMemoryUsage, schema.HWGPUUtilization, schema.InferenceStatus).Measured(w) {
		if n := len(runs); n > 0 && part.From-runs[n-1].To < runBreak {
			runs[n-1].To = part.To
		} else {
			runs = append(runs, part)
		}
	}
	if len(runs) == 0 {
		return w, nil, nil
	}

	var longest float64
	for _, r := range runs {
		longest = max(longest, r.Length())
	}
	runs = slices.DeleteFunc(runs, func(r timerange.Window) bool { return r.Length() < strayShare*longest })
	if len(runs) > 1 {
		return w, nil, fmt.Errorf("%w:%s", ErrSeveralRuns, listRuns(runs))
	}

	run = w
	before, after := timerange.Window{From: w.From, To: runs[0].From}, timerange.Window{From: runs[0].To, To: w.To}
	if before.Length() >= runBreak {
		run.From = runs[0].From
		notes = append(notes, noteOver(NoteOtherRuns, before, "Some data lies %s before the run, and is left out.", lengthOf(before.Length())))
	}
	if after.Length() >= runBreak {
		run.To = runs[0].To
		notes = append(notes, noteOver(NoteOtherRuns, after, "Some data lies %s after the run, and is left out.", lengthOf(after.Length())))
	}
	return run, notes, nil
}

func listRuns(runs []timerange.Window) (lines string) {
	const maxListed = 20
	for _, r := range runs[:min(len(runs), maxListed)] {
		from, to := timerange.Time(r.From).Truncate(time.Second), timerange.Time(r.To).Truncate(time.Second).Add(time.Second)
		lines += fmt.Sprintf("\n  --from %s --to %s   %s", from.Format(time.RFC3339), to.Format(time.RFC3339), lengthOf(r.Length()))
	}
	if len(runs) > maxListed {
		lines += fmt.Sprintf("\n  and %d more", len(runs)-maxListed)
	}
	return lines
}
