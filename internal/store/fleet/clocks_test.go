package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// The queries themselves run on real servers, in test/accounting.

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func TestASeriesHasEndedOnceItHasMissedTwoCollections(t *testing.T) {
	ended := pulse{previous: noon.Add(-time.Minute), latest: noon}.endedBefore()
	assert.False(t, noon.Add(-time.Minute).Before(ended))
	assert.True(t, noon.Add(-2*time.Minute).Before(ended))
}

func TestAHostWhoseClockIsFarAheadIsReadAtItsOwnTime(t *testing.T) {
	c := cluster{now: noon, pulses: map[promquery.Place]pulse{}}
	for host, ahead := range map[string]time.Duration{"late": -time.Minute, "near": 20 * time.Second, "far": time.Hour} {
		c.pulses[promquery.Place{Host: host}] = pulse{latest: noon.Add(ahead)}
	}
	most, ahead := c.moments()
	assert.WithinRange(t, most, noon.Add(20*time.Second), noon.Add(30*time.Second))
	require.Len(t, ahead, 1)
	assert.Equal(t, []promquery.Place{{Host: "far"}}, ahead[0].hosts)
	assert.WithinRange(t, ahead[0].at, noon.Add(time.Hour), noon.Add(time.Hour+10*time.Second))
}
