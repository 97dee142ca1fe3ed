package classify

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

var ai, _ = Preset("ai")

// none stands for a missing counter in the tables.
const none = -1

func measured(v float64) opt.Float { return opt.Float{Value: max(v, 0), OK: v >= 0} }

func inputs(sm, tensor, dram, gr, fp64, memctl, pcie float64) Inputs {
	return Inputs{measured(sm), measured(tensor), measured(dram), measured(gr), measured(fp64), measured(memctl), measured(pcie)}
}

func TestScore(t *testing.T) {
	for name, want := range map[string]float64{"ai": 62.25, "hpc": 65.35, "mem": 61.4} {
		w, ok := Preset(name)
		require.True(t, ok)
		assert.Equal(t, opt.Some(want), Score(inputs(72, 55, 40, 98, none, none, none), w), name)
	}
	assert.False(t, Score(inputs(none, 55, 40, 98, 0, 0, 0), ai).OK)
	for score, want := range map[float64]string{0: "0-25", 24.99: "0-25", 25: "25-50", 50: "50-75", 75: "75-100", 100: "75-100", none: ""} {
		assert.Equal(t, want, Band(measured(score)), score)
	}
	assert.Equal(t, opt.Some(15), Percent(opt.Some(0.15)), "rounding noise would cross a threshold")
}

func TestWeights(t *testing.T) {
	w, err := Weights{2, 1, 1, 0}.Normalize()
	require.NoError(t, err)
	assert.Equal(t, Weights{0.5, 0.25, 0.25, 0}, w)
	for _, bad := range []Weights{{}, {1, -1, 1, 1}, {math.NaN(), 1, 1, 1}, {math.Inf(1), 1, 1, 1}} {
		_, err := bad.Normalize()
		assert.Error(t, err, bad)
	}
}

// Each row stands on a threshold; the next class is what a hair less gives.
func TestEveryBoundary(t *testing.T) {
	const sm, tensor, dram, gr, fp64, memctl, pcie = 0, 1, 2, 3, 4, 5, 6
	for _, row := range []struct {
		in        [7]float64
		edge      int
		at, below Class
	}{
		{[7]float64{gr: 5}, gr, LowUtilization, Idle},
		{[7]float64{dram: 5}, dram, LowUtilization, Idle},
		{[7]float64{sm: 14, gr: 1}, sm, LowUtilization, Idle}, // the score is 5
		{[7]float64{memctl: 40}, memctl, IOOrDataLoading, Idle},
		{[7]float64{pcie: 1e9}, pcie, IOOrDataLoading, Idle},
		{[7]float64{sm: 60, tensor: 50, gr: 90}, sm, TensorHeavyCompute, TensorCompute},
		{[7]float64{sm: 60, tensor: 50, gr: 90}, tensor, TensorHeavyCompute, TensorCompute},
		{[7]float64{sm: 40, tensor: 15, gr: 90}, sm, TensorCompute, Mixed},
		{[7]float64{sm: 40, tensor: 15, gr: 90}, tensor, TensorCompute, Mixed},
		{[7]float64{sm: 50, fp64: 20, gr: 90}, fp64, FP64Compute, ComputeActive},
		{[7]float64{sm: 50, fp64: 20, gr: 90}, sm, FP64Compute, Mixed},
		{[7]float64{sm: 30, memctl: 40, gr: 90}, sm, Mixed, IOOrDataLoading},
		{[7]float64{sm: 30, dram: 50, gr: 90}, dram, MemoryBound, MemoryActive},
		{[7]float64{sm: 50, dram: 50, gr: 90}, sm, ComputeActive, MemoryBound},
		{[7]float64{sm: 80, gr: 90}, sm, ComputeHeavy, ComputeActive},
		{[7]float64{sm: 30, dram: 40, gr: 90}, dram, MemoryActive, Mixed},
		{[7]float64{sm: 10, gr: 40}, gr, BusyLowSM, Mixed},
		{[7]float64{sm: 25, gr: 40}, sm, Mixed, BusyLowSM},
		{[7]float64{gr: 15}, gr, Mixed, LowUtilization},
		{[7]float64{sm: 15, gr: 10}, sm, Mixed, LowUtilization},
		{[7]float64{dram: 15, gr: 10}, dram, Mixed, LowUtilization},
	} {
		v := row.in
		assert.Equal(t, row.at, Classify(inputs(v[0], v[1], v[2], v[3], v[4], v[5], v[6]), ai), "at %v", v)
		v[row.edge] -= 0.001
		assert.Equal(t, row.below, Classify(inputs(v[0], v[1], v[2], v[3], v[4], v[5], v[6]), ai), "at %v", v)
	}
}

