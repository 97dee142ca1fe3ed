// Package revocablebasicauthextension is the stock basicauth extension, whose server follows its htpasswd file.
package revocablebasicauthextension

import (
	"context"

	stock "github.com/open-telemetry/opentelemetry-collector-contrib/extension/basicauthextension"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension"

	"github.com/gpuproc/gpuproc/extension/internal/revoke"
)

// NewFactory returns a factory that takes the place of the stock one.
func NewFactory() extension.Factory {
	inner := stock.NewFactory()
	create := func(ctx context.Context, set extension.Settings, config component.Config) (extension.Extension, error) {
		created, err := inner.Create(ctx, set, config)
		users := config.(*stock.Config).Htpasswd
		if err != nil || users == nil || users.File == "" {
			return created, err
		}
		return struct {
			extension.Extension // Its Start fails without the file.
			*revoke.Server
		}{created, revoke.NewServer(users.File, set.Logger, func(ctx context.Context, content []byte) (extension.Extension, error) {
			return inner.Create(ctx, set, &stock.Config{Htpasswd: &stock.HtpasswdSettings{Inline: string(content) + "\n" + users.Inline}})
		})}, nil
	}
	return extension.NewFactory(inner.Type(), inner.CreateDefaultConfig, create, inner.Stability())
}
