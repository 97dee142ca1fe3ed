// Package slurm asks SLURM which jobs hold which of this node's GPUs, and what it has allocated in the past.
package slurm

import (
	"fmt"
	"strconv"
	"strings"
)

// splitList splits at the commas outside brackets and parentheses.
func splitList(list string) (items []string) {
	depth, from := 0, 0
	for i, c := range list {
		switch {
		case c == '[' || c == '(':
			depth++
		case c == ']' || c == ')':
			depth--
		case c == ',' && depth == 0:
			items, from = append(items, list[from:i]), i+1
		}
	}
	return append(items, list[from:])
}

// InHostlist reports whether a list such as gpu[01-04,07],big2 names a node. It
// matches rather than expands, since a short list can name millions.
func InHostlist(list, node string) bool {
	for _, pattern := range splitList(list) {
		if strings.Count(pattern, "[") <= maxBrackets && matchHost(pattern, node) {
			return true
		}
	}
	return false
}

const (
	maxBrackets = 5
	maxDigits   = 9
)

func matchHost(pattern, node string) bool {
	prefix, rest, open := strings.Cut(pattern, "[")
	ranges, suffix, closed := strings.Cut(rest, "]")
	if !open || !closed {
		return pattern == node
	}
	node, ok := strings.CutPrefix(node, prefix)
	for n := 1; ok && n <= min(len(node), maxDigits); n++ {
		if inRanges(ranges, node[:n]) && matchHost(suffix, node[n:]) {
			return true
		}
	}
	return false
}

// inRanges pads numbers to the width of a range's lower end, as SLURM does.
func inRanges(ranges, digits string) bool {
	n, err := strconv.ParseUint(digits, 10, 32)
	if err != nil {
		return false
	}
	for r := range strings.SplitSeq(ranges, ",") {
		first, _, _ := strings.Cut(r, "-")
		low, high, ok := parseRange(r)
		if ok && low <= int(n) && int(n) <= high && len(digits) == max(len(first), len(strconv.Itoa(int(n)))) {
			return true
		}
	}
	return false
}

func parseRange(r string) (low, high int, ok bool) {
	first, last, isRange := strings.Cut(r, "-")
	if !isRange {
		last = first
	}
	low, lowErr := strconv.Atoi(first)
	high, highErr := strconv.Atoi(last)
	return low, high, lowErr == nil && highErr == nil && low <= high
}

// maxGRES bounds the device indices of one node.
const maxGRES = 1024

// expand lists the device indices of 0-1,3.
func expand(ranges string) (indices []int) {
	for r := range strings.SplitSeq(ranges, ",") {
		low, high, ok := parseRange(r)
		for i := low; ok && i <= high && i < maxGRES && len(indices) < maxGRES; i++ {
			indices = append(indices, i)
		}
	}
	return indices
}

// countRanges returns how many numbers 7-9,12 has.
func countRanges(ranges string) (count int) {
	for r := range strings.SplitSeq(ranges, ",") {
		if low, high, ok := parseRange(r); ok {
			count += high - low + 1
		}
	}
	return count
}

// maxHosts bounds the nodes of one job.
const maxHosts = 1 << 16

// expandHostlist lists the nodes of gpu[01-04,07],big2.
func expandHostlist(list string) (hosts []string) {
	var add func(done, rest string)
	add = func(done, rest string) {
		prefix, rest, open := strings.Cut(rest, "[")
		ranges, suffix, _ := strings.Cut(rest, "]")
		if !open {
			hosts = append(hosts, done+prefix)
			return
		}
		for r := range strings.SplitSeq(ranges, ",") {
			first, _, _ := strings.Cut(r, "-")
			low, high, ok := parseRange(r)
			for n := low; ok && n <= high && n < low+maxHosts && len(hosts) < maxHosts; n++ {
				add(fmt.Sprintf("%s%s%0*d", done, prefix, len(first), n), suffix)
			}
		}
	}
	for _, pattern := range splitList(list) {
		add("", pattern)
	}
	return hosts
}
