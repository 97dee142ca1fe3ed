package nvmlsource

import (
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// sampleClock tracks the clock of the driver's utilization samples. NVML calls it only "CPU timestamp in
// microseconds": most drivers count from 1970, and some from boot.
type sampleClock struct {
	known, fromBoot bool
	// offset is a clock that counts from boot, minus the process's age.
	offset int64
	// newest is the latest timestamp that has been used.
	newest int64
}

const (
	// maxUptime lies above any host's uptime and below any date since 2002, in microseconds.
	maxUptime = 1e15
	// sampleSlack is a little over the time between two of the driver's samples.
	sampleSlack = 200 * time.Millisecond
)

// at returns what the driver's clock shows at a time.
func (c *sampleClock) at(now time.Time) int64 {
	if c.fromBoot {
		return now.Sub(processStart).Microseconds() + c.offset
	}
	return now.UnixMicro()
}

// learn tells the clock from the newest sample, if there is one.
func (c *sampleClock) learn(samples []nvml.ProcessUtilizationSample, now time.Time) {
	var newest uint64
	for _, s := range samples {
		newest = max(newest, s.TimeStamp)
	}
	if newest > 0 {
		c.known, c.fromBoot = true, newest < maxUptime
		c.offset = int64(newest) - now.Sub(processStart).Microseconds()
	}
}

// since returns the timestamp after which samples are new. An idle GPU gives no timestamps, and the driver
// averages over all the time that it is asked for, so this is never much more than a span ago.
func (c *sampleClock) since(now time.Time, span time.Duration) uint64 {
	if c.newest > c.at(now) { // The wall clock has stepped back.
		c.newest = 0
	}
	return uint64(max(c.newest, c.at(now)-(span+sampleSlack).Microseconds()))
}

// saw notes that a sample has been used.
func (c *sampleClock) saw(timestamp uint64, now time.Time) {
	if ahead := int64(timestamp) - c.at(now); c.fromBoot && timestamp < maxUptime && ahead > 0 {
		c.offset += ahead // The sample that the clock was learnt from was not fresh.
	}
	c.newest = max(c.newest, min(int64(timestamp), c.at(now)))
}
