package history

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARestartWithALongerStepMakesNoGaps(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history")
	ended, end := context.WithCancel(t.Context())
	end()
	gaps := func(h *History) (seconds []int64) {
		for _, f := range next(t, h, new(Cursor)).Frames {
			if f.Gap {
				seconds = append(seconds, f.T/1000-origin)
			}
		}
		return seconds
	}
	var h *History
	for _, run := range [][]int64{{0, 1, 2, 3, 4, 5}, {20, 28, 36, 44}, {}} {
		var err error
		h, err = Load(path, fresh)
		require.NoError(t, err)
		for _, second := range run {
			h.Add(snapshotAt(second))
		}
		h.Keep(ended, path)
	}
	assert.Equal(t, []int64{20}, gaps(h))
}
