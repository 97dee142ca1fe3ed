package report

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const joulesPerTokens = "joules_per_1000_output_tokens"

// server is an engine's server whose port is also its PID. It makes tokens at a rate, or has no endpoint if that is negative.
func server(hostName string, port int, rate, named float64, attributes string) story {
	e := fmt.Sprintf(" host.name=%s inference.engine=vllm gen_ai.request.model=m inference.server.pid=%d", hostName, port)
	s := story{}
	if rate >= 0 {
		e += fmt.Sprintf(" server.address=127.0.0.1 server.port=%d", port)
		s["inference.status inference.state=up"+e] = steady(1)
		s["inference.tokens gen_ai.token.type=output"+e] = rising(rate, 0, 1e9)
		s["inference.tokens gen_ai.token.type=input"+e] = rising(2000, 0, 1e9)
	}
	if attributes != "" {
		s["inference.server.info"+e+" "+attributes] = steady(1)
	}
	if named > 0 {
		s["inference.server.gpus"+e] = steady(named)
	}
	return s
}

// worker is a process on a GPU that draws 300 W.
func worker(hostName string, gpu int, attributes string) story {
	g := fmt.Sprintf(" host.name=%s hw.id=GPU-%[1]s%d gpu.index=%[2]d", hostName, gpu)
	return story{
		"hw.energy" + g: rising(300, 0, 1e9), "hw.power" + g: steady(300),
		fmt.Sprintf("process.gpu.memory.usage%s process.pid=%d inference.engine=vllm %s", g, 100+gpu, attributes): steady(1),
	}
}

func together(parts ...story) story {
	all := story{}
	for _, part := range parts {
		all.with(part)
	}
	return all
}

