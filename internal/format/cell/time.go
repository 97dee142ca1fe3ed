package cell

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Clock reads the times of one file in their order, since one time can settle how the next is read.
type Clock struct {
	// Zone is that of times that name none.
	Zone *time.Location
	// Saved is when the file was last written. It gives the year of dates that have none.
	Saved time.Time
	// Texts yields the file's lines from its start, for a date whose order only a later one settles. It may be nil.
	Texts iter.Seq[[]byte]
	// OrderAssumed says that no date has shown whether the day or the month comes first.
	OrderAssumed bool
	// Undated says that a time had no date, and was put at the start of 1970. Yearless says that a date had no year.
	Undated, Yearless bool

	layout string // the last that fitted, which is tried first
	// order is that of dates such as 01/02/2026, once it is settled.
	order dateOrder
	last  time.Time
}

// Origin is the first time of a log without dates. In OTLP, the time 0 means none, and readers keep microseconds.
var Origin = time.UnixMicro(1)

// WholeSecond reports whether a time that Parse has returned was written without a fraction.
func WholeSecond(at time.Time) bool { return at.Nanosecond() <= Origin.Nanosecond() }

var errTime = errors.New("save times with their seconds, such as 2026/01/31 14:05:09.250, or as seconds since 1970")

// layouts holds each date with each time of day. Go reads a fraction after the seconds without being told.
var layouts = func() (all []string) {
	dates := []string{
		"2006/1/2 ", "2006-1-2 ", "2006-1-2T", "2006-1-2_", "2006.1.2 ", "20060102 ", "2.1.2006 ",
		"2 Jan 2006 ", "2-Jan-2006 ", "Jan 2, 2006 ", "Jan 2 2006 ", "2 January 2006 ", "January 2, 2006 ",
		"Mon 2 Jan 2006 ", "Mon, 2 Jan 2006 ", "Jan 2 ", "",
	}
	clocks := []string{"15:04:05", "3:04:05 PM"}
	for _, date := range dates {
		for _, clock := range clocks {
			for _, zone := range []string{"", "Z07:00", "Z0700", " Z07:00", " Z0700", " MST"} {
				all = append(all, date+clock+zone)
			}
		}
	}
	return append(all, "Mon Jan 2 15:04:05 MST 2006", "Mon Jan 2 3:04:05 PM MST 2006", "Mon Jan 2 15:04:05 2006", "20060102_150405")
}()

type shape struct{ words, colons int }

func shapeOf(text string) shape { return shape{strings.Count(text, " "), strings.Count(text, ":")} }

var shapes = func() (all []shape) {
	for _, layout := range layouts {
		all = append(all, shapeOf(layout))
	}
	return all
}()

var (
	mayBeCalendar = regexp.MustCompile(`^(\d|(?i:mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))`)
	plainNumber   = regexp.MustCompile(`^\d+([.,]\d+)?([eE]\+?\d+)?$`)
	// spreadsheetDay is a number of days since 1900, between 2009 and 2064.
	spreadsheetDay = regexp.MustCompile(`^[45]\d{4}[.,]\d{4,}$`)
	timeOfDay      = regexp.MustCompile(`\d:\d\d`)
	epoch          = regexp.MustCompile(`^1\d{9}(\d{3}|\d{6}|\d{9}|[.,]\d+)?$`)
)

// LooksLikeTime reports whether a text has a time of day in it, or is a count of seconds since 1970.
func LooksLikeTime(text string) bool { return timeOfDay.MatchString(text) || epoch.MatchString(text) }

// Last returns the latest time that Parse has returned.
func (c *Clock) Last() time.Time { return c.last }

