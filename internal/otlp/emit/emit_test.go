package emit

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

func TestAClockStepCostsNoCollectionAndGivesOneWarning(t *testing.T) {
	for _, step := range []time.Duration{-time.Hour, time.Hour} {
		core, logs := observer.New(zap.InfoLevel)
		notices, registry := notice.NewBoard(zap.New(core)), series.NewRegistry(&series.Scope{}, time.Minute)
		var points flat.Points
		var last time.Time
		now := time.Unix(1e9, 0)
		for _, stepped := range []time.Duration{0, 0, step, 0} {
			now = now.Add(time.Second + stepped)
			registry.Group(series.Labels{}, series.Labels{}).Add(schema.HWGPUIO, series.Labels{}, 5, now)
			warnOfStep(last, now, stepped, notices)
			for _, batch := range flushAfterStep(registry, last, now, stepped) {
				points = append(points, flat.Of(batch)...)
			}
			last = now
		}
		assert.Equal(t, []float64{0, 10, 15, 20}, points.Values())
		assert.Equal(t, 1, logs.Len())
		for i, p := range points[1:] {
			assert.False(t, p.Start.After(p.At))
			assert.True(t, p.At.After(points[i].At) || points[i].Ended, "only a staleness marker lets time go back")
		}
		assert.Equal(t, step < 0, len(points.Ended()) == 1)
	}
}

// statusHost passes on the status that a component reports.
type statusHost struct {
	component.Host
	events chan *componentstatus.Event
}

func (h statusHost) Report(e *componentstatus.Event) { h.events <- e }

func TestStatusFollowsTheLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var answer error
		next, err := consumer.NewMetrics(func(context.Context, pmetric.Metrics) error { return answer })
		require.NoError(t, err)
		r, err := NewReceiver(receivertest.NewNopSettings(component.MustNewType("gpuproc")), next, Options{})
		require.NoError(t, err)
		host, registry := statusHost{events: make(chan *componentstatus.Event, 10)}, series.NewRegistry(r.Scope, 0)
		r.Go(host, time.Second, func(ctx context.Context) error {
			collect := func(after time.Duration, outcome error) {
				time.Sleep(after)
				answer = outcome
				registry.Group(r.Resource, series.Labels{}).Set(schema.HWPower, series.Labels{}, opt.Some(1))
				r.Collect(ctx, registry, time.Now())
			}
			collect(time.Second, nil)
			collect(20*time.Second, errors.New("full"))
			collect(time.Second, errors.New("full"))
			collect(time.Second, nil)
			collect(time.Minute, nil)
			return errors.New("cannot read http://bob:SECRET@host")
		})
		<-r.done
		require.NoError(t, r.Shutdown(t.Context()))
		close(host.events)
		var got []string
		var lastErr error
		for e := range host.events {
			got, lastErr = append(got, e.Status().String()), e.Err()
		}
		assert.Equal(t, []string{"StatusRecoverableError", "StatusOK", "StatusRecoverableError", "StatusOK", "StatusPermanentError"}, got)
		assert.EqualError(t, lastErr, "cannot read http://***@host")
	})
}
