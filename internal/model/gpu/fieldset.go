package gpu

import "math"

// FieldSet is a set of fields. It has a bit for every value that a Field can take.
type FieldSet [(math.MaxUint8 + 1) / 64]uint64

// Has reports whether f is in the set.
func (s *FieldSet) Has(f Field) bool { return s[f/64]&(1<<(f%64)) != 0 }

// Add puts f in the set.
func (s *FieldSet) Add(f Field) { s[f/64] |= 1 << (f % 64) }

// Remove takes f out of the set.
func (s *FieldSet) Remove(f Field) { s[f/64] &^= 1 << (f % 64) }

// Empty reports whether the set has no field.
func (s *FieldSet) Empty() bool { return *s == FieldSet{} }
