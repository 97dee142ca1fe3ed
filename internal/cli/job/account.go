package job

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/store/jobsearch"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// account is a subject's part of the ledger that `usage` and `jobs` read.
type account struct {
	*jobsearch.Subject
	ledger *accounting.Ledger
	state  report.JobState
	// cpuSeconds are those of the job's processes.
	cpuSeconds opt.Float
}

func readAccount(ctx context.Context, s *jobsearch.Subject, q *Query, record *scheduled, now time.Time) (a *account, err error) {
	// The period goes on until a host that fell silent with the job's last sample shows a gap.
	period := accounting.Span{From: s.Start.Add(-s.Interval), To: s.End.Add(accounting.Silence + 2*accounting.GapResolution)}
	period = period.Within(accounting.Span{From: q.From, To: q.To})
	period = accounting.Span{From: period.From.Truncate(time.Second), To: period.To.Truncate(time.Second)}
	a = &account{Subject: s}
	a.ledger, err = s.Ledger(ctx, period, q.From)
	if err != nil {
		return nil, err
	}
	a.state, err = a.findState(ctx, q, now)
	if err != nil {
		return nil, err
	}
	if record != nil && record.requeued() {
		a.ledger, err = record.readAllRuns(ctx, s, q)
	}
	if err != nil {
		return nil, err
	}
	if record != nil {
		record.rebill(a.ledger, q)
	}
	a.cpuSeconds, err = s.CPUSeconds(ctx, period)
	return a, err
}

// hostsWhere returns the hosts of some of the tallies.
func (a *account) hostsWhere(holds func(*accounting.Tally) bool) []string {
	names := map[string]bool{}
	for h, t := range a.ledger.Tallies {
		if holds(t) {
			names[h.Host] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// silentHosts are those that fell silent while the job held their GPUs, and stayed so to its end.
func (a *account) silentHosts() []string {
	return a.hostsWhere(func(t *accounting.Tally) bool { return t.Unseen })
}

func (a *account) total(prices accounting.Prices) (bill accounting.Bill, counted bool) {
	bill, counted = a.ledger.Bills(func(gpu.Holder) string { return jobsearch.SubjectID }, prices)[jobsearch.SubjectID]
	return bill, counted
}

// price returns the mean price of the job's GPUs, or 0.
func (a *account) price(prices accounting.Prices) float64 {
	total, _ := a.total(prices)
	return total.Cost.Over(opt.Some(total.GPUHours)).Or(prices.Of("")).Value
}

const secondsPerHour, joulesPerKWh = 3600, 3.6e6

// putBill gives a row a bill's values and marks. With partial, all are marked so.
func putBill(row *report.Labelled, b accounting.Bill, counted, partial bool, prices accounting.Prices) {
	const uncounted, noticeable = "the server has no counter of that for the allocation", 0.01
	put := func(key string, v opt.Float) {
		trust := timerange.Coverage{Share: 1, Partial: partial || slices.Contains(b.Partial, key)}
		row.Put(key, timerange.Measure{Float: v, Coverage: trust}, cmp.Or(b.Absent[key], uncounted))
	}
	put(accounting.KeyGPUHours, opt.Float{Value: b.GPUHours, OK: counted || b.GPUHours > 0})
	put(accounting.KeyIdleHours, b.IdleHours)
	if b.UnknownHours.Value > noticeable*b.GPUHours {
		put(accounting.KeyUnknownHours, b.UnknownHours)
	}
	if b.UnmeasuredHours > noticeable*b.GPUHours {
		put(accounting.KeyUnmeasuredHours, opt.Some(b.UnmeasuredHours))
	}
	put(accounting.KeyKWh, b.KWh)
	if prices.Given() {
		put(accounting.KeyCost, b.Cost)
	}
	row.MarkEstimated(b.Estimated...)
}

// fillIn gives a report its totals and its members. partial says that an answer of the server was.
func (a *account) fillIn(r *report.Report, partial bool, prices accounting.Prices) {
	row := &r.Allocation.Labelled
	// The ledger ends soon after the job's last sample, so it cannot tell how much more is missing.
	partial = partial || a.state == report.StateUnknown || (a.state == report.StateEnded && len(a.silentHosts()) > 0)
	partial = partial && a.ledger.Source != accounting.FromSlurm
	total, counted := a.total(prices)
	// A job without a scheduler may have no allocation.
	borrow := func(from string, scale float64, keys ...string) opt.Float {
		total.Estimated = append(total.Estimated, keys...)
		if slices.Contains(r.Partial, from) {
			total.Partial = append(total.Partial, keys...)
		}
		return r.Cost.Get(from).Times(scale)
	}
	if len(a.Members) == 1 && !counted {
		hours := borrow("gpu_seconds", 1.0/secondsPerHour, accounting.KeyGPUHours, accounting.KeyCost)
		total.GPUHours, total.Cost = hours.Value, hours.Times(a.price(prices))
		total.Cost.OK = total.Cost.OK && prices.Of("").OK
	}
	if len(a.Members) == 1 && !total.KWh.OK {
		total.KWh = borrow("joules", 1/joulesPerKWh, accounting.KeyKWh)
	}
	putBill(row, total, counted, partial, prices)
	if r.Allocation.Kind != report.KindArray && a.cpuSeconds.OK {
		cores := timerange.Exact(a.cpuSeconds.Value / a.End.Sub(a.Start).Seconds())
		cores.Share, cores.Partial = r.Coverage.Get("seconds").Or(opt.Some(1)).Value, slices.Contains(r.Partial, "seconds")
		row.Put(report.KeyCPUCores, cores, "")
		row.MarkEstimated(report.KeyCPUCores)
	}
	if !r.Allocation.Kind.IsGroup() {
		return
	}
	bills := a.ledger.Bills(jobsearch.MemberOf, prices)
	for _, m := range a.Members {
		member := report.Labelled{Name: text.Clean(m.Name())}
		member.Put("gpus", timerange.Exact(float64(len(m.GPUs()))), "")
		bill, counted := bills[m.Member()]
		putBill(&member, bill, counted, partial, prices)
		r.Members = append(r.Members, member)
	}
	slices.SortStableFunc(r.Members, func(x, y report.Labelled) int {
		return cmp.Or(cmp.Compare(y.Figures.Get("idle_gpu_hours").Value, x.Figures.Get("idle_gpu_hours").Value), cmp.Compare(x.Name, y.Name))
	})
}

// counted returns when a job held its GPUs by the collectors' counters, which go on through a gap over its start.
func (a *account) counted() accounting.Span {
	total, _ := a.total(accounting.Prices{})
	length := time.Duration(total.GPUHours / float64(len(a.GPUs)) * float64(time.Hour))
	return accounting.Span{From: a.End.Add(-length), To: a.End}
}

// beyondSamples widens the time of a subject's samples to that of a ledger. It is zero if that adds no more than sampling explains.
func beyondSamples(s *jobsearch.Subject, life accounting.Span) (held timerange.Window) {
	seen := timerange.Window{From: timerange.Seconds(s.Start), To: timerange.Seconds(s.End)}
	whole := seen.Hull(timerange.Window{From: timerange.Seconds(life.From), To: timerange.Seconds(life.To)})
	if whole.Length() > 1.01*(seen.Length()+(3*s.Interval+time.Minute).Seconds()) {
		return whole
	}
	return held
}
