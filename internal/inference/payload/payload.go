// Package payload reads the lines that NeMo-RL prints with grpo.debug_payload_metrics.
package payload

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Marker is in every payload line. The ▶ before it does not survive every encoding.
const Marker = "[PAYLOAD] "

// maxLine bounds a line. Real ones have under 2 KiB.
const maxLine = 64 << 10

// Entry is one of a line's values.
type Entry struct {
	// Bytes tells a size from a count.
	Bytes bool
	// Kind lacks the _total of a sharded line. Field is empty but for a field's own count.
	Boundary, Field, Kind string
	Value                 float64
}

// Line is one measurement.
type Line struct {
	Entries []Entry
	// Dropped counts the lines that Ray's deduplication has left out for this one.
	Dropped int
}

var (
	repeated = regexp.MustCompile(`\s*\[repeated (\d{1,9})x across cluster\].*$`)
	pair     = regexp.MustCompile(`^payload_(bytes|counts|ratio)/([\w.-]{1,64})/(?:([\w./-]{1,64})/)?(\w{1,64})=(\d{1,15}(\.\d+)?)$`)
	// ErrMalformed says that none of a line's values can be trusted.
	ErrMalformed = errors.New("malformed payload line")
)

// Parse reads a line that holds Marker. Dropped is set even if the line is malformed.
func Parse(text string) (line Line, err error) {
	if len(text) > maxLine {
		return line, ErrMalformed
	}
	_, text, _ = strings.Cut(strings.TrimSpace(ansi.Strip(text)), Marker)
	if m := repeated.FindStringSubmatch(text); m != nil {
		n, _ := strconv.Atoi(m[1])
		line.Dropped, text = max(n-1, 0), strings.TrimSuffix(text, m[0])
	}
	// Keys are sorted, so a whole line ends with its ratio, which is recomputed from the totals.
	var entries []Entry
	whole := false
	for item := range strings.SplitSeq(text, ",") {
		m := pair.FindStringSubmatch(strings.TrimSpace(item))
		if m == nil || (m[1] != "ratio" && m[6] != "") || (m[1] == "bytes" && m[3] != "") {
			return line, ErrMalformed
		}
		if m[1] == "ratio" {
			whole = true
			continue
		}
		value, _ := strconv.ParseFloat(m[5], 64)
		entries = append(entries, Entry{m[1] == "bytes", m[2], m[3], strings.TrimSuffix(m[4], "_total"), value})
	}
	if !whole || len(entries) == 0 {
		return line, ErrMalformed
	}
	line.Entries = entries
	return line, nil
}

// Ratio returns physical over logical bytes. Without logical bytes it is 1, as in NeMo-RL.
func Ratio(physical, logical opt.Float) opt.Float {
	if physical.OK && logical == opt.Some(0) {
		return opt.Some(1)
	}
	return physical.Over(logical)
}
