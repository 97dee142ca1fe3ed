// Package jobsearch finds a job on a server by its id, tells apart the jobs that have had that id, and asks about one of them.
package jobsearch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// Query says which job is meant.
type Query struct {
	// ID is a scheduler's id, an array's, ARRAY_TASK, [NAMESPACE/]NAME of a pod or a workload,
	// the beginning of pods' names and a star, or the beginning of a pod's UID.
	ID string
	// From and To bound the search. From is zero for lookBack, and To is not.
	From, To time.Time
	// User and Host choose among the jobs that have had the id. Host may be CLUSTER/HOST.
	User, Host string
}

// lookBack is longer than most servers keep their data.
const lookBack = 400 * 24 * time.Hour

// ErrUnknown says that the server has no such job.
var ErrUnknown = errors.New("has no job, array, pod or workload")

// ErrTooShort says that the server has a job, and too little of it.
var ErrTooShort = errors.New("has fewer than two samples of that job")

// reading is one way to read an id.
type reading struct {
	kind     report.JobKind
	matchers []string
}

// readings returns the ways to read an id. Where several fit a series, the first holds.
func readings(id string) []reading {
	var all []reading
	add := func(kind report.JobKind, matchers ...string) { all = append(all, reading{kind, matchers}) }
	namespace, name, hasNamespace := strings.Cut(id, "/")
	var inNamespace string
	if hasNamespace {
		inNamespace = promquery.Equal(namespaceLabel, namespace)
	} else {
		name = id
		add(report.KindArray, promquery.Equal(arrayLabel, id))
		add(report.KindJob, promquery.Equal(jobLabel, id))
	}
	if array, task, _ := strings.Cut(id, "_"); array != "" && task != "" {
		add(report.KindJob, promquery.Equal(arrayLabel, array), promquery.Equal(taskLabel, task))
	}
	if beginning, isPattern := strings.CutSuffix(name, "*"); isPattern {
		add(report.KindWorkload, inNamespace, promquery.Prefix(podLabel, beginning), podLabel+`!=""`)
	}
	add(report.KindPod, inNamespace, promquery.Equal(podLabel, name))
	add(report.KindWorkload, inNamespace, promquery.Equal(workloadLabel, name))
	// A job's number must not be taken for the beginning of a UID.
	if len(id) >= 8 && strings.Trim(id, "0123456789") != "" {
		add(report.KindPod, promquery.Prefix(uidLabel, id))
	}
	return all
}

func (q *Query) check() error {
	_, name, hasNamespace := strings.Cut(q.ID, "/")
	if strings.Trim(q.ID, " *") == "" || (hasNamespace && strings.Trim(name, " *") == "") || len(q.ID) > 2*text.MaxLabel ||
		!utf8.ValidString(q.ID) {
		return errors.New("that is no id; give one such as 4242, 600_12, a pod's name or NAMESPACE/WORKLOAD")
	}
	if q.To.Sub(q.From) < time.Second {
		return errors.New("the time range is empty, or lies in the future; check --from and --to")
	}
	return nil
}

// sighting is a GPU's allocation to a job, on a grid.
type sighting struct {
	promquery.Row
	reading  *reading
	presence *schema.Metric
}

// finder searches for a job on finer and finer grids.
type finder struct {
	*Query
	client *promquery.Client
	// presence is the metric that shows the job: its allocations, or its processes where it has none.
	presence *schema.Metric
	readings []reading
}

const (
	searchSteps = 500
	// FinestStep is the shortest step whose last value VictoriaMetrics does not replace with the one before.
	FinestStep = time.Minute
)

