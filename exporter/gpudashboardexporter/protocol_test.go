package gpudashboardexporter

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/history"
)

// tsc holds the page to protocol.d.ts, and this holds protocol.d.ts to the server.
func TestThePagesTypesNameTheServersColumns(t *testing.T) {
	source, err := os.ReadFile("web/protocol.d.ts")
	require.NoError(t, err)
	block := regexp.MustCompile(`(?s)interface Columns \{.*?\n\}`).Find(source)
	declared := map[string][]string{}
	for _, table := range regexp.MustCompile(`(?m)^  (\w+): ([^;]*);`).FindAllSubmatch(block, -1) {
		for _, name := range regexp.MustCompile(`\w+`).FindAll(table[2], -1) {
			declared[string(table[1])] = append(declared[string(table[1])], string(name))
		}
	}
	assert.Equal(t, history.CurrentLayout.Columns, declared)
}
