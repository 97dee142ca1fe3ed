package history

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

func fresh() *History { return New(time.Minute, notice.NewBoard(zap.NewNop())) }

func snapshotAt(second int64) *live.Snapshot {
	g := live.GPU{Device: gpu.Device{ID: "GPU-a"}, Fresh: true, Class: classify.MemoryBound}
	g.Set(gpu.Power, opt.Some(321))
	return &live.Snapshot{At: time.Unix(origin+second, 0), GPUs: []live.GPU{g}}
}

type sentFrame struct {
	storedFrame
	Gap bool
}

// sent returns the frames that a new browser gets.
func sent(t *testing.T, h *History) []sentFrame {
	t.Helper()
	raw, _ := h.Next(&Cursor{})
	var message struct{ Frames []sentFrame }
	require.NoError(t, json.Unmarshal(raw, &message))
	return message.Frames
}

func (f sentFrame) gpuCell(column string) *float64 {
	return f.G[0][1+slices.Index(CurrentLayout.Columns[gpuTable], column)]
}

func TestASavedHistoryComesBackWithAGapBeforeWhatFollows(t *testing.T) {
	h, path := fresh(), filepath.Join(t.TempDir(), "history")
	for second := range int64(3) {
		h.Add(snapshotAt(second))
	}
	ended, end := context.WithCancel(t.Context())
	end()
	h.Keep(ended, path)

	loaded := Load(path, fresh)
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
	assert.Empty(t, sent(t, Load(path, fresh)))
	aside, err := filepath.Glob(path + ".damaged-*")
	require.NoError(t, err)
	assert.Len(t, aside, 1)
}
