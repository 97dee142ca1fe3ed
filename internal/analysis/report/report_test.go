package report

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

const origin = 1.7e9

// story holds series as "metric key=value…", each with its value at a second. A negative value is no point.
type story map[string]func(t float64) float64

func steady(v float64) func(float64) float64 { return func(float64) float64 { return v } }

// rising is a counter that rises at a rate between two times.
func rising(rate, from, to float64) func(float64) float64 {
	return func(t float64) float64 { return 5000 + rate*(min(max(t, from), to)-from) }
}

func (s story) with(more story) story {
	for name, f := range more {
		s[name] = f
	}
	return s
}

func (s story) tell(o *Options, seconds, step float64) (*Report, error) {
	data := o.NewData()
	for t := 0.0; t <= seconds; t += step {
		data.Read(batch.Of("node", s.points(t)...))
	}
	return Build(data, o, Source{Name: "a test"})
}

// points returns the story at a second. The parts of a histogram are written as series that start with le=.
func (s story) points(t float64) (points []batch.Point) {
	histograms := map[string]map[string]float64{}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		metric, rest, isPart := strings.Cut(name, " le=")
		part, attributes, _ := strings.Cut(rest, " ")
		switch value, histogram := s[name](t), metric+" "+attributes; {
		case value < 0:
		case !isPart:
			points = append(points, batch.Point{Series: name, At: origin + t, Value: value})
		case histograms[histogram] == nil:
			histograms[histogram] = map[string]float64{part: value}
		default:
			histograms[histogram][part] = value
		}
	}
	for name, parts := range histograms {
		points = append(points, batch.Point{Series: name, At: origin + t, Histogram: histogramOf(parts)})
	}
	return points
}

func histogramOf(parts map[string]float64) *series.Histogram {
	h, buckets, below := &series.Histogram{Sum: parts["sum"]}, map[float64]float64{}, 0.0
	for part, count := range parts {
		if bound, err := strconv.ParseFloat(part, 64); err == nil {
			buckets[bound] = count
		}
	}
	for _, bound := range slices.Sorted(maps.Keys(buckets)) {
		h.Bounds, h.Counts, below = append(h.Bounds, bound), append(h.Counts, buckets[bound]-below), buckets[bound]
	}
	h.Bounds = h.Bounds[:len(h.Bounds)-1]
	return h
}

func (s story) report(t *testing.T, o Options, seconds, step float64) *Report {
	t.Helper()
	r, err := s.tell(&o, seconds, step)
	require.NoError(t, err)
	return r
}

func engineOn(port int) string {
	return fmt.Sprintf(" server.address=127.0.0.1 server.port=%d inference.server.pid=%[1]d", port) +
		" inference.engine=vllm gen_ai.request.model=m"
}

// serves is an engine that writes 1000 tokens a second between two times, on a GPU that draws 100 W and then 300 W more.
func serves(port, gpu int, from, to float64) story {
	e, g := engineOn(port), fmt.Sprintf(" hw.id=GPU-%d gpu.index=%[1]d", gpu)
	p := fmt.Sprintf(" process.pid=%d inference.server.pid=%d hpc.job.id=%[2]d", port+1, port) + g
	return story{
		"inference.tokens gen_ai.token.type=output" + e: rising(1000, from, to),
		"inference.tokens gen_ai.token.type=input" + e:  rising(2000, from, to),
		"inference.requests" + e:                        rising(10, from, to),
		"hw.energy" + g:                                 func(t float64) float64 { return 100*t + rising(300, from, to)(t) },
		"hw.power" + g:                                  steady(400),
		"process.gpu.memory.usage" + p:                  steady(1 << 30),
		"process.cpu.time" + p:                          rising(1, 0, 1e9),
	}
}

func assertFigures(t *testing.T, want map[string]float64, p *Period) {
	t.Helper()
	for key, v := range want {
		assert.InEpsilon(t, v, append(p.Summary, p.Cost...).Get(key).Value, 1e-4, key)
	}
}

