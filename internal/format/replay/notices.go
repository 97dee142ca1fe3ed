package replay

import (
	"fmt"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// The keys of a replay's notices. docs/replay.md explains each.
const (
	KeyStepAssumed    = "replay.step_assumed"
	KeyStepUnused     = "replay.step_unused"
	KeyUndated        = "replay.undated"
	KeyCoarseTimes    = "replay.coarse_times"
	KeyClockStep      = "replay.clock_step"
	KeyColumnsAssumed = "replay.columns_assumed"
	KeyColumnsUnused  = "replay.columns_unused"
	KeyUnknownColumns = "replay.unknown_columns"
	KeyMissingColumns = "replay.missing_columns"
	KeyRowOrder       = "replay.gpus_by_row_order"
	KeyUnknownGPU     = "replay.unknown_gpu"
	KeyProcessLog     = "replay.process_log"
	KeyMIGParent      = "replay.mig_parent_unknown"
	KeyCutOff         = "replay.cut_off"
	KeyTruncated      = "replay.truncated"
	// KeySkippedLine is followed by a slash and the line's number. KeySkippedLines sums up when there are many.
	KeySkippedLine  = "replay.skipped_line"
	KeySkippedLines = "replay.skipped_lines"
)

// report passes a notice on, once. Its problem is the rest of a sentence that begins with the file's name.
func (r *Reader) report(n notice.Notice) {
	if !r.reported[n.Key] {
		r.reported[n.Key] = true
		n.Problem = r.file.Name() + n.Problem
		r.Report(n)
	}
}

// namedSkips is how many skipped lines get a notice each.
const namedSkips = 3

func (r *Reader) skip(number int, why string) {
	r.skipped++
	if r.skipped <= namedSkips {
		r.report(notice.Notice{
			Key:     fmt.Sprintf("%s/%d", KeySkippedLine, number),
			Problem: fmt.Sprintf(": line %d is skipped, because %s.", number, why),
		})
	}
}

func (r *Reader) skipCutOff() {
	r.report(notice.Notice{
		Key:     KeyCutOff,
		Problem: fmt.Sprintf(": line %d is skipped, because the file stops in the middle of it.", r.lines.number),
		Remedy:  "If the line is whole, add a line end after it.",
	})
}

// reportLosses is called at the end of the file.
func (r *Reader) reportLosses() {
	if r.skipped > namedSkips {
		r.report(notice.Notice{Key: KeySkippedLines, Problem: fmt.Sprintf(": %d lines in all are skipped.", r.skipped)})
	}
	if r.lines.truncated {
		r.report(notice.Notice{
			Key:     KeyTruncated,
			Problem: fmt.Sprintf(" lacks the end of its compressed data, so whatever followed line %d is missing.", r.lines.number),
			Remedy:  "If it is a copy, copy it again.",
		})
	}
}
