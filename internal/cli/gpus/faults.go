package gpus

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// A fault that its collector has forgotten counts for faultKept, or for faultKeptBlind if no energy counter would show a reset.
const faultKept, faultKeptBlind = 7 * 24 * time.Hour, 24 * time.Hour

// The reasons of health that only a collector's memory holds.
const xid, ecc = "xid", "ecc_uncorrected"

// recallFaults finds the GPUs that were critical for a reason that their collector has forgotten, and were not reset since.
func (p *pass) recallFaults(ctx context.Context) error {
	critical := promquery.OneOf(promquery.LabelOf(schema.AttrGPUHealthReason), xid, ecc)
	// A step later, the subquery's last step has the latest samples.
	steps := stepsWith(p.selector(schema.GPUHealth, critical), faultKept)
	vector, err := p.client.Instant(ctx, "max_over_time("+steps+")", p.at.Add(pastStep))
	if err != nil {
		return err
	}
	lastSteps := map[*inventory.GPU]time.Time{}
	for _, s := range vector {
		g, step := p.gpus[p.keyOf(s.Metric)], timeOf(s.Value)
		if g != nil && !g.Gone && g.Health.Level != classify.LevelCrit && step.After(lastSteps[g]) {
			lastSteps[g] = step
		}
	}
	for g, step := range lastSteps {
		matrix, err := p.client.Window(ctx, p.selector(schema.GPUHealth, critical, is(schema.AttrHWID, g.ID)), step.Add(-2*pastStep), step)
		if err != nil {
			return err
		}
		reason, until := lastFault(matrix)
		if until.IsZero() {
			continue
		}
		over, err := p.isOver(ctx, g.ID, reason, until)
		if err != nil {
			return err
		}
		if !over {
			g.Health, g.Forgotten = classify.Health{Level: classify.LevelCrit, Reason: reason}, until
		}
	}
	return nil
}

func lastFault(health model.Matrix) (reason string, until time.Time) {
	for _, stream := range health {
		for _, sample := range stream.Values {
			if at := sample.Timestamp.Time(); !math.IsNaN(float64(sample.Value)) && at.After(until) {
				reason, until = value(stream.Metric, schema.AttrGPUHealthReason), at
			}
		}
	}
	return reason, until
}

// isOver reports whether a fault that was last reported at a time no longer counts. Counters are compared across their
// series, since a collector that restarts can get other labels.
func (p *pass) isOver(ctx context.Context, id, reason string, until time.Time) (bool, error) {
	age, ofGPU := max(p.at.Sub(until), time.Second), is(schema.AttrHWID, id)
	lowest := func(by, series string) string { return fmt.Sprintf("min by (%s) (%s)", promquery.LabelOf(by), series) }
	then := func(selector string) string {
		return fmt.Sprintf("last_over_time(%s[%s] offset %s)", selector, promquery.Duration(pastStep), promquery.Duration(age))
	}
	since := func(function, selector string, age time.Duration) string {
		return fmt.Sprintf("%s(%s[%s])", function, selector, promquery.Duration(age))
	}

	// The driver's counters restart with a reset, a reload or a reboot. Estimated energy restarts with the collector.
	energy := p.selector(schema.HWEnergy, ofGPU, promquery.LabelOf(schema.AttrGPUAttribution)+`!="estimated"`)
	memoryErrors := p.selector(schema.HWErrors, ofGPU, promquery.OneOf(promquery.LabelOf(schema.AttrErrorType), "corrected", "uncorrected"))
	restarted := func(counters string) string {
		return fmt.Sprintf("(%s < %s or %s > 0)", lowest(schema.AttrErrorType, since("min_over_time", counters, age)),
			lowest(schema.AttrErrorType, then(counters)), since("resets", counters, age))
	}
	signs := restarted(energy) + " or " + restarted(memoryErrors)
	if reason == xid && age > promquery.Lateness {
		// A collector that went on counting all its Xids has not restarted, and has ended the fault itself.
		xids := p.selector(schema.GPUXid, ofGPU)
		before := lowest(schema.AttrGPUXidCode, then(xids)) + " > 0"
		after := lowest(schema.AttrGPUXidCode, since("min_over_time", xids, age-promquery.Lateness+time.Second))
		signs += fmt.Sprintf(" or count(%s >= (%[2]s)) == count(%[2]s)", after, before)
	}
	if age > faultKeptBlind {
		signs += fmt.Sprintf(" or (vector(1) unless on () %s)", then(energy))
	}
	vector, err := p.client.Instant(ctx, signs, p.at)
	return len(vector) > 0, err
}
