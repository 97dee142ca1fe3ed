package cell

import (
	"testing"
	"time"
	_ "time/tzdata" // for a machine without zones

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNumber(t *testing.T) {
	for _, c := range []struct {
		text      string
		separator rune
		whole     bool
		want      float64
		unit      string
	}{
		{text: "350.125", separator: ',', want: 350.125},
		{text: "350,125", separator: ';', want: 350.125},
		{text: "11,59 W", separator: ',', want: 11.59, unit: "W"},
		{text: "45%", separator: ',', want: 45, unit: "%"},
		{text: "1.50E+09", separator: ',', want: 1.5e9},
		{text: "11,409 MiB", separator: ',', whole: true, want: 11409, unit: "MiB"},
		{text: "11.409", separator: ';', whole: true, want: 11409},
		{text: "11\u00a0409", separator: ';', want: 11409},
		{text: "1,500,000.25", separator: ',', want: 1500000.25},
		{text: "1.500.000,25", separator: ';', want: 1500000.25},
	} {
		v, unit, err := Number(c.text, c.separator, c.whole)
		require.NoError(t, err, c.text)
		assert.Equal(t, c.want, v.Value, c.text)
		assert.Equal(t, c.unit, unit, c.text)
	}
	for _, text := range []string{"", "-", "[N/A]", "[Not Supported]", "[Unknown Error]", "ERR!"} {
		v, _, err := Number(text, ',', false)
		require.NoError(t, err, text)
		assert.False(t, v.OK, text)
	}
	for _, text := range []string{"1,350", "-5", "many", "1e999", "1.2.3", "0x10", "Inf"} {
		_, _, err := Number(text, ',', false)
		assert.ErrorIs(t, err, ErrNumber, text)
	}
}

func TestClock(t *testing.T) {
	want := time.Date(2026, 1, 31, 14, 5, 9, 0, time.UTC)
	zone := time.FixedZone("", 3600)
	for _, text := range []string{
		"2026/01/31 15:05:09.000", "2026-01-31 15:05:09,000", "2026-01-31T14:05:09Z", "2026-01-31T09:05:09-0500", "20260131   15:05:09",
		"31.01.2026 15:05:09", "31/01/2026 15:05:09", "1/31/2026 3:05:09 PM", "Sat Jan 31 14:05:09 UTC 2026", "[Jan 31 15:05:09]",
		"1769868309", "1769868309.000", "1769868309000", "1769868309000000000", "20260131150509",
	} {
		clock := Clock{Zone: zone, Saved: want.AddDate(0, 2, 0)}
		got, err := clock.Parse(text)
		require.NoError(t, err, text)
		assert.WithinDuration(t, want, got, time.Microsecond, text)
	}
	for _, text := range []string{"01/02/2026 10:00:00", "1/31/2026 15:05", "05:09.2", "1.77E+09", "46053.62858", "", "1900/01/01 00:00:00"} {
		_, err := (&Clock{Zone: zone}).Parse(text)
		assert.Error(t, err, text)
	}
}

func TestClockCarriesTheDateOver(t *testing.T) {
	for _, times := range [][2]string{{"23:59:59", "00:00:01"}, {"31/01/2026 23:59:59", "01/02/2026 00:00:01"}} {
		clock := Clock{Zone: time.FixedZone("", 9*3600)}
		first, err := clock.Parse(times[0])
		require.NoError(t, err)
		second, err := clock.Parse(times[1])
		require.NoError(t, err)
		assert.Equal(t, 2*time.Second, second.Sub(first))
	}
}

func TestLocalTimesGoOnThroughTheEndOfSummerTime(t *testing.T) {
	for name, change := range map[string]string{"America/New_York": "2026-11-01T06:00:00Z", "Europe/Berlin": "2026-10-25T01:00:00Z"} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		middle, err := time.Parse(time.RFC3339, change)
		require.NoError(t, err)
		clock := Clock{Zone: zone}
		for want := middle.Add(-2 * time.Hour); want.Before(middle.Add(2 * time.Hour)); want = want.Add(10 * time.Minute) {
			got, err := clock.Parse(want.In(zone).Format("2006/01/02 15:04:05.000"))
			require.NoError(t, err)
			assert.Equal(t, want, got.UTC(), name)
		}
	}
}
