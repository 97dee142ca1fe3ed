package promquery

import (
	"errors"
	"time"
)

// SplitTime calls ask for a time range. If that returns ErrTooLarge, it is called for shorter ranges instead, in order,
// which meet at whole multiples of least after from. ask must leave no trace of a call that fails.
func SplitTime(from, to time.Time, least time.Duration, ask func(from, to time.Time) error) error {
	parts := max(int((to.Sub(from)+least-1)/least), 1)
	return splitCount(0, parts, func(first, end int) error {
		if end == parts {
			return ask(from.Add(time.Duration(first)*least), to)
		}
		return ask(from.Add(time.Duration(first)*least), from.Add(time.Duration(end)*least))
	})
}

// SplitList is SplitTime for a list, such as of hosts.
func SplitList[T any](items []T, ask func([]T) error) error {
	return splitCount(0, len(items), func(first, end int) error { return ask(items[first:end]) })
}

// maxParts ends the splitting of a query for which a server's limits are far too low.
const maxParts = 1024

// splitCount halves the size of a part at each refusal, and keeps to the size that has worked.
func splitCount(first, end int, ask func(first, end int) error) error {
	size, smallest := end-first, max((end-first)/maxParts, 1)
	for first < end {
		size = min(size, end-first)
		switch err := ask(first, first+size); {
		case err == nil:
			first += size
		case errors.Is(err, ErrTooLarge) && size > smallest:
			size = (size + 1) / 2
		default:
			return err
		}
	}
	return nil
}