// Find returns the latest use of an id, and the others, the latest first. Its error wraps ErrUnknown if there is none.
func Find(ctx context.Context, client *promquery.Client, q Query) (latest *Use, others []*Use, err error) {
	err = q.check()
	if err != nil {
		return nil, nil, err
	}
	f := &finder{Query: &q, client: client, readings: readings(q.ID)}
	from, to := f.From, f.To
	if from.IsZero() {
		from = to.Add(-lookBack)
	}
	var uses []*Use
	for _, f.presence = range []*schema.Metric{schema.GPUAllocation, schema.ProcessGPUMemoryUsage} {
		uses, err = f.scan(ctx, from, to)
		if err != nil || len(uses) > 0 {
			break
		}
	}
	for err == nil && len(uses) > 0 {
		// All uses are looked at more closely first, so that they can be told apart by their times.
		start, end := slices.MinFunc(uses, func(a, b *Use) int { return a.first - b.first }).From(), uses[0].To()
		if end.Sub(start) > to.Sub(from)/3 {
			start = startOfLatest(uses)
		}
		if end.Sub(start) > to.Sub(from)/3 || uses[0].grid.Step <= FinestStep {
			return uses[0], slices.Concat(uses[1:], others), nil
		}
		others = slices.Concat(slices.DeleteFunc(uses[1:], func(u *Use) bool { return u.To().After(start) }), others)
		from, to = from.Add(max(start.Sub(from), 0)), end
		uses, err = f.scan(ctx, from, to)
	}
	return nil, nil, cmp.Or(err, f.unknown())
}

// startOfLatest returns a time before the latest use and those that ran beside it. It leaves a step for the end of
// one that came just before, which could not be told from the latest if only its last moments were seen.
func startOfLatest(uses []*Use) time.Time {
	latest := uses[0].stretch
	first := latest.first
	for _, u := range uses {
		if u.last == latest.last || u.shares(latest) >= 2 {
			first = min(first, u.first)
		}
	}
	return uses[0].grid.Edge(first - 2)
}

func (f *finder) unknown() error {
	when := "in the last 400 days"
	if !f.From.IsZero() {
		when = "in that time"
	}
	if f.User+f.Host != "" {
		when += " with that --user and --host"
	}
	id, _ := text.Label(f.ID)
	return fmt.Errorf("%s %w %q %s; check the id with `gpuproc jobs`. A job is missing if it had no GPU, "+
		"if it ended between two scrapes, or if it is older than what the server keeps", f.client.Name(), ErrUnknown, id, when)
}

// scan returns the uses of the id in a time range, the latest first.
func (f *finder) scan(ctx context.Context, from, to time.Time) ([]*Use, error) {
	g := promquery.NewGrid(from, to, searchSteps, min(FinestStep, to.Sub(from)))
	labels := slices.Concat([]string{idLabel}, holderLabels, holderDetails)
	var sightings []sighting
	var requests []promquery.Request
	seen := map[model.Fingerprint]bool{}
	for i := range f.readings {
		requests = append(requests, promquery.Request{
			Expression: func(string) string {
				return promquery.By("max", labels, g.Over("max_over_time", selector(f.presence, f.readings[i].matchers...))) + " > 0"
			},
			Take: func(r promquery.Row) {
				if key := r.Labels.Fingerprint(); !seen[key] {
					seen[key], sightings = true, append(sightings, sighting{r, &f.readings[i], f.presence})
				}
			},
		})
	}
	err := g.Read(ctx, f.client, promquery.Hosts{}, requests...)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(sightings, func(s sighting) bool { return promquery.Host(s.Labels) == "" }) {
		return nil, fmt.Errorf("%s has that job, but cannot tell its hosts apart. %s", f.client.Name(), report.NoHostNames)
	}

	reported := map[string][]float64{}
	if paused := pausedHosts(sightings); len(paused.Names) > 0 {
		err := g.Read(ctx, f.client, paused, promquery.Request{
			Expression: func(hosts string) string {
				return promquery.By("group", nil, g.Over("last_over_time", signOfLife(hosts)))
			},
			Take: func(r promquery.Row) { reported[promquery.Host(r.Labels)] = r.Values },
		})
		if err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(usesOf(g, sightings, reported), func(u *Use) bool {
		return (f.User != "" && u.get(ownerLabel) != f.User) || (f.Host != "" && !u.ranOn(f.Host))
	}), nil
}

func signOfLife(hosts string) string { return promquery.Selector("", promquery.Heartbeat, hosts) }
