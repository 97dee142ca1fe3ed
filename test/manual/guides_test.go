package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

var (
	// example is a command with its output, in which … stands for any text.
	example = regexp.MustCompile("(?s)```console\n\\$ ([^\n]*)\n(.*?)```")
	// script is a block of commands, with any output below it. One that needs root or a real cluster says so in a comment above it.
	script = regexp.MustCompile("(?s)(<!-- needs [^>]*>\n)?```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?")
)

var busy = sim.Load{Utilization: 98, SM: 80, Tensor: 55, DRAM: 40}

// shell runs a page's commands in a directory, with stand-ins for the reader's own programs, and returns all that they print.
func shell(t *testing.T, host *testkit.Host, dir, commands string, env ...string) string {
	t.Helper()
	// Discovery would contact the engines of other tests.
	const prelude = `gpuproc() { [ "$1" != report ] || { shift; set -- report --discover=false "$@"; }; "$GPUPROC" "$@"; }` + "\n"
	cmd := testkit.Command(host, "sh", "-ec", prelude+commands)
	cmd.Dir = dir
	cmd.Env = append(cmd.Env, "TZ=UTC", "GPUPROC="+testkit.Binary(t, "gpuproc"),
		"PATH="+testkit.Path("test/manual/testdata")+":"+os.Getenv("PATH"))
	cmd.Env = append(cmd.Env, env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", commands, out)
	return string(out)
}

func assertPrints(t *testing.T, shown, got string) {
	t.Helper()
	pattern := strings.NewReplacer("…\n", ".*", "…", ".*").Replace(regexp.QuoteMeta(shown))
	assert.True(t, regexp.MustCompile("(?s)^"+pattern+"$").MatchString(got), "the manual shows\n%s\nand gpuproc prints\n%s", shown, got)
}

// follow runs a guide's scripts in turn. It returns their output and their directory.
func follow(t *testing.T, page string, host *testkit.Host, ours *strings.Replacer, env ...string) (out, dir string) {
	t.Helper()
	dir = t.TempDir()
	for _, block := range script.FindAllStringSubmatch(read(t, testkit.Path("docs/"+page)), -1) {
		if block[1] != "" {
			continue
		}
		printed := shell(t, host, dir, ours.Replace(block[2]), env...)
		if block[3] != "" {
			assertPrints(t, block[3], printed)
		}
		out += printed
	}
	return out, dir
}

func TestTheExamplesAreWhatGpuprocPrints(t *testing.T) {
	require.Regexp(t, example, read(t, testkit.Path("README.md")))
	for _, page := range pages(t, "README.md", "docs/*.md") {
		for _, block := range example.FindAllStringSubmatch(read(t, page), -1) {
			assertPrints(t, block[2], shell(t, nil, testkit.Path(""), block[1]))
		}
	}
}

func TestThePriceOfAToken(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	engine, worker := host.Engine("m")
	worker.On(0, 70000, busy)
	engine.Serve(sim.Serving{Tokens: 1000})

	out, dir := follow(t, "benchmarking.md", host, strings.NewReplacer("8000", fmt.Sprint(engine.Port)), "MODEL=m")
	assert.Contains(t, out, "Cost per million output tokens")
	assert.Regexp(t, `(?s)"sweep".*"c1".*"c8".*"c32"`, read(t, filepath.Join(dir, "sweep.json")))
}

func TestTheGuidesOnTheDemoCluster(t *testing.T) {
	t.Parallel()
	now := time.Now().UTC()
	server := testkit.ServeHistory(t, "prometheus", clustersim.Demo(now))
	site := "GPUPROC_PROMETHEUS=" + server.URL
	ours := strings.NewReplacer("http://prometheus:9090", server.URL, "--duration 30s", "--duration 3s",
		"2026-03-01", now.AddDate(0, 0, -1).Format(time.DateOnly), "2026-04-01", now.Format(time.DateOnly))

	t.Run("a slow job", func(t *testing.T) {
		testkit.Program(t, "python3")
		host := testkit.NewHost(t, "h100", "h100").WithCUDA()
		host.RunSpec(sim.Spec{Command: []string{"python3", "other.py"}, Env: []string{"SLURM_JOB_ID=4242"}}).On(1, 30000, busy)
		out, dir := follow(t, "slow-job.md", host, ours, site)
		assert.Contains(t, out, "train.py on 1 H100")
		assert.Contains(t, out, "Job 4242")
		assert.FileExists(t, filepath.Join(dir, "after.html"))
	})
	t.Run("a first bill", func(t *testing.T) {
		_, dir := follow(t, "first-bill.md", nil, ours)
		assert.Contains(t, read(t, filepath.Join(dir, "march.csv")), "language,chen,")
	})
	t.Run("kubernetes", func(t *testing.T) {
		out, _ := follow(t, "kubernetes.md", nil, ours)
		assert.Regexp(t, `(?s)NAMESPACE.*physics.*finetune`, out)
	})
}
