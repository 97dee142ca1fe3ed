package gpuclassifyprocessor

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/processor/processortest"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/metadata"
)

// bench feeds a classifier with points written as "host second name key=value… value".
// The key start gives the start time.
type bench struct {
	t    *testing.T
	c    *classifier
	now  time.Time
	logs *observer.ObservedLogs
}

func newBench(t *testing.T, change func(*Config)) *bench {
	t.Helper()
	cfg, set := createDefaultConfig().(*Config), processortest.NewNopSettings(metadata.Type)
	if change != nil {
		change(cfg)
	}
	core, logs := observer.New(zap.WarnLevel)
	set.Logger = zap.New(core)
	b := &bench{t: t, now: time.Unix(1e9, 0), logs: logs}
	var err error
	b.c, err = newClassifier(cfg, set, func() time.Time { return b.now })
	require.NoError(t, err)
	return b
}

func timestamp(second int) pcommon.Timestamp {
	return pcommon.NewTimestampFromTime(time.Unix(int64(1e9+second), 0))
}

func batchOf(lines ...string) pmetric.Metrics {
	batch := pmetric.NewMetrics()
	for _, line := range lines {
		words := strings.Fields(line)
		rm := batch.ResourceMetrics().AppendEmpty()
		rm.Resource().Attributes().PutStr("service.instance.id", words[0])
		m := rm.ScopeMetrics().AppendEmpty().Metrics().AppendEmpty()
		m.SetName(words[2])
		p := m.SetEmptyGauge().DataPoints().AppendEmpty()
		second, _ := strconv.Atoi(words[1])
		p.SetTimestamp(timestamp(second))
		for _, pair := range words[3 : len(words)-1] {
			key, value, _ := strings.Cut(pair, "=")
			if start, err := strconv.Atoi(value); err == nil && key == "start" {
				p.SetStartTimestamp(timestamp(start))
			} else {
				p.Attributes().PutStr(key, value)
			}
		}
		value, err := strconv.ParseFloat(words[len(words)-1], 64)
		p.SetDoubleValue(value)
		p.SetFlags(pmetric.DefaultDataPointFlags.WithNoRecordedValue(err != nil))
	}
	return batch
}

func (b *bench) send(lines ...string) flat.Points {
	b.t.Helper()
	out, err := b.c.process(b.t.Context(), batchOf(lines...))
	require.NoError(b.t, err)
	return flat.Of(out)
}

func own(host string, second int, sm, tensor, dram, graphics float64) (lines []string) {
	for i, v := range []float64{sm, tensor, dram, graphics} {
		unit := []string{"sm", "tensor", "dram", "graphics"}[i]
		lines = append(lines, fmt.Sprintf("%s %d gpu.activity hw.id=GPU-1 gpu.unit=%s %g", host, second, unit, v))
	}
	return lines
}

func busy(host string, second int) []string { return own(host, second, 0.72, 0.55, 0.40, 0.98) }
func idle(host string, second int) []string { return own(host, second, 0, 0, 0, 0) }

func exported(second int, labels string, pairs ...string) (lines []string) {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		lines = append(lines, fmt.Sprintf("exporter %d DCGM_FI_%s UUID=GPU-1 gpu=3 %s %s", second, name, labels, value))
	}
	return lines
}

func classOf(points flat.Points) string {
	states := points.Named("gpu.workload.state").Live()
	if len(states) != 1 {
		return fmt.Sprint(len(states), " classes")
	}
	return states[0].Attributes["gpu.workload.class"]
}

func TestOurNamesAndBothOfDCGMsGiveOneResult(t *testing.T) {
	for name, lines := range map[string][]string{
		"ours": busy("a", 0),
		"old":  exported(0, "", "PROF_SM_ACTIVE=0.72", "PROF_PIPE_TENSOR_ACTIVE=0.55", "PROF_DRAM_ACTIVE=0.4", "DEV_GPU_UTIL=98"),
		"new": exported(0, "",
			"PROF_SM_UTIL_RATIO=0.72", "PROF_TENSOR_UTIL_RATIO=0.55", "PROF_DRAM_UTIL_RATIO=0.4", "DEV_GPU_UTIL_RATIO=0.98"),
		"a row per pod": slices.Concat(
			exported(0, "pod=a", "PROF_SM_ACTIVE=0.72", "PROF_PIPE_TENSOR_ACTIVE=0.55", "PROF_DRAM_ACTIVE=0.4", "DEV_GPU_UTIL=10"),
			exported(0, "", "DEV_GPU_UTIL=98"),
			exported(0, "pod=b", "PROF_SM_ACTIVE=0.72", "PROF_PIPE_TENSOR_ACTIVE=0.55", "PROF_DRAM_ACTIVE=0.4", "DEV_GPU_UTIL=88")),
	} {
		out := newBench(t, nil).send(lines...)
		assert.Equal(t, []float64{0.6225}, out.Named("gpu.real_utilization", "hw.id", "GPU-1").Values(), name)
		assert.Equal(t, "tensor_heavy_compute", classOf(out), name)
	}
	out := newBench(t, func(c *Config) { c.Weights = &Weights{SM: 3, DRAM: 1} }).send(busy("a", 0)...)
	assert.Equal(t, []float64{0.64}, out.Named("gpu.real_utilization").Values())
}

