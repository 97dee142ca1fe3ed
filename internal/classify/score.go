// Package classify holds the rules for Real Utilization, workload classes and
// health. It is pure: no clock, no state, no IO. The thresholds and weights are
// KempnerPulse's, so that its users see the same score and class.
package classify

import (
	"errors"
	"math"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Weights are the score's weights.
type Weights struct {
	SM, Tensor, DRAM, Graphics float64
}

// Preset returns the weights called ai, hpc or mem.
func Preset(name string) (Weights, bool) {
	switch name {
	case "ai":
		return Weights{SM: 0.35, Tensor: 0.35, DRAM: 0.20, Graphics: 0.10}, true
	case "hpc":
		return Weights{SM: 0.45, Tensor: 0.15, DRAM: 0.25, Graphics: 0.15}, true
	case "mem":
		return Weights{SM: 0.35, Tensor: 0.10, DRAM: 0.40, Graphics: 0.15}, true
	default:
		return Weights{}, false
	}
}

// Normalize scales the weights to add up to 1.
func (w Weights) Normalize() (Weights, error) {
	sum := w.SM + w.Tensor + w.DRAM + w.Graphics
	switch {
	case min(w.SM, w.Tensor, w.DRAM, w.Graphics) < 0:
		return w, errors.New("a weight is negative; use numbers of 0 or more")
	case math.IsNaN(sum) || math.IsInf(sum, 0):
		return w, errors.New("a weight is not a finite number; use numbers of 0 or more")
	case sum == 0:
		return w, errors.New("all weights are 0; make at least one of sm, tensor, dram and graphics positive")
	}
	return Weights{SM: w.SM / sum, Tensor: w.Tensor / sum, DRAM: w.DRAM / sum, Graphics: w.Graphics / sum}, nil
}

// Score returns Real Utilization from 0 to 100, given normalized weights. It is
// absent if one of its four counters is missing or stuck.
func Score(in Inputs, w Weights) opt.Float { return weigh(in.usable(), w) }

func weigh(in Inputs, w Weights) opt.Float {
	if !in.SM.OK || !in.Tensor.OK || !in.DRAM.OK || !in.Graphics.OK {
		return opt.Float{}
	}
	sum := w.SM*in.SM.Value + w.Tensor*in.Tensor.Value + w.DRAM*in.DRAM.Value + w.Graphics*in.Graphics.Value
	return opt.Some(min(max(tidy(sum), 0), 100))
}

// Percent turns a ratio into a percentage.
func Percent(ratio opt.Float) opt.Float {
	return opt.Float{Value: tidy(ratio.Value * 100), OK: ratio.OK}
}

// tidy drops binary rounding noise, which would put a value that lies on a
// threshold on the wrong side of it.
func tidy(v float64) float64 { return math.Round(v*1e9) / 1e9 }

// Band returns the quarter that a score lies in, or "" without a score. A
// score on a boundary belongs to the upper band.
func Band(score opt.Float) string {
	if !score.OK {
		return ""
	}
	return [...]string{"0-25", "25-50", "50-75", "75-100"}[min(int(score.Value/25), 3)]
}
