package report

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// SweepAxis is the key against which a sweep shows the others.
const SweepAxis = "output_tokens_per_second"

// ClientPrefix begins the key of a value that is the load generator's.
const ClientPrefix = "client_"

var sweepKeys = []string{SweepAxis, "avg_request_latency", "avg_time_to_first_token", "joules_per_1000_output_tokens", outputMoneyKey}

func (p *Period) value(key string) opt.Float { return p.Cost.Get(key).Or(p.Summary.Get(key)) }

// addSweep gives a point to each stage in which the engine made tokens, if there are several.
// The client's latencies stand in for those that the engine does not report.
func (r *Report) addSweep() {
	r.Sweep = nil
	for _, stage := range r.Stages {
		if stage.value(SweepAxis).Value <= 0 {
			continue
		}
		point := Labelled{Name: stage.Name}
		for _, key := range sweepKeys {
			if !stage.value(key).OK {
				point.Figures.set(ClientPrefix+key, stage.ClientSummary.Get(key))
				continue
			}
			point.Figures.set(key, stage.value(key))
			if slices.Contains(stage.Partial, key) {
				point.Partial = append(point.Partial, key)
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
