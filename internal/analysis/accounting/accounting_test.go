package accounting

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func at(minutes float64) time.Time {
	return time.Unix(1e9, 0).Add(time.Duration(minutes * float64(time.Minute)))
}

func span(from, to float64) Span { return Span{From: at(from), To: at(to)} }

// samples takes minutes and values in turn.
func samples(pairs ...float64) (list []Sample) {
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, Sample{At: at(pairs[i]), Value: pairs[i+1]})
	}
	return list
}

func TestRecount(t *testing.T) {
	for name, c := range map[string]struct {
		series [][]Sample
		want   float64
	}{
		"a new counter counts from 0":  {[][]Sample{samples(1, 40, 2, 100)}, 100},
		"an old one from its baseline": {[][]Sample{samples(-2, 500, -1, 560, 1, 680)}, 120},
		"two resets":                   {[][]Sample{samples(0, 500, 1, 560, 2, 10, 3, 70, 4, 5)}, 60 + 70 + 5},
		"a reset before the period":    {[][]Sample{samples(-3, 500, -1, 10, 1, 130)}, 120},
		"a server's rounding":          {[][]Sample{samples(1, 480, 2, 479.99999999999994, 3, 480)}, 480},
		"the same, and new labels":     {[][]Sample{samples(1, 480), samples(2, 479.99999999999994)}, 480},
		"new labels":                   {[][]Sample{samples(2, 620, 3, 680), samples(0, 500, 1, 560)}, 180},
		"new labels and a restart":     {[][]Sample{samples(0, 500, 1, 560), samples(2, 10, 3, 70)}, 130},
		"two servers and a restart":    {[][]Sample{samples(0, 500, 1, 560, 3, 10, 4, 70), samples(0.5, 530, 1.5, 590, 3.5, 40)}, 160},
	} {
		assert.Equal(t, c.want, Recount(at(0), c.series...), name)
	}
}

func TestGapsReachIntoThePeriod(t *testing.T) {
	period := span(0, 100)
	assert.Empty(t, Gaps([]Span{span(-50, -20), span(-1, 40), span(45, 101), span(200, 300)}, period))
	assert.Equal(t, []Span{{To: at(10)}, span(40, 60), {From: at(90)}}, Gaps([]Span{span(60, 90), span(10, 40), span(20, 30)}, period))
	assert.Equal(t, []Span{span(-20, 200)}, Gaps([]Span{span(-50, -20), span(200, 300)}, period))
}

func idleFor(minutes, share float64) Reading {
	return Reading{Amounts: Amounts{classify.Idle: minutes * 60}, Share: share}
}

func TestSettle(t *testing.T) {
	inside := Gap{Span: span(100, 400), Bridged: true}
	for name, c := range map[string]struct {
		gap           Gap
		before, after Reading
		// These are minutes.
		uptime                           opt.Float
		correction, apportioned, missing float64
	}{
		"it runs through":            {gap: inside, before: idleFor(50, 1), after: idleFor(350, 1)},
		"it begins":                  {gap: inside, after: idleFor(20, 1)},
		"it begins after a restart":  {gap: inside, after: idleFor(20, 1), uptime: opt.Some(100)},
		"it begins before a restart": {gap: inside, after: idleFor(100, 1), uptime: opt.Some(100), missing: 200},
		"it ends":                    {gap: inside, before: idleFor(50, 0.5), missing: 150},
		"it had ended":               {gap: inside, before: idleFor(50, 0)},
		"a restart that shows":       {gap: inside, before: idleFor(900, 1), after: idleFor(280, 1), missing: 20},
		"a restart that does not":    {gap: inside, before: idleFor(50, 1), after: idleFor(280, 1), correction: 50, missing: 20},
		"its share has fallen":       {gap: inside, before: idleFor(50, 1), after: idleFor(280, 0.5)},
		"across the start": {
			gap: Gap{Span: span(-100, 60)}, before: idleFor(50, 1), after: idleFor(210, 1), correction: -150, apportioned: 60,
		},
		"before any data": {gap: Gap{Span: Span{To: at(60)}}, after: idleFor(5000, 0.5), correction: -4970, apportioned: 30},
		"across the end": {
			gap: Gap{Span: span(900, 1200), Bridged: true}, before: idleFor(50, 1), after: idleFor(350, 1), correction: 100, apportioned: 100,
		},
	} {
		got := c.gap.Settle(span(0, 1000), c.before, c.after, c.uptime.Times(60))
		assert.InDeltaSlice(t, []float64{c.correction, c.apportioned, c.missing},
			[]float64{got.Seconds() / 60, got.Apportioned / 60, got.Missing / 60}, 1e-9, name)
	}
}

func TestUsageMarksWhatIsInDoubt(t *testing.T) {
	l := NewLedger(span(0, 600))
	l.Covered["a"], l.Covered["b"] = 10*time.Hour, 10*time.Hour
	for user, tally := range map[string]Tally{
		"sure":     {Amounts: Amounts{classify.Idle: 3600, classify.Mixed: 10800, ExclusiveEnergy: 7.2e6}, Missing: 100},
		"partial":  {Amounts: Amounts{classify.Unknown: 7200}, Missing: 100},
		"shared":   {Amounts: Amounts{classify.Mixed: 3600, EstimatedEnergy: 3.6e6}},
		"leftover": {Amounts: Amounts{classify.Mixed: 1e-7}},
	} {
		*l.Of(Holding{Holder: gpu.Holder{User: user}}) = tally
	}
	rows, total := l.Usage(Groupings[0], opt.Some(2))
	require.Len(t, rows, 3)
	assert.Equal(t, Row{Key: "sure", Bill: Bill{GPUHours: 4, IdleHours: 1, KWh: opt.Some(2), Cost: opt.Some(8)}}, rows[0])
	assert.Equal(t, []string{KeyGPUHours, KeyIdleHours, KeyUnknownHours, KeyCost}, rows[1].Partial)
	assert.Contains(t, rows[1].Absent, KeyKWh)
	assert.Equal(t, []string{KeyKWh}, rows[2].Estimated)
	assert.Equal(t, 7.0, total.GPUHours)
	assert.Equal(t, []string{KeyKWh}, total.Partial, "one row has no energy")

	l.Covered["b"] = 5 * time.Hour
	assert.Equal(t, opt.Some(0.25), l.NoData())
	rows, _ = l.Usage(Groupings[0], opt.Float{})
	assert.Contains(t, rows[0].Partial, KeyGPUHours, "whole jobs may be missing")

	l.Covered["b"] = 10 * time.Hour
	l.Warnings = []string{"A store is down."}
	rows, _ = l.Usage(Groupings[0], opt.Float{})
	assert.Contains(t, rows[0].Partial, KeyGPUHours)
	assert.Equal(t, "A store is down.", l.Notes()[0].Text)
}
