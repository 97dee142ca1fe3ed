package series_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

var plain series.Labels

func at(second int) time.Time { return time.Unix(int64(100+second), 0) }

// call is one use of the API between two flushes.
type call func(*series.Registry)

func on(f func(*series.Group)) call { return func(r *series.Registry) { f(r.Group(plain, plain)) } }

var (
	set    = on(func(g *series.Group) { g.Set(schema.HWPower, plain, opt.Some(7)) })
	unset  = on(func(g *series.Group) { g.Set(schema.HWPower, plain, opt.Float{}) })
	peak   = on(func(g *series.Group) { g.Set(schema.ProcessGPUMemoryPeak, plain, opt.Some(3)) })
	hold   = on((*series.Group).Hold)
	retire = on((*series.Group).Retire)
)

func add(delta float64, since int) call {
	return on(func(g *series.Group) { g.Add(schema.HWGPUIO, plain, delta, at(since)) })
}

func count(value float64, start int, fromZero bool) call {
	return on(func(g *series.Group) {
		g.SetCounter(schema.HWEnergy, plain, series.Cumulative{Value: value, Start: at(start), FromZero: fromZero})
	})
}

func addAs(born int) call {
	return func(r *series.Registry) { r.GroupBorn(plain, plain, at(born)).Add(schema.HWGPUIO, plain, 5, at(born)) }
}

// play makes each round's calls and flushes, a second apart, until every series has ended.
func play(rounds [][]call) (points flat.Points) {
	registry := series.NewRegistry(&series.Scope{}, 2*time.Second)
	for second := range len(rounds) + 5 {
		if second < len(rounds) {
			for _, c := range rounds[second] {
				c(registry)
			}
		}
		batch := flat.Of(registry.Flush(at(second)))
		slices.SortFunc(batch, func(a, b flat.Point) int { return strings.Compare(a.Name, b.Name) })
		points = append(points, batch...)
	}
	return points
}

func TestBeginningsAndEnds(t *testing.T) {
	for want, rounds := range map[string][][]call{
		"7 end":               {{set}},
		"7 7 end":             {{set}, {hold}, {set}},
		"3 3 3 end":           {{peak}},
		"9 9 9 end":           {{count(9, -1, false)}},
		"0 9 9 9 end":         {{count(9, -1, true)}, {count(9, -1, true)}},
		"0 10 10 10 end":      {{add(5, -1)}, {add(5, -1)}},
		"0 5 5 5 5 end":       {{add(5, -1)}, {add(0, 0)}, {add(0, 1)}},
		"0 5 5 end":           {{add(5, -1)}, {retire}},
		"9 end":               {{count(9, -1, false)}, {hold, retire}},
		"8 9 9 9 end":         {{count(8, -1, false)}, {count(9, -1, false), retire}},
		"0 10 0 10 10 10 end": {{addAs(-1)}, {addAs(-1)}, {addAs(-1), addAs(1)}, {addAs(1)}},
		"":                    {{unset}},
	} {
		var got []string
		for _, p := range play(rounds) {
			if p.Ended {
				got = append(got, "end")
			} else {
				got = append(got, fmt.Sprint(p.Value))
			}
		}
		assert.Equal(t, want, strings.Join(got, " "))
	}
}

func TestTheOrderOfCallsDoesNotMatter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, calls := range [][]call{
		{
			set, unset, peak, hold, retire, add(0, -1), add(1, -2), add(4, -3),
			count(5, -9, false), count(8, -9, true), count(2, -5, false), count(1, -5, true),
		},
		{addAs(-3), addAs(-2), addAs(-1)},
	} {
		for range 300 {
			rounds := make([][]call, 6)
			for i := range rounds {
				for range random.IntN(7) {
					rounds[i] = append(rounds[i], calls[random.IntN(len(calls))])
				}
			}
			want := play(rounds)
			for _, round := range rounds {
				random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
			}
			require.Equal(t, want, play(rounds))
		}
	}
}

func TestWhenTimeGoesBackSeriesAreMarkedAndStartNoLater(t *testing.T) {
	registry := series.NewRegistry(&series.Scope{}, time.Minute)
	var starts []int64
	var markers []int
	for _, second := range []int{0, -10, -9, -50, -49} { // the clock steps back twice
		count(9, -20, false)(registry)
		points := flat.Of(registry.Flush(at(second)))
		require.False(t, points[len(points)-1].Ended)
		starts, markers = append(starts, points.Live()[0].Start.Unix()-at(0).Unix()), append(markers, len(points.Ended()))
	}
	assert.Equal(t, []int64{-20, -20, -20, -50, -50}, starts)
	assert.Equal(t, []int{0, 1, 0, 1, 0}, markers)
}

func TestACounterThatFallsStartsAnew(t *testing.T) {
	var c series.Counter
	var rises []float64
	for second, value := range []float64{4294967000, 4294967290, 12, 40} { // a 32-bit wrap
		rise, ok := c.Observe(value, time.Unix(int64(10+second), 0), time.Unix(1, 0))
		if ok {
			rises = append(rises, rise)
		}
	}
	assert.Equal(t, []float64{290, 28}, rises)
	assert.Equal(t, time.Unix(11, 0), c.Start)
}
