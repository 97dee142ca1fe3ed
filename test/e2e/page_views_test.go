package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/testing/batch"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func eightGPUsFitALaptop(t *testing.T, open opener) {
	address := testkit.Address(t)
	monitor(t, testkit.Play(t, "cluster-node"), address)
	const height = 620 // what a browser leaves of a screen of 1280×720
	page := open(address, 1280, height)
	const last = "#overview .tile:nth-child(8)"
	page.Await(last, `^GPU 7 H100.* Too hot sim-rl job 4391 rollout\.py Utilization \d+% Real \d+% VRAM 6\.0 / 80 GiB busy, low SM use 96 °C`)
	page.Await("#problems", "GPU 7: Too hot")
	assert.LessOrEqual(t, boxOf(t, page, last).Bottom, float64(height))
	page.Picture("overview")

	click(t, page, last)
	page.Await("#gpus", `^GPU 7 Too hot .* VRAM by process rollout\.py \(\d+\) 6 GiB .* Temperature 96 °C$`)
	assert.NotContains(t, page.Text("tbody"), "pretrain.py")
	click(t, page, "#chooser a:last-child")
	page.Await("#gpus h2", `^GPU 0(\nGPU \d){7}$`)
	page.Eval("history.go(-2)")
	page.Await(last, "GPU 7")
	assert.Empty(t, page.Text("#gpus"))
}

func findingsAreShown(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100", "h100"), testkit.Address(t)
	spinning := sim.Load{Utilization: 100, SM: 10}
	rank := host.RunSpec(sim.Spec{Command: []string{"python3", "train.py", "--lr", "0.1"}, Env: []string{"RANK=3"}}).On(1, 9000, spinning)
	monitor(t, host, address)
	page := open(address, 1280, 900)
	page.Await("#overview .tile:nth-child(2)", `train\.py \[rank 3\] .* waits for peers$`)
	page.Picture("finding")
	click(t, page, "#flags a")
	page.Await("#gpus .advice", "keeps GPU 1 busy .* --pid "+rank.ID)
	assert.NotContains(t, page.Eval("document.documentElement.outerHTML"), "--lr")
	rank.On(1, 9000, training)
	page.Await("#problems, .advice", `^\s*$`)
}

func everyProcessCanBeRead(t *testing.T, open opener) {
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	exits := host.Run("python3", "exits.py").On(0, 9000, sim.Load{})
	for i := range 13 {
		host.Run("python3", fmt.Sprintf("a-long-name-%d.py", i)).On(0, 5120, sim.Load{})
	}
	monitor(t, host, address)
	page := open(address, 1280, 900)
	page.Await(vramLegend, "exits.*Other")
	page.Await("#system figure:nth-child(1)", `% All processes [\d.]+%$`)
	exits.Exit()
	page.Await(vramLegend, `^(a-long-name-\d+\.py \(\d+\) 5 GiB ){11}Other 10 GiB In use 65 GiB$`)
	assert.Equal(t, "true", page.Eval(fmt.Sprintf("((e) => e.scrollHeight <= e.clientHeight)(document.querySelector(%q))", vramLegend)))

	// The plot is 106 pixels high for 79.6 GiB, and ends 118 below the top of its canvas.
	named := map[string]bool{}
	for layer := range 13 {
		testkit.Eventually(t, "another process under the cursor", func() bool {
			chart := boxOf(t, page, vramChart) // Verdicts and problems come, and move it down.
			page.Do(chromedp.MouseEvent(input.MouseMoved, chart.X+chart.Width-4, chart.Y+118-(float64(layer)+0.5)*5*106/79.6))
			name, value, _ := strings.Cut(page.Text("#gpus figure:nth-child(1) .tip"), " · ")
			isNew := value == "5 GiB" && !named[name]
			named[name] = named[name] || isNew
			return isNew
		})
	}
	page.Picture("processes")
}

func enginesHaveCharts(t *testing.T, open opener) {
	elsewhere, address := testkit.NewHost(t), testkit.Address(t)
	var engines []*sim.Engine
	var flags []string
	for range 3 {
		engine, _ := elsewhere.Engine("org/model")
		engines, flags = append(engines, engine), append(flags, "--endpoint", fmt.Sprintf("http://127.0.0.1:%d/metrics", engine.Port))
	}
	monitor(t, testkit.NewHost(t, "h100", "h100"), address, flags...)
	page := open(address, 1280, 1200)
	page.Await("#engines .heading", `^(.* loading 127\.0\.0\.1:\d+\n?){3}$`)
	const tokens = "#engines figure canvas"
	assert.NotContains(t, inkOf(page, tokens, markY), "g")

	for i, engine := range engines {
		engine.Serve(sim.Serving{Tokens: 500, Waiting: float64(i + 1), KVCache: 41})
	}
	page.Await("#engines .heading", `^(vllm · org/model serving since [0-9:]+ · 127\.0\.0\.1:\d+\n?){3}$`)
	page.Await("#engines", fmt.Sprintf(`:%d Output [a-z ]+ Tokens/s \d+ State serving Requests Running \d+ Queued 2 `, engines[1].Port))
	testkit.AwaitText(t, `^\.+g+\.*$`, func() string { return inkOf(page, tokens, markY) })
	assert.Regexp(t, `x.*g`, inkOf(page, tokens, stripY), "it was loading before")
	page.Picture("engines")

	rows := csvOf(t, page)
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(rows[0]))), len(rows[0]))
	for i, engine := range engines {
		assert.Contains(t, changesOf(t, rows, fmt.Sprintf("engine vllm org/model at 127.0.0.1:%d waiting", engine.Port)), fmt.Sprint(i+1))
	}
}

