package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyTheFirstToSeeAStepWarns(t *testing.T) {
	var claims stepClaims
	claimed := func(from, to int64, step time.Duration) bool {
		return claims.wasClaimed(time.Unix(from, 0), time.Unix(to, 0), step)
	}
	assert.False(t, claimed(10, 20, -time.Hour), "a receiver sees the step")
	assert.True(t, claimed(11, 21, -time.Hour), "the processor sees it in that receiver's points")
	assert.False(t, claimed(11, 21, 0), "another host's clock has stepped")
	assert.False(t, claimed(20, 30, time.Hour), "the next step")
}
