// Package revocablebearerauthextension is the stock bearertokenauth extension, whose server also follows a file of tokens
// that is emptied or removed.
package revocablebearerauthextension

import (
	"context"
	"errors"
	"strings"

	stock "github.com/open-telemetry/opentelemetry-collector-contrib/extension/bearertokenauthextension"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configopaque"
	"go.opentelemetry.io/collector/extension"
	"go.opentelemetry.io/collector/extension/extensionauth"

	"github.com/gpuproc/gpuproc/extension/internal/revoke"
)

// client is the stock extension without its server.
type client interface {
	extension.Extension
	extensionauth.HTTPClient
	extensionauth.GRPCClient
}

// NewFactory returns a factory that takes the place of the stock one.
func NewFactory() extension.Factory {
	inner := stock.NewFactory()
	create := func(ctx context.Context, set extension.Settings, config component.Config) (extension.Extension, error) {
		created, err := inner.Create(ctx, set, config)
		cfg := config.(*stock.Config)
		if err != nil || cfg.Filename == "" || len(cfg.Tokens) > 0 {
			return created, err
		}
		return struct {
			client
			*revoke.Server
		}{created.(client), revoke.NewServer(cfg.Filename, set.Logger, func(ctx context.Context, content []byte) (extension.Extension, error) {
			listed := &stock.Config{Header: cfg.Header, Scheme: cfg.Scheme}
			for line := range strings.Lines(string(content)) {
				// A line that is commented out must not make "#" a token.
				if words := strings.Fields(line); len(words) > 0 && !strings.HasPrefix(words[0], "#") {
					listed.Tokens = append(listed.Tokens, configopaque.String(words[0]))
				}
			}
			if len(listed.Tokens) == 0 {
				return nil, errors.New("the file has no token")
			}
			return inner.Create(ctx, set, listed)
		})}, nil
	}
	return extension.NewFactory(inner.Type(), inner.CreateDefaultConfig, create, inner.Stability())
}
