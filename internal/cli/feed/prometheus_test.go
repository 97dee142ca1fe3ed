package feed

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// inMemory is a server without a socket, for a test on a made-up clock.
type inMemory http.HandlerFunc

func (handle inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	handle(w, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

func (handle inMemory) feed(interval time.Duration) *Prometheus {
	server := Server{URL: &url.URL{Scheme: "http", Host: "server"}, Client: &http.Client{Transport: handle}}
	return &Prometheus{Server: server, Metrics: schema.All[:], Interval: interval}
}

func TestALiveFeedBeginsWithMoreOfThePastOfFewerHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := time.Now().Unix()
		for hosts, minutes := range map[int]int{1: 15, 12: 10, 100: 2} {
			f := inMemory(fleetHandler(t, hosts, now-3600, now, new(atomic.Int32))).feed(0)
			f.Past = 15 * time.Minute
			points, err := readAll(t, f, zap.NewNop())
			require.NoError(t, err)
			assert.Len(t, points, hosts*(minutes+1))
		}
	})
}

func TestAQuickServerThatHangsIsSoonMissedAndASlowOneIsNot(t *testing.T) {
	for answersIn, missed := range map[time.Duration]bool{0: true, 2 * time.Second: false} {
		synctest.Test(t, func(t *testing.T) {
			now := time.Now().Unix()
			answer := fleetHandler(t, 1, now, now+3600, new(atomic.Int32))
			var delay atomic.Int64
			delay.Store(int64(answersIn))
			f := inMemory(func(w http.ResponseWriter, r *http.Request) {
				select {
				case <-r.Context().Done():
				case <-time.After(time.Duration(delay.Load())):
					answer(w, r)
				}
			}).feed(time.Second)
			var warned atomic.Bool
			ctx, stop := context.WithTimeout(t.Context(), 45*time.Second)
			defer stop()
			time.AfterFunc(30*time.Second, func() { delay.Store(int64(time.Hour)) })
			log := pipeline.Logger(func(w pipeline.Warning) { warned.Store(w.Key == "feed.unreachable") })
			require.NoError(t, f.Run(ctx, log, func(pmetric.Metrics) error { return nil }))
			assert.Equal(t, missed, warned.Load())
		})
	}
}
