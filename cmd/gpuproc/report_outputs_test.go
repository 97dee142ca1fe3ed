package main

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/report/render"
)

func TestNoOutputOverwritesAnInputOrAnotherOutput(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("in", nil, 0o600))
	require.NoError(t, os.Link("in", "hard"))
	for link, target := range map[string]string{"soft": "in", "dangling": "new", "here": "."} {
		require.NoError(t, os.Symlink(target, link))
	}
	for name, f := range map[string]*reportFlags{
		"the recording":           {recording: "in", json: "./in"},
		"a hard link":             {compare: "in", json: "hard"},
		"a symbolic link":         {recording: "soft", html: "in"},
		"two outputs":             {json: "new", html: "here/new"},
		"a link to a new file":    {record: "new", json: "dangling"},
		"a file yet to be read":   {requests: "new", html: "new"},
		"the HTTP client's setup": {remoteFlags: remoteFlags{httpConfig: "in"}, json: "in"},
	} {
		require.ErrorContains(t, f.checkOutputs(nil), "would overwrite", name)
	}
	require.ErrorContains(t, (&reportFlags{html: "in"}).checkOutputs([]string{"python", "in"}), "the command")
	require.Error(t, (&reportFlags{json: "-", html: "-"}).checkOutputs(nil))
	require.NoError(t, (&reportFlags{recording: "in", json: os.DevNull, html: os.DevNull}).checkOutputs(nil))
	require.NoError(t, (&reportFlags{recording: "in", json: "-", html: "new"}).checkOutputs(nil))
}

func TestAReportThatCannotBeSavedGoesToATemporaryFile(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	require.ErrorContains(t, save(dir+"/gone/r.json", io.Discard, &report.Report{}, render.JSON), "the report is in "+dir)
	kept, _ := filepath.Glob(dir + "/gpuproc-*-r.json")
	assert.Len(t, kept, 1)
}
