package reader_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

const origin = 1.7e9

// transcript writes down what a reader finds, with times from origin.
type transcript struct {
	reader *reader.Reader
	lines  []string
	series []*reader.Series
}

func newTranscript(maxSeries int) *transcript {
	tr := &transcript{}
	tr.reader = reader.New(reader.Options{Metrics: schema.All[:], MaxSeries: maxSeries}, tr)
	return tr
}

func (tr *transcript) Sample(s *reader.Sample) {
	line := fmt.Sprintf("%.4g %s", s.At-origin, [...]string{"first", "measured", "gap", "ended"}[s.Interval])
	if s.Rise.OK {
		line += fmt.Sprintf(" +%g", s.Rise.Value)
	}
	if s.Reset {
		line += " reset"
	}
	if s.RevokesFirst {
		line += " revokes"
	}
	tr.lines, tr.series = append(tr.lines, line), append(tr.series, s.Series)
}

func (tr *transcript) Event(e reader.Event) {
	tr.lines = append(tr.lines, [...]string{fmt.Sprintf("step %g", e.Seconds), "late", "overflow"}[e.Kind])
}

func (tr *transcript) read(points ...batch.Point) {
	for _, p := range points {
		p.At += origin
		if p.Start != 0 {
			p.Start += origin
		}
		tr.reader.Read(batch.Of("node", p))
	}
}

// readings returns a series' points from pairs of a time and a value.
func readings(name string, pairs ...float64) (points []batch.Point) {
	for i := 0; i < len(pairs); i += 2 {
		points = append(points, batch.Point{Series: name, At: pairs[i], Value: pairs[i+1]})
	}
	return points
}

const power, energy, tokens = "hw.power hw.id=a", "hw.energy hw.id=a", "inference.tokens server.port=1"

func TestWhatIsKnownOfEachInterval(t *testing.T) {
	for name, c := range map[string]struct {
		points []batch.Point
		want   []string
	}{
		"one missing collection is no gap, and two are": {
			readings(power, 0, 1, 10, 1, 20, 1, 40, 1, 70, 1, 80, 1),
			[]string{"0 first", "10 measured", "20 measured", "40 measured", "70 gap", "80 measured"},
		},
		"a slower collection interval becomes the usual one": {
			readings(power, 0, 1, 1, 1, 11, 1, 21, 1, 31, 1),
			[]string{"0 first", "1 measured", "11 gap", "21 gap", "31 measured"},
		},
		"a gap after the first reading shows at the third": {
			readings(power, 0, 1, 30, 1, 31, 1),
			[]string{"0 first", "30 measured", "31 measured revokes"},
		},
		"a staleness marker makes a gap of any length": {
			[]batch.Point{{Series: power}, {Series: power, At: 1}, {Series: power, At: 2, Ended: true}, {Series: power, At: 3}},
			[]string{"0 first", "1 measured", "2 ended", "3 gap"},
		},
		"a NaN is no reading": {
			readings(power, 0, 1, 1, math.NaN(), 2, 1),
			[]string{"0 first", "2 measured"},
		},
		"a counter rises across a gap": {
			readings(energy, 0, 0, 1, 400, 101, 40400),
			[]string{"0 first", "1 measured +400", "101 gap +40000"},
		},
		"a server's rounding is no reset": {
			readings(energy, 0, 479.999429666, 1, 479.99942966599997),
			[]string{"0 first", "1 measured +0"},
		},
		"a fall is a reset": {
			readings(tokens, 0, 900, 1, 950, 2, 20, 3, 70),
			[]string{"0 first", "1 measured +50", "2 measured +20 reset", "3 measured +50"},
		},
		"a new start time is a reset, even if the value has not fallen": {
			[]batch.Point{{Series: tokens, Start: -5, Value: 10}, {Series: tokens, At: 1, Start: 0.5, Value: 30}},
			[]string{"0 first", "1 measured +30 reset"},
		},
		"a fall under the old start time has no known rise": {
			[]batch.Point{{Series: energy, Start: -5, Value: 9e6}, {Series: energy, At: 1, Start: -5, Value: 8e6}},
			[]string{"0 first", "1 measured reset"},
		},
		"a 0 in place of a missing sample does not count the counter again": {
			readings(tokens, 0, 1e6, 1, 0, 2, 1e6+200),
			[]string{"0 first", "1 measured +0 reset", "2 measured +200"},
		},
		"duplicates and late collections are left out": {
			readings(energy, 0, 0, 1, 400, 1, 400, 3, 1200, 2, 800, 4, 1600),
			[]string{"0 first", "1 measured +400", "3 measured +800", "late", "4 measured +400"},
		},
		"a clock steps back": {
			readings(energy, 0, 0, 1, 400, -3598, 800, -3597, 1200),
			[]string{"0 first", "1 measured +400", "step -3600", "2 gap +400", "3 measured +400"},
		},
		"one collection is a day ahead": {
			readings(energy, 0, 0, 1, 400, 86402, 800, 3, 1200, 4, 1600),
			[]string{"0 first", "1 measured +400", "step 86400", "2 gap +400", "step -86400", "3 gap +400", "4 measured +400"},
		},
		"an engine's scrape that jumps waits for the GPUs to say why": {
			append(readings(energy, 0, 0, 1, 400), append(readings(tokens, 3601.5, 7), readings(energy, 3602, 800)...)...),
			[]string{"0 first", "1 measured +400", "step 3600", "2 gap +400"},
		},
	} {
		tr := newTranscript(100)
		tr.read(c.points...)
		assert.Equal(t, c.want, tr.lines, name)
	}
}

