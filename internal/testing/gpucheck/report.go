package gpucheck

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"text/tabwriter"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// report writes the check's lines, each with its result first, and counts the results.
type report struct {
	out                     *tabwriter.Writer
	passed, failed, skipped int
}

func newReport(out io.Writer) *report { return &report{out: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)} }

func (r *report) flush() { _ = r.out.Flush() }

func (r *report) text(format string, args ...any) { fmt.Fprintf(r.out, format+"\n", args...) }

// note gives a fact about the driver that is neither right nor wrong.
func (r *report) note(what, format string, args ...any) {
	r.text("note\t%s\t%s", what, fmt.Sprintf(format, args...))
}

func (r *report) skip(what, why string) {
	r.skipped++
	r.text("skip\t%s\tnot checked: %s", what, why)
}

func (r *report) fail(what, detail string) { r.expect(false, what, "%s", detail) }

func (r *report) expect(holds bool, what, format string, args ...any) {
	result := "ok"
	if holds {
		r.passed++
	} else {
		result = "FAIL"
		r.failed++
	}
	r.text("%s\t%s\t%s", result, what, fmt.Sprintf(format, args...))
}

// reference is a value that is known apart from the collector.
type reference struct {
	value opt.Float
	from  string
	// The collector may be off by a share of the value, or by the slack if that is more.
	share, slack float64
}

func (r *report) compare(what string, ours opt.Float, want reference) {
	if !want.value.OK {
		r.skip(what, "no value from "+want.from)
		return
	}
	tolerance := max(want.share*want.value.Value, want.slack)
	r.expect(ours.OK && math.Abs(ours.Value-want.value.Value) <= tolerance, what,
		"%s, against %s ± %.1f from %s", show(ours), show(want.value), tolerance, want.from)
}

func show(v opt.Float) string {
	if !v.OK {
		return "absent"
	}
	return strconv.FormatFloat(v.Value, 'f', 1, 64)
}
