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
