package gpuclassifyprocessor

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/processor"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/scrapes"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/metadata"
)

// classifier holds the state of every GPU that it hears from.
type classifier struct {
	cfg       *Config
	weights   classify.Weights
	annotated map[string]bool
	scope     series.Scope
	notices   *notice.Board
	telemetry *metadata.TelemetryBuilder
	clock     func() time.Time

	mu      sync.Mutex
	hosts   map[string]*host
	gpus    int
	sweptAt time.Time
	// inboxes are reused between batches.
	inboxes []*inbox
}

// host is the state of one sender.
type host struct {
	// exporter remembers the scale of the host's dcgm-exporter.
	exporter dcgm.Exporter
	// resource is a copy of the sender's resource, for ending its series after it has gone silent.
	resource  pcommon.Resource
	name      string
	devices   map[deviceKey]*device
	peers     map[kin]*classify.Peers
	annotated map[uint64]annotatedSeries
	// elapsed is the time that the host's timestamps have covered, without the steps of its clock.
	elapsed time.Duration
}

// batch is the work on one incoming batch.
type batch struct {
	*classifier
	metrics pmetric.Metrics
	now     time.Time
	// hold is how long a new counter of a class stays at 0.
	hold    time.Duration
	writers map[*host]*series.Writer
	// homes holds the resource in this batch where each host's results go.
	homes       map[*host]pmetric.ResourceMetrics
	inboxesUsed int
	// withoutGPU holds the points to annotate that belong to no known GPU.
	withoutGPU []target
	overflow   int64
}

func newClassifier(cfg *Config, set processor.Settings, clock func() time.Time) (*classifier, error) {
	weights, err := cfg.weights()
	if err != nil {
		return nil, err
	}
	disabled, err := schema.Disabled(metadata.Type.String(), cfg.Metrics)
	if err != nil {
		return nil, err
	}
	telemetry, err := metadata.NewTelemetryBuilder(set.TelemetrySettings)
	if err != nil {
		return nil, err
	}
	c := &classifier{
		cfg: cfg, weights: weights, telemetry: telemetry, clock: clock,
		annotated: map[string]bool{},
		scope:     series.Scope{Name: metadata.ScopeName, Version: set.BuildInfo.Version, Disabled: disabled},
		notices:   notice.NewBoard(set.Logger),
		hosts:     map[string]*host{},
	}
	for _, name := range cfg.Annotate {
		c.annotated[name] = true
	}
	return c, nil
}

func (c *classifier) newBatch(metrics pmetric.Metrics) *batch {
	return &batch{
		classifier: c, metrics: metrics, now: c.clock(),
		writers: map[*host]*series.Writer{}, homes: map[*host]pmetric.ResourceMetrics{},
	}
}

// drain returns the seconds that new counters still hold back, for a last batch.
func (c *classifier) drain() pmetric.Metrics {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.newBatch(pmetric.NewMetrics())
	for _, h := range c.hosts {
		for _, d := range h.devices {
			now := d.moment(b, d.writtenAt.Add(time.Millisecond))
			d.times.drain(d.group, schema.GPUWorkloadTime, b.writer(h), now)
			for _, holder := range d.holders {
				holder.times.drain(holder.group, schema.GPUAllocationTime, b.writer(h), now)
			}
		}
	}
	dropMetrics(b.metrics, c.cfg.Drop)
	return b.metrics
}

func (c *classifier) process(ctx context.Context, metrics pmetric.Metrics) (pmetric.Metrics, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.newBatch(metrics)
	if c.cfg.SparseClasses {
		b.hold = scrapes.Within(max(c.cfg.ScrapeInterval, scrapes.Endpoints.Interval(b.now)))
	}
	b.decode()
	inboxes := c.inboxes[:b.inboxesUsed]
	for _, in := range inboxes {
		for i := range in.inputs {
			in.device.peers.Add(in.inputs[i].field, in.inputs[i].value)
		}
	}
	for _, in := range inboxes {
		in.device.receive(b, in)
	}
	for _, in := range inboxes {
		in.device.heard, in.device.hostTime = b.now, in.device.host.elapsed
		in.release()
	}
	for i := range b.withoutGPU {
		b.annotate(&b.withoutGPU[i], annotation{})
	}
	b.sweep()
	for _, w := range b.writers {
		w.Finish()
	}
	dropMetrics(metrics, c.cfg.Drop)
	if b.overflow > 0 {
		c.telemetry.ProcessorGpuclassifyOverflow.Add(ctx, b.overflow)
	}
	return metrics, nil
}

func (b *batch) writer(h *host) *series.Writer {
	w := b.writers[h]
	if w == nil {
		w = b.scope.Writer(h.name, func() pmetric.ResourceMetrics {
			rm, ok := b.homes[h]
			if !ok {
				rm = b.metrics.ResourceMetrics().AppendEmpty()
				h.resource.CopyTo(rm.Resource())
			}
			return rm
		})
		b.writers[h] = w
	}
	return w
}

func (b *batch) reportOverflow(n notice.Notice) {
	b.overflow++
	b.notices.Report(n)
}

// sweep forgets silent GPUs. A host that still sends is judged by its own
// timestamps. Hosts are not compared with each other, since their clocks may
// differ: a silent one is judged by the wall clock.
func (b *batch) sweep() {
	for h := range b.homes {
		b.forgetStale(h)
	}
	if b.now.Sub(b.sweptAt) < b.cfg.StaleAfter/8 {
		return
	}
	b.sweptAt = b.now
	for name, h := range b.hosts {
		b.forgetStale(h)
		for key, s := range h.annotated {
			if b.now.Sub(s.heard) > b.cfg.StaleAfter {
				delete(h.annotated, key)
			}
		}
		if len(h.devices) == 0 && len(h.annotated) == 0 {
			delete(b.hosts, name)
		}
	}
}

func (b *batch) forgetStale(h *host) {
	for key, d := range h.devices {
		silence := max(b.now.Sub(d.heard), h.elapsed-d.hostTime)
		if silence > b.cfg.StaleAfter {
			d.end(b.writer(h), d.writtenAt.Add(b.cfg.StaleAfter))
			delete(h.devices, key)
			b.gpus--
		}
	}
}
