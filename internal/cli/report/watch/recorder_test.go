package watch

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestARecordingOutlivesItsDirectory(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	var r recorder
	dir := t.TempDir()
	require.NoError(t, r.create(filepath.Join(dir, "run.jsonl")))
	require.NoError(t, os.RemoveAll(dir))
	r.write(report.EventBatch(report.Event{Kind: report.EventEnd}))
	err := r.close()
	require.ErrorContains(t, err, "the recording is in "+r.path)
	assert.Contains(t, string(testkit.Unpacked(r.path)), "gpuproc.run.event")
}
