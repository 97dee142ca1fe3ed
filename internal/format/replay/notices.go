package replay

import (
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
	KeyDesktop        = "replay.desktop"
	KeyMIGParent      = "replay.mig_parent_unknown"
	KeyCutOff         = "replay.cut_off"
	KeyTruncated      = "replay.truncated"
	KeyDateOrder      = "replay.date_order"
	KeyGPUError       = "replay.gpu_error"
	// KeyImpossible is followed by a slash and a metric's name.
	KeyImpossible = "replay.impossible"
	// KeyDamaged says that enough is left out for totals to be in doubt. KeyDamagedPower says so of power alone.
	KeyDamaged      = "replay.damaged"
	KeyDamagedPower = "replay.damaged_power"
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
