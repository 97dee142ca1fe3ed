// Package scrapedprometheusexporter is the stock prometheus exporter, which also notes how often it is scraped.
// gpuclassify keeps a new counter at 0 for that long, since increase() misses what a series has in its first sample.
package scrapedprometheusexporter

import (
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	stock "github.com/open-telemetry/opentelemetry-collector-contrib/exporter/prometheusexporter"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configmiddleware"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/extension/extensionmiddleware"

	"github.com/gpuproc/gpuproc/internal/service/scrapes"
)

// middlewareID names an extension that no configuration has to list.
var middlewareID = component.MustNewID("scrapelog")

// NewFactory returns a factory that takes the place of the stock one.
func NewFactory() exporter.Factory {
	inner := stock.NewFactory()
	create := func(ctx context.Context, set exporter.Settings, config component.Config) (exporter.Metrics, error) {
		cfg := *config.(*stock.Config)
		cfg.ServerConfig.Middlewares = append(slices.Clip(cfg.ServerConfig.Middlewares), configmiddleware.Config{ID: middlewareID})
		created, err := inner.CreateMetrics(ctx, set, &cfg)
		return watched{created}, err
	}
	return exporter.NewFactory(inner.Type(), inner.CreateDefaultConfig, exporter.WithMetrics(create, inner.MetricsStability()))
}

type watched struct{ exporter.Metrics }

func (w watched) Start(ctx context.Context, host component.Host) error {
	extensions := extensionHost{middlewareID: middleware{}}
	maps.Copy(extensions, host.GetExtensions())
	return w.Metrics.Start(ctx, extensions)
}

type extensionHost map[component.ID]component.Component

func (h extensionHost) GetExtensions() map[component.ID]component.Component { return h }

type middleware struct {
	component.StartFunc
	component.ShutdownFunc
}

// GetHTTPHandler implements extensionmiddleware.HTTPServer.
func (middleware) GetHTTPHandler(context.Context) (extensionmiddleware.WrapHTTPHandlerFunc, error) {
	return func(_ context.Context, next http.Handler) (http.Handler, error) {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			address, _, _ := net.SplitHostPort(r.RemoteAddr)
			scrapes.Endpoints.Note(address+" "+r.UserAgent(), time.Now())
			next.ServeHTTP(w, r)
		}), nil
	}, nil
}
