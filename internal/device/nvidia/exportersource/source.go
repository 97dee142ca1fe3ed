// Package exportersource reads GPUs from a dcgm-exporter's metrics endpoint.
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
	"github.com/gpuproc/gpuproc/internal/format/text"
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

var failed = notice.Notice{
	Key:     "dcgm_exporter.failed",
	Problem: "dcgm-exporter cannot be read, so its values are left out; it is tried again.",
	Remedy:  "Check that its address gives DCGM_FI_ lines, as http://localhost:9400/metrics does.",
}

// New starts a source that scrapes once per interval, and at most once a
// second: the exporter itself samples every 30 s unless told otherwise.
func New(client *http.Client, url string, interval time.Duration, notices *notice.Board) *Source {
	ctx, stop := context.WithCancel(context.Background())
	s := &Source{tried: make(chan struct{}), done: make(chan struct{}), stop: stop}
	s.converter.Estimated = true
	go func() {
		defer close(s.done)
		defer client.CloseIdleConnections()
		scraper := scraper{client: client, url: url}
		pace.Every(ctx, max(interval, time.Second), func(time.Time) {
			samples, err := scraper.scrape(ctx)
			if err == nil {
				notices.Resolve(failed.Key)
			} else if ctx.Err() == nil {
				notices.ReportFailure(notice.Driver, failed, zap.Error(err))
			}
			if s.latest.Swap(&samples) == nil {
				close(s.tried)
			}
		})
	}()
	return s
}

type scraper struct {
	client   *http.Client
	url      string
	body     bytes.Buffer
	exporter dcgm.Exporter
}

// scrape returns errors that hold no credential of the URL.
func (s *scraper) scrape(ctx context.Context) ([]dcgm.Sample, error) {
	var samples []dcgm.Sample
	_, err := promtext.Fetch(ctx, s.client, s.url, &s.body)
	if err == nil {
		samples, err = s.exporter.Parse(s.body.Bytes())
	}
	if err != nil {
		return nil, errors.New(text.MaskSecrets(err.Error()))
	}
	if len(samples) == 0 {
		return nil, errors.New("the endpoint names no GPU")
	}
	return samples, nil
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