func TestBlankCountersGiveNoScoreAndOneMessage(t *testing.T) {
	for _, blank := range []string{"140737488355328", "9223372036854775792", "2147483634", "NaN", "flagged"} {
		b := newBench(t, nil)
		for second := range 5 {
			out := b.send(exported(second*30, "",
				"PROF_SM_ACTIVE="+blank, "PROF_PIPE_TENSOR_ACTIVE=0.62", "PROF_DRAM_ACTIVE=0.4", "PROF_GR_ENGINE_ACTIVE=0.98")...)
			assert.Empty(t, out.Named("gpu.real_utilization"), blank)
			assert.Equal(t, "tensor_heavy_compute", classOf(out), blank)
		}
		require.Equal(t, 1, b.logs.Len())
		assert.Contains(t, b.logs.All()[0].Message, "Add DCGM_FI_PROF_SM_ACTIVE")
	}
}

func TestBatchingChangesNoResult(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var lines []string
	for tick := 1; tick <= 20; tick++ {
		// Two hosts can have a GPU with one id, as virtual machines do.
		lines = slices.Concat(lines, [](func(string, int) []string){busy, idle}[tick%2]("a", tick*10), busy("b", tick*10))
	}
	for range 30 {
		b := newBench(t, nil)
		b.send(append(idle("a", 0), idle("b", 0)...)...)
		var out flat.Points
		for chunk := range slices.Chunk(lines, 1+random.IntN(30)) {
			out = append(out, b.send(chunk...)...)
		}
		for host, want := range map[string]float64{"a": 100, "b": 200} {
			of := out.Where(func(p *flat.Point) bool { return p.Resource["service.instance.id"] == host })
			require.Len(t, of.Named("gpu.real_utilization"), 20)
			require.Equal(t, want, slices.Max(of.Named("gpu.workload.time", "gpu.workload.class", "tensor_heavy_compute").Values()))
			require.Zero(t, of.Named("gpu.workload.time", "gpu.workload.class", "unknown").Sum())
		}
	}
}

func TestAGapIsUnknownTime(t *testing.T) {
	b := newBench(t, nil)
	var out flat.Points
	for _, second := range []int{0, 10, 20, 30, 130, 140} {
		out = b.send(append(idle("a", second), fmt.Sprintf("a %d gpu.allocation hw.id=GPU-1 hpc.job.id=7 0.5", second))...)
	}
	assert.Equal(t, 50.0, out.Named("gpu.workload.time", "gpu.workload.class", "idle").Sum())
	assert.Equal(t, 90.0, out.Named("gpu.workload.time", "gpu.workload.class", "unknown").Sum())
	assert.Equal(t, 45.0, out.Named("gpu.allocation.time", "hpc.job.id", "7", "gpu.workload.class", "unknown").Sum())
}

func TestAnAnnotationEndsTheSeriesThatItReplaces(t *testing.T) {
	b := newBench(t, nil)
	process := func(second int, value string) string {
		return fmt.Sprintf("a %d process.gpu.utilization hw.id=GPU-1 process.pid=9 %s", second, value)
	}
	const name, class = "process.gpu.utilization", "gpu.workload.class"
	out := b.send(append(busy("a", 0), process(0, "0.9"))...)
	assert.Len(t, out.Named(name, class, "tensor_heavy_compute", "gpu.real_utilization.band", "50-75"), 1)
	assert.Len(t, out.Named("gpu.activity", class, ""), 4)
	out = b.send(append(idle("a", 10), process(10, "0"))...)
	assert.Len(t, out.Named(name, class, "tensor_heavy_compute").Ended(), 1)
	assert.Len(t, out.Named(name, class, "idle").Live(), 1)
	out = b.send(append(busy("a", 20), process(20, "flagged"))...)
	assert.Equal(t, out.Named(name), out.Named(name, class, "idle").Ended())
}

func TestOthersAndClassifiedGPUsPassUntouched(t *testing.T) {
	classified, err := newBench(t, nil).c.process(t.Context(), batchOf(append(busy("a", 0), "a 0 http.requests route=/ 3")...))
	require.NoError(t, err)
	want := flat.Of(classified)
	again, err := newBench(t, func(c *Config) { c.Preset = "mem" }).c.process(t.Context(), classified)
	require.NoError(t, err)
	assert.Equal(t, want, flat.Of(again))
}

