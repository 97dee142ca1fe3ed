package inventory

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
)

// clockTolerance is how far ahead a host's clock may be without a note.
const clockTolerance = 10 * time.Second

// Notes says what a reader must know of the GPUs' data. The inventory must have been judged.
func (inv *Inventory) Notes() (notes []report.Note) {
	var ahead []string
	var furthest time.Duration
	for i := range inv.GPUs {
		g := &inv.GPUs[i]
		if g.Ahead > clockTolerance {
			ahead, furthest = append(ahead, g.Place()), max(furthest, g.Ahead)
		}
		if !g.Forgotten.IsZero() {
			notes = append(notes, report.Note{Kind: "forgotten_fault", Text: fmt.Sprintf(
				"%s GPU %s was critical (%s) until %s. Its collector no longer says so, but forgets that when it restarts, and the server shows "+
					"no reset, driver reload or reboot since. One of those clears it while the collector runs.",
				g.Place(), g.Name(), g.Health.Reason, g.Forgotten.Local().Format("2006-01-02 15:04 MST"))})
		}
	}
	if len(ahead) > 0 {
		notes = append(notes, report.Note{Kind: "clock_ahead", Text: fmt.Sprintf(
			"The samples of %s are up to %s in the future, and the latest are shown. Set the clock there, or here if it is slow.",
			report.Some(slices.Compact(ahead)), furthest.Round(time.Second))})
	}
	if slices.ContainsFunc(inv.GPUs, func(g GPU) bool { return g.Doubt == Unnamed || g.Gone && g.Host == "" }) {
		notes = append(notes, report.Note{Kind: report.NoteNoHostNames, Text: "Hosts cannot be told apart. " + report.NoHostNames})
	}
	return notes
}