func TestADeploymentIsAllTheGPUsThatMakeItsTokens(t *testing.T) {
	const (
		inJob = "inference.deployment=d inference.deployment.scope=job hpc.job.id=77"
		named = "inference.deployment=d inference.deployment.scope=name inference.role="
		alone = "inference.deployment=d inference.deployment.scope=server"
		actor = "process.title=ray::RayWorkerWrapper"
		onRay = " inference.executor=ray"
	)
	of := func(pid int) string { return fmt.Sprint("inference.server.pid=", pid) }
	head := func() story { return together(server("a", 1, 1000, 2, inJob), worker("a", 0, of(1)+" hpc.job.id=77")) }
	ranks := func(second float64) story {
		s := together(server("a", 1, 1000, 1, alone+" inference.rank=0"),
			worker("a", 0, of(1)+" process.title=VLLM::EngineCore_DP0"), worker("a", 1, of(1)+" process.title=VLLM::EngineCore_DP1"))
		for name, value := range server("a", 2, second, 1, alone+" inference.rank=1") {
			if second > 0 || strings.HasPrefix(name, "inference.server.") {
				s[strings.Replace(name, of(2), of(1), 1)] = value
			}
		}
		return s
	}
	for _, row := range []struct {
		name     string
		story    story
		selector Selector
		joules   float64
		partial  bool
	}{
		{name: "two nodes", joules: 600, selector: Selector{Job: "77"},
			story: together(head(), server("b", 2, -1, 0, inJob+" inference.role=worker"), worker("b", 0, of(2)))},
		{name: "a node that discovers no engines", joules: 600, story: together(head(), worker("b", 0, of(2)+" hpc.job.id=77"))},
		{name: "a missing node", joules: 300, partial: true, story: together(head(), worker("b", 0, of(2)+" hpc.job.id=78"))},
		{name: "the rest named by UUID", joules: 600, selector: Selector{GPUs: []string{"0", "GPU-b0"}},
			story: together(head(), worker("b", 0, "inference.engine="))},
		{name: "data of the first release", joules: 600, partial: true,
			story: together(server("a", 1, 1000, 0, ""), worker("a", 0, of(1)+" hpc.job.id=7"), worker("b", 0, of(2)+" hpc.job.id=7"))},
		{name: "Ray", joules: 600, story: together(server("a", 1, 1000, 0, alone+onRay), worker("a", 0, actor), worker("a", 1, actor))},
		{name: "Ray with rank 0 in the server", joules: 900,
			story: together(server("a", 1, 1000, 3, alone), worker("a", 0, of(1)), worker("a", 1, actor), worker("b", 0, actor))},
		{name: "two engines on one Ray", joules: 300, partial: true, selector: Selector{Port: "1"},
			story: together(server("a", 1, 1000, 2, alone+onRay), server("a", 2, 1000, 2, "inference.deployment=e"+onRay),
				worker("a", 0, of(1)), worker("a", 1, actor), worker("a", 2, actor))},
		{name: "a port per rank", joules: 300, story: ranks(1000)},
		{name: "one rank by its port", joules: 100, selector: Selector{Port: "2"}, story: ranks(3000)},
		{name: "a rank that is not read", joules: 300, partial: true, story: ranks(0)},
		{name: "prefill and decode", joules: 600, selector: Selector{Port: "1"},
			story: together(server("a", 1, 50, 0, named+"prefill"), server("a", 2, 1000, 0, named+"decode"),
				worker("a", 0, of(1)), worker("a", 1, of(2)))},
		{name: "decode alone", joules: 300, partial: true, story: together(server("a", 2, 1000, 0, named+"decode"), worker("a", 1, of(2)))},
		{name: "a frontend and its workers", joules: 600,
			story: together(server("a", 1, 1000, 0, named+"frontend"), server("a", 2, -1, 1, named+"worker"), server("a", 3, -1, 1, named+"worker"),
				worker("a", 0, of(2)), worker("a", 1, of(3)))},
		{name: "hosts that share only a name", joules: 300, partial: true,
			story: together(server("a", 1, 1000, 0, named+"frontend"), server("b", 2, -1, 0, named+"worker"), worker("b", 0, of(2)))},
	} {
		t.Run(row.name, func(t *testing.T) {
			r := row.story.report(t, Options{Selector: row.selector}, 30, 1)
			assert.InEpsilon(t, row.joules, r.Cost.Get(joulesPerTokens).Value, 1e-6)
			assert.Equal(t, row.partial, slices.Contains(r.Partial, joulesPerTokens), r.Notes)
			assert.Equal(t, row.partial, strings.Contains(fmt.Sprint(r.Notes), "--gpus"), r.Notes)
			assert.NotContains(t, r.Partial, "output_tokens_per_second")
		})
	}
}

// during keeps a story to the time from one second up to another.
func (s story) during(from, to float64) story {
	for name, value := range s {
		s[name] = func(t float64) float64 {
			if t < from || t >= to {
				return -1
			}
			return value(t - from)
		}
	}
	return s
}

func TestDowntimeDilutesNoRate(t *testing.T) {
	for _, port := range []string{"1", "2"} {
		s := together(server("a", 1, 1000, 0, ""), worker("a", 0, "inference.server.pid=1")).during(0, 30)
		for name, value := range together(server("a", 2, 1000, 0, ""), worker("a", 0, "inference.server.pid=2")).during(50, 99) {
			s[strings.Replace(name, "server.port=2", "server.port="+port, 1)] = value
		}
		s["hw.power host.name=a hw.id=GPU-a0 gpu.index=0"] = steady(300)
		s["hw.energy host.name=a hw.id=GPU-a0 gpu.index=0"] = func(t float64) float64 { return 300*t - 200*min(max(t-30, 0), 20) }
		r := s.report(t, Options{}, 80, 1)
		assertFigures(t, map[string]float64{"output_tokens_per_second": 1000, joulesPerTokens: 300}, &r.Period)
		assert.Contains(t, fmt.Sprint(r.Notes), "restarted", port)
	}
}

