package revocablebasicauthextension

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	stock "github.com/open-telemetry/opentelemetry-collector-contrib/extension/basicauthextension"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/extension"
	"go.opentelemetry.io/collector/extension/extensionauth"
)

func TestAUserWhoLeavesTheFileIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		factory, file := NewFactory(), filepath.Join(t.TempDir(), "htpasswd")
		settings := extension.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings()}
		created, err := factory.Create(t.Context(), settings, &stock.Config{Htpasswd: &stock.HtpasswdSettings{File: file, Inline: "cy:three"}})
		require.NoError(t, err)
		letIn := func(content string) (users []string) {
			require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
			time.Sleep(time.Minute)
			for _, user := range []string{"ada:one", "ada:two", "bo:two", "cy:three"} {
				header := map[string][]string{"authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte(user))}}
				if _, err := created.(extensionauth.Server).Authenticate(t.Context(), header); err == nil {
					users = append(users, user)
				}
			}
			return users
		}
		assert.Equal(t, []string{"ada:one", "bo:two", "cy:three"}, letIn("ada:one\nbo:two"))
		assert.Equal(t, []string{"bo:two", "cy:three"}, letIn("bo:two\n"))
	})
}
