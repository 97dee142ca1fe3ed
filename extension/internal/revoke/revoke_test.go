package revoke

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension"
	"go.opentelemetry.io/collector/extension/extensionauth"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

type openDoor struct {
	component.StartFunc
	component.ShutdownFunc
	extensionauth.ServerAuthenticateFunc
}

func TestADamagedFileLetsNobodyInAndIsSaidOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "credentials")
		core, logged := observer.New(zap.WarnLevel)
		server := NewServer(file, zap.New(core), func(_ context.Context, content []byte) (extension.Extension, error) {
			if string(content) != "sound" {
				return nil, errors.New("damaged")
			}
			return openDoor{}, nil
		})
		ask := func(content string) error {
			require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
			time.Sleep(time.Minute)
			_, err := server.Authenticate(t.Context(), nil)
			return err
		}
		assert.NoError(t, ask("sound"))
		assert.Error(t, ask("torn"))
		assert.Error(t, ask("torn"))
		assert.Equal(t, 1, logged.Len())
		assert.NoError(t, ask("sound"))
	})
}
