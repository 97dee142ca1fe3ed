package live

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// owner says which part of a snapshot a series goes into.
type owner uint8

const (
	ofGPU owner = iota
	ofProcess
	ofEngine
	ofSystem
	ofCollector
	// ofJudge is for the series that no snapshot shows.
	ofJudge
)

// cell is the present of one series.
type cell struct {
	*reader.Series
	value opt.Float
	at    float64
	// fresh says that the reading came after the last snapshot.
	fresh bool
	rate  rate
	stall stall
	// rested is for how many seconds a count of tokens has stood still.
	rested float64

	// The rest is worked out from the attributes of one revision.
	revision int
	owner    owner
	gpuID    string
	pid      int
	field    gpu.Field
	isField  bool
	// outbound is 1 for writes and for transmitted bytes, and 0 for their opposites.
	outbound int
}

func (c *cell) add(sample *reader.Sample) {
	if sample.Interval == reader.Ended {
		return
	}
	if c.revision != c.Revision {
		c.describe()
	}
	c.value, c.at, c.fresh = opt.Some(sample.Value), sample.At, true
	if c.IsCounter() {
		c.rate.add(sample)
	}
	switch c.Metric {
	case schema.InferenceTokens:
		c.startAtLoad(sample)
	case schema.InferenceRequestsRunning, schema.InferenceRequestsWaiting:
		integral := *sample
		integral.Rise = opt.Some(sample.Value * (sample.At - sample.From))
		c.rate.add(&integral) // The rate of a gauge's integral is its mean.
	}
}

func (c *cell) describe() {
	c.revision, c.gpuID, c.pid = c.Revision, c.Get(schema.AttrHWID), c.Number(schema.AttrProcessPID)
	c.field, c.isField = gpu.Select(gpu.FieldsOf(c.Metric.Name), c.Get)
	if c.Get(schema.AttrDiskIODirection) == "write" || c.Get(schema.AttrNetworkIODirection) == "transmit" {
		c.outbound = 1
	}
	switch {
	case !shown[c.Metric.Index]:
		c.owner = ofJudge
	case slices.Contains(processMetrics, c.Metric):
		c.owner = ofProcess
	case slices.Contains(engineMetrics, c.Metric):
		c.owner, c.rate.span = ofEngine, engineSpan
	case slices.Contains(systemMetrics, c.Metric):
		c.owner = ofSystem
	case slices.Contains(collectorMetrics, c.Metric):
		c.owner = ofCollector
	}
	if c.Metric == schema.ProcessCPUTime {
		c.rate.span = cpuSpan
	}
}

// rate is a counter's rise per second, over the latest span to twice that. It never reaches across a gap or a reset.
type rate struct {
	opt.Float
	span         float64
	older, newer stretch
}

type stretch struct{ rise, seconds float64 }

func (r *rate) add(sample *reader.Sample) {
	if sample.Interval != reader.Measured || sample.Reset || !sample.Rise.OK {
		*r = rate{span: r.span}
		return
	}
	r.newer.rise += sample.Rise.Value
	r.newer.seconds += sample.At - sample.From
	if r.newer.seconds >= r.span {
		r.older, r.newer = r.newer, stretch{}
	}
	r.Float = opt.Some((r.older.rise + r.newer.rise) / (r.older.seconds + r.newer.seconds))
}
