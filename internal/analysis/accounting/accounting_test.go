package accounting

import (
	"fmt"
	"slices"
	"testing"
	"time"
	_ "time/tzdata"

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
		"it begins":                  {gap: inside, after: idleFor(20, 1), uptime: opt.Some(900)},
		"it may have begun earlier":  {gap: inside, after: idleFor(20, 1), missing: 280},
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

func by(t *testing.T, keys string) Grouping {
	t.Helper()
	g, err := ParseGrouping(keys)
	require.NoError(t, err)
	return g
}

// cover gives a host of one GPU data for some hours.
func cover(l *Ledger, host, model string, hours time.Duration) {
	place := Place{Host: host}
	l.Covered[host], l.Known[place], l.Present[place], l.Named[host] = hours*time.Hour, hours*time.Hour, l.Period.Length(), true
	l.Boards[host], l.Offered[host] = map[string]string{"0": BoardOf(model)}, map[string]bool{model: true}
}

func TestUsageMarksWhatIsInDoubt(t *testing.T) {
	l := NewLedger(span(0, 600))
	cover(l, "a", "H100", 10)
	cover(l, "b", "H100", 10)
	for user, tally := range map[string]Tally{
		"sure":     {Amounts: Amounts{classify.Idle: 3600, classify.Mixed: 10800, ExclusiveEnergy: 7.2e6}, Missing: 100},
		"partial":  {Amounts: Amounts{classify.Unknown: 7200}, Missing: 100},
		"leftover": {Amounts: Amounts{classify.Mixed: 1e-7}},
	} {
		*l.Of(Holding{Holder: gpu.Holder{User: user}, Host: "a"}) = tally
	}
	l.Of(Holding{Holder: gpu.Holder{User: "shared"}, Host: "b"}).Amounts = Amounts{classify.Mixed: 3600, EstimatedEnergy: 3.6e6}
	rows, total := l.Usage(by(t, "user"), OnePrice(2))
	require.Len(t, rows, 3)
	assert.Equal(t, Bill{GPUHours: 4, IdleHours: opt.Some(1), UnknownHours: opt.Some(0), KWh: opt.Some(2), Cost: opt.Some(8)}, rows[0].Bill)
	assert.Equal(t, []string{KeyGPUHours, KeyIdleHours, KeyUnknownHours, KeyCost}, rows[1].Partial)
	assert.Contains(t, rows[1].Absent, KeyKWh)
	assert.Equal(t, []string{KeyKWh}, rows[2].Estimated)
	assert.InDelta(t, 7, total.GPUHours, 1e-6)
	assert.Equal(t, []string{KeyKWh}, total.Partial, "one row has no energy")

	cover(l, "b", "H100", 5)
	assert.Equal(t, opt.Some(0.25), l.NoData())
	rows, total = l.Usage(by(t, "user"), Prices{})
	assert.Empty(t, rows[0].Partial, "its own host has no gap")
	assert.Contains(t, rows[2].Partial, KeyGPUHours, "whole jobs may be missing")
	assert.Contains(t, total.Partial, KeyGPUHours)

	cover(l, "b", "H100", 10)
	l.Warnings = []string{"A store is down."}
	rows, _ = l.Usage(by(t, "user"), Prices{})
	assert.Contains(t, rows[0].Partial, KeyGPUHours)
	assert.Equal(t, "A store is down.", l.Notes()[0].Text)
}

func TestAModelsRowIsMarkedByAHostOnWhichNobodyWasSeen(t *testing.T) {
	l := NewLedger(span(0, 600))
	for host, model := range map[string]string{"a": "H100", "b": "A100"} {
		cover(l, host, model, 10)
		l.Of(Holding{Host: host, Model: model}).Amounts = Amounts{classify.Mixed: 3600}
	}
	cover(l, "dark", "H100", 0)
	rows, _ := l.Usage(by(t, "model"), Prices{})
	require.Len(t, rows, 2)
	for _, r := range rows {
		assert.Equal(t, r.Keys[0] == "H100", slices.Contains(r.Partial, KeyGPUHours), r.Keys[0])
	}
}

func TestPrices(t *testing.T) {
	prices, err := ParsePrices("a10=1, H200 NVL=4,H200=3")
	require.NoError(t, err)
	for model, want := range map[string]opt.Float{
		"NVIDIA A10": opt.Some(1), "NVIDIA A100-SXM4-80GB": {}, "NVIDIA H200 MIG 1g.18gb": opt.Some(3), "NVIDIA GH200": {},
		"nvidia_h200_nvl": opt.Some(4), "": {},
	} {
		assert.Equal(t, want, prices.Of(model), model)
	}
	for _, bad := range []string{"", "2,5", "H100=2,5", "H100", "=2", "H100=-1", "NaN", "H100=1,h100=2"} {
		_, err := ParsePrices(bad)
		assert.Error(t, err, bad)
	}
}

func TestDaysFollowTheClocksOfTheirZone(t *testing.T) {
	zone, err := time.LoadLocation("America/Santiago") // It skips the midnight of September 6, 2026.
	require.NoError(t, err)
	var got []string
	period := Span{From: time.Date(2026, 9, 5, 12, 0, 0, 0, zone), To: time.Date(2026, 9, 7, 6, 0, 0, 0, zone)}
	for _, part := range by(t, "month,day").Parts(period, zone) {
		got = append(got, part.Name+" "+part.Length().String())
	}
	assert.Equal(t, []string{"2026-09-05 12h0m0s", "2026-09-06 23h0m0s", "2026-09-07 6h0m0s"}, got)
}

func TestRebill(t *testing.T) {
	const slice = "NVIDIA A100 MIG 1g.5gb"
	ledger := func() *Ledger {
		l := NewLedger(span(0, 600))
		cover(l, "a.example.org", "NVIDIA H100", 10)
		cover(l, "mig", slice, 10)
		cover(l, "k8s", "NVIDIA H100", 10)
		see := func(h gpu.Holder, host string, idle, busy float64) {
			l.Of(Holding{Holder: h, Host: host, Model: "NVIDIA H100"}).Amounts = Amounts{classify.Idle: idle * 3600, classify.Mixed: busy * 3600}
		}
		see(gpu.Holder{Job: "1", User: "suspended"}, "a.example.org", 3, 1)
		see(gpu.Holder{Job: "2", User: "late"}, "a.example.org", 0, 1)
		see(gpu.Holder{Job: "8", User: "ended before"}, "a.example.org", 0.01, 0)
		see(gpu.Holder{Job: "9", User: "private"}, "a.example.org", 0, 5)
		see(gpu.Holder{User: "outside"}, "a.example.org", 0, 1)
		see(gpu.Holder{Job: "1", User: "elsewhere"}, "k8s", 0, 6)
		return l
	}
	run := func(job, user, node, model string, gpus, hours float64) gpu.Run {
		return gpu.Run{
			Holder: gpu.Holder{Job: job, User: user}, Nodes: []string{node}, GPUs: map[string]float64{model: gpus}, Seconds: hours * 3600,
			Eligible: at(0), Start: at(10),
		}
	}
	l := ledger()
	require.NoError(t, l.Rebill(&Schedule{Earlier: []gpu.Run{run("8", "ended before", "a", "", 1, 1)}, Runs: map[string][]gpu.Run{"": {
		run("1", "suspended", "a", "tesla", 1, 2), run("2", "late", "a", "", 2, 1), run("3", "sliced", "mig", "", 7, 1),
		run("4", "no collector", "b", "a100_3g.20gb", 1, 7),
	}}}, false))
	l.DropOutside()
	rows, total := l.Usage(by(t, "user"), Prices{})
	got := map[string]string{}
	for _, r := range rows {
		got[r.Keys[0]] = fmt.Sprintf("%.3g held, %.3g unmeasured, %v idle %v", r.GPUHours, r.UnmeasuredHours, r.IdleHours, r.Of(KeyGPUHours))
	}
	assert.Equal(t, map[string]string{
		"suspended": "2 held, 0 unmeasured, {1 true} idle []", "late": "2 held, 1 unmeasured, {0 true} idle []",
		"sliced": "1 held, 1 unmeasured, {0 false} idle []", "no collector": "3 held, 3 unmeasured, {0 false} idle []",
		"private": "5 held, 0 unmeasured, {0 true} idle [estimated]", "elsewhere": "6 held, 0 unmeasured, {0 true} idle []",
	}, got)
	assert.Contains(t, total.Partial, KeyIdleHours)
	assert.Contains(t, fmt.Sprint(l.Notes()), "b (3.00 against 0.00), a.example.org (4.00 against 5.01), mig")
	assert.Contains(t, fmt.Sprint(l.Notes()), "1.00 GPU-hours of outside outside any job")

	assert.ErrorContains(t, ledger().Rebill(&Schedule{Runs: map[string][]gpu.Run{"": {run("1", "x", "z", "", 1, 1)}}}, false),
		"not these hosts")
	assert.ErrorContains(t, ledger().Rebill(&Schedule{Machines: map[string]string{"node1": "a"}}, false), "AccountingStorageTRES")
}

func TestEnergyAfterAJobsEndIsNotBilled(t *testing.T) {
	// Each ran for an hour, and the collector counted an hour more at 60 W.
	for watts, use := range map[float64]Amounts{60: {classify.Idle: 7200}, 500: {classify.Idle: 3600, classify.Mixed: 3600}} {
		l, job := NewLedger(span(0, 600)), gpu.Holder{Job: "1", User: "ada"}
		cover(l, "a", "H100", 10)
		use[ExclusiveEnergy] = (watts + 60) * 3600
		l.Of(Holding{Holder: job, Host: "a", Model: "H100"}).Amounts = use
		run := gpu.Run{Holder: job, Nodes: []string{"a"}, GPUs: map[string]float64{"": 1}, Seconds: 3600}
		require.NoError(t, l.Rebill(&Schedule{Runs: map[string][]gpu.Run{"": {run}}}, true))
		_, total := l.Usage(by(t, "user"), Prices{})
		assert.InEpsilon(t, watts/1000, total.KWh.Value, 0.03)
		assert.Equal(t, []string{KeyKWh}, total.Estimated)
	}
}

func TestTheWaitInTheQueueCountsEachRunOnce(t *testing.T) {
	l := NewLedger(span(0, 600))
	cover(l, "a", "NVIDIA H100", 10)
	cover(l, "b", "NVIDIA H100", 10)
	run := func(job string, eligible time.Time, nodes ...string) gpu.Run {
		return gpu.Run{
			Holder: gpu.Holder{Job: job}, Nodes: nodes, GPUs: map[string]float64{"": 2}, Seconds: 60, Eligible: eligible, Start: at(100),
		}
	}
	require.NoError(t, l.Rebill(&Schedule{Runs: map[string][]gpu.Run{"": {
		run("1", at(99), "a"), run("2", at(90), "b"), run("3", at(0), "a", "b"), run("began before", time.Time{}, "a"),
	}}}, true))
	rows, _ := l.Usage(by(t, "model"), Prices{})
	require.Len(t, rows, 1)
	assert.Equal(t, opt.Some(600), rows[0].Waits[0], "the median")
	assert.Equal(t, opt.Some(6000), rows[0].Waits[2], "the longest")
}

func TestAdviceForTheNextJob(t *testing.T) {
	run := gpu.Run{
		State: "COMPLETED", Start: at(0), End: at(60), Seconds: 3600, Nodes: []string{"a", "b"}, TimeLimit: opt.Some(86400),
		CPUs: opt.Some(64), CPUSeconds: opt.Some(8 * 3600), Memory: opt.Some(512 << 30), PeakMemory: opt.Some(16 << 30),
	}
	advice := func(starved bool) []string { return new(RequestOf([]gpu.Run{run})).Advice(starved) }
	assert.Equal(t, []string{"6 CPUs a node", "--mem=10G", "--time=1:15:00"}, advice(false))
	assert.Equal(t, []string{"--mem=10G", "--time=1:15:00"}, advice(true))
	run.State = "FAILED"
	assert.Empty(t, advice(false))
	run.State, run.CPUs, run.Memory, run.TimeLimit = "TIMEOUT", opt.Some(12), opt.Some(20<<30), opt.Some(3600)
	assert.Equal(t, []string{"a longer --time, or checkpoints to go on from"}, advice(false))

	smaller := func(model string, peak, use float64) []string {
		return SmallerGPU(model, opt.Some(peak*(1<<30)), opt.Some(80<<30), opt.Some(use))
	}
	assert.Equal(t, []string{"a 1g MIG slice or a smaller GPU with 5 GiB"}, smaller("NVIDIA H100", 4, 0.1))
	assert.Equal(t, []string{"a 3g MIG slice or a smaller GPU with 5 GiB"}, smaller("NVIDIA H100", 4, 0.3))
	assert.Equal(t, []string{"a smaller GPU with 5 GiB"}, smaller("NVIDIA L40S", 4, 0.1))
	assert.Empty(t, smaller("NVIDIA H100", 4, 0.7))
	assert.Empty(t, smaller("NVIDIA H100", 60, 0.1))
}
