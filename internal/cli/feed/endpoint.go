package feed

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Endpoint scrapes one collector's metrics endpoint. A gateway's holds many hosts.
type Endpoint struct {
	Server
	// Metrics are the ones to read.
	Metrics []*schema.Metric
	// Interval is the time between scrapes, or 0 for just one.
	Interval time.Duration
}

// Name implements Feed.
func (e *Endpoint) Name() string { return "the collector at " + e.URL.Host }

// Live implements Feed.
func (*Endpoint) Live() bool { return true }

// Run implements Feed.
func (e *Endpoint) Run(ctx context.Context, log *zap.Logger, consume Consumer) error {
	address := *e.URL
	if strings.Trim(address.Path, "/") == "" {
		address.Path = "/metrics"
	}
	byName := byPrometheusName(e.Metrics)
	var body bytes.Buffer
	var collections scrapes

	return poll(ctx, e, e.Interval, notice.NewBoard(log), func() error {
		now := time.Now()
		_, err := promtext.Fetch(ctx, e.Client, address.String(), &body)
		if err != nil {
			return fmt.Errorf("%s %w; check the address, and that the collector runs with the prometheus exporter", e.Name(), unreachable(err))
		}
		byHost, err := e.parse(body.Bytes(), byName)
		if err != nil {
			return err
		}
		for _, host := range slices.Sorted(maps.Keys(byHost)) {
			if batch, ok := collections.batch(host, now, byHost[host]); ok {
				err := consume(batch)
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (e *Endpoint) parse(body []byte, byName map[string]*schema.Metric) (map[string][]promSample, error) {
	page, err := promtext.Parse(body, func(name []byte) bool { return byName[string(name)] != nil })
	if err != nil {
		return nil, fmt.Errorf("%s %w; give the address of otelcol-gpu's metrics endpoint", e.Name(), unreachable(err))
	}
	// A collector that has just started serves nothing yet.
	if len(page) == 0 && len(bytes.TrimSpace(body)) > 0 {
		return nil, fmt.Errorf("%s %w: it serves none of gpuproc's metrics; give the address of otelcol-gpu's metrics endpoint, "+
			"or use --source for a dcgm-exporter", e.Name(), ErrUnreachable)
	}
	byHost := map[string][]promSample{}
	for _, name := range slices.Sorted(maps.Keys(page)) {
		for _, sample := range page[name] {
			if v := sample.Value(); v.OK {
				s := newPromSeries(byName[name], sample.Labels())
				host := cmp.Or(s.host, e.URL.Hostname())
				byHost[host] = append(byHost[host], promSample{promSeries: s, value: v.Value})
			}
		}
	}
	return byHost, nil
}
