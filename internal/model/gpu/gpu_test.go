package gpu

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func TestImpossibleValuesAreAbsent(t *testing.T) {
	var v Values
	for f := range NumFields {
		for _, x := range []float64{-1, math.NaN(), math.Inf(1), math.MaxUint64} {
			v.Set(f, opt.Some(1))
			v.Set(f, opt.Some(x))
			assert.False(t, v.Get(f).OK, "%s = %g", Specs[f].Metric.Name, x)
		}
	}
}

func TestSelection(t *testing.T) {
	board := &Device{ID: "GPU-3f2a-1", Index: 5}
	instance := &Device{ID: "GPU-3f2a-1/7", Parent: board.ID, Index: 5, Aliases: []string{"MIG-9c"}}
	for entry, want := range map[string][2]bool{
		"5": {true, true}, "0": {}, "gpu-3F2A": {true, true}, "GPU-3f2b": {}, "MIG-9c": {false, true}, "GPU-3f2a-1/7": {false, true},
		"GPU-3f2a-1/": {},
	} {
		require.NoError(t, Selection{entry}.Validate())
		assert.Equal(t, want, [2]bool{board.Is(entry), instance.Is(entry)}, entry)
	}
}

func TestShareOfBoard(t *testing.T) {
	for model, want := range map[string]float64{
		"NVIDIA A100-SXM4-40GB": 1, "NVIDIA A100-SXM4-40GB MIG 1g.5gb": 1.0 / 7, "NVIDIA H100 MIG 1c.3g.40gb": 3.0 / 7,
		"NVIDIA A30 MIG 2g.12gb": 0.5, "nvidia_a30_1g.6gb": 0.25, "NVIDIA H200 MIG 1g.18gb+me": 1.0 / 7, "": 1,
	} {
		assert.Equal(t, want, ShareOfBoard(model), model)
	}
}

func TestAnArraysTaskIsNotNamedAsTheWholeArray(t *testing.T) {
	assert.Equal(t, "ada job 600_3", Holder{User: "ada", Job: "600", ArrayJob: "600", ArrayTask: "3"}.String())
	assert.Equal(t, "ada job 600", Holder{User: "ada", Job: "600"}.String())
}
