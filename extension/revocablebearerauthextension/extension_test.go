package revocablebearerauthextension

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	stock "github.com/open-telemetry/opentelemetry-collector-contrib/extension/bearertokenauthextension"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/extension"
	"go.opentelemetry.io/collector/extension/extensionauth"
)

func TestOnlyTheTokensNowInTheFileAreLetIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		factory, file := NewFactory(), filepath.Join(t.TempDir(), "tokens")
		config := factory.CreateDefaultConfig().(*stock.Config)
		config.Filename = file
		settings := extension.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings()}
		created, err := factory.Create(t.Context(), settings, config)
		require.NoError(t, err)
		letIn := func() (tokens []string) {
			time.Sleep(time.Minute)
			for _, token := range []string{"one", "two", "#", ""} {
				_, err := created.(extensionauth.Server).Authenticate(t.Context(), map[string][]string{"authorization": {"Bearer " + token}})
				if err == nil {
					tokens = append(tokens, token)
				}
			}
			return tokens
		}

		assert.Empty(t, letIn(), "without a file")
		for content, want := range map[string][]string{"one\r\n\r\ntwo\r\n": {"one", "two"}, "# one\ntwo # ada": {"two"}, "\n": nil} {
			require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
			assert.Equal(t, want, letIn(), "%q", content)
		}
		require.NoError(t, os.Remove(file))
		assert.Empty(t, letIn(), "after its removal")
	})
}
