// Package opt holds a number that may not have been measured.
package opt

// Float is a measurement. The zero value is "not measured".
type Float struct {
	Value float64
	OK    bool
}

// Some returns a measured value.
func Some(v float64) Float { return Float{Value: v, OK: true} }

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