func TestAStageCountsTheGPUsThatTheEngineHadInIt(t *testing.T) {
	s := together(server("a", 1, 1000, 0, ""), worker("a", 0, "inference.server.pid=1")).during(0, 30)
	wider := together(server("a", 2, 1000, 0, ""), worker("a", 0, "inference.server.pid=2"), worker("a", 1, "inference.server.pid=2"))
	for name, value := range wider.during(50, 99) {
		s[strings.Replace(name, "server.port=2", "server.port=1", 1)] = value
	}
	for gpu := range 2 {
		g := fmt.Sprintf(" host.name=a hw.id=GPU-a%d gpu.index=%[1]d", gpu)
		s["hw.power"+g], s["hw.energy"+g] = steady(300), rising(300, 0, 1e9)
	}
	var o Options
	for _, text := range []string{"one=5s..25s", "two=55s..75s"} {
		stage, err := ParseStage(text, time.Time{})
		require.NoError(t, err)
		o.Stages = append(o.Stages, stage)
	}
	r := s.report(t, o, 80, 1)
	assertFigures(t, map[string]float64{joulesPerTokens: 300, "gpu_seconds": 20}, &r.Stages[0])
	assertFigures(t, map[string]float64{joulesPerTokens: 600, "gpu_seconds": 40}, &r.Stages[1])
	assert.Subset(t, []string{BudgetKey}, slices.Concat(r.Stages[0].Partial, r.Stages[1].Partial), "it has no utilization")
	assert.Contains(t, r.Partial, "gpu_seconds")
}

func TestAnEngineWithoutTokensSaysWhy(t *testing.T) {
	gpu := func() story { return worker("a", 0, "inference.server.pid=1") }
	status := func(state string) story {
		const series = "inference.status host.name=a inference.engine=vllm inference.server.pid=1 server.port=1"
		return story{series + " inference.state=" + state: steady(1)}
	}
	r := together(gpu(), status("loading").during(0, 20), server("a", 1, 0, 0, "").during(20, 99)).report(t, Options{}, 30, 1)
	assert.Contains(t, fmt.Sprint(r.Notes), "got no request")
	assertFigures(t, map[string]float64{"joules": 9000}, &r.Period)
	assert.Equal(t, 20.0, r.EngineTime.Seconds.Get("starting").Value)

	r = together(gpu(), status("loading")).report(t, Options{}, 30, 1)
	assert.Nil(t, r.Limit, "it is no training job")
	assert.Empty(t, r.Cost)
	assert.Equal(t, "the engine was still loading", r.Absent["joules"])

	assert.Contains(t, fmt.Sprint(together(gpu(), status("no_metrics")).report(t, Options{}, 30, 1).Notes), "--disable-log-stats")
	assert.Nil(t, together(gpu(), status("loading"), worker("a", 1, "")).report(t, Options{}, 30, 1).Engine, "a job beside it")
}

func withStages(t *testing.T, o Options, stages ...string) Options {
	for _, text := range stages {
		stage, err := ParseStage(text, time.Now())
		require.NoError(t, err)
		o.Stages = append(o.Stages, stage)
	}
	return o
}

func TestAStageCountsTheTokensOfTheSameRequests(t *testing.T) {
	// Ten prompts of 100 tokens begin each second, and their requests end 2.5 s later.
	e := engineOn(8000)
	s := serves(8000, 0, 0, 21).with(story{
		"inference.tokens gen_ai.token.type=input" + e:  rising(1000, 0, 18),
		"inference.requests" + e:                        rising(10, 2.5, 20.5),
		"inference.requests.running" + e:                steady(25),
		"gen_ai.server.time_to_first_token le=0.1" + e:  steady(0),
		"gen_ai.server.time_to_first_token le=0.25" + e: rising(10, 0, 18),
		"gen_ai.server.time_to_first_token le=+Inf" + e: rising(10, 0, 18),
	})
	r := s.report(t, withStages(t, Options{Price: 3.6}, "a=0s..7s", "b=7s..14s", "c=14s..21s"), 25, 1)
	require.Len(t, r.Sweep, 3)
	for _, stage := range r.Stages {
		assertFigures(t, map[string]float64{"avg_prompt_tokens": 100, outputMoneyKey: 1}, &stage)
		assert.Contains(t, stage.Estimated, "avg_output_tokens")
		assert.Equal(t, Bucket{Above: 0.1, AtMost: new(0.25)}, stage.Buckets["p99_time_to_first_token"])
		assert.Contains(t, stage.Coarse, "median_time_to_first_token")
	}
	assertFigures(t, map[string]float64{inputMoneyKey: 21.0 / 18}, &r.Period)
}

