package job

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/analysis/timerange"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/promquery"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// tally is what the collectors have counted for a holder.
type tally struct {
	seconds, idle, unknown, joules opt.Float
	// estimatedJoules are those of shared GPUs.
	estimatedJoules float64
}

// account reads the allocations' counters, which also count what a server has missed in a gap. Unlike `usage`, which
// must cut jobs at the ends of a period, it needs the same few queries however many gaps and restarts there were.
type account struct {
	*subject
	grid
	all      tally
	byMember map[string]*tally
	// cpuSeconds are those of the job's processes.
	cpuSeconds opt.Float
}

var attributionLabel = feed.LabelOf(schema.AttrGPUAttribution)

// readAccount reads up to a time, if the counters' last values come after the subject's end.
func readAccount(ctx context.Context, s *subject, until time.Time) (*account, error) {
	const steps, lingering = 48, 2 * time.Minute
	from, to := s.start.Add(-s.interval), s.end.Add(min(lingering, until.Sub(s.end)))
	if s.beganBefore {
		from = s.start
	}
	a := &account{subject: s, grid: newGrid(from, to, steps, min(max(3*s.interval, finestSearch), to.Sub(from)))}
	a.byMember = map[string]*tally{}
	var requests []request
	for _, m := range []*schema.Metric{schema.GPUAllocationTime, schema.GPUAllocationEnergy} {
		of := func(function, hosts string) string {
			labels := with(holderLabels, idLabel, classLabel, attributionLabel, nameLabel, ownerLabel)
			return by("max", labels, a.over(function, selector(m, hosts, s.allocations)))
		}
		// peaks has a value for the steps in which a counter started over.
		peaks := map[model.Fingerprint][]float64{}
		key := func(r row) model.Fingerprint {
			delete(r.labels, requestLabel)
			return r.labels.Fingerprint()
		}
		requests = append(requests, request{
			wants: s.owns, take: func(r row) { peaks[key(r)] = r.values },
			expression: func(hosts string) string { return of("max_over_time", hosts) + " > " + of("last_over_time", hosts) },
		}, request{
			series: 2 * len(s.gpus), wants: s.owns, take: func(r row) { a.add(m, r, a.rise(r.values, peaks[key(r)])) },
			expression: func(hosts string) string { return of("last_over_time", hosts) + " > 0" },
		})
	}
	return a, a.read(ctx, s.client, s.hosts, append(requests, a.cpuRequest())...)
}

// rise returns what a counter has counted, given its last value in each step, and its highest where that is more.
func (a *account) rise(last, peaks []float64) (total float64) {
	var before float64
	if a.beganBefore && last[0] > 0 {
		before = last[0]
	}
	for step := 1; step < len(last); step++ {
		if peaks != nil && peaks[step] > 0 {
			total, before = total+max(peaks[step]-before, 0), 0
		}
		if math.IsNaN(last[step]) {
			continue
		}
		if last[step] < before {
			before = 0
		}
		total, before = total+last[step]-before, last[step]
	}
	return total
}

func (a *account) add(m *schema.Metric, r row, amount float64) {
	key := memberKey(r)
	a.byMember[key] = cmp.Or(a.byMember[key], &tally{})
	for _, t := range []*tally{&a.all, a.byMember[key]} {
		if m == schema.GPUAllocationEnergy {
			t.joules = t.joules.Sum(opt.Some(amount))
			if r.get(attributionLabel) != "exclusive" {
				t.estimatedJoules += amount
			}
			continue
		}
		inClass := func(class classify.Class) opt.Float {
			return opt.Flag(r.get(classLabel) == class.String()).Times(amount)
		}
		t.seconds = t.seconds.Sum(opt.Some(amount))
		t.idle, t.unknown = t.idle.Sum(inClass(classify.Idle)), t.unknown.Sum(inClass(classify.Unknown))
	}
}

