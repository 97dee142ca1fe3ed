package history

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

const origin = 1_700_000_000

func fresh() *History { return New(time.Minute, MaxBytes, notice.NewBoard(zap.NewNop())) }

func snapshotAt(second int64) *live.Snapshot {
	g := live.GPU{Device: gpu.Device{ID: "GPU-a"}, Fresh: true, Class: classify.MemoryBound}
	g.Set(gpu.Power, opt.Some(321))
	return &live.Snapshot{At: time.Unix(origin+second, 0), GPUs: []live.GPU{g}}
}

type message struct {
	envelope
	Frames []storedFrame
}

// next returns a reader's next message, or nil.
func next(t *testing.T, h *History, c *Cursor) (m *message) {
	t.Helper()
	raw, _ := h.Next(c)
	if raw != nil {
		require.NoError(t, json.Unmarshal(raw, &m))
	}
	return m
}

// sent returns the frames that a new browser gets.
func sent(t *testing.T, h *History) []storedFrame {
	t.Helper()
	return next(t, h, &Cursor{}).Frames
}

func load(t *testing.T, path string) *History {
	t.Helper()
	h, err := Load(path, fresh)
	require.NoError(t, err)
	return h
}

func saved(t *testing.T, h *History) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "history")
	ended, end := context.WithCancel(t.Context())
	end()
	h.Keep(ended, path)
	return path
}

// textsOfGPU returns the first GPU's text in a column, for each frame.
func textsOfGPU(t *testing.T, h *History, column string) (texts []string) {
	t.Helper()
	m, byID := next(t, h, &Cursor{}), map[int]string{0: ""}
	for _, e := range m.Entities {
		byID[e.ID] = e.Key
	}
	for _, f := range m.Frames {
		require.Contains(t, byID, int(*f.gpuCell(column)))
		texts = append(texts, byID[int(*f.gpuCell(column))])
	}
	return texts
}

func (f storedFrame) gpuCell(column string) *float64 {
	return f.G[0][1+slices.Index(CurrentLayout.Columns[gpuTable], column)]
}

func TestASavedHistoryComesBackWithAGapBeforeWhatFollows(t *testing.T) {
	h := fresh()
	for second := range int64(3) {
		h.Add(snapshotAt(second))
	}
	loaded := load(t, saved(t, h))
	require.Equal(t, sent(t, h), sent(t, loaded))
	loaded.Add(snapshotAt(24))
	frames := sent(t, loaded)
	assert.Equal(t, []bool{false, true}, []bool{frames[2].Gap, frames[3].Gap})
	assert.Equal(t, frames[0].G, frames[3].G, "the GPU keeps its id")
}

func TestStoredCellsAreReadByNameAndClassesByWord(t *testing.T) {
	for name, file := range map[string]string{
		"version 1": `{"format":"gpuproc-history","version":1}
{"frames":[{"t":5,"g":[[1,90,60,6,1,2,3,4,321,50]],"u":[],"s":[]}]}`,
		"other columns and classes": `{"format":"gpuproc-history","version":2,"columns":{"g":["power_w","gone","class"]},` +
			`"dictionaries":{"class":["gone","memory_bound"]}}
{"frames":[{"t":5,"g":[[1,321,7,1]],"u":[],"s":[]}]}`,
	} {
		h := fresh()
		require.NoError(t, h.load(bufio.NewReader(strings.NewReader(file+"\n"))), name)
		f := sent(t, h)[0]
		assert.Equal(t, 321.0, *f.gpuCell("power_w"), name)
		assert.Equal(t, "memory_bound", CurrentLayout.Dictionaries["class"][int(*f.gpuCell("class"))], name)
		assert.Nil(t, f.gpuCell("bottleneck"), name)
	}
}

func TestAClockStepMovesTheHistoryAndLosesNone(t *testing.T) {
	for _, step := range []int64{-3600, 3600} {
		for _, known := range []bool{true, false} {
			if !known && step > 0 {
				continue // that is a gap
			}
			h := fresh()
			h.Add(snapshotAt(0))
			h.Add(snapshotAt(1))
			after := snapshotAt(2 + step)
			if known {
				after.ClockStep = time.Duration(step) * time.Second
			}
			h.Add(after)
			frames := sent(t, h)
			require.Len(t, frames, 3)
			assert.Equal(t, int64(1000), frames[1].T-frames[0].T)
			assert.Equal(t, after.At.UnixMilli(), frames[2].T)
			assert.Equal(t, !known, frames[2].Gap)
		}
	}
}

func TestAProcessIsOneEntityUntilItsPIDGoesToAnother(t *testing.T) {
	born := time.Unix(origin-60, 0)
	for name, c := range map[string]struct {
		before, after time.Time
		step          time.Duration
		entities      int
	}{
		"the clock steps":         {before: born, after: born.Add(time.Hour + time.Millisecond), step: time.Hour, entities: 1},
		"the start becomes known": {after: born, entities: 1},
		"the PID is used again":   {before: born, after: time.Unix(origin, 0), entities: 2},
	} {
		h := fresh()
		first, second := snapshotAt(0), snapshotAt(1+int64(c.step.Seconds()))
		first.Processes, second.Processes = []live.Process{{PID: 7, Started: c.before}}, []live.Process{{PID: 7, Started: c.after}}
		second.ClockStep = c.step
		h.Add(first)
		h.Add(second)
		processes := slices.DeleteFunc(next(t, h, &Cursor{}).Entities, func(e Entity) bool { return e.PID != 7 })
		assert.Len(t, processes, c.entities, name)
		assert.True(t, slices.ContainsFunc(processes, func(e Entity) bool { return e.Started == c.after.UnixMilli() }), name)
	}
}

