package payload

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

const (
	whole = "▶ [PAYLOAD] payload_bytes/push/serialized_total=900, payload_counts/push/images/logical_segments=5, " +
		"payload_ratio/push/physical_to_logical=0.250000"
	repeatedByRay = "\x1b[32m [repeated 4x across cluster] (a hint)\x1b[0m"
)

func TestALineAsTheDriverAndAsRayPrintIt(t *testing.T) {
	want := []Entry{
		{Bytes: true, Boundary: "push", Kind: "serialized", Value: 900},
		{Boundary: "push", Field: "images", Kind: "logical_segments", Value: 5},
	}
	for text, dropped := range map[string]int{whole + "\r\n": 0, "\x1b[36m(Collector pid=7)\x1b[0m " + whole + repeatedByRay: 3} {
		line, err := Parse(text)
		require.NoError(t, err)
		assert.Equal(t, Line{Entries: want, Dropped: dropped}, line)
	}
}

func TestADamagedLineGivesNoValue(t *testing.T) {
	for name, text := range map[string]string{
		"cut between pairs": whole[:strings.LastIndex(whole, ",")],
		"negative":          strings.Replace(whole, "=900", "=-900", 1),
		"a fraction":        strings.Replace(whole, "=900", "=9.5", 1),
		"joined to another": whole + "Loss: 0.3",
		"too long":          strings.Repeat(" ", maxLine) + whole,
	} {
		line, err := Parse(text)
		require.ErrorIs(t, err, ErrMalformed, name)
		assert.Empty(t, line.Entries, name)
	}
	line, _ := Parse(Marker + "x" + repeatedByRay)
	assert.Equal(t, 3, line.Dropped)
}

func TestRatio(t *testing.T) {
	assert.Equal(t, opt.Some(0.25), Ratio(opt.Some(1), opt.Some(4)))
	assert.Equal(t, opt.Some(1), Ratio(opt.Some(0), opt.Some(0)))
	assert.False(t, Ratio(opt.Float{}, opt.Some(0)).OK)
}