var onPaper = map[string]float64{
	"output_tokens_per_second": 1000, "prompt_tokens_per_second": 2000, "requests_per_second": 10, "avg_output_tokens": 100,
	"joules_per_1000_output_tokens": 400, "gpu_seconds_per_1000_output_tokens": 1,
}

func TestIdleTimeAndTheLastScrapeDiluteNothing(t *testing.T) {
	// The load begins and ends between scrapes. Energy between two readings is spread evenly, so only 1 s of them is exact.
	rates := map[string]float64{"output_tokens_per_second": 1000, "requests_per_second": 10, "total_requests": 600}
	assertFigures(t, rates, &serves(8000, 0, 37, 97).report(t, Options{}, 150, 15).Period)
	exact := Options{From: timerange.Time(origin + 37), To: timerange.Time(origin + 97)}
	assertFigures(t, rates, &serves(8000, 0, 37, 97).report(t, exact, 150, 15).Period)
	assertFigures(t, onPaper, &serves(8000, 0, 37, 97).report(t, Options{}, 150, 1).Period)
}

func TestTheEndOfTheDataIsNotTheEndOfTheLoad(t *testing.T) {
	o := Options{From: timerange.Time(origin + 3), To: timerange.Time(origin + 93)}
	assertFigures(t, map[string]float64{"output_tokens_per_second": 1000, "seconds": 90},
		&serves(8000, 0, 0, 999).report(t, o, 105, 15).Period)
}

func TestAShortLoadInALongRunKeepsItsEdges(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	s, noise := serves(8000, 0, 7003, 7123), 0.0
	energy := s["hw.energy hw.id=GPU-0 gpu.index=0"]
	s["hw.energy hw.id=GPU-0 gpu.index=0"] = func(t float64) float64 { noise += random.Float64() - 0.5; return energy(t) + noise }
	r := s.report(t, Options{}, 36000, 1)
	assert.InEpsilon(t, 400, r.Cost.Get("joules_per_1000_output_tokens").Value, 0.005)
	assertFigures(t, map[string]float64{"seconds": 36000, "output_tokens": 120000}, &r.Period)
	assert.InDelta(t, 120, r.EngineTime.Seconds.Get("serving").Value, 0.01)
}

func TestStages(t *testing.T) {
	var o Options
	full := fmt.Sprintf("full=%d..%s", int(origin+80), timerange.Time(origin+110).Format(time.RFC3339))
	for _, text := range []string{"half=0s..80s", full, "never=1h..2h"} {
		stage, err := ParseStage(text, time.Now())
		require.NoError(t, err)
		o.Stages = append(o.Stages, stage)
	}
	r := serves(8000, 0, 40, 110).report(t, o, 5000.0/4, 1)
	require.Len(t, r.Stages, 2)
	assertFigures(t, map[string]float64{"output_tokens_per_second": 1000, "total_requests": 400, "seconds": 80,
		"joules_per_1000_output_tokens": 400}, &r.Stages[0])
	assertFigures(t, onPaper, &r.Stages[1])
	assert.Contains(t, noteOfKind(r, NoteStage), "never lies outside")
	assert.InDelta(t, 40, r.Stages[0].EngineTime.Seconds.Get("waiting").Value, 0.01)
}

// inference-perf published these quantiles.
func TestThePublishedVector(t *testing.T) {
	s := serves(8000, 0, 10, 20)
	for histogram, below := range map[string]map[string]float64{
		"request.duration":      {"0.3": 15, "0.5": 15, "+Inf": 15, "sum": 15 * 0.086},
		"time_to_first_token":   {"0.001": 0, "0.005": 1, "0.01": 15, "0.02": 15, "+Inf": 15},
		"time_per_output_token": {"0.01": 15, "0.025": 15, "+Inf": 15},
	} {
		for bound, n := range below {
			s["gen_ai.server."+histogram+" le="+bound+engineOn(8000)] = rising(n/10, 10, 20)
		}
	}
	r := s.report(t, Options{}, 30, 1)
	for name, want := range map[string][]float64{
		"request_latency": {0.15, 0.27, 0.297}, "time_to_first_token": {0.0073214286, 0.0094642857, 0.0099464286},
		"time_per_output_token": {0.005, 0.009, 0.0099},
	} {
		for i, prefix := range []string{"median_", "p90_", "p99_"} {
			assert.InDelta(t, want[i], r.Summary.Get(prefix+name).Value, 1e-10, prefix+name)
			assert.Equal(t, name != "time_to_first_token", strings.Contains(fmt.Sprint(r.Coarse), prefix+name))
		}
	}
	assert.InDelta(t, 0.086, r.Summary.Get("avg_request_latency").Value, 1e-9)
	assert.Equal(t, "the engine does not report it", r.Absent["avg_queue_length"])
	assert.False(t, r.Summary.Get("avg_queue_length").OK)
}

