// Package gpudeliveryextension is a client middleware that keeps an exporter from dropping points which the backend
// would take later, or would take if they were not in one request with another host's.
package gpudeliveryextension

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension"
	"go.opentelemetry.io/collector/extension/extensionmiddleware"
	"go.opentelemetry.io/otel/metric"
	"google.golang.org/grpc"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Config is the extension's configuration. README.md describes every key.
type Config struct {
	// ServerErrorTimeout is how long one batch is retried while the backend answers with an internal error.
	ServerErrorTimeout time.Duration `mapstructure:"server_error_timeout"`

	_ struct{} // forces keyed literals, so that keys can be added
}

// Validate names a wrong key and its remedy.
func (c *Config) Validate() error {
	if c.ServerErrorTimeout < time.Second {
		return fmt.Errorf("server_error_timeout: %s is under 1s; use a duration with a unit, such as 2h", c.ServerErrorTimeout)
	}
	return nil
}

// NewFactory returns the factory of the gpudelivery extension.
func NewFactory() extension.Factory {
	defaults := func() component.Config { return &Config{ServerErrorTimeout: 2 * time.Hour} }
	create := func(_ context.Context, settings extension.Settings, config component.Config) (extension.Extension, error) {
		meter := settings.MeterProvider.Meter("github.com/gpuproc/gpuproc/extension/gpudeliveryextension")
		refused, err := meter.Int64Counter("otelcol_gpudelivery_refused_metric_points",
			metric.WithDescription("Points that the backend refused, in batches that the exporter counts as sent."))
		return &middleware{config: config.(*Config), notices: notice.NewBoard(settings.Logger), refused: refused}, err
	}
	return extension.NewFactory(component.MustNewType("gpudelivery"), defaults, create, component.StabilityLevelAlpha)
}

type middleware struct {
	component.StartFunc
	component.ShutdownFunc
	config  *Config
	notices *notice.Board
	refused metric.Int64Counter
}

// GetHTTPRoundTripper implements extensionmiddleware.HTTPClient.
func (m *middleware) GetHTTPRoundTripper(context.Context) (extensionmiddleware.WrapHTTPRoundTripperFunc, error) {
	return func(_ context.Context, next http.RoundTripper) (http.RoundTripper, error) {
		splitting := &splittingTransport{next: partialCounter{next: next, refused: m.refused}, notices: m.notices, refused: m.refused}
		return &retryingTransport{next: splitting, policy: m.newPolicy()}, nil
	}, nil
}

// GetGRPCClientOptions implements extensionmiddleware.GRPCClient.
func (m *middleware) GetGRPCClientOptions(context.Context) ([]grpc.DialOption, error) {
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(m.newPolicy().intercept, partialCounter{refused: m.refused}.intercept)}, nil
}

func (m *middleware) newPolicy() *retryPolicy {
	return &retryPolicy{serverErrorTimeout: m.config.ServerErrorTimeout}
}