func TestAProcessKeepsItsSeriesThroughANewNameButNotThroughAReusedPID(t *testing.T) {
	const cpu = "process.cpu.time process.pid=7 process.title="
	tr := newTranscript(100)
	tr.read(
		batch.Point{Series: cpu + "python", Start: -9, Value: 5},
		batch.Point{Series: cpu + "train.py", At: 1, Start: -9, Value: 6},
		batch.Point{Series: cpu + "python", At: 1.5, Start: -9, Value: 5}, // it lingers under its old name
		batch.Point{Series: cpu + "other.py", At: 2, Start: 1.7, Value: 0.1},
	)
	require.Equal(t, []string{"0 first", "1 measured +1", "2 first"}, tr.lines)
	assert.Equal(t, "train.py", tr.series[0].Get(schema.AttrProcessTitle))
	assert.Equal(t, "other.py", tr.series[2].Get(schema.AttrProcessTitle))
}

func TestHostsHaveTheirOwnSeriesAndClocks(t *testing.T) {
	tr := newTranscript(100)
	for i := range 2 {
		tr.reader.Read(batch.Of("early", batch.Point{Series: energy, At: origin + float64(i), Value: 400 * float64(i)}))
		tr.reader.Read(batch.Of("late", batch.Point{Series: energy, At: origin + 5000 + float64(i), Value: 100 * float64(i)}))
	}
	tr.read(batch.Point{Series: power + " host.name=relayed"})
	assert.Equal(t, []string{"0 first", "5000 first", "1 measured +400", "5001 measured +100", "0 first"}, tr.lines)
	assert.Equal(t, "relayed", tr.series[4].Host)

	resource := pcommon.NewMap()
	resource.PutStr(schema.AttrHostName, "gateway")
	assert.Equal(t, "gateway", reader.Host(resource))
	resource.PutStr(schema.AttrServiceInstanceID, "gpu17")
	assert.Equal(t, "gpu17", reader.Host(resource))
}

func TestAHistogramIsCumulativeCounters(t *testing.T) {
	tr := newTranscript(100)
	for i, counts := range [][]float64{{1, 1, 1}, {2, 3, 5}} {
		h := &series.Histogram{Bounds: []float64{0.1, 1}, Counts: counts, Sum: 10 * float64(i)}
		tr.read(batch.Point{Series: "gen_ai.server.request.duration", At: float64(i), Histogram: h})
	}
	assert.Equal(t, []string{"1 measured +1", "1 measured +3", "1 measured +7", "1 measured +10"}, tr.lines[4:])
	assert.Equal(t, []string{"0.1", reader.CountPart, reader.SumPart}, []string{tr.series[0].Part, tr.series[2].Part, tr.series[3].Part})
}

func TestProcessesLeaveRoomForGPUsAndForgettingMakesMore(t *testing.T) {
	tr := newTranscript(5)
	for pid := range 5 {
		tr.read(batch.Point{Series: fmt.Sprint("process.memory.usage process.pid=", pid)})
	}
	tr.read(batch.Point{Series: power}, batch.Point{Series: energy})
	tr.reader.Forget(tr.series[0])
	tr.read(batch.Point{Series: energy})
	assert.Equal(t, []string{"overflow", "0 first", "overflow", "0 first"}, tr.lines[4:])
}

func TestAttributesAreSafeToShow(t *testing.T) {
	tr := newTranscript(5)
	tr.read(batch.Point{Series: power + " hw.model=\x1b[2JH100"})
	assert.Equal(t, "\uFFFD[2JH100", tr.series[0].Device().Model)
}