func TestAMissingCounterIsNotZero(t *testing.T) {
	for in, want := range map[Inputs]Class{
		{}: Unknown,
		inputs(none, none, none, 100, none, 10, 0):  Unknown,
		inputs(none, none, none, 4.9, none, 4.9, 0): Idle,
		inputs(none, none, none, 0, none, 5, 0):     Unknown,
		inputs(none, none, none, 0, none, 0, 1e9):   Unknown,
		inputs(0, 0, 0, none, 0, 0, 0):              Unknown,
		inputs(none, 62, 30, 98, none, 20, 0):       TensorHeavyCompute,
		inputs(none, 10, 30, 98, none, 20, 0):       Unknown,
		inputs(60, 0, 0, 98, none, none, none):      ComputeActive,
	} {
		assert.Equal(t, want, Classify(in, ai), "%+v", in)
	}
}

func TestProperties(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	percent := func() float64 { return math.Round(100 * math.Pow(random.Float64(), 2)) }
	seen := map[Class]bool{}
	for range 5000 {
		in := inputs(percent(), percent(), percent(), percent(), percent(), percent(), percent()*2e7)
		w, err := Weights{1 + percent(), percent(), percent(), percent()}.Normalize()
		require.NoError(t, err)
		score := Score(in, w).Value
		counters := []float64{in.SM.Value, in.Tensor.Value, in.DRAM.Value, in.Graphics.Value}
		require.GreaterOrEqual(t, score, min(counters[0], counters[1], counters[2], counters[3]))
		require.LessOrEqual(t, score, max(counters[0], counters[1], counters[2], counters[3]))
		seen[Classify(in, w)] = true

		// A class given without sm is the class at every sm that was possible.
		blind := in
		blind.SM = opt.Float{}
		if class := Classify(blind, w); class != Unknown {
			for sm := min(in.Tensor.Value, in.Graphics.Value); sm <= max(in.Tensor.Value, in.Graphics.Value); sm += 0.5 {
				in.SM = opt.Some(sm)
				require.Equal(t, class, Classify(in, w), "%+v", in)
			}
		}
	}
	assert.False(t, seen[Unknown], "whole inputs always have a class")
	assert.Len(t, seen, int(NumClasses)-1)
}

func TestHealth(t *testing.T) {
	s := Symptoms{true, true, true, true, true, true, true, opt.Some(93), opt.Some(93), 93}
	for _, step := range []struct {
		want Health
		heal func()
	}{
		{Health{"crit", "gpu_lost"}, func() { s.Lost = false }},
		{Health{"crit", "row_remap_failure"}, func() { s.RowRemapFailure = false }},
		{Health{"crit", "row_remap_uncorrected"}, func() { s.RowRemapUncorrected = false }},
		{Health{"crit", "ecc_uncorrected"}, func() { s.RecentECC = false }},
		{Health{"crit", "xid"}, func() { s.RecentXid = false }},
		{Health{"warn", "pcie_replay"}, func() { s.PCIeReplayRose = false }},
		{Health{"hot", "gpu_temperature"}, func() { s.Temperature.Value = 92.9 }},
		{Health{"hot", "memory_temperature"}, func() { s.MemoryTemperature.Value = 92.9 }},
		{Health{"hot", "thermal_slowdown"}, func() { s.ThermalSlowdown = false }},
		{Health{"ok", "none"}, func() {}},
	} {
		assert.Equal(t, step.want, Assess(s))
		step.heal()
	}
	for model, want := range map[string]float64{"NVIDIA A100-SXM4-80GB": 93, "NVIDIA H100 PCIe": 95, "NVIDIA H200": 95, "NVIDIA RTX 6000 Ada": 92, "": 93} {
		assert.Equal(t, want, HotAt(model), model)
	}
}