func TestClientsResultsStandBesideTheStages(t *testing.T) {
	const lifecycle = `{"successes": {"count": %d, "latency": {"time_to_first_token": null}, "prompt_tokens": {"total": 1, "mean": 200}}}`
	const bench = `{"date": "2026010%d-120000", "duration": 2, "completed": %d, "total_input_tokens": 800, "mean_ttft_ms": 50}`
	load := func(path string, files map[string]string) *Report {
		dir := t.TempDir()
		for name, content := range files {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		}
		client, err := LoadClient(filepath.Join(dir, path))
		require.NoError(t, err)
		r := serves(8000, 0, 0, 20).report(t, withStages(t, Options{}, "2=0s..10s", "10=10s..20s"), 20, 1)
		r.AddClient(client)
		return r
	}
	requests := func(r *Report) (counts []float64) {
		for _, stage := range r.Stages {
			counts = append(counts, stage.ClientSummary.Get("total_requests").Value)
		}
		return counts
	}
	r := load(summaryFile, map[string]string{
		summaryFile: fmt.Sprintf(lifecycle, 3), "stage_2_lifecycle_metrics.json": fmt.Sprintf(lifecycle, 1),
		"stage_10_lifecycle_metrics.json": fmt.Sprintf(lifecycle, 2),
	})
	assert.InDelta(t, 200, r.Client.Get("avg_prompt_tokens").Value, 0)
	assert.Equal(t, []float64{1, 2}, requests(r))

	r = load("*.json", map[string]string{"b.json": fmt.Sprintf(bench, 1, 4), "a.json": fmt.Sprintf(bench, 2, 8)})
	assert.Equal(t, []float64{4, 8}, requests(r), "in the order of their dates")
	assert.InDelta(t, 0.05, r.Sweep[0].Figures.Get("client_avg_time_to_first_token").Value, 1e-9)

	r = load("", map[string]string{
		"c-10.json": fmt.Sprintf(bench, 1, 4), "c-2.json": fmt.Sprintf(bench, 2, 8), "x.json": fmt.Sprintf(bench, 3, 9),
	})
	assert.Equal(t, []float64{8, 4, 9}, requests(r), "by name")
	assert.Contains(t, fmt.Sprint(r.Notes), "stand alone")

	r = load("", map[string]string{"c-10.json": fmt.Sprintf(bench, 1, 4), "c-32.json": fmt.Sprintf(bench, 2, 8)})
	assert.Equal(t, []float64{0, 4, 8}, requests(r), "a name that fits rules out the order")

	r = load("a.json", map[string]string{"a.json": `{"date": "20010101-120000", "duration": 2, "completed": 5, "num_prompts": 50}`})
	assert.Contains(t, noteOfKind(r, NoteClient), "45 of 50 requests failed")
	assert.Contains(t, noteOfKind(r, NoteClient), "dated 2001-01-01")
	r.Engine.Model = "org/m"
	now := r.To.UTC().Format("20060102-150405")
	assert.Empty(t, r.clientNotes([]clientFacts{{model: "/models/M", date: now}}))
	assert.Contains(t, fmt.Sprint(r.clientNotes([]clientFacts{{model: "other", date: now}})), "its model is other")
}
