package gpuclassifyprocessor

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/processor"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/metadata"
)

// classifier holds the state of every GPU that it hears from.
type classifier struct {
	cfg       *Config
	weights   classify.Weights
	annotate  map[string]bool
	scope     series.Scope
	notices   *notice.Board
	telemetry *metadata.TelemetryBuilder
	clock     func() time.Time

	mu      sync.Mutex
	hosts   map[string]*host
	gpus    int
	sweptAt time.Time
	events  []event // reused between batches
}

// host is the state of one sender.
type host struct {
	// resource is a copy of the sender's resource, for ending its series after it has gone silent.
	resource pcommon.Resource
	devices  map[deviceKey]*device
	stamped  map[uint64]stampedSeries
	// latest is the newest timestamp that the host has sent.
	latest time.Time
}

// batch is the work on one incoming batch.
type batch struct {
	*classifier
	metrics pmetric.Metrics
	now     time.Time
	writers map[*host]*series.Writer
	// homes holds the resource in this batch where each host's results go.
	homes    map[*host]pmetric.ResourceMetrics
	overflow int64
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
		annotate: map[string]bool{},
		scope:    series.Scope{Name: metadata.ScopeName, Version: set.BuildInfo.Version, Disabled: disabled},
		notices:  notice.NewBoard(set.Logger),
		hosts:    map[string]*host{},
	}
	for _, name := range cfg.Annotate {
		c.annotate[name] = true
	}
	return c, nil
}

func (c *classifier) process(ctx context.Context, metrics pmetric.Metrics) (pmetric.Metrics, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := &batch{
		classifier: c, metrics: metrics, now: c.clock(),
		writers: map[*host]*series.Writer{}, homes: map[*host]pmetric.ResourceMetrics{},
	}
	events := b.decode(c.events[:0])
	// A batch can hold several collections. Within one, readings come before the points that they stamp.
	byTime := func(a, b event) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.kind, b.kind)) }
	if !slices.IsSortedFunc(events, byTime) {
		slices.SortStableFunc(events, byTime)
	}
	var touched []*device
	for i := range events {
		e := &events[i]
		if e.device == nil {
			b.stamp(e, stamps{})
			continue
		}
		if !e.device.touched {
			e.device.touched = true
			touched = append(touched, e.device)
		}
		e.device.take(b, e)
	}
	for _, d := range touched {
		d.endBatch(b)
		d.touched = false
	}
	clear(events)
	c.events = events

	b.sweep()
	if b.overflow > 0 {
		c.telemetry.ProcessorGpuclassifyOverflow.Add(ctx, b.overflow)
	}
	return metrics, nil
}

func (b *batch) writer(h *host) *series.Writer {
	w := b.writers[h]
	if w == nil {
		w = series.NewWriter(&b.scope, func() pmetric.ResourceMetrics {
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

func (b *batch) overflowed(message string) {
	b.overflow++
	b.notices.Warn(message)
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
		for key, s := range h.stamped {
			if b.now.Sub(s.heard) > b.cfg.StaleAfter {
				delete(h.stamped, key)
			}
		}
		if len(h.devices) == 0 && len(h.stamped) == 0 {
			delete(b.hosts, name)
		}
	}
}

func (b *batch) forgetStale(h *host) {
	for key, d := range h.devices {
		silence := max(b.now.Sub(d.heard), h.latest.Sub(d.latest))
		if silence > b.cfg.StaleAfter {
			d.end(b.writer(h), d.latest.Add(b.cfg.StaleAfter))
			delete(h.devices, key)
			b.gpus--
		}
	}
}
