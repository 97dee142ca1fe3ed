package timerange

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

const origin = 1.7e9

func during(from, to float64) Window { return Window{From: origin + from, To: origin + to} }

// record returns the data of a GPU that is read each second, where watts has a value that is not negative.
func record(seconds int, watts func(second int) float64, pins ...float64) *Data {
	d := New(schema.All[:], func(float64) (Window, []float64) { return Always, pins })
	joules := 1e6
	for i := 0; i <= seconds; i++ {
		w, at := watts(i), origin+float64(i)
		joules += max(w, -w)
		if w >= 0 {
			d.Read(batch.Of("node", batch.Point{Series: "hw.power", At: at, Value: w}, batch.Point{Series: "hw.energy", At: at, Value: joules}))
		}
	}
	return d
}

func TestAGapIsNeverFilledIn(t *testing.T) {
	// The GPU draws 100 W, but 300 W while nobody looks.
	d := record(100, func(i int) float64 {
		if i > 40 && i < 60 {
			return -300
		}
		return 100
	})
	power, energy := d.Of(schema.HWPower), d.Of(schema.HWEnergy)
	check := func(m Measure, value, share float64, partial bool) {
		t.Helper()
		require.True(t, m.OK)
		assert.InDelta(t, value, m.Value, 1e-6)
		assert.InDelta(t, share, m.Share, 1e-6)
		assert.Equal(t, partial, m.Partial)
	}
	check(power.Mean(during(0, 40)), 100, 1, false)
	check(power.Mean(during(0, 100)), 100, 0.8, true)
	check(energy.Increase(during(0, 100)), 81*100+19*300, 1, true)
	check(energy.Increase(during(30, 50)), 1000, 0.5, true)
	check(energy.Rate(during(30, 50)), 100, 0.5, true)
	assert.False(t, energy.Increase(during(45, 55)).OK)
	assert.False(t, power.Mean(during(45, 55)).OK)
	assert.Equal(t, Windows{during(40, 60)}, power.Missing(during(0, 100)))
}

func TestAGapAfterTheFirstReadingIsFoundToo(t *testing.T) {
	d := record(60, func(i int) float64 {
		if i > 0 && i < 30 {
			return -1
		}
		return 100
	})
	assert.False(t, d.Of(schema.HWPower).Mean(during(5, 25)).OK)
	assert.False(t, d.Of(schema.HWEnergy).Increase(during(5, 25)).OK)
	assert.InDelta(t, 29+3100, d.Of(schema.HWEnergy).Increase(d.Span).Value, 1e-6)
}

func TestEdgesMayLieAStepOutsideTheData(t *testing.T) {
	power := record(100, func(int) float64 { return 100 }).Of(schema.HWPower)
	assert.False(t, power.Mean(during(-1, 101)).Partial)
	assert.True(t, power.Mean(during(-5, 100)).Partial)
	assert.True(t, power.Mean(during(98, 101)).Partial, "a third of the window is too much")
}

func TestOneMissingReadingMattersOnlyWhereTheValueChanges(t *testing.T) {
	for before, partial := range map[float64]bool{100: false, 700: true} {
		power := record(20, func(i int) float64 { return map[int]float64{-1: before, 0: -1, 1: 100}[min(max(i-10, -1), 1)] }).Of(schema.HWPower)
		assert.Equal(t, partial, power.Mean(during(0, 20)).Partial)
	}
}

func TestALongRunIsThinnedAndItsPinsAndGapsStayExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var want float64
	d := record(20000, func(i int) float64 {
		w := float64(100 + random.IntN(500))
		if i > 7000 && i <= 7010 {
			want += w
		}
		if i%1000 > 500 && i%1000 < 510 {
			return -w
		}
		return w
	}, origin+7000, origin+7010)
	energy := d.Of(schema.HWEnergy)
	assert.Less(t, len(energy[0].curve), 600)
	assert.InDelta(t, want, energy.Increase(during(7000, 7010)).Value, 1e-6)
	assert.False(t, energy.Increase(during(3502, 3508)).OK)
	assert.InDelta(t, 200, energy.Missing(d.Span).Length(), 1e-6)
}

func TestMeasuresCarryTheWorseCoverage(t *testing.T) {
	half := Exact(4).Given(Coverage{Share: 0.5, Partial: true})
	assert.Equal(t, half.Coverage, Exact(8).Over(half).Coverage)
	assert.False(t, Exact(1).Given(Coverage{}).OK)
	assert.False(t, Exact(1).Plus(Measure{}).OK)
	assert.True(t, Exact(1).Sum(Measure{}).Partial)
}
