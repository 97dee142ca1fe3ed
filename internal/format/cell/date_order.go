package cell

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// dateOrder says which part comes first in a date such as 01/02/2026.
type dateOrder uint8

const (
	unsettled dateOrder = iota
	dayFirst
	monthFirst
)

const yearLastPattern = `(\d\d?)[/-](\d\d?)[/-](\d{4}|\d\d),?[ T_](\d\d?:)`

var (
	yearLast       = regexp.MustCompile(`^` + yearLastPattern + `(.*)`)
	yearLastInLine = regexp.MustCompile(`(?:^|[^\d/-])` + yearLastPattern)
)

// looseDate is a date whose first two parts are a day and a month in some order.
type looseDate struct{ first, second, year int }

func looseDateOf(first, second, year string) (d looseDate) {
	d.first, _ = strconv.Atoi(first)
	d.second, _ = strconv.Atoi(second)
	d.year, _ = strconv.Atoi(year)
	if d.year < 100 {
		d.year += 2000
	}
	return d
}

func (d looseDate) monthAndDay(order dateOrder) (month, day int) {
	if order == dayFirst {
		return d.second, d.first
	}
	return d.first, d.second
}

func (d looseDate) in(order dateOrder) time.Time {
	month, day := d.monthAndDay(order)
	return time.Date(d.year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
}

// ownOrder returns the order if the date can be read in only one.
func (d looseDate) ownOrder() dateOrder {
	switch {
	case d.first > 12 && d.second <= 12:
		return dayFirst
	case d.second > 12 && d.first <= 12:
		return monthFirst
	}
	return unsettled
}

// nearest returns the order in which the date lies nearer to another time, which may depend on the order too.
func (d looseDate) nearest(other func(dateOrder) time.Time) dateOrder {
	if d.in(dayFirst).Sub(other(dayFirst)).Abs() < d.in(monthFirst).Sub(other(monthFirst)).Abs() {
		return dayFirst
	}
	return monthFirst
}

// withYearFirst rewrites a time whose date ends with the year.
func (c *Clock) withYearFirst(text string) (string, error) {
	parts := yearLast.FindStringSubmatch(text)
	if parts == nil {
		return text, nil
	}
	date := looseDateOf(parts[1], parts[2], parts[3])
	if c.order == unsettled {
		c.order = date.ownOrder()
	}
	if c.order == unsettled && date.first != date.second {
		if c.Texts == nil {
			return "", errors.New("its day cannot be told from its month, so save dates with the year first")
		}
		c.settleOrder(date, text[:len(text)-len(parts[5])-len(parts[4])])
	}
	month, day := date.monthAndDay(c.order)
	return fmt.Sprintf("%d/%d/%d %s%s", date.year, month, day, parts[4], parts[5]), nil
}

// settleOrder looks for another date in the file: a log goes on from one day to the next, not to the next month.
// If all is of one day, the order changes no duration, and the date that is nearer to the file's own is taken.
func (c *Clock) settleOrder(date looseDate, spelling string) {
	same := []byte(spelling)
	for line := range c.Texts {
		if bytes.Contains(line, same) || bytes.IndexByte(line, ':') < 0 {
			continue
		}
		parts := yearLastInLine.FindSubmatch(line)
		if parts == nil {
			continue
		}
		if other := looseDateOf(string(parts[1]), string(parts[2]), string(parts[3])); other != date {
			if c.order = other.ownOrder(); c.order == unsettled {
				c.order = date.nearest(other.in)
			}
			return
		}
	}
	c.order, c.OrderAssumed = date.nearest(func(dateOrder) time.Time { return c.Saved }), true
}
