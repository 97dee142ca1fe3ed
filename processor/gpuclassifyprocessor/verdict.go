package gpuclassifyprocessor

import (
	"fmt"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// verdict is what the rules say of one round.
type verdict struct {
	// present is false for a GPU whose readings have all ended.
	present bool
	score   opt.Float
	class   classify.Class
	health  classify.Health // empty if nothing bears on it
}

// classLabels and stateLabels hold each class's attributes.
var classLabels, stateLabels = func() (class, state [classify.NumClasses]series.Labels) {
	for c := range classify.NumClasses {
		class[c] = series.NewLabels(series.Str(schema.AttrGPUWorkloadClass, c.String()))
		state[c] = class[c].With(series.Str(schema.AttrGPUWorkloadBottleneck, c.Bottleneck()))
	}
	return class, state
}()

func inputsOf(v *gpu.Values) classify.Inputs {
	percent := func(f gpu.Field) opt.Float { return classify.Percent(v.Get(f)) }
	return classify.Inputs{
		SM: percent(gpu.SM), Tensor: percent(gpu.Tensor), DRAM: percent(gpu.DRAM),
		Graphics: percent(gpu.Graphics).Or(percent(gpu.Utilization)),
		FP64:     percent(gpu.FP64), MemoryController: percent(gpu.MemoryController),
		PCIe: v.Get(gpu.PCIeReceive).Max(v.Get(gpu.PCIeTransmit)),
	}
}

// hasReadings ignores totals, which a receiver repeats after the GPU has gone.
func hasReadings(v *gpu.Values) bool {
	for _, f := range inputs {
		if f < gpu.NumFields && v.Get(f).OK && gpu.Specs[f].Metric.Kind != schema.Counter {
			return true
		}
	}
	return false
}

// conclude judges the round that has just closed, and writes the results. An
// amended round was judged before: it is written again only if the verdict changed.
func (d *device) conclude(b *batch, amended bool) {
	at, values := d.closed.at, &d.closed.values
	in := inputsOf(values)
	v := verdict{score: classify.Score(in, b.weights), class: classify.Classify(in, b.weights)}
	if symptoms, known := d.faults.observe(values, at, amended, b.cfg.HealthRecovery); known {
		symptoms.HotAt = d.hotAt
		v.health = classify.Assess(symptoms)
	}
	v.present = hasReadings(values) || d.allocated() || (v.health.Level != "" && d.fromDCGM && d.closed.valued != 0)
	if amended && v == d.verdict {
		return
	}
	// The first rounds of a source often lack counters that need two samples.
	if d.timeline.rounds >= 2 && !v.score.OK && in.Graphics.OK {
		d.explainMissing(b, in)
	}
	d.verdict, d.stamps = v, stamps{}

	var spent spans
	if !amended {
		spent = d.timeline.advance(at, v, b.cfg.StaleAfter)
	}
	if v.present {
		d.stamps = stamps{set: true, class: v.class, band: classify.Band(v.score)}
		d.subject.Set(schema.GPURealUtilization, series.Labels{}, opt.Float{Value: v.score.Value / 100, OK: v.score.OK})
		d.subject.Set(schema.GPUWorkloadState, stateLabels[v.class], opt.Some(1))
		spent.addTo(d.subject, schema.GPUWorkloadTime, 1, at)
		if v.health.Level != "" {
			d.subject.Set(schema.GPUHealth, series.NewLabels(
				series.Str(schema.AttrGPUHealthLevel, v.health.Level), series.Str(schema.AttrGPUHealthReason, v.health.Reason),
			), opt.Some(1))
		}
	}

	// Backends refuse a second point of a series at one timestamp.
	if !at.After(d.flushedAt) {
		at = d.flushedAt.Add(time.Millisecond)
	}
	d.flushedAt = at
	w := b.writer(d.host)
	d.subject.Flush(w, at, b.cfg.Linger)
	if !amended {
		d.flushAllocations(w, at, b.cfg.Linger)
	}
}

func (d *device) explainMissing(b *batch, in classify.Inputs) {
	missing := in.Missing()
	remedy := "Hopper and later cards have them through NVML. Older data-centre cards need DCGM: install it so that dcgmi is on the PATH. Most consumer cards have none."
	if d.fromDCGM {
		fields := map[string]string{"sm": "DCGM_FI_PROF_SM_ACTIVE", "tensor": "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "dram": "DCGM_FI_PROF_DRAM_ACTIVE"}
		var names []string
		for _, name := range missing {
			names = append(names, fields[name])
		}
		remedy = "Add " + strings.Join(names, " and ") + " to dcgm-exporter's counters file."
	} else if len(missing) == 1 && missing[0] == "sm" {
		remedy = "If the counters come from dcgm-exporter, add DCGM_FI_PROF_SM_ACTIVE to its counters file."
	}
	b.notices.Warn(fmt.Sprintf("A GPU has no Real Utilization, because these profiling counters are missing: %s. %s", strings.Join(missing, ", "), remedy))
}
