package gpuclassifyprocessor

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/round"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/timeline"
)

// estimated is the value of gpu.attribution that marks an estimate.
const estimated = "estimated"

var estimatedLabels = series.NewLabels(series.Str(schema.AttrGPUAttribution, estimated))

// verdict is what the rules say of one round.
type verdict struct {
	// present is false for a GPU whose readings have all ended.
	present  bool
	workload classify.Workload
	flops    opt.Float
	health   classify.Health
	// stateLabels and healthLabels spell out workload and health. They are kept because they rarely change.
	stateLabels, healthLabels series.Labels
}

func (v *verdict) annotation() annotation {
	if !v.present {
		return annotation{}
	}
	return annotation{class: v.workload.Class, bottleneck: v.workload.Bottleneck, band: classify.Band(v.workload.Score)}
}

// conclude judges a new round, counts its time and writes the results.
func (d *device) conclude(b *batch, r *round.Round, step timeline.Step) {
	d.applyRules(b, r)
	d.spent = spans{class: d.verdict.workload.Class, known: step.Measured, unknown: step.Gap}
	own := d.spent
	own.unknown += d.unreported
	d.unreported = 0
	if !d.verdict.present {
		d.unreported = own.known + own.unknown
	}
	d.write(b, r.At, own)
	d.chargeHolders(b, r)
	d.flushHolders(b, b.writer(d.host), d.writtenAt)
}

// revise judges a round again that has got more points. Its time has been counted, and stays with the class
// that it went to. Holders that are new to it are charged, which shows with the next round.
func (d *device) revise(b *batch, r *round.Round) {
	if d.applyRules(b, r) {
		d.write(b, r.At, spans{})
	}
	d.chargeHolders(b, r)
}

// applyRules updates the verdict, and reports whether it changed.
func (d *device) applyRules(b *batch, r *round.Round) (changed bool) {
	values, v := &r.Values, &d.verdict
	in := classify.InputsOf(values)
	workload := classify.Classify(in, b.weights)
	flops := classify.FLOPUtilization(in, values.Get(gpu.SMClock), d.model.RatedClock())
	health := classify.Assess(values, d.model.Limits(values), d.history.observe(r, *d.peers, d.elapsed))
	present := hasReadings(values) || len(r.Shares) > 0 || (d.fromDCGM && health.Level != "" && (!values.Empty() || r.LastXid.OK))
	d.explain(b, in, workload)

	if workload.Class != v.workload.Class || workload.Bottleneck != v.workload.Bottleneck {
		v.stateLabels = classLabels[workload.Class].With(series.Str(schema.AttrGPUWorkloadBottleneck, workload.Bottleneck))
	}
	if health != v.health {
		v.healthLabels = series.NewLabels(
			series.Str(schema.AttrGPUHealthLevel, health.Level), series.Str(schema.AttrGPUHealthReason, health.Reason))
	}
	changed = present != v.present || workload != v.workload || flops != v.flops || health != v.health
	v.present, v.workload, v.flops, v.health = present, workload, flops, health
	return changed
}

// hasReadings ignores counters, which a receiver repeats after the GPU has gone.
func hasReadings(v *gpu.Values) bool {
	for _, f := range inputFields {
		if v.Get(f).OK && gpu.Specs[f].Metric.Kind != schema.Counter {
			return true
		}
	}
	return false
}

func (d *device) moment(b *batch, at time.Time) moment {
	return moment{at: at, elapsed: d.elapsed, hold: b.hold, dense: !b.cfg.SparseClasses}
}

// write adds the verdict and the time spent to the batch.
func (d *device) write(b *batch, at time.Time, spent spans) {
	if v := &d.verdict; v.present {
		score := v.workload.Score
		d.group.Set(schema.GPURealUtilization, series.Labels{}, opt.Float{Value: score.Value / 100, OK: score.OK})
		d.group.Set(schema.GPUFLOPUtilization, estimatedLabels, v.flops)
		d.group.Set(schema.GPUWorkloadState, v.stateLabels, opt.Some(1))
		d.times.add(d.group, schema.GPUWorkloadTime, spent, 1, d.moment(b, at))
		d.group.Set(schema.GPUHealth, v.healthLabels, opt.Float{Value: 1, OK: v.health.Level != ""})
	}
	// Backends refuse a second point of a series at one timestamp.
	if !at.After(d.writtenAt) {
		at = d.writtenAt.Add(time.Millisecond)
	}
	d.writtenAt = at
	d.group.Flush(b.writer(d.host), at, b.cfg.Linger)
}

// stuckWatch decides when stuck profiling counters are worth a warning. Utilization is a mean over up to a second
// and lags behind them, so they also look stuck for a moment when a job ends.
type stuckWatch struct {
	// worked says that the counters have agreed with utilization at some time.
	worked bool
	// since is the GPU's elapsed time when they began to look stuck.
	since            time.Duration
	active, reported bool
}

const stuckFor = 3 * time.Second

const profilingStartsWithin = 8 * time.Second

// explain logs why a GPU has no score.
func (d *device) explain(b *batch, in classify.Inputs, workload classify.Workload) {
	s := &d.stuck
	if in.Stuck() {
		if !s.active {
			s.active, s.since = true, d.elapsed
		}
		if !s.reported && (!s.worked || d.elapsed-s.since >= stuckFor) {
			s.reported = true
			b.notices.Report(d.stuckCounters())
		}
		return
	}
	s.active = false
	busiest := in.SM.Max(in.Graphics)
	s.worked = s.worked || (busiest.OK && in.Utilization.OK)
	if s.reported && busiest.Value > 0 {
		s.reported = false
		b.notices.Resolve(d.stuckKey())
	}

	// The first rounds of a source often lack counters that need two samples, and dcgmi takes some seconds to give any.
	lacksScore := !workload.Score.OK && in.Graphics.Or(in.Utilization).OK
	awaited := d.accepted > 2 && (in.Tensor.OK || d.fromDCGM || d.elapsed >= profilingStartsWithin)
	// A counter that is missing from a reading or two is there.
	const fewRounds = 2
	if d.unscored++; !lacksScore {
		d.unscored = 0
	}
	if d.unscored > fewRounds && awaited && !d.explained {
		b.notices.Report(missingCounters(in.Missing(), d.fromDCGM))
		d.explained = true
	}
	d.explained = d.explained && lacksScore
}
