package testkit

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

// Sink keeps the batches that it is given.
type Sink struct {
	t testing.TB

	mu      sync.Mutex
	batches []flat.Points
	read    int
}

// NewSink returns an empty sink.
func NewSink(t testing.TB) *Sink { return &Sink{t: t} }

// Capabilities implements consumer.Metrics.
func (*Sink) Capabilities() consumer.Capabilities { return consumer.Capabilities{} }

// ConsumeMetrics implements consumer.Metrics. It holds every batch to the rule
// that no two points belong to one series.
func (s *Sink) ConsumeMetrics(_ context.Context, batch pmetric.Metrics) error {
	points := flat.Of(batch)
	seen := map[string]bool{}
	for _, p := range points {
		key := fmt.Sprint(p.Name, p.Attributes, p.Resource["host.name"], p.At.UnixNano())
		if seen[key] {
			s.t.Errorf("two points of one series: %s", key)
		}
		seen[key] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.batches = append(s.batches, points)
	return nil
}

// Listen makes the sink an OTLP backend, and returns its address. protocol is grpc or http.
func (s *Sink) Listen(protocol string) string {
	s.t.Helper()
	address := Address(s.t)
	s.ListenAt(protocol, address)
	return address
}

// ListenAt is Listen at an address, until the test ends or stop is called.
func (s *Sink) ListenAt(protocol, address string) (stop func()) {
	s.t.Helper()
	factory := otlpreceiver.NewFactory()
	cfg := factory.CreateDefaultConfig()
	settings := confmap.NewFromStringMap(map[string]any{"protocols::" + protocol + "::endpoint": address})
	require.NoError(s.t, settings.Unmarshal(cfg))
	r, err := factory.CreateMetrics(s.t.Context(), receivertest.NewNopSettings(factory.Type()), cfg, s)
	require.NoError(s.t, err)
	require.NoError(s.t, r.Start(context.Background(), componenttest.NewNopHost()))
	stop = sync.OnceFunc(func() { require.NoError(s.t, r.Shutdown(context.Background())) })
	s.t.Cleanup(stop)
	return stop
}

// Batches returns every batch so far.
func (s *Sink) Batches() []flat.Points {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.batches)
}

// All returns every point so far.
func (s *Sink) All() flat.Points { return slices.Concat(s.Batches()...) }

// Until returns the next unread batch for which a condition holds.
func (s *Sink) Until(what string, holds func(flat.Points) bool) (batch flat.Points) {
	s.t.Helper()
	Eventually(s.t, what, func() bool {
		for batches := s.Batches(); s.read < len(batches); {
			batch = batches[s.read]
			s.read++
			if holds(batch) {
				return true
			}
		}
		return false
	})
	return batch
}

// With returns the next unread batch with a live point of a metric and attributes.
func (s *Sink) With(name string, attributes ...string) flat.Points {
	s.t.Helper()
	return s.Until(fmt.Sprint(name, attributes), func(b flat.Points) bool { return len(b.Named(name, attributes...).Live()) > 0 })
}

// After skips what has come so far and n batches more, and returns the next.
func (s *Sink) After(n int) flat.Points {
	s.t.Helper()
	s.read = len(s.Batches())
	return s.Until("another batch", func(flat.Points) bool { n--; return n < 0 })
}
