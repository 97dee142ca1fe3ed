package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

var training = sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40, PCIeRx: 100, PCIeTx: 10}

// serve starts configs/default.yaml and returns a function that scrapes it.
func serve(t *testing.T, host *testkit.Host, settings ...string) (scrape func() string) {
	t.Helper()
	address := testkit.Address(t)
	testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + address}, settings...)
	return func() string { return testkit.Get("http://" + address + "/metrics") }
}

func seriesOf(page, name, label string) []string {
	return regexp.MustCompile(`(?m)^`+name+`\{.*`+regexp.QuoteMeta(label)+`.*$`).FindAllString(page, -1)
}

func crowd(t *testing.T) (*testkit.Host, []*testkit.Job) {
	t.Helper()
	host := testkit.NewHost(t, slices.Repeat([]string{"h100"}, 8)...)
	var jobs []*testkit.Job
	for i := range 32 {
		jobs = append(jobs, host.Run("python3", "train.py").On(i%8, uint64(1000+i), sim.Load{Utilization: 20, SM: 18, Tensor: 14, DRAM: 10}))
	}
	return host, jobs
}

func TestThirtyTwoProcessesAreThirtyTwoSeriesOverOTLP(t *testing.T) {
	t.Parallel()
	for protocol, config := range map[string]string{"grpc": "otlp-grpc.yaml", "http": "otlp.yaml"} {
		t.Run(protocol, func(t *testing.T) {
			host, jobs := crowd(t)
			sink := testkit.NewSink(t)
			testkit.Shipped(t, host, config, []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + sink.Listen(protocol)})
			batch := sink.Until("32 processes on 8 scored GPUs", func(b flat.Points) bool {
				return len(b.Named("process.gpu.memory.usage")) == 32 && len(b.Named("gpu.real_utilization")) == 8
			})
			name, _ := os.Hostname()
			for i, job := range jobs {
				points := batch.Named("process.gpu.memory.usage", "process.pid", job.ID, "hw.id", testkit.UUID(i%8), "process.title", "train.py")
				require.Equal(t, []float64{float64(1000+i) * sim.MiB}, points.Values())
				assert.Equal(t, map[string]string{"host.name": name, "service.name": "gpuproc", "service.instance.id": name}, points[0].Resource)
			}
			// 0.35*72 + 0.35*56 + 0.20*40 + 0.10*80
			assert.InDeltaSlice(t, slices.Repeat([]float64{0.608}, 8), batch.Named("gpu.real_utilization").Values(), 1e-6)
			assert.Len(t, batch.Named("gpu.workload.state", "gpu.workload.class", "tensor_heavy_compute").Live(), 8)
		})
	}
}

func TestOTLPHeadersComeFromTheEnvironment(t *testing.T) {
	t.Parallel()
	got := make(chan string, 1)
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		select {
		case got <- r.URL.Path + " " + r.Header.Get("Authorization"):
		default:
		}
	}))
	t.Cleanup(backend.Close)
	testkit.Shipped(t, testkit.NewHost(t, "h100"), "otlp.yaml",
		[]string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + backend.URL, "GPUPROC_OTLP_HEADERS={Authorization: Bearer abc}"})
	testkit.Eventually(t, "a request", func() bool { return len(got) > 0 })
	assert.Equal(t, "/v1/metrics Bearer abc", <-got)
}

func TestPrometheusEndpointFollowsProcesses(t *testing.T) {
	t.Parallel()
	host, jobs := crowd(t)
	scrape := serve(t, host, "receivers::gpuproc::linger: 3s")
	testkit.Eventually(t, "32 series", func() bool {
		page := scrape()
		return len(seriesOf(page, "process_gpu_memory_usage_bytes", "")) == 32 && len(seriesOf(page, "process_gpu_utilization_ratio", "")) == 32
	})

	pid := fmt.Sprintf("process_pid=%q", jobs[0].ID)
	require.NoError(t, jobs[0].Write(64*sim.MiB))
	testkit.Eventually(t, "64 MiB written", func() bool {
		return slices.ContainsFunc(seriesOf(scrape(), "process_io_bytes_total", pid), func(s string) bool {
			return strings.Contains(s, `"write"`) && strings.HasSuffix(s, " 6.7108864e+07")
		})
	})

	jobs[0].Exit()
	var page string
	testkit.Eventually(t, "31 series", func() bool {
		page = scrape()
		return len(seriesOf(page, "process_gpu_memory_usage_bytes", "")) == 31
	})
	assert.Empty(t, seriesOf(page, "process_gpu_utilization_ratio", pid), "current readings end together")
	assert.Len(t, seriesOf(page, "process_io_bytes_total", pid), 2, "totals linger")
	testkit.Eventually(t, "the totals to end", func() bool { return !strings.Contains(scrape(), pid) })
}

