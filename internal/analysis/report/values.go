package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Value is one named number.
type Value struct {
	Key    string
	Number float64
}

// Values are a JSON object that keeps its order. What was not measured is not in it.
type Values []Value

// Get returns a value.
func (vs Values) Get(key string) opt.Float {
	if at := slices.IndexFunc(vs, func(v Value) bool { return v.Key == key }); at >= 0 {
		return opt.Some(vs[at].Number)
	}
	return opt.Float{}
}

func (vs *Values) set(key string, v opt.Float) {
	if v.OK {
		*vs = append(*vs, Value{key, v.Value})
	}
}

// MarshalJSON implements json.Marshaler.
func (vs Values) MarshalJSON() ([]byte, error) {
	members := make([][]byte, len(vs))
	for i, v := range vs {
		key, _ := json.Marshal(v.Key) // a text cannot fail
		members[i] = fmt.Appendf(key, ":%.12g", v.Number)
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}")), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (vs *Values) UnmarshalJSON(data []byte) error {
	var members map[string]float64
	err := json.Unmarshal(data, &members)
	for key, number := range members {
		vs.set(key, opt.Some(number))
	}
	return err
}

// Marks qualify the values beside them, by their keys.
type Marks struct {
	// Absent has the reason for each value that is missing.
	Absent map[string]string `json:"absent,omitempty"`
	// Coarse quantiles are known only to within a wide bucket.
	Coarse    []string `json:"coarse,omitempty"`
	Estimated []string `json:"estimated,omitempty"`
	// Buckets has the bounds of the histogram's bucket in which each quantile lies.
	Buckets map[string]Bucket `json:"buckets,omitempty"`
	// Partial values rest on data with a gap, a restart or a clock step. Coverage has the measured share of their time.
	Partial  []string `json:"partial,omitempty"`
	Coverage Values   `json:"coverage,omitempty"`
}

// put sets a value with its marks, or says why it is absent.
func (m *Marks) put(values *Values, key string, v timerange.Measure, reason string) {
	if !v.OK || math.IsNaN(v.Value) || math.IsInf(v.Value, 0) {
		if m.Absent == nil {
			m.Absent = map[string]string{}
		}
		m.Absent[key] = reason
		return
	}
	values.set(key, v.Float)
	m.markCoverage(key, v.Coverage)
}

func (m *Marks) markCoverage(key string, c timerange.Coverage) {
	if c.Partial {
		m.Partial = union(m.Partial, []string{key})
		m.Coverage.set(key, opt.Some(math.Floor(c.Share*1000+1e-6)/1000))
	}
}

// markPartial marks those of the keys that have a value.
func (m *Marks) markPartial(values Values, keys ...string) {
	for _, key := range keys {
		if values.Get(key).OK && !slices.Contains(m.Partial, key) {
			m.Partial = append(m.Partial, key)
		}
	}
}

// markEstimated marks those of the keys that have a value.
func (m *Marks) markEstimated(values Values, keys ...string) {
	for _, key := range keys {
		if values.Get(key).OK && !slices.Contains(m.Estimated, key) {
			m.Estimated = append(m.Estimated, key)
		}
	}
}

// The names of the marks.
const (
	MarkPartial   = "partial"
	MarkCoarse    = "coarse"
	MarkEstimated = "estimated"
)

// Of returns the names of a value's marks.
func (m *Marks) Of(key string) (marks []string) {
	if slices.Contains(m.Partial, key) {
		marks = append(marks, MarkPartial)
	}
	if slices.Contains(m.Coarse, key) {
		marks = append(marks, MarkCoarse)
	}
	if slices.Contains(m.Estimated, key) {
		marks = append(marks, MarkEstimated)
	}
	return marks
}
