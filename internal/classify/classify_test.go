package classify

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

var ai, _ = Preset("ai")

// none stands for a missing counter in the tables.
const none = -1

func measured(v float64) opt.Float { return opt.Float{Value: max(v, 0), OK: v >= 0} }

func inputs(sm, tensor, dram, gr, fp64, memctl, pcie float64) Inputs {
	return Inputs{
		SM: measured(sm), Tensor: measured(tensor), DRAM: measured(dram), Graphics: measured(gr),
		FP64: measured(fp64), MemoryController: measured(memctl), HostTraffic: measured(pcie),
	}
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
		assert.Equal(t, row.at, Classify(inputs(v[0], v[1], v[2], v[3], v[4], v[5], v[6]), ai).Class, "at %v", v)
		v[row.edge] -= 0.001
		assert.Equal(t, row.below, Classify(inputs(v[0], v[1], v[2], v[3], v[4], v[5], v[6]), ai).Class, "at %v", v)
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
		assert.Equal(t, want, Classify(in, ai).Class, "%+v", in)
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
		seen[Classify(in, w).Class] = true

		// A class given without sm is the class at every sm that was possible.
		blind := in
		blind.SM = opt.Float{}
		if class := Classify(blind, w).Class; class != Unknown {
			for sm := min(in.Tensor.Value, in.Graphics.Value); sm <= max(in.Tensor.Value, in.Graphics.Value); sm += 0.5 {
				in.SM = opt.Some(sm)
				require.Equal(t, class, Classify(in, w).Class, "%+v", in)
			}
		}
	}
	assert.False(t, seen[Unknown], "whole inputs always have a class")
	assert.Len(t, seen, int(NumClasses)-2, "all but unknown and video")
}

func counters(sm, tensor, dram, graphics float64, more fields) fields {
	more[gpu.SM], more[gpu.Tensor], more[gpu.DRAM], more[gpu.Graphics] = sm, tensor, dram, graphics
	return more
}

func TestWhereWeDifferFromKempnerPulse(t *testing.T) {
	for name, row := range map[string]struct {
		in   fields
		want string
	}{
		"stuck counters":          {counters(0, 0, 0, 0, fields{gpu.Utilization: 0.2}), "unknown unknown"},
		"stuck without sm":        {counters(none, 0, 0, 0, fields{gpu.Utilization: 1}), "unknown unknown"},
		"zeros at little use":     {counters(0, 0, 0, 0, fields{gpu.Utilization: 0.19}), "idle idle scored"},
		"nearly zeros at work":    {counters(0, 0, 0.001, 0, fields{gpu.Utilization: 1}), "low_utilization mixed scored"},
		"graphics alone at work":  {fields{gpu.Graphics: 0.01, gpu.Utilization: 1}, "unknown unknown"},
		"encoder":                 {counters(0.01, 0, 0.04, 0.03, fields{gpu.EncoderUtilization: 0.05}), "video compute scored"},
		"decoder at little use":   {counters(0.1, 0, 0.1, 0.1, fields{gpu.DecoderUtilization: 0.6}), "video compute scored"},
		"encoder, no counters":    {fields{gpu.Utilization: 0.03, gpu.EncoderUtilization: 0.9}, "video compute"},
		"encoder nearly at rest":  {counters(0, 0, 0, 0, fields{gpu.EncoderUtilization: 0.04}), "idle idle scored"},
		"decoder beside training": {counters(0.9, 0.6, 0.3, 1, fields{gpu.DecoderUtilization: 1}), "tensor_heavy_compute compute scored"},
		"SMs wait for memory":     {counters(0.9, 0.04, 0.75, 1, fields{}), "compute_heavy memory scored"},
		"at the memory limits":    {counters(0.9, 0.29, 0.6, 1, fields{gpu.FP64: 0.29}), "tensor_compute memory scored"},
		"too little DRAM":         {counters(0.9, 0.04, 0.59, 1, fields{}), "compute_heavy compute scored"},
		"too much tensor":         {counters(0.9, 0.3, 0.75, 1, fields{}), "tensor_compute compute scored"},
		"too much FP64":           {counters(0.9, 0, 0.75, 1, fields{gpu.FP64: 0.3}), "fp64_compute compute scored"},
		"C2C traffic":             {counters(0, 0, 0.01, 0, fields{gpu.PCIeReceive: 0, gpu.C2CTransmit: 2e9}), "io_or_data_loading io scored"},
	} {
		workload := Classify(InputsOf(row.in.values()), ai)
		got := workload.Class.String() + " " + workload.Bottleneck
		if workload.Score.OK {
			got += " scored"
		}
		assert.Equal(t, row.want, got, name)
	}
}

func TestFLOPUtilization(t *testing.T) {
	half, rated := InputsOf(counters(0.9, 0.5, 0.3, 1, fields{}).values()), opt.Some(1830e6)
	assert.InDelta(t, 0.541, FLOPUtilization(half, opt.Some(1980e6), rated).Value, 0.001)
	assert.False(t, FLOPUtilization(half, opt.Float{}, rated).OK)
	assert.False(t, FLOPUtilization(half, opt.Some(1980e6), opt.Float{}).OK)
	assert.Equal(t, opt.Some(1), FLOPUtilization(Inputs{Tensor: opt.Some(99)}, opt.Some(1980e6), rated))
	stuck := InputsOf(counters(0, 0, 0, 0, fields{gpu.Utilization: 1}).values())
	assert.False(t, FLOPUtilization(stuck, opt.Some(1980e6), rated).OK)
}
