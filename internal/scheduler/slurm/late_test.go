package slurm

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/zap"
)

func TestTheLagCoversTheTimeByWhichJobsWereSeenLate(t *testing.T) {
	c := newCluster(t, nil)
	var taken time.Duration
	lag := func() time.Duration {
		more := c.notices.Lag() - taken
		taken += more
		return more
	}
	c.options.Poll = 10 * time.Minute
	c.gpus["1"], c.started = 0, c.now.Add(-50*time.Hour)
	c.pass(time.Minute, "1")
	assert.Zero(t, lag(), "a job that is older than the collector")

	c.gpus["2"], c.started = 1, c.now
	c.pass(time.Minute, "1", "2")
	delete(c.gpus, "2")
	c.pass(time.Minute, "1")
	assert.Zero(t, lag(), "a job with a process")

	until := func(jobs int) time.Duration {
		since := c.now
		for len(c.pass(10*time.Second, "1")) != jobs {
		}
		return c.now.Sub(since)
	}
	c.gpus["3"], c.started = 1, c.now
	late := until(2)
	assert.Greater(t, late, 4*time.Minute)
	assert.InDelta(t, late+time.Minute, lag(), float64(90*time.Second), "the start of a job without one")
	delete(c.gpus, "3")
	late = until(1)
	assert.InDelta(t, late+time.Minute, lag(), float64(90*time.Second), "its end")
	assert.Equal(t, 1, c.logs.FilterLevelExact(zap.InfoLevel).Len())
	assert.Empty(t, c.logs.FilterLevelExact(zap.WarnLevel).All())
}

func TestRunTime(t *testing.T) {
	assert.Equal(t, 51*time.Hour+245*time.Second, runTimeOf("   RunTime=2-03:04:05 TimeLimit=UNLIMITED TimeMin=N/A\n"))
	assert.Zero(t, runTimeOf("   RunTime=INVALID TimeLimit=UNLIMITED"))
}