func (a *account) cpuRequest() request {
	return request{
		wants: a.owns,
		expression: func(hosts string) string {
			rates := func(m *schema.Metric) string {
				return by("sum", holderLabels, rate(selector(m, hosts, a.holders), a.step))
			}
			return fmt.Sprintf("%s or on (%s) %s", rates(schema.ProcessTreeCPUTime), promquery.HostLabels, rates(schema.ProcessCPUTime))
		},
		take: func(r row) {
			for _, cores := range r.values[1:] {
				a.cpuSeconds = a.cpuSeconds.Sum(opt.Float{Value: cores * a.step.Seconds(), OK: cores >= 0})
			}
		},
	}
}

const secondsPerHour, joulesPerKWh = 3600, 3.6e6

func (t *tally) putInto(row *report.Labelled, trust timerange.Coverage, price float64) {
	const uncounted, noticeable = "the server has no counter of that for the allocation", 0.01
	put := func(key string, v opt.Float) { row.Put(key, timerange.Measure{Float: v, Coverage: trust}, uncounted) }
	hours := t.seconds.Times(1.0 / secondsPerHour)
	put("gpu_hours", hours)
	put("idle_gpu_hours", t.idle.Times(1.0/secondsPerHour))
	if t.unknown.Value > noticeable*t.seconds.Value {
		put("unknown_gpu_hours", t.unknown.Times(1.0/secondsPerHour))
	}
	put("kwh", t.joules.Times(1/joulesPerKWh))
	if t.estimatedJoules > noticeable*t.joules.Value {
		row.MarkEstimated("kwh")
	}
	if price > 0 {
		put("cost", hours.Times(price))
	}
}

// fillIn gives a report its totals and its members.
func (a *account) fillIn(r *report.Report, trust timerange.Coverage, price float64) {
	row := &r.Allocation.Labelled
	// The first release has no counter of an allocation's energy, and a job without a scheduler may have no allocation.
	var borrowed []string
	if len(a.members) == 1 {
		for _, v := range []struct {
			own       *opt.Float
			from, key string
		}{{&a.all.seconds, "gpu_seconds", "gpu_hours"}, {&a.all.joules, "joules", "kwh"}} {
			if !v.own.OK {
				*v.own, borrowed = r.Cost.Get(v.from), append(borrowed, v.key)
				trust.Partial = trust.Partial || slices.Contains(r.Partial, v.from)
			}
		}
	}
	a.all.putInto(row, trust, price)
	row.MarkEstimated(borrowed...)
	if r.Allocation.Kind != report.KindArray && a.cpuSeconds.OK {
		cores := timerange.Exact(a.cpuSeconds.Value / a.end.Sub(a.start).Seconds())
		cores.Share, cores.Partial = r.Coverage.Get("seconds").Or(opt.Some(1)).Value, slices.Contains(r.Partial, "seconds")
		row.Put("cpu_cores", cores, "")
		row.MarkEstimated("cpu_cores")
	}
	if !r.Allocation.Kind.IsGroup() {
		return
	}
	for _, m := range a.members {
		member := report.Labelled{Name: text.Clean(m.name())}
		member.Put("gpus", timerange.Exact(float64(len(newSubject(nil, nil, []*use{m}).gpus))), "")
		cmp.Or(a.byMember[memberKey(m.stays[0].row)], &tally{}).putInto(&member, trust, price)
		r.Members = append(r.Members, member)
	}
	slices.SortStableFunc(r.Members, func(x, y report.Labelled) int {
		return cmp.Or(cmp.Compare(y.Figures.Get("idle_gpu_hours").Value, x.Figures.Get("idle_gpu_hours").Value), cmp.Compare(x.Name, y.Name))
	})
}

// exceedsItsSamples reports whether more was counted than fits between the first sample and the last.
func (a *account) exceedsItsSamples() bool {
	seen := a.end.Sub(a.start) + 3*a.interval + time.Minute
	return len(a.members) == 1 && a.all.seconds.Value > 1.01*seen.Seconds()*float64(len(a.gpus))
}
