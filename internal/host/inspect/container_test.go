package inspect

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAContainerIsNamedFromDockersFiles(t *testing.T) {
	root := t.TempDir()
	write := func(path, content string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(root+path), 0o700))
		require.NoError(t, os.WriteFile(root+path, []byte(content), 0o600))
	}
	write("/var/lib/docker/containers/aa/config.v2.json", `{"ID":"aa","Config":{"Name":"no"},"Name":"/trainer"}`)
	write("/var/lib/docker/containers/bb/config.v2.json", `{"Name":`)
	containers := Containers{Root: root}
	assert.Equal(t, []string{"trainer", "", ""}, []string{containers.Name("aa"), containers.Name("bb"), containers.Name("cc")})

	write("/etc/docker/daemon.json", `{"data-root": "/data"}`)
	write("/data/containers/dd/config.v2.json", `{"Name":"/moved"}`)
	assert.Equal(t, "moved", containers.Name("dd"))
}