func aClusterHasTiles(t *testing.T, open opener) {
	collectors, endpoints := map[string]*testkit.Process{}, map[string]string{}
	for _, name := range []string{"alpha", "beta"} {
		host := testkit.NewHost(t, "h100", "h100")
		host.RunSpec(sim.Spec{Command: []string{"python3", name + ".py"}, Env: []string{"SLURM_JOB_ID=7"}}).On(0, 2048, training)
		host.RunSpec(sim.Spec{Command: []string{"python3", "other.py"}, Env: []string{"SLURM_JOB_ID=8"}}).On(1, 1024, training)
		host.Change(func(w *sim.World) { w.GPUs[1].Celsius = map[string]int{"beta": 99}[name] })
		// The machine's own SLURM would fail some seconds later, which is a problem of the host.
		require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: 7, User: "ada", GPUs: []int{0}}, sim.SlurmJob{ID: 8, User: "bo", GPUs: []int{1}}))
		endpoints[name] = testkit.Address(t)
		collectors[name] = testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + endpoints[name], "GPUPROC_INTERVAL=1s"},
			"receivers::gpuproc::host_name: "+name)
	}
	prometheus := testkit.StartPrometheus(t, t.TempDir(), endpoints["alpha"], endpoints["beta"])
	prometheus.Await(`count(count_over_time(process_gpu_memory_usage_bytes[1m]) > 3) == 4`)
	watch := func(flags ...string) *testkit.Browser {
		address := testkit.Address(t)
		monitor(t, nil, address, flags...)
		return open(address, 1280, 700)
	}

	page := watch("--prometheus", prometheus.URL)
	page.Await("#cluster .tile", `^beta 2 GPUs Needs attention .*GPU 1: Too hot GPU 1 .*fans.*\n`+
		`alpha 2 GPUs Healthy .*Utilization 98% Real \d+% 0 1$`)
	page.Await("header", "2 hosts Live Simulated GPUs from the Prometheus at")
	page.Picture("cluster")
	click(t, page, "#cluster .tile")
	page.Await("#overview .tile", `^GPU 0 .* beta\.py .*\nGPU 1 .* Too hot `)
	page.Await("#jobs b", `^ada job 7\nbo job 8$`)
	click(t, page, "#overview .tile")
	page.Await("#jobs b", `^ada job 7$`)
	click(t, page, "#all-hosts")
	page.Await("#cluster .tile", "alpha")

	job := watch("--prometheus", prometheus.URL, "--job", "7")
	job.Await("#cluster .tile", `^alpha 1 GPU .*\nbeta 1 GPU Healthy`)
	click(t, job, "#cluster .tile")
	job.Await("#overview", `^GPU 0 .* alpha\.py `)
	assert.NotContains(t, job.Text("main"), "other.py")

	one := watch("--connect", endpoints["alpha"])
	one.Await("header, #overview", `(?s)alpha Live .*from the collector at .*alpha\.py .*other\.py`)
	require.NoError(t, collectors["alpha"].Stop())
	one.Await("#status, #problems", "^Stale: no data for .*\nNo data comes from the collector at ")
	page.Await("#cluster .tile", `^alpha 2 GPUs No data for \d+ s – Utilization – Real – `)
	require.NoError(t, prometheus.Stop())
	page.Await("#status, #problems", "^Stale: no data for .*\nNo data comes from the Prometheus")
}

func aReplayIsNotLive(t *testing.T, open opener) {
	address := testkit.Address(t)
	log := file(t, "timestamp, index, utilization.gpu [%]\n2025/03/01 10:00:00.000, 0, 40 %\n2025/03/01 10:00:01.000, 0, 55 %\n")
	monitor(t, nil, address, "--replay", log)
	page := open(address, 1280, 700)
	page.Await("header", "Replay ended .*from the recording")
	page.Await("#overview", "Utilization 55% Real – VRAM – ")
}

func aHostsTileTellsWasteFromFaultsAndCountsCards(t *testing.T, open opener) {
	const busy, card = "hw.gpu.utilization hw.gpu.task=general", " gpu.index=0 hw.id=GPU-0"
	const instance = " gpu.index=0 hw.parent=GPU-0 hw.id=GPU-0/"
	var recording strings.Builder
	for second := 0.0; second < 15; second++ {
		for host, values := range map[string]map[string]float64{
			"a-sliced": {"hw.temperature hw.sensor_location=gpu" + card: 40, busy + instance + "1": 0.2, busy + instance + "2": 0.6},
			"b-held":   {busy + card: 0, "gpu.allocation hpc.scheduler=slurm hpc.job.id=7" + card: 1},
		} {
			var points []batch.Point
			for series, value := range values {
				points = append(points, batch.Point{Series: series, At: 1.7e9 + second, Value: value})
			}
			line, err := new(pmetric.JSONMarshaler).MarshalMetrics(batch.Of(host, points...))
			require.NoError(t, err)
			recording.WriteString(string(line) + "\n")
		}
	}
	address := testkit.Address(t)
	monitor(t, nil, address, "--replay", file(t, recording.String()))
	open(address, 1280, 700).Await("#cluster .tile",
		`^b-held 1 GPU Held at rest .*\na-sliced 1 GPU Healthy .*Utilization 40% Real`)
}