func TestARestartLosesNoTokens(t *testing.T) {
	s := serves(8000, 0, 0, 100)
	s["inference.tokens gen_ai.token.type=output"+engineOn(8000)] = func(t float64) float64 {
		return 1000 * (t - 50*min(float64(int(t)/51), 1))
	}
	assertFigures(t, map[string]float64{"output_tokens": 100000}, &s.report(t, Options{}, 100, 1).Period)
}

func TestANeighbourChangesNothingAndIsNotGuessedAt(t *testing.T) {
	s := serves(8000, 0, 20, 80).with(serves(9000, 1, 0, 100))
	_, err := s.tell(&Options{}, 100, 1)
	require.ErrorIs(t, err, ErrAmbiguous)
	assert.Contains(t, err.Error(), "--endpoint 127.0.0.1:9000  vllm m on node, GPU 1")
	for _, selector := range []Selector{{Address: "localhost", Port: "8000"}, {Job: "8000"}, {GPUs: []string{"0"}}} {
		r := s.report(t, Options{Selector: selector}, 100, 1)
		assertFigures(t, onPaper, &r.Period)
		require.Len(t, r.GPUs, 1)
		assert.Equal(t, "GPU-0", r.GPUs[0].ID)
		assert.Empty(t, r.Estimated)
	}
}

func TestASharedGPUCountsByItsShare(t *testing.T) {
	r := serves(8000, 0, 0, 100).with(story{
		"process.gpu.memory.usage hw.id=GPU-0 process.pid=7":                        steady(1),
		"process.gpu.energy hw.id=GPU-0 process.pid=7":                              rising(300, 0, 100),
		"process.gpu.energy hw.id=GPU-0 process.pid=8001 inference.server.pid=8000": rising(100, 0, 100),
	}).report(t, Options{}, 100, 1)
	assertFigures(t, map[string]float64{"joules_per_1000_output_tokens": 100, "gpu_seconds_per_1000_output_tokens": 0.25}, &r.Period)
	assert.Contains(t, r.Estimated, "joules_per_1000_output_tokens")
}

func TestOmniTables(t *testing.T) {
	stage, transfer := engineOn(8000)+" inference.stage=1 inference.replica=0", " inference.transfer.stage=2 inference.transfer.replica=0"
	r := serves(8000, 0, 0, 10).with(story{
		"inference.stage.request.duration le=+Inf" + stage: rising(2, 0, 10),
		"inference.stage.request.duration le=sum" + stage:  rising(3, 0, 10),
		"inference.audio.duration le=+Inf" + stage:         rising(2, 0, 10), "inference.audio.duration le=sum" + stage: rising(8, 0, 10),
		"inference.transfer.size le=+Inf" + stage + transfer: rising(2, 0, 10),
		"inference.transfer.size le=sum" + stage + transfer:  rising(512, 0, 10),
	}).report(t, Options{}, 10, 1)
	assert.Equal(t, []Labelled{{Name: "1/0", Figures: Values{{"requests", 20}, {"avg_latency", 1.5}, {"audio_seconds", 80}}}}, r.Pipeline)
	assert.Equal(t, []Labelled{{Name: "1/0 to 2/0", Figures: Values{{"transfers", 20}, {"bytes", 5120}}}}, r.Transfers)
}
