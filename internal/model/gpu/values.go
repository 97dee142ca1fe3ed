package gpu

import (
	"math"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Values holds a GPU's fields. The zero value has none.
type Values struct {
	present FieldSet
	values  [NumFields]float64
}

// Get returns a field.
func (v *Values) Get(f Field) opt.Float {
	if !v.present.Has(f) {
		return opt.Float{}
	}
	return opt.Some(v.values[f])
}

// maxPlausible lies above any real reading in base units, and below the 64-bit
// sentinels of NVML and DCGM.
const maxPlausible = 1e15

// Set stores a field. A value that no GPU can have, such as a sentinel or a
// ratio above 1, makes the field absent.
func (v *Values) Set(f Field, x opt.Float) {
	if !x.OK {
		v.present.Remove(f)
		return
	}
	low, high := 0.0, maxPlausible
	switch Specs[f].Metric.Unit {
	case "1":
		// Counters sampled at slightly different times can overshoot a little.
		high = 1
		if x.Value < 1.05 {
			x.Value = math.Min(x.Value, 1)
		}
	case "Cel":
		// Cards without a memory sensor report 0.
		low, high = math.SmallestNonzeroFloat64, 200
	case "W":
		high = 1e5
	case "Hz":
		high = 1e12
	}
	if x.Value >= low && x.Value <= high {
		v.present.Add(f)
		v.values[f] = x.Value
	} else {
		v.present.Remove(f)
	}
}

// Empty reports whether no field is present.
func (v *Values) Empty() bool { return v.present.Empty() }

// SetStatus makes state, one of the Status fields, 1 and the other two 0.
func (v *Values) SetStatus(state Field) {
	for f := StatusOK; f <= StatusFailed; f++ {
		v.Set(f, opt.Flag(f == state))
	}
}