func TestStateIsBounded(t *testing.T) {
	b := newBench(t, func(c *Config) { c.MaxGPUs = 2 })
	assert.Len(t, b.send(slices.Concat(busy("a", 0), busy("b", 0), busy("c", 0))...).Named("gpu.real_utilization"), 2)
	assert.Equal(t, 1, b.logs.FilterMessageSnippet("max_gpus").Len())

	b.now = b.now.Add(3 * time.Minute)
	assert.Len(t, b.send("z 0 other 1").Named("gpu.workload.state").Ended(), 2, "silent GPUs end")
	assert.Empty(t, b.c.hosts)
	assert.Equal(t, "tensor_heavy_compute", classOf(b.send(busy("c", 180)...)))
}

func dcgmRows(utilization, counters string, more ...string) []string {
	return append(more, "DEV_GPU_UTIL="+utilization, "PROF_GR_ENGINE_ACTIVE="+counters, "PROF_SM_ACTIVE="+counters,
		"PROF_PIPE_TENSOR_ACTIVE=0", "PROF_DRAM_ACTIVE="+counters)
}

func TestStuckCountersAreUnknownAndBillNoIdleTime(t *testing.T) {
	b := newBench(t, nil)
	var out flat.Points
	for second := 0; second <= 150; second += 30 {
		holder := fmt.Sprintf("exporter %d gpu.allocation hw.id=GPU-1 k8s.pod.name=busy 1", second)
		out = b.send(append(exported(second, "", dcgmRows("100", "0")...), holder)...)
		assert.Equal(t, "unknown", classOf(out))
		assert.Empty(t, out.Named("gpu.real_utilization"))
	}
	assert.Zero(t, out.Named("gpu.allocation.time", "gpu.workload.class", "idle").Sum())
	assert.Equal(t, 150.0, out.Named("gpu.allocation.time", "gpu.workload.class", "unknown").Sum())
	require.Equal(t, 1, b.logs.Len())
	assert.Contains(t, b.logs.All()[0].Message, "stuck at 0")
}

func TestUtilizationThatLagsAtAJobsEndGivesNoWarning(t *testing.T) {
	b := newBench(t, nil)
	for second, rows := range [][]string{dcgmRows("100", "0.9"), dcgmRows("100", "0"), dcgmRows("40", "0"), dcgmRows("0", "0")} {
		b.send(exported(second, "", rows...)...)
	}
	assert.Zero(t, b.logs.Len())
	for second := 4; second < 10; second++ {
		b.send(exported(second, "", dcgmRows("100", "0")...)...)
	}
	assert.Equal(t, 1, b.logs.Len())
}

func TestVideoAndTheMemoryBottleneck(t *testing.T) {
	b := newBench(t, nil)
	out := b.send(exported(0, "", dcgmRows("3", "0.03", "DEV_ENC_UTIL=99")...)...)
	assert.Len(t, out.Named("gpu.workload.state", "gpu.workload.class", "video", "gpu.workload.bottleneck", "compute"), 1)

	b.send(own("a", 0, 0.9, 0.04, 0.3, 1)...)
	out = b.send(append(own("a", 10, 0.9, 0.04, 0.75, 1), "a 10 process.gpu.utilization hw.id=GPU-1 1")...)
	for _, name := range []string{"gpu.workload.state", "process.gpu.utilization"} {
		assert.Len(t, out.Named(name, "gpu.workload.class", "compute_heavy", "gpu.workload.bottleneck", "memory").Live(), 1, name)
	}
	assert.Len(t, out.Named("gpu.workload.state", "gpu.workload.bottleneck", "compute").Ended(), 1)
}

func TestFLOPUtilizationIsMarkedAndNeedsARatedClock(t *testing.T) {
	for model, want := range map[string][]float64{"NVIDIA-H100": {0.25}, "Tesla-T4": nil} {
		out := newBench(t, nil).send(exported(0, "modelName="+model, "PROF_PIPE_TENSOR_ACTIVE=0.5", "DEV_SM_CLOCK=915")...)
		assert.Equal(t, want, out.Named("gpu.flop_utilization", "gpu.attribution", "estimated").Values(), model)
	}
}

func TestAMergedBatchAnnotatesEachPointWithItsOwnRound(t *testing.T) {
	b := newBench(t, nil)
	b.send(busy("a", 0)...)
	process := func(second int) []string {
		return []string{fmt.Sprintf("a %d process.gpu.utilization hw.id=GPU-1 %d", second, second)}
	}
	out := b.send(slices.Concat(process(0), idle("a", 10), process(10), busy("a", 20), process(20))...)
	assert.Equal(t, []float64{10}, out.Named("process.gpu.utilization", "gpu.workload.class", "idle").Values())
	assert.Equal(t, []float64{0, 20}, out.Named("process.gpu.utilization", "gpu.workload.class", "tensor_heavy_compute").Values())
}
