package gpuprocreceiver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
)

func TestPacingSurvivesClockSteps(t *testing.T) {
	const day = 86400
	for name, c := range map[string]struct {
		sources       string
		times, pauses []int
	}{
		"even":               {"aaa", []int{0, 2, 4}, []int{0, 2, 2}},
		"a line a day ahead": {"aaaaa", []int{0, 2, day, 6, 8}, []int{0, 2, 1, 0, 2}},
		"a step back":        {"aaaa", []int{300, 302, 290, 292}, []int{0, 2, 0, 2}},
		"a duplicate":        {"aaa", []int{0, 0, 2}, []int{0, 0, 2}},
		"clocks that differ": {"ababab", []int{30, 0, 32, 2, 34, 4}, []int{0, 0, 2, 0, 2, 0}},
	} {
		var p pacer
		var pauses []int
		for i, at := range c.times {
			pauses = append(pauses, int(p.pause(c.sources[i:i+1], time.Unix(int64(at), 0)).Seconds()))
		}
		assert.Equal(t, c.pauses, pauses, name)
	}
}

func TestReplayKeys(t *testing.T) {
	load := func(settings map[string]any) *Config {
		cfg := createDefaultConfig().(*Config)
		settings["backend"], settings["replay::path"] = "replay", "log"
		require.NoError(t, confmap.NewFromStringMap(settings).Unmarshal(cfg))
		return cfg
	}
	assert.Equal(t, time.Second, load(map[string]any{}).assumedStep())
	assert.Equal(t, 10*time.Second, load(map[string]any{"collection_interval": "10s"}).assumedStep())
	assert.Equal(t, "index,power.draw", load(map[string]any{"replay::columns": []any{"index", "power.draw"}}).Replay.Columns)
	assert.ErrorContains(t, load(map[string]any{"replay::step": 100}).Validate(), "replay.step: 100ns is out of range")
}