func TestAChangedClassLeavesNoSeriesBehind(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	job := host.Run("python3", "train.py").On(0, 1000, training)
	scrape := serve(t, host)
	for _, step := range []struct {
		load  sim.Load
		class string
	}{{training, "tensor_heavy_compute"}, {sim.Load{Utilization: 10, PCIeRx: 2000}, "io_or_data_loading"}, {sim.Load{}, "idle"}} {
		job.On(0, 1000, step.load)
		var page string
		testkit.Eventually(t, step.class, func() bool {
			page = scrape()
			return seriesOf(page, "process_gpu_utilization_ratio", `"`+step.class) != nil
		})
		// A scrape can fall inside a batch.
		testkit.Eventually(t, "one series each", func() bool {
			page = scrape()
			return len(seriesOf(page, "process_gpu_utilization_ratio", "")) == 1 && len(seriesOf(page, "gpu_workload_state", "")) == 1
		})
	}
}

// Dashboards and alerts are written against these names.
func TestNamesAsPrometheusSpellsThem(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "gh200", "h100", "rtx4090")
	host.Change(func(w *sim.World) { w.GPUs[2].Fault = sim.GPUIsLost })
	require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "sim", GPUs: []int{0}}))
	job := host.Run("python3", strings.Repeat("x", 300)+".py").On(0, 1000, training)
	require.NoError(t, job.Work(0.1, 0, 0))
	host.Change(func(w *sim.World) { w.GPUs[1].Returns["GetTemperature"] = sim.NoPermission })
	scrape := serve(t, host, "receivers::gpuproc::processes::cpu_by_name: true",
		"receivers::gpuproc::metrics: {process.cpu.limit: {enabled: true}, process.io.wait.time: {enabled: true}}",
		"receivers::gpuproc::metrics::process.wait.time::enabled: true")
	holdConnection(t, host, "sleep", "600")
	testkit.Eventually(t, "scores", func() bool { return strings.Contains(scrape(), "gpu_real_utilization") })
	host.Change(func(w *sim.World) { w.GPUs[0].Xids = []uint32{48} })

	var types []string
	testkit.Eventually(t, "every metric", func() bool {
		types = regexp.MustCompile(`(?m)^# TYPE .*\n`).FindAllString(scrape(), -1)
		// With target_info, and without gpuproc.dropped and gpuproc.scheduler.lag.
		return len(types) >= len(schema.Of("gpuproc"))+len(schema.Of("gpuclassify"))-1
	})
	testkit.Golden(t, "prometheus-names.txt", strings.Join(types, ""))
}

func TestWithoutADriverHostMetricsComeAndOneMessage(t *testing.T) {
	t.Parallel()
	notNVML := filepath.Join(t.TempDir(), "libnvidia-ml.so.1")
	require.NoError(t, os.WriteFile(notNVML, []byte("not a library"), 0o644))
	causes := map[string]string{"/nowhere/libnvidia-ml.so.1": "was not found", notNVML: "too short", "libm.so.6": "is not NVML"}
	for library, cause := range causes {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			c := testkit.NewHost(t).Collect("receivers::gpuproc::nvml::library_path: " + library)
			batch := c.Until("a second attempt", func(b flat.Points) bool {
				return b.Named("gpuproc.errors", "gpuproc.source", "driver").Sum() >= 2
			})
			assert.InDelta(t, 1, batch.Named("system.cpu.utilization").Sum(), 1e-9)
			assert.Len(t, batch.Named("system.memory.usage"), 4)
			assert.Empty(t, c.All().Named("hw.status"))
			assert.Equal(t, 1, strings.Count(c.Output(), "No GPU can be read"))
			assert.Contains(t, c.Output(), cause)
			assert.NoError(t, c.Stop())
		})
	}
}

func TestEveryShippedConfigurationIsValid(t *testing.T) {
	t.Parallel()
	configs, _ := filepath.Glob(testkit.Path("configs/*.yaml"))
	require.NotEmpty(t, configs)
	for _, config := range configs {
		args := []string{"validate"}
		if base, _, _ := strings.Cut(filepath.Base(config), "-"); strings.HasSuffix(config, "-auth.yaml") {
			args = append(args, "--config", testkit.Path("configs/"+base+".yaml"))
		}
		out, err := testkit.Command(nil, testkit.Binary(t, "otelcol-gpu"), append(args, "--config", config)...).CombinedOutput()
		assert.NoError(t, err, "%s: %s", config, out)
	}
}