// Parse returns the time in a cell.
func (c *Clock) Parse(text string) (at time.Time, err error) {
	if strings.HasPrefix(c.layout, "2006") { // Most times are spelt as the one before.
		at, err = time.ParseInLocation(c.layout, text, c.Zone)
		if err == nil && at.Sub(c.last).Abs() < time.Minute {
			c.last = at
			return at, nil
		}
	}
	text = strings.Join(strings.Fields(strings.Trim(text, "'[]")), " ")
	if plainNumber.MatchString(text) {
		at, err = c.parseCount(text)
	} else {
		at, err = c.parseCalendar(text)
	}
	if err == nil && (at.Unix() < 0 || at.Year() > 2200) {
		err = errTime
	}
	if err != nil {
		return time.Time{}, fmt.Errorf("timestamp holds %.40q; %w", text, err)
	}
	c.last = at
	return at, nil
}

// parseCount reads seconds since the log's start, or seconds, milliseconds, microseconds or nanoseconds since 1970.
func (c *Clock) parseCount(text string) (time.Time, error) {
	count, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	roundedBySpreadsheet := strings.ContainsAny(text, "eE") && len(text) < len("1.700000000E+09")
	if err != nil || roundedBySpreadsheet || count > 1e19 || (c.last.IsZero() && spreadsheetDay.MatchString(text)) {
		return time.Time{}, errTime
	}
	if compact, err := time.ParseInLocation("20060102150405", text, c.Zone); err == nil && strings.HasPrefix(text, "20") {
		return compact, nil
	}
	for count > 1e11 {
		count /= 1000
	}
	at := time.UnixMicro(int64(math.Round(count * 1e6)))
	if count < 1e8 {
		c.Undated = true
		return Origin.Add(at.Sub(time.Unix(0, 0))), nil
	}
	return at, nil
}

func (c *Clock) parseCalendar(text string) (time.Time, error) {
	text, err := c.withYearFirst(text)
	if err != nil {
		return time.Time{}, err
	}
	at, err := time.ParseInLocation(c.layout, text, c.Zone)
	if err != nil && !mayBeCalendar.MatchString(text) {
		return time.Time{}, errTime
	}
	// Only the layouts with as many words and enough colons are tried, since each try that fails costs an error.
	for i, shape := 0, shapeOf(text); err != nil && i < len(layouts); i++ {
		if shape.words == shapes[i].words && shape.colons <= shapes[i].colons {
			c.layout = layouts[i]
			at, err = time.ParseInLocation(c.layout, text, c.Zone)
		}
	}
	switch {
	case err != nil || text == "":
		return time.Time{}, errTime
	case at.Year() > 0:
		return c.inRepeatedHour(at), nil
	case strings.HasPrefix(c.layout, "Jan"):
		c.Yearless = true
		at = at.AddDate(c.Saved.Year(), 0, 0)
		if at.After(c.Saved.AddDate(0, 0, 1)) {
			at = at.AddDate(-1, 0, 0)
		}
		return at, nil
	default:
		return c.onSomeDay(at), nil
	}
}

// inRepeatedHour settles a local time that comes twice when summer time ends. It takes the
// first of the two, unless the log has passed that.
func (c *Clock) inRepeatedHour(at time.Time) time.Time {
	first, second := at, at
	before := at.Add(-time.Hour)
	if before.Hour() == at.Hour() {
		first = before
	} else if after := at.Add(time.Hour); after.Hour() == at.Hour() {
		second = after
	}
	namesZone := strings.Contains(c.layout, "Z07") || strings.Contains(c.layout, "MST")
	switch {
	case namesZone:
		return at
	case first.Before(c.last.Add(-time.Minute)):
		return second
	}
	return first
}

// onSomeDay gives a time of day a date, and moves to the next day at midnight.
func (c *Clock) onSomeDay(clock time.Time) time.Time {
	day := c.last.In(c.Zone)
	if c.last.IsZero() {
		c.Undated = true
		day = time.Date(1970, time.January, 2, 0, 0, 0, 0, c.Zone) // The 1st begins before 1970 east of Greenwich.
	}
	at := time.Date(day.Year(), day.Month(), day.Day(), clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), c.Zone)
	if day.Sub(at) > 2*time.Hour { // A smaller step back is the clock's, as when summer time ends.
		return at.AddDate(0, 0, 1)
	}
	return at
}
