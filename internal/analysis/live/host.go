package live

import (
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// settling is how many seconds a host may take over its first collection, and over finding its GPUs.
const settling = 3

// hostState holds the current series of one host.
type hostState struct {
	name     string
	bySeries map[*reader.Series]*cell
	cells    []*cell
	snapshot *Snapshot
	watcher  watcher
	births   map[int]birth

	// now is the time of the newest reading, and collectedAt that of the newest one of the gpuproc receiver.
	now         float64
	collectedAt opt.Float
	// began is the time of the first snapshot.
	began   opt.Float
	cadence reader.Cadence
	// offset is the reader's at the last collection.
	offset float64
	// changed and collected are about the batch that is being applied.
	changed, collected bool
	driverFailed       bool
	// late counts the batches in a row that were out of order.
	late int
}

func newHostState(name string) *hostState {
	return &hostState{name: name, bySeries: map[*reader.Series]*cell{}, births: map[int]birth{}}
}

func (h *hostState) add(sample *reader.Sample) {
	c := h.bySeries[sample.Series]
	if c == nil {
		c = &cell{Series: sample.Series}
		h.bySeries[sample.Series], h.cells = c, append(h.cells, c)
	}
	c.add(sample)
	h.late = 0

	switch component := c.Metric.Component; {
	case component == schema.HWPower.Component && !h.collectedAt.AtLeast(sample.At):
		h.collectedAt, h.collected = opt.Some(sample.At), true
		h.now = max(h.now, sample.At)
	case component != schema.GPUHealth.Component:
		h.now = max(h.now, sample.At)
	}
}

func (h *hostState) forgetAll(r *reader.Reader) {
	for _, c := range h.cells {
		r.Forget(c.Series)
	}
	snapshot := h.snapshot
	*h = *newHostState(h.name)
	h.snapshot = snapshot
}

// build drops the series that have ended, and makes a snapshot of the rest.
func (h *hostState) build(r *reader.Reader) *Snapshot {
	offset := r.Offset(h.name)
	clock := func(at float64) time.Time { return reader.Time(at - offset) }
	h.cells = slices.DeleteFunc(h.cells, func(c *cell) bool {
		if c.Current(h.now) {
			return false
		}
		r.Forget(c.Series)
		delete(h.bySeries, c.Series)
		return true
	})

	gpus, processes, engines := gpuBuilder{clock: clock}, processBuilder{clock: clock, births: h.births}, engineBuilder{}
	s := &Snapshot{Host: h.name, At: clock(h.now), Collected: h.collected, System: System{Groups: map[string]float64{}}}
	for _, c := range h.cells {
		switch c.owner {
		case ofGPU:
			gpus.add(c)
		case ofProcess:
			processes.add(c)
		case ofEngine:
			engines.add(c)
		case ofSystem:
			s.System.add(c)
		case ofCollector:
			h.addTrouble(s, c)
		}
		c.fresh = false
	}
	s.GPUs, s.Processes, s.Engines, s.DriverFailed = gpus.list(), processes.list(), engines.list(), h.driverFailed
	s.nameTasks()
	s.Launchers, h.began = engines.launchers, h.began.Or(opt.Some(h.now))
	s.Settled = h.now-h.began.Value >= settling
	s.NoGPU = len(s.GPUs) == 0 && (s.DriverFailed || (s.Settled && h.collectedAt.OK))

	if h.collected {
		s.At, s.AfterGap = clock(h.collectedAt.Value), h.cadence.Next(h.collectedAt.Value)
		s.ClockStep, h.offset = time.Duration((h.offset-offset)*float64(time.Second)), offset
	}
	s.Step = time.Duration(h.cadence.Step() * float64(time.Second))
	h.collected = false
	return s
}

// addTrouble adds what the collector says of its own readings.
func (h *hostState) addTrouble(s *Snapshot, c *cell) {
	source := notice.Source(c.Get(schema.AttrGpuprocSource))
	switch {
	case c.Metric == schema.GpuprocErrors:
		h.driverFailed = h.driverFailed || source == notice.Driver
	case source == notice.Driver:
		s.Unidentified = append(s.Unidentified, c.Number(schema.AttrGPUIndex))
	case source == notice.Process:
		s.Unlisted = append(s.Unlisted, c.Number(schema.AttrGPUIndex))
	case source == notice.Scheduler:
		s.HoldersUnreadable = true
	}
}

// find adds the findings to a new snapshot.
func (h *hostState) find(r *reader.Reader, orphaned func(*Process) bool) {
	if offset := r.Offset(h.name); h.snapshot.Collected {
		h.watcher.observe(h.snapshot, h.collectedAt.Value, func(at float64) time.Time { return reader.Time(at - offset) }, orphaned)
	}
	h.snapshot.Findings = h.watcher.findings
	for i := range h.snapshot.GPUs {
		g := &h.snapshot.GPUs[i]
		rest := h.watcher.rests[restKey{g.ID, g.HeldBy()}]
		g.HeldIdle = time.Duration((rest.latest - rest.began.Value) * float64(time.Second))
	}
}