func TestValidateNamesTheKeyAndTheRemedy(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{
		"receivers::gpuproc::collection_interval: 10":             "collection_interval: 10ns is under 100ms; use a duration with a unit",
		"receivers::gpuproc::backend: cuda":                       `backend: "cuda" is unknown; use auto`,
		"receivers::gpuproc::gpus: [0, first]":                    `gpus: "first" is neither an index nor a UUID; use what`,
		"receivers::gpuproc::root_path: /nowhere":                 `root_path: "/nowhere" holds no proc/stat; give the absolute path`,
		"receivers::gpuproc::processes::match: ['(']":             "processes.match: error parsing regexp",
		"receivers::gpuproc::processes::limit: 0":                 "processes.limit: 0 is below 1",
		"receivers::gpuproc::lingers: 1s":                         "invalid keys: lingers",
		"receivers::gpuproc::metrics: {hw.pwr: {enabled: false}}": `has no metric "hw.pwr"; use one of`,
		"processors::gpuclassify::preset: ml":                     `preset: "ml" is unknown; use ai, hpc or mem`,
		"processors::gpuclassify::weights: {sm: -1}":              "weights: a weight is negative",
		"processors::gpuclassify::weights: {sm: 0}":               "weights: all weights are 0",
		"processors::gpuclassify::annotate: [hw.energy]":          `annotate: "hw.energy" is not a per-GPU or per-process gauge`,
	} {
		out, err := testkit.Command(nil, testkit.Binary(t, "otelcol-gpu"), "validate", "--config", testkit.Path("configs/default.yaml"),
			"--config", "yaml:"+setting).CombinedOutput()
		assert.Error(t, err, setting)
		assert.Contains(t, string(out), want)
	}
}

func TestSettingsSelectGPUsAndMetrics(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "h100", "h100")
	unselected := host.Run("python3", "a.py").On(1, 100, training)
	c := host.Collect("receivers::gpuproc: {gpus: [0, GPU-SIM00002, 9], host_name: node7, metrics: {hw.power: {enabled: false}}}")
	c.Await(`no GPU here is "9"`)
	batch := c.Until("two GPUs", func(b flat.Points) bool { return len(b.Named("hw.energy")) == 2 })
	assert.Equal(t, "node7", batch[0].Resource["service.instance.id"])
	assert.Empty(t, c.All().Named("hw.energy", "gpu.index", "1"))
	assert.Empty(t, c.All().Named("hw.power"))
	assert.Empty(t, c.All().Named("process.cpu.time", "process.pid", unselected.ID))
}

func TestScenariosShowWhatTheyAreNamedFor(t *testing.T) {
	t.Parallel()
	c := testkit.Play(t, "demo").Collect()
	for _, want := range [][]string{
		{"gpu.workload.state", "gpu.index", "0", "gpu.workload.class", "io_or_data_loading"},
		{"gpu.workload.state", "gpu.index", "0", "gpu.workload.class", "tensor_heavy_compute"},
		{"process.io", "process.title", "train.py worker", "hpc.job.id", "4242"},
		{"process.gpu.memory.usage", "gpu.index", "1", "process.title", "VLLM::EngineCore", "gen_ai.request.model", "sim/chat-8b"},
		{"process.gpu.energy", "gpu.index", "2", "process.title", "finetune.py", "gpu.attribution", "estimated"},
		{"gpu.allocation.time", "gpu.index", "3", "process.owner", "sim-idle", "gpu.workload.class", "idle"},
	} {
		testkit.Eventually(t, fmt.Sprint(want), func() bool { c.After(2); return c.All().Named(want[0], want[1:]...).Sum() > 0 })
	}
	for _, p := range c.All().Named("hw.power") {
		require.Contains(t, p.Attributes["hw.model"], "Simulated")
	}
}

func TestCollectorModulesAreAtTheBuildersVersion(t *testing.T) {
	t.Parallel()
	modules, err := os.ReadFile(testkit.Path("go.mod"))
	require.NoError(t, err)
	lines := regexp.MustCompile(`(go.opentelemetry.io/collector|opentelemetry-collector-contrib)\S* \S+`).FindAllString(string(modules), -1)
	require.NotEmpty(t, lines)
	for _, line := range lines {
		assert.Regexp(t, ` v(0\.165|1\.71)\.`, line)
	}
}

func TestAnotherManifestCanListOurComponents(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	guide, err := os.ReadFile(testkit.Path("docs/ocb.md"))
	require.NoError(t, err)
	for _, file := range regexp.MustCompile("(?s)```yaml\n# (\\S+)\n(.*?)```").FindAllStringSubmatch(string(guide), -1) {
		testkit.WriteFiles(t, dir, map[string]string{file[1]: strings.ReplaceAll(file[2], "../gpuproc", testkit.Path(""))})
	}
	commands := regexp.MustCompile("(?s)```sh\n(.*?)```").FindSubmatch(guide)[1]
	build := testkit.Command(nil, "sh", "-ec", string(commands))
	build.Dir, build.Env = dir, append(build.Env, "PATH="+testkit.Path(".tools/builder-v0.165.0")+":"+os.Getenv("PATH"))
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	out, err = testkit.Command(nil, filepath.Join(dir, "mine/mine"), "components").Output()
	require.NoError(t, err)
	assert.Regexp(t, `(?s)name: gpuproc\n.*name: gpuclassify\n`, string(out))
}
