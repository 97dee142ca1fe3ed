package timerange

import "github.com/gpuproc/gpuproc/internal/model/opt"

// Coverage says how well a window was measured.
type Coverage struct {
	// Share is the measured part of the window, from 0 to 1.
	Share float64
	// Partial says that the window has a gap, a counter reset or a clock step, so a value over it may be off.
	Partial bool
}

// Whole is the coverage of what needs no measuring, such as a constant.
var Whole = Coverage{Share: 1}

// And returns the coverage of a value that is made of two.
func (c Coverage) And(other Coverage) Coverage {
	return Coverage{Share: min(c.Share, other.Share), Partial: c.Partial || other.Partial}
}

// Measure is a value over a window, with how much of that window was measured.
type Measure struct {
	opt.Float
	Coverage
}

// Exact returns a value that does not depend on the data.
func Exact(v float64) Measure { return Measure{Float: opt.Some(v), Coverage: Whole} }

// Given makes the value depend on something else's having been measured, too.
func (m Measure) Given(c Coverage) Measure {
	m.Coverage = m.And(c)
	if m.Share == 0 {
		m.Float = opt.Float{}
	}
	return m
}

// Times scales the value.
func (m Measure) Times(factor float64) Measure {
	return Measure{Float: m.Float.Times(factor), Coverage: m.Coverage}
}

// By multiplies two values.
func (m Measure) By(other Measure) Measure {
	product := opt.Float{Value: m.Value * other.Value, OK: m.OK && other.OK}
	return Measure{Float: product, Coverage: m.And(other.Coverage)}
}

// Over divides. The result is absent unless the divisor is above 0.
func (m Measure) Over(divisor Measure) Measure {
	return Measure{Float: m.Float.Over(divisor.Float), Coverage: m.And(divisor.Coverage)}
}

// Plus adds two parts of a whole, which is absent if either is.
func (m Measure) Plus(other Measure) Measure {
	return Measure{Float: m.Float.Plus(other.Float), Coverage: m.And(other.Coverage)}
}

// Sum adds two parts of a whole. If one is absent, the other is a partial result.
func (m Measure) Sum(other Measure) Measure {
	sum := Measure{Float: m.Float.Sum(other.Float), Coverage: m.And(other.Coverage)}
	sum.Partial = sum.Partial || m.OK != other.OK
	return sum
}

// Or returns m if it is present, else other.
func (m Measure) Or(other Measure) Measure {
	if m.OK {
		return m
	}
	return other
}

// Max returns the larger of the values that are present.
func (m Measure) Max(other Measure) Measure {
	if other.OK && (!m.OK || other.Value > m.Value) {
		return other
	}
	return m
}