func TestOnlyTheWindowIsKept(t *testing.T) {
	h := fresh()
	for second := range int64(200) {
		h.Add(snapshotAt(second))
	}
	assert.Len(t, sent(t, h), 61)
}

func TestAFileOfALaterVersionIsSetAside(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history")
	require.NoError(t, os.WriteFile(path, []byte(`{"format":"gpuproc-history","version":3}`+"\n"), 0o600))
	assert.Empty(t, sent(t, load(t, path)))
	aside, err := filepath.Glob(path + ".damaged-*")
	require.NoError(t, err)
	assert.Len(t, aside, 1)
}

func TestWhatIsNoHistoryIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/notes", []byte(`{"format":"other"}`), 0o600))
	require.NoError(t, os.WriteFile(dir+"/empty", nil, 0o600))
	require.NoError(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	for _, path := range []string{dir, dir + "/notes", dir + "/pipe"} {
		_, err := Load(path, fresh)
		require.ErrorIs(t, err, ErrNoHistory, path)
	}
	assert.Empty(t, sent(t, load(t, dir+"/empty")))
	left, _ := filepath.Glob(dir + "/*")
	assert.Equal(t, []string{dir + "/empty", dir + "/notes", dir + "/pipe"}, left)
}

func TestAHistoryKnowsItsHostByNameOrElseByItsGPUs(t *testing.T) {
	on := func(host, id string) *live.Snapshot {
		s := snapshotAt(0)
		s.Host, s.GPUs[0].ID = host, id
		return s
	}
	owns := func(recorded, now *live.Snapshot) bool {
		h := fresh()
		h.Add(recorded)
		_, same := load(t, saved(t, h)).Owner(now)
		return same
	}
	assert.True(t, owns(on("a", "GPU-a"), on("a", "GPU-new")))
	assert.False(t, owns(on("a", "GPU-a"), on("b", "GPU-a")))
	assert.True(t, owns(on("", "GPU-a"), on("a", "GPU-a")))
	assert.False(t, owns(on("", "GPU-a"), on("b", "GPU-b")))
}

func TestEachFrameKeepsItsHolderAcrossASave(t *testing.T) {
	h := fresh()
	for second, holders := range [][]gpu.Holder{{{Job: "11", User: "alice"}}, nil, {{Job: "22", User: "bob"}}} {
		s := snapshotAt(int64(second))
		s.GPUs[0].Holders = holders
		h.Add(s)
	}
	assert.Equal(t, []string{"alice job 11", "", "bob job 22"}, textsOfGPU(t, load(t, saved(t, h)), "holder"))
}

func TestAReadingStandsInOnlyUntilThereIsAGap(t *testing.T) {
	h := fresh()
	var power []bool
	for second := range int64(6) {
		s := snapshotAt(second)
		s.Step, s.GPUs[0].At, s.GPUs[0].Fresh = time.Second, time.Unix(origin, 0), second == 0
		h.Add(s)
		f := sent(t, h)[second]
		assert.Equal(t, float64(second), *f.gpuCell("age_s"))
		power = append(power, f.gpuCell("power_w") != nil)
	}
	assert.Equal(t, []bool{true, true, true, true, false, false}, power)
}

func TestAdviceThatChangesWithEveryReadingMakesFewTexts(t *testing.T) {
	h := fresh()
	for second := range int64(25) {
		s := snapshotAt(second)
		s.Findings = []live.Finding{{Kind: live.GrowingMemory, GPU: "GPU-a", Text: strconv.FormatInt(second, 10), Advice: "Look."}}
		if second == 24 {
			s.Findings = nil
		}
		h.Add(s)
	}
	assert.Equal(t, []string{"0 Look.", "10 Look.", "20 Look.", ""}, slices.Compact(textsOfGPU(t, h, "advice")))
}

func TestABrowserGetsTheNewestFramesFirstAndEachOnce(t *testing.T) {
	const n = 9000
	h := New(24*time.Hour, MaxBytes, notice.NewBoard(zap.NewNop()))
	for second := range int64(n) {
		h.Add(snapshotAt(second))
	}
	c := &Cursor{NewestFirst: true}
	m := next(t, h, c)
	require.True(t, m.Reset && m.More)
	frames := m.Frames
	assert.Equal(t, int64(origin+n-1)*1000, frames[len(frames)-1].T)

	h.Add(snapshotAt(n))
	var earlier []bool
	for m.More {
		m = next(t, h, c)
		earlier = append(earlier, m.Earlier)
		if m.Earlier {
			frames = append(m.Frames, frames...)
		} else {
			frames = append(frames, m.Frames...)
		}
	}
	assert.Equal(t, []bool{false, true}, slices.Compact(earlier), "a new frame does not wait for the old ones")
	assert.Nil(t, next(t, h, c))
	require.Len(t, frames, n+1)
	for i, f := range frames {
		require.Equal(t, int64(origin+i)*1000, f.T)
	}
}

func TestAnEntityThatComesBackIsSentAgain(t *testing.T) {
	h, c := fresh(), &Cursor{NewestFirst: true}
	var sentAt []int64
	for second := range int64(50) {
		s := snapshotAt(second)
		if second == 0 || second == 5 || second == 45 {
			s.System.Groups = map[string]float64{"cron": 0.1}
		}
		h.Add(s)
		if slices.ContainsFunc(next(t, h, c).Entities, func(e Entity) bool { return e.Key == "cron" }) {
			sentAt = append(sentAt, second)
		}
	}
	assert.Equal(t, []int64{0, 45}, sentAt)
}
