package report

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// SweepAxis is the key against which a sweep shows the others.
const SweepAxis = "output_tokens_per_second"

// ClientPrefix begins the key of a value that is the load generator's.
const ClientPrefix = "client_"

// SweepKeys are those of a sweep's points.
var SweepKeys = []string{
	SweepAxis, "avg_time_to_first_token", "p99_time_to_first_token", "avg_time_per_output_token", "p99_time_per_output_token",
	"avg_request_latency", "p99_request_latency", "joules_per_1000_output_tokens", outputMoneyKey,
}

func (p *Period) value(key string) opt.Float { return p.Cost.Get(key).Or(p.Summary.Get(key)) }

// addSweep gives a point to each stage in which the engine made tokens, if there are several.
// The client's values stand in for those that the engine does not report, or only coarsely.
func (r *Report) addSweep() {
	r.Sweep = nil
	for _, stage := range r.Stages {
		if stage.value(SweepAxis).Or(stage.ClientSummary.Get(SweepAxis)).Value <= 0 && !stage.hasStalled() {
			continue
		}
		point := Labelled{Name: stage.Name}
		for _, key := range SweepKeys {
			if !stage.value(key).OK || (slices.Contains(stage.Coarse, key) && stage.ClientSummary.Get(key).OK) {
				point.Figures.set(ClientPrefix+key, stage.ClientSummary.Get(key))
				continue
			}
			point.Figures.set(key, stage.value(key))
			if slices.Contains(stage.Partial, key) {
				point.Partial = append(point.Partial, key)
			}
			if slices.Contains(stage.Coarse, key) {
				point.Coarse = append(point.Coarse, key)
			}
			if slices.Contains(stage.Estimated, key) {
				point.markEstimated(point.Figures, key)
			}
		}
		r.Sweep = append(r.Sweep, point)
	}
	if len(r.Sweep) < 2 {
		r.Sweep = nil
	}
}

func (p *Period) hasStalled() bool {
	return p.EngineTime != nil && p.EngineTime.Seconds.Get(judge.Stalled.String()).Value > 0
}
