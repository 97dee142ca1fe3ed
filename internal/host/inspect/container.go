package inspect

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/text"
)

// Containers names Docker's containers from the files that Docker keeps, which only root may read. It is safe for concurrent use.
type Containers struct {
	// Root is the directory that stands for /, or empty.
	Root string

	mu    sync.Mutex
	names map[string]string
	began time.Time
}

// Name returns the name of the container with an id, or "".
func (c *Containers) Name(id string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.began) > forgetAfter { // A container can be renamed, and those that have gone must not add up.
		c.names, c.began = map[string]string{}, time.Now()
	}
	name, known := c.names[id]
	if !known {
		dataRoot := cmp.Or(c.member("/etc/docker/daemon.json", "data-root"), "/var/lib/docker")
		name = text.Clean(strings.TrimPrefix(c.member(filepath.Join(dataRoot, "containers", id, "config.v2.json"), "Name"), "/"))
		c.names[id] = name
	}
	return name
}

// member returns a text of the JSON object in a file, or "" if that cannot be read.
func (c *Containers) member(path, key string) string {
	var object map[string]any
	data, _ := os.ReadFile(c.Root + path)
	_ = json.Unmarshal(data, &object)
	value, _ := object[key].(string)
	return value
}
