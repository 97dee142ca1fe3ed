package watch

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
)

// marksOf writes each piece with a poll after it, and returns the events. A piece that begins with ">" overwrites the file.
func marksOf(t *testing.T, pieces ...string) (events []string) {
	t.Helper()
	m, err := newMarksFile(func(kind report.EventKind, text string, number float64) {
		events = append(events, fmt.Sprintf("%s|%s|%g", kind, text, number))
	})
	require.NoError(t, err)
	var content string
	for _, piece := range pieces {
		content += piece
		if replacement, overwrites := strings.CutPrefix(piece, ">"); overwrites {
			content = replacement
		}
		require.NoError(t, os.WriteFile(m.file.Name(), []byte(content), 0o600))
		m.poll()
	}
	m.finish()
	m.close()
	assert.NoFileExists(t, m.file.Name())
	return events
}

func TestLinesAsProgramsWriteThem(t *testing.T) {
	assert.Equal(t, []string{"stage|warm up|0", "steps||12", "tokens||1500", "steps||13"},
		marksOf(t, "\ufeffStage\twarm up\r\n\n  steps 1", "2\nTOKENS 1.5e3\n", "steps 13"))
}

func TestAFloodOfCountsKeepsItsEnds(t *testing.T) {
	var lines strings.Builder
	for i := 1; i <= 1000; i++ {
		fmt.Fprintln(&lines, "steps", i)
	}
	assert.Equal(t, []string{"steps||1", "steps||2", "steps||1000", "steps||5", "stage|b|0"}, marksOf(t, lines.String()+"steps 5\nstage b\n"))
}

func TestABurstAfterASilenceIsFromABuffer(t *testing.T) {
	var burst strings.Builder
	for i := 1; i <= 700; i++ {
		fmt.Fprintln(&burst, "steps", i)
	}
	silence := make([]string, quietPolls)
	assert.Contains(t, marksOf(t, append(silence, burst.String())...), "buffered|steps|0")
	assert.NotContains(t, marksOf(t, append(silence, strings.Repeat("steps 1\n", 700))...), "buffered|steps|0")
}

func TestBadLinesAreNotesAndCostNothingElse(t *testing.T) {
	events := marksOf(t, "steps -1\nsteps NaN\nstage\nstep 4\nsteps 1 2\ntokens Inf\nstage "+strings.Repeat("x", 1<<20)+"\nsteps 7\n")
	require.Len(t, events, 5)
	assert.Contains(t, events[1], `Line 2 of GPUPROC_MARKS is skipped: "steps NaN"`)
	assert.Equal(t, "steps||7", events[3])
	assert.Contains(t, events[4], "7 lines of GPUPROC_MARKS in all")
}

func TestAFileThatIsOverwrittenIsReadAnew(t *testing.T) {
	events := marksOf(t, "steps 1\n", ">steps 2\n", ">steps 3\n")
	require.Len(t, events, 4)
	assert.Contains(t, events[1], "overwrote")
	assert.Equal(t, []string{"steps||2", "steps||3"}, events[2:])
}
