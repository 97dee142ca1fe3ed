package timeline

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

const day = 86400

func TestTimeline(t *testing.T) {
	for name, row := range map[string]struct {
		// stamped holds each reading's timestamp in seconds, and taken its true time where that differs.
		stamped, taken []int
		// live makes readings arrive when they were taken, and metered gives them an energy counter.
		live, metered bool
		measured, gap int
		ignored       int
		blamesClock   bool
	}{
		"steady":                 {stamped: []int{0, 10, 20}, measured: 20},
		"two gaps in a row":      {stamped: []int{0, 10, 20, 120, 220}, measured: 40, gap: 180},
		"a long live gap":        {stamped: []int{0, 10, 20, 620}, live: true, measured: 20, gap: 600},
		"a long replayed gap":    {stamped: []int{0, 10, 20, 620}, metered: true, measured: 20, gap: 600},
		"a gap without witness":  {stamped: []int{0, 10, 620, 630}, measured: 20, ignored: 1, blamesClock: true},
		"a slow log":             {stamped: []int{0, 300, 600, 900, 1200}, gap: 600, ignored: 1, blamesClock: true},
		"a run of repeats":       {stamped: []int{0, 10, 20, 30, 10, 20, 30, 40}, measured: 40, ignored: 3},
		"delayed from the start": {stamped: []int{20, 30, 0, 10, 40}, measured: 20, ignored: 2},
		"repeats from before our start": {
			stamped: []int{650, 660, 240, 250, 670}, metered: true, measured: 20, ignored: 2,
		},
		"one a day ahead": {
			stamped: []int{0, 10, 20 + day, 30}, taken: []int{0, 10, 20, 30}, metered: true,
			measured: 30, ignored: 1, blamesClock: true,
		},
		"the first a day ahead": {stamped: []int{day, 10, 20, 30}, measured: 20, ignored: 1, blamesClock: true},
		"back an hour":          {stamped: []int{0, 10, -3580, -3570}, measured: 20, ignored: 1, blamesClock: true},
		"back into counted time, live": {
			stamped: []int{0, 10, 20, 30, 10, 20}, taken: []int{0, 10, 20, 30, 40, 50}, live: true,
			measured: 40, ignored: 1, blamesClock: true,
		},
		"back into counted time, replayed": {
			stamped: []int{0, 10, 20, 30, 10, 20}, taken: []int{0, 10, 20, 30, 40, 50}, metered: true,
			measured: 40, ignored: 1, blamesClock: true,
		},
		"forward a minute, live": {
			stamped: []int{0, 10, 80, 90}, taken: []int{0, 10, 20, 30}, live: true, metered: true,
			measured: 20, ignored: 1, blamesClock: true,
		},
		"repeats from before a step": {
			stamped: []int{0, 10, 20, -3570, -3560, 10, 20, -3550}, measured: 40, ignored: 3, blamesClock: true,
		},
	} {
		origin, line := time.Unix(1e9, 0), Timeline{StaleAfter: 2 * time.Minute}
		var measured, gap time.Duration
		ignored, blamesClock := 0, false
		for i, stamped := range row.stamped {
			taken := stamped
			if row.taken != nil {
				taken = row.taken[i]
			}
			r := Reading{At: origin.Add(time.Duration(stamped) * time.Second), Arrived: origin}
			r.Energy = opt.Float{Value: 300 * float64(taken), OK: row.metered}
			if row.live {
				r.Arrived = origin.Add(time.Duration(taken) * time.Second)
			}
			step := line.Advance(r)
			measured, gap, blamesClock = measured+step.Measured, gap+step.Gap, blamesClock || step.Jump != 0
			if !step.Accepted {
				ignored++
			}
		}
		assert.Equal(t, []any{row.measured, row.gap, row.ignored, row.blamesClock},
			[]any{int(measured.Seconds()), int(gap.Seconds()), ignored, blamesClock}, name)
	}
}
