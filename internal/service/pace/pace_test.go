package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAClockAllowsForAnEarlyTick(t *testing.T) {
	var c Clock
	var due []int64
	for _, ms := range []int64{0, 500, 990, 1500, 2000} {
		if c.Due(time.UnixMilli(ms), time.Second) {
			due = append(due, ms)
		}
	}
	assert.Equal(t, []int64{0, 990, 2000}, due)
}

func TestTimePassingIsNoStep(t *testing.T) {
	now := time.Now()
	assert.Zero(t, Step(now, now.Add(time.Hour)))
	assert.Zero(t, Step(time.Time{}, now))
	assert.Zero(t, Step(time.Unix(5000, 0), time.Unix(1000, 0)))
}

func TestABlockedReadIsNotStartedAgain(t *testing.T) {
	var b Background[int]
	answer, now := make(chan int), time.Now()
	b.Start(now, func() int { return <-answer })
	b.Start(now.Add(time.Second), func() int { return 2 })
	_, ok := b.Fetch(time.Millisecond)
	assert.False(t, ok)
	assert.Equal(t, time.Minute, b.Pending(now.Add(time.Minute)))

	answer <- 1
	value, _ := b.Fetch(time.Minute)
	assert.Equal(t, 1, value)
	assert.Zero(t, b.Pending(now.Add(time.Minute)))
}
