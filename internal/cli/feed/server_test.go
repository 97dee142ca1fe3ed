package feed

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAMalformedHTTPConfigIsNotEchoed(t *testing.T) {
	for _, content := range []string{
		"SECRET", "basic_auth: bob:SECRET", "authorization: SECRET", "bearer_token: *SECRET", "basic_auth: {password:SECRET}",
		"basic_auth: {password: a, SECRET}", "follow_redirects: SECRET", "bearer_token: !!int SECRET", "proxy_url: http://b:SECRET%@h",
	} {
		path := filepath.Join(t.TempDir(), "http.yaml")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := NewServer("localhost:1", path)
		require.ErrorContains(t, err, "--http-config", content)
		assert.NotContains(t, err.Error(), "SEC")
	}
}
