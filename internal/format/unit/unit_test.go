package unit

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func TestRoundingNeverOutgrowsItsUnit(t *testing.T) {
	sizes := map[float64]string{0: "0", 999: "999B", 1000: "1.0K", 99.96 * 1024: "100K", 999.6 * 1024: "1.0M", 80 << 30: "80.0G"}
	for v, want := range sizes {
		assert.Equal(t, want, Bytes(opt.Some(v)))
	}
	for v, want := range map[float64]string{0.00123: "1.2ms", 0.00996: "10ms", 0.9996: "1.00s", 9.996: "10.0s"} {
		assert.Equal(t, want, Seconds(opt.Some(v)))
	}
	assert.Equal(t, "10.0kW", Watts(opt.Some(9999.6)))
	assert.Equal(t, "2.0K/s", Rate(opt.Some(2048)))
}

func TestWhatWasNotMeasuredIsADash(t *testing.T) {
	for _, format := range []func(opt.Float) string{Percent, Bytes, Rate, Watts, Celsius, Seconds} {
		assert.Equal(t, Dash, format(opt.Float{}))
	}
}

func TestASpanIsNeverRoundedUp(t *testing.T) {
	for seconds, want := range map[time.Duration]string{-1: "0s", 59: "59s", 3599: "59m", 11100: "3h05m", 90000: "1d01h"} {
		assert.Equal(t, want, Span(seconds*time.Second))
	}
}
