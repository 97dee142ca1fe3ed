package reader

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Series is one series of one host.
type Series struct {
	Metric *schema.Metric
	Host   string
	// Part tells a histogram's series apart: a bucket's upper bound, CountPart or SumPart.
	Part string
	// Started is when a counter was last 0, or 0 where the source does not say.
	Started float64
	// Revision counts the changes of the attributes.
	Revision int

	attributes          map[string]string
	key, attributesHash uint64
	cadence             cadence
	// formerHash and formerValue are the series' attributes and value before it last got other attributes.
	formerHash  uint64
	formerValue float64

	// at, value and start are those of the latest reading. start is on the host's own clock.
	at, value, start float64
	readings         int
	// endedAt is the time of a staleness marker that came after the latest reading.
	endedAt opt.Float
	// steps is the host's number of clock steps at the latest reading.
	steps int
	// unjudged is a first interval that was taken as measured because no step was known yet.
	unjudged float64
	// watts is an energy counter's rate in its latest interval, or 0.
	watts float64
	// beforeZero is the counter's value before it fell to exactly 0 in the latest reading.
	beforeZero opt.Float
}

// Described returns a series that no reader has read, such as one that a server has added up in steps of a length.
func Described(m *schema.Metric, host string, attributes map[string]string, step float64) *Series {
	return &Series{Metric: m, Host: host, attributes: attributes, cadence: cadence{step: step}}
}

// KeyWithout returns a text that is equal for the series that differ only in one attribute.
func (s *Series) KeyWithout(attribute string) string {
	parts := []string{s.Metric.Name, s.Host}
	for _, name := range slices.Sorted(maps.Keys(s.attributes)) {
		if name != attribute {
			parts = append(parts, name, s.attributes[name])
		}
	}
	return strings.Join(parts, "\x00")
}

// Get returns an attribute, made safe to show, or "".
func (s *Series) Get(key string) string {
	if key == schema.AttrHostName {
		return s.Host
	}
	return s.attributes[key]
}

// Number returns an attribute that is an integer, or -1.
func (s *Series) Number(key string) int {
	n, err := strconv.Atoi(s.attributes[key])
	if err != nil {
		return -1
	}
	return n
}

// Device returns the GPU that the series belongs to. Its ID is empty if there is none.
func (s *Series) Device() gpu.Device {
	return gpu.Device{
		ID: s.Get(schema.AttrHWID), Parent: s.Get(schema.AttrHWParent), Model: s.Get(schema.AttrHWModel),
		Index: s.Number(schema.AttrGPUIndex), Minor: -1,
	}
}

// IsCounter reports whether the series only rises.
func (s *Series) IsCounter() bool { return isCounter(s.Metric) }

func isCounter(m *schema.Metric) bool { return m.Kind == schema.Counter || m.Kind == schema.Histogram }

// Step returns the usual time between two readings, or 0 until it is known.
func (s *Series) Step() float64 { return s.cadence.step }

// longestStep stands in for a step that is not known yet. No usual collection interval is longer.
const longestStep = 60

// Current reports whether the latest reading still holds at a time. A collector
// that stops writes no staleness markers, so silence ends a series too.
func (s *Series) Current(now float64) bool {
	step := s.cadence.step
	if step == 0 {
		step = longestStep
	}
	// A GPU that is slow to answer keeps its values for a while, at any step.
	const leastSilence = 10
	silence := now - s.at
	return !s.endedAt.OK && (silence <= leastSilence || !IsGap(silence, step))
}

// describe copies a point's attributes.
func (s *Series) describe(p *point) {
	s.attributes = make(map[string]string, p.attributes.Len())
	// The k8sattributes processor puts a pod's names on the resource.
	for _, name := range [...]string{schema.AttrK8sPodName, schema.AttrK8sNamespaceName} {
		if v, ok := p.resource.Get(name); ok {
			s.attributes[name], _ = text.Label(v.AsString())
		}
	}
	for name, v := range p.attributes.All() {
		if !isAnnotation(p.metric, name) {
			s.attributes[name], _ = text.Label(v.AsString())
		}
	}
	s.attributesHash = p.attributesHash
	s.Revision++
}

// lingersAs reports whether a point only repeats the counter's last value under its former attributes.
func (s *Series) lingersAs(p *point) bool {
	return s.IsCounter() && p.attributesHash == s.formerHash && p.value.Value == s.formerValue
}

// continuesAs reports whether a point with other attributes is still this series, and not that of a reused PID or port.
func (s *Series) continuesAs(p *point, c *clock) bool {
	at := p.at + c.offset
	if s.IsCounter() && kinds[s.Metric.Index] == ofEngine {
		return true // a restart shows as a reset
	}
	if s.IsCounter() && p.start != 0 && s.start != 0 {
		return !s.startedAnew(p, c)
	}
	return !s.endedBefore(at) && (s.cadence.step == 0 || !IsGap(at-s.at, s.cadence.step))
}

// endedBefore is false for a marker at the same time, which only moved the series to other attributes.
func (s *Series) endedBefore(at float64) bool { return s.endedAt.OK && s.endedAt.Value < at }

// startedAnew reports whether a counter's start time has moved to the time since its latest reading.
func (s *Series) startedAnew(p *point, c *clock) bool {
	const rounding = 1e-3
	start := p.start + c.offset
	return p.start != s.start && start >= s.at-rounding && p.start <= p.at
}
