package scrapes

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheSlowestRegularClientCounts(t *testing.T) {
	var log Log
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	log.Note("once", at(0))
	assert.Zero(t, log.Interval(at(1)))
	for second := range int64(300) {
		log.Note("top", at(second))
		if second%30 == 0 && second < 100 {
			log.Note("prometheus", at(second))
		}
		if second == 100 {
			assert.Equal(t, 30*time.Second, log.Interval(at(second)))
		}
	}
	assert.Equal(t, time.Second, log.Interval(at(300)))
}
