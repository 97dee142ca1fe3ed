package opt

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhatWasNotMeasuredNeverCountsAsZero(t *testing.T) {
	var absent Float
	assert.False(t, absent.Below(1))
	assert.False(t, absent.AtLeast(-1))
	assert.False(t, Some(2).Plus(absent).OK)
	assert.False(t, absent.Over(Some(2)).OK)
	assert.False(t, Some(2).Over(Some(0)).OK)
	assert.Equal(t, Some(2), absent.Sum(Some(2)))
	assert.Equal(t, Some(-2), absent.Max(Some(-2)))
	assert.Equal(t, Some(0), Some(0).Or(Some(5)))
}

func TestAMeanSkipsAbsentValuesAndStartsAnew(t *testing.T) {
	var m Mean
	for _, v := range []Float{Some(1), {}, Some(3)} {
		m.Add(v)
	}
	assert.Equal(t, Some(2), m.Take())
	assert.False(t, m.Take().OK)
}
