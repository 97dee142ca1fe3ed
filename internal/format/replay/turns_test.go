package replay

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// writer logs a GPU 0 from some second on, up to the 300th.
type writer struct {
	from, step, jitter float64
	mib                int
}

func sharedLog(layout string, writers ...writer) string {
	var rows []string
	random := rand.New(rand.NewPCG(3, 4))
	for _, w := range writers {
		for at := w.from; at < 300; at += w.step + w.jitter*random.Float64() {
			when := time.Date(2026, 3, 7, 9, 0, 0, 0, time.UTC).Add(time.Duration(math.Round(at*1000)) * time.Millisecond)
			rows = append(rows, fmt.Sprintf("%s, 0, %d %%, %d MiB\n", when.Format(layout), 80+random.IntN(20), w.mib))
		}
	}
	slices.Sort(rows)
	return "timestamp, index, utilization.gpu [%], memory.used [MiB]\n" + strings.Join(rows, "")
}

func TestHostsThatWriteInTurn(t *testing.T) {
	const fine, coarse = "2006/01/02 15:04:05.000", time.DateTime
	first := writer{step: 1, mib: 8000}
	for how, log := range map[string]string{
		"alike values":    sharedLog(fine, first, writer{from: 0.3, step: 1, mib: 8000}),
		"three":           sharedLog(fine, first, writer{from: 0.1, step: 1, mib: 8000}, writer{from: 0.2, step: 1, mib: 8000}),
		"one joins late":  sharedLog(fine, first, writer{from: 150.2, step: 1, mib: 8000}),
		"one is slower":   sharedLog(fine, first, writer{from: 0.3, step: 5, mib: 8000}),
		"they drift":      sharedLog(fine, first, writer{from: 0.5, step: 1, jitter: 0.004, mib: 8000}),
		"at an even pace": sharedLog(fine, first, writer{from: 0.5, step: 1, mib: 30000}),
		"whole seconds":   sharedLog(coarse, writer{step: 10, mib: 8000}, writer{from: 2, step: 10, mib: 8000}),
	} {
		assert.ErrorContains(t, play(t, log, Options{}).err, "split the file by host", how)
	}
	lines := slices.Collect(strings.Lines(sharedLog(fine, first)))
	for i := len(lines) - 1; i > 100; i -= 3 {
		lines = slices.Delete(lines, i, i+1)
	}
	assert.NoError(t, play(t, strings.Join(lines, ""), Options{}).err, "from some time on, every other reading takes a second longer")
	for _, layout := range []string{fine, coarse} {
		for _, step := range []float64{0.1, 0.3, 0.4, 0.75, 1, 1.25, 1.5, 2.5} {
			for _, jitter := range []float64{0, 0.05, 2} {
				assert.NoError(t, play(t, sharedLog(layout, writer{step: step, jitter: jitter, mib: 8000}), Options{}).err, "%v %v", step, jitter)
			}
		}
	}
}
