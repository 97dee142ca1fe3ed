// Package opt holds a number that may not have been measured.
package opt

// Float is a measurement. The zero value is "not measured".
type Float struct {
	Value float64
	OK    bool
}

// Some returns a measured value.
func Some(v float64) Float { return Float{Value: v, OK: true} }

// Flag returns 1 for true and 0 for false.
func Flag(b bool) Float {
	if b {
		return Some(1)
	}
	return Some(0)
}

// AtLeast reports whether the value was measured and reaches limit.
func (f Float) AtLeast(limit float64) bool { return f.OK && f.Value >= limit }

// Below reports whether the value was measured and is under limit.
func (f Float) Below(limit float64) bool { return f.OK && f.Value < limit }

// Times scales the value.
func (f Float) Times(factor float64) Float { return Float{Value: f.Value * factor, OK: f.OK} }

// Or returns f if it was measured, else other.
func (f Float) Or(other Float) Float {
	if f.OK {
		return f
	}
	return other
}

// Max returns the larger of the measured values.
func (f Float) Max(other Float) Float {
	if other.OK && (!f.OK || other.Value > f.Value) {
		return other
	}
	return f
}

// Plus adds two parts of a whole, which is absent if either is.
func (f Float) Plus(other Float) Float {
	if f.OK && other.OK {
		return Some(f.Value + other.Value)
	}
	return Float{}
}

// Sum adds the measured values.
func (f Float) Sum(other Float) Float { return f.Plus(other).Or(f).Or(other) }

// Over divides. The result is absent unless the divisor is above 0.
func (f Float) Over(divisor Float) Float {
	if f.OK && divisor.OK && divisor.Value > 0 {
		return Some(f.Value / divisor.Value)
	}
	return Float{}
}

// Mean averages the measured values since it was last taken.
type Mean struct{ sum, n float64 }

// Add adds a value, if it was measured.
func (m *Mean) Add(v Float) {
	if v.OK {
		m.sum, m.n = m.sum+v.Value, m.n+1
	}
}

// Take returns the mean and starts anew.
func (m *Mean) Take() Float {
	v := Some(m.sum).Over(Some(m.n))
	*m = Mean{}
	return v
}
