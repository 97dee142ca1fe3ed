package replay

import (
	"errors"
	"fmt"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// damage counts what a file loses. The rule is the same for all formats: a line that is broken, or a value that
// no GPU can have, is left out and counted, and never ends the reading.
type damage struct {
	// rows counts the lines that were read, skipped those that were not, and lost those of them that may have held a reading.
	rows, skipped, lost int
	// inARow counts the skipped lines since the last row, and lastLost is the number of the latest lost one.
	inARow, lastLost int
	firstSkip        error
	values           [gpu.NumFields]valueCount
}

type valueCount struct {
	possible, impossible int
	// first describes the first impossible one.
	first string
}

const (
	// namedSkips is how many skipped lines get a notice each.
	namedSkips = 3
	// maxSkipsInARow bounds the time that a file of anything else can take.
	maxSkipsInARow = 20_000
	tooLong        = "it is longer than the limit of 64 KiB"
)

func (r *Reader) gotRow() {
	r.rows, r.inARow = r.rows+1, 0
	r.lines.fruitful()
}

// skip leaves out a line that may have held a reading.
func (r *Reader) skip(number int, why string) {
	r.lost, r.lastLost = r.lost+1, max(r.lastLost, number)
	if r.lost == 1 {
		r.firstSkip = nil // It says more than a title does.
	}
	r.skipText(number, why)
}

// skipText leaves out a line that holds no reading of its own, such as a message.
func (r *Reader) skipText(number int, why string) {
	r.skipped, r.inARow = r.skipped+1, r.inARow+1
	if r.firstSkip == nil {
		r.firstSkip = atLine(number, errors.New(why))
	}
	if r.skipped <= namedSkips {
		r.report(notice.Notice{
			Key:     fmt.Sprintf("%s/%d", KeySkippedLine, number),
			Problem: fmt.Sprintf(": line %d is skipped, because %s.", number, why),
		})
	}
	if r.inARow > maxSkipsInARow {
		r.lines.refusal = fmt.Errorf("more than the limit of 20,000 lines in a row cannot be read, the last because %s", why)
	}
}

func (r *Reader) skipCutOff() {
	r.report(notice.Notice{
		Key:     KeyCutOff,
		Problem: fmt.Sprintf(": line %d is skipped, because the file stops in the middle of it.", r.lines.number),
		Remedy:  "If the line is whole, add a line end after it.",
	})
}

const (
	// mostWatts is twice what the largest boards are rated for.
	mostWatts = 3000
	// A board can overshoot its power limit for a moment, and a laptop's can borrow from the CPU.
	overshoot, borrowedWatts = 2, 100
	mostCelsius              = 200
	// mostRatio allows for counters that are sampled at slightly different times.
	mostRatio = 1.05
)

// isPossible judges a value and counts it. limit is the GPU's own for that field, or 0.
func (r *Reader) isPossible(f gpu.Field, value, limit float64, line int) bool {
	metric, possible := gpu.Specs[f].Metric, value >= 0
	switch {
	case f == gpu.Power:
		possible = possible && value <= mostWatts && (limit == 0 || value <= max(overshoot*limit, limit+borrowedWatts))
	case f == gpu.MemoryUsed:
		possible = possible && (limit == 0 || value <= mostRatio*limit)
	case metric == schema.HWTemperature:
		possible = value <= mostCelsius
	case metric == schema.HWGPUUtilization, metric == schema.GPUActivity, metric == schema.GPUSMOccupancy:
		possible = possible && value <= mostRatio
	}
	count := &r.values[f]
	if possible {
		count.possible++
		return true
	}
	if count.impossible++; count.impossible == 1 {
		count.first = fmt.Sprintf("%s in the reading at line %d", quantity(metric, value), line)
		if limit > 0 {
			count.first += ", on a GPU whose limit is " + quantity(metric, limit)
		}
	}
	return false
}

func quantity(metric *schema.Metric, value float64) string {
	switch metric.Unit {
	case "1":
		return fmt.Sprintf("%.6g%%", 100*value)
	case "By":
		return fmt.Sprintf("%.0f MiB", value/(1<<20))
	}
	return fmt.Sprintf("%.6g %s", value, metric.Unit)
}

// dropImpossible takes out of a sample what no GPU can have, and reports whether there was any.
func (r *Reader) dropImpossible(s *dcgm.Sample, line int) (dropped bool) {
	for f := range gpu.NumFields {
		if !s.Fields[f].OK {
			continue
		}
		var limit float64
		switch f {
		case gpu.Power:
			limit = s.Fields[gpu.PowerLimit].Value
		case gpu.MemoryUsed:
			limit = s.Fields[gpu.MemoryLimit].Value
		}
		if !r.isPossible(f, s.Fields[f].Value, limit, line) {
			s.Fields[f], dropped = opt.Float{}, true
		}
	}
	return dropped
}

// matters is the rule by which a value is partial: over 1% of its readings are missing, and more than two.
func matters(missing, present int) bool {
	return missing > 2 && present > 0 && 100*missing > missing+present
}

// reportLosses is called at the end of the file.
func (r *Reader) reportLosses() {
	if r.skipped > namedSkips {
		r.report(notice.Notice{Key: KeySkippedLines, Problem: fmt.Sprintf(": %d lines in all are skipped.", r.skipped)})
	}
	damaged := matters(r.lost, r.rows)
	for f, count := range r.values {
		if count.impossible > 0 {
			r.reportImpossible(gpu.Field(f), count)
			damaged = damaged || (gpu.Field(f) != gpu.Power && matters(count.impossible, count.possible))
		}
	}
	if damaged {
		r.report(notice.Notice{Key: KeyDamaged, Problem: " has lost over 1% of its readings in this way, so totals over it are partial."})
	} else if power := r.values[gpu.Power]; matters(power.impossible, power.possible) {
		r.report(notice.Notice{Key: KeyDamagedPower, Problem: " has lost over 1% of its power readings in this way, so its energy is partial."})
	}
	if r.lines.truncated {
		r.report(notice.Notice{
			Key:     KeyTruncated,
			Problem: fmt.Sprintf(" lacks the end of its compressed data, so whatever followed line %d is missing.", r.lines.number),
			Remedy:  "If it is a copy, copy it again.",
		})
	}
}

func (r *Reader) reportImpossible(f gpu.Field, count valueCount) {
	name := gpu.Specs[f].Metric.Name
	n := notice.Notice{
		Key: KeyImpossible + "/" + name,
		Problem: fmt.Sprintf(": %d of %d values of %s are left out, because no GPU can have them. The first is %s.",
			count.impossible, count.impossible+count.possible, name, count.first),
	}
	if f == gpu.Power && count.impossible > count.possible {
		n.Remedy = "If they are milliwatts, name the column power_mw."
	}
	r.report(n)
}
