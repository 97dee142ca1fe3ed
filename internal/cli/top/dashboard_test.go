package top

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/inspect"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

// hangingJob is a recording of two hosts with two ranks each, and a worker for each rank.
// After ten minutes rank 3 stops and the others wait, while rank 3 writes so many bytes a second.
func hangingJob(minutes int, written float64) (all batches) {
	for second := 0.0; second < float64(60*minutes); second += 20 {
		for host := range 2 {
			var points []batch.Point
			for index := range 2 {
				rank, busy, sm, tensor, bytes := 2*host+index, 1.0, 0.8, 0.5, 0.0
				if second >= 600 {
					sm, tensor = 0.1, 0
				}
				if second >= 600 && rank == 3 {
					busy, sm, bytes = 0, 0, written*(second-600)
				}
				card := fmt.Sprintf(" hw.id=GPU-%d gpu.index=%d", rank, index)
				process := fmt.Sprintf(" hpc.job.id=7 process.owner=ann process.title=train.py process.rank=%d process.pid=%d", rank, 10+rank)
				for name, v := range map[string]float64{
					"hw.gpu.utilization hw.gpu.task=general" + card: busy, "gpu.activity gpu.unit=sm" + card: sm,
					"gpu.activity gpu.unit=tensor" + card: tensor, "gpu.activity gpu.unit=dram" + card: tensor,
					"gpu.allocation hpc.scheduler=slurm hpc.job.id=7 process.owner=ann" + card: 1,
					"process.gpu.memory.usage" + card + process:                                2e9,
					"process.io disk.io.direction=write" + process:                             bytes,
					"process.memory.usage" + process + "0":                                     1e9,
				} {
					points = append(points, batch.Point{Series: name, At: 1.7e9 + second, Value: v})
				}
			}
			all = append(all, batch.Of(fmt.Sprint("node", host), points...))
		}
	}
	return all
}

func TestAHangAcrossHostsIsFoundByWatching(t *testing.T) {
	assert.Regexp(t, `(?s)\nnode1 .*GPU 1 stops its job.*\nnode0 .*job hangs.*ann job 7, hang.*Only\s+these\s+4`,
		once(t, hangingJob(20, 0), Options{}))

	early := once(t, hangingJob(12, 0), Options{})
	assert.NotContains(t, early, "hang")
	assert.Regexp(t, `(?s)node0, seen for 1m: Rank 0.*2\s+of\s+this\s+host's\s+ranks\s+wait`, early)
	assert.NotContains(t, once(t, hangingJob(20, 1e9), Options{}), "hang", "a checkpoint")
}

func played(source batches) *model {
	m, state := newModel(Options{History: 10}, nil), live.NewState()
	for _, b := range source {
		m.Update(state.Apply(b))
	}
	m.tick(time.Now())
	return m
}

func screenOf(m *model, w, h int) string {
	c := newCanvas(w, h)
	m.draw(c)
	return c.render(false)
}

func TestASilentHostCountsInNoTotal(t *testing.T) {
	m := played(twoHosts())
	assert.Contains(t, screenOf(m, 100, 10), "Power 604W")
	m.hosts["beta"].all.Heard = time.Now().Add(-time.Hour)
	m.tick(time.Now())
	assert.Regexp(t, `1 silent .*Power 102W.*\n.*\nbeta +\? +– +– +– +– +– STALE 1h00m\nalpha`, screenOf(m, 100, 10))
}

func TestNoKeyBreaksAnyScreenAtAnySize(t *testing.T) {
	keys := []rune{
		tea.KeyEnter, tea.KeyEscape, tea.KeyDown, tea.KeyUp, tea.KeyLeft, tea.KeyRight, tea.KeyEnd, tea.KeyTab, tea.KeyBackspace, tea.KeyEnter,
		'0', '1', '2', '3', '4', '4', 'f', 'F', 'r', 'q', '[', ']', '!', '?', '/', ':',
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, m := range []*model{played(hangingJob(20, 0)), played(hangingJob(12, 0)), played(nil)} {
		for range 1500 {
			key := tea.KeyPressMsg{Code: keys[random.IntN(len(keys))]}
			if key.Code > ' ' && key.Code <= '~' {
				key.Text = string(key.Code)
			}
			m.Update(key)
			w, h := random.IntN(1+random.IntN(160)), random.IntN(1+random.IntN(40))
			for line := range strings.Lines(screenOf(m, w, h)) {
				require.LessOrEqual(t, width(strings.TrimSuffix(line, "\n")), w)
			}
		}
	}
}

func TestArgumentsThatAllShareGiveWayToThoseThatDiffer(t *testing.T) {
	var rows []*job
	for seed := range 2 {
		args := strings.Fields(fmt.Sprint("--config configs/a/very/long/path.yaml --seed ", seed))
		rows = append(rows, &job{Process: &live.Process{PID: seed, Info: identity.Info{Title: "train.py"}}})
		rows[seed].Details = inspect.Details{Args: args}
	}
	findShared(rows)
	c := newCanvas(30, 1)
	played(nil).drawProcess(c, rows[1])
	assert.Equal(t, "train.py … --seed 1", c.render(false))
}

func TestJSONHasNullForWhatWasNotMeasured(t *testing.T) {
	var out strings.Builder
	require.NoError(t, JSON(t.Context(), twoHosts(), Options{Host: "beta"}, &out, true))
	var line struct{ GPUs []map[string]any }
	require.NoError(t, json.Unmarshal([]byte(out.String()), &line))
	assert.Subset(t, line.GPUs[0], map[string]any{"power_watts": 502.0, "utilization": nil, "health": nil, "index": 0.0})

	assert.ErrorContains(t, JSON(t.Context(), twoHosts(), Options{Host: "gamma"}, &out, true), `no host "gamma"`)
	assert.ErrorContains(t, JSON(t.Context(), twoHosts(), Options{Filter: live.Filter{Job: "9"}}, &out, true), "no GPU held by job 9")
}

func TestAChartMovesLeftAndKeepsItsSamples(t *testing.T) {
	const columns, room = 46, 120
	var samples, before []int
	moves := 0
	for count := 1; count <= 3*room; count++ {
		samples = append(samples[max(len(samples)+1-room, 0):], count)
		shown := make([]int, columns)
		for x, sample := range across(samples, columns, span{room, count}) {
			if sample != nil {
				shown[x] = *sample
			}
		}
		require.Equal(t, count, shown[columns-1])
		require.True(t, slices.IsSorted(shown))
		if count > 2*room && !slices.Equal(shown[1:columns-1], before[1:columns-1]) {
			require.Equal(t, before[2:columns-1], shown[1:columns-2])
			moves++
		}
		before = shown
	}
	assert.Equal(t, columns, moves)
}
