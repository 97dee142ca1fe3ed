// Package exportersource reads GPUs from a dcgm-exporter's page.
package exportersource

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// Source is a device.Source on a dcgm-exporter. It scrapes beside the sampling loop.
type Source struct {
	latest    atomic.Pointer[[]dcgm.Sample]
	converter dcgm.Converter
	// tried closes after the first scrape.
	tried, done chan struct{}
	stop        context.CancelFunc
}

const failed = "dcgm-exporter cannot be read, so its figures are left out; it is tried again. Check that its address gives a page with DCGM_FI_ lines, as http://localhost:9400/metrics does."

// New starts a source that scrapes once per interval, and at most once a
// second: the exporter itself samples every 30 s unless told otherwise.
func New(client *http.Client, url string, interval time.Duration, notices *notice.Board) *Source {
	ctx, stop := context.WithCancel(context.Background())
	s := &Source{converter: dcgm.Converter{Estimated: true}, tried: make(chan struct{}), done: make(chan struct{}), stop: stop}
	go func() {
		defer close(s.done)
		defer client.CloseIdleConnections()
		var page bytes.Buffer
		pace.Every(ctx, max(interval, time.Second), func(time.Time) {
			samples, err := scrape(ctx, client, url, &page)
			if err == nil {
				notices.Forget(failed)
			} else if ctx.Err() == nil {
				notices.Fail(notice.Driver, failed, zap.Error(err))
			}
			if s.latest.Swap(&samples) == nil {
				close(s.tried)
			}
		})
	}()
	return s
}

func scrape(ctx context.Context, client *http.Client, url string, page *bytes.Buffer) ([]dcgm.Sample, error) {
	if _, err := promtext.Fetch(ctx, client, url, page); err != nil {
		return nil, err
	}
	samples, err := dcgm.ParsePage(page.Bytes())
	if err == nil && len(samples) == 0 {
		err = errors.New("the page names no GPU")
	}
	return samples, err
}

// Read implements device.Source.
func (s *Source) Read(ctx context.Context, round device.Round) []device.Reading {
	select {
	case <-s.tried:
	case <-ctx.Done():
	}
	if samples := s.latest.Load(); samples != nil {
		return s.converter.Readings(*samples, round.Now)
	}
	return nil
}

// Close implements device.Source.
func (s *Source) Close(context.Context) {
	s.stop()
	<-s.done
}
