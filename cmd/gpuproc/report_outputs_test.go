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
	require.NoError(t, os.Mkdir("results", 0o700))
	require.NoError(t, os.WriteFile("results/c1.json", nil, 0o600))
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
		"a result in a directory": {requests: "results", json: "results/c1.json"},
		"a result yet to come":    {requests: "results", json: "here/results/c8.json"},
		"a result of a pattern":   {requests: "res*/c*", html: "results/c8.json"},
		"a stage of a summary":    {requests: "summary_lifecycle_metrics.json", json: "stage_0_lifecycle_metrics.json"},
		"the HTTP client's setup": {remoteFlags: remoteFlags{httpConfig: "in"}, json: "in"},
	} {
		require.ErrorContains(t, f.checkOutputs(nil), "would overwrite", name)
	}
	require.ErrorContains(t, (&reportFlags{html: "in"}).checkOutputs([]string{"python", "in"}), "the command")
	require.NoError(t, (&reportFlags{requests: "results", html: "results/r.html", json: "r.json"}).checkOutputs(nil))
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

func TestAReaderThatHasLeftIsNoError(t *testing.T) {
	read, write, err := os.Pipe()
	require.NoError(t, err)
	defer write.Close()
	require.NoError(t, read.Close())
	require.NoError(t, (&reportFlags{json: "-"}).write(write, &report.Report{}))
}
