package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/analysis/straggler"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// analysis makes the report of a subject.
type analysis struct {
	*subject
	price float64
	// to is the subject's end, or a little after it.
	to       time.Time
	findings []straggler.Finding
	// warnings are the server's, that an answer was partial.
	warnings []string
	// manyProcesses says that there were too many to be examined.
	manyProcesses bool
}

// metrics are a report's without those of engines, whose requests `report` is for.
var metrics = slices.DeleteFunc(slices.Clone(report.Metrics), func(m *schema.Metric) bool {
	return m.Component != schema.HWPower.Component && m.Component != schema.GPUHealth.Component
})

func (a *analysis) report(ctx context.Context, now time.Time) (r *report.Report, err error) {
	err = a.findStragglers(ctx, now)
	if err != nil {
		return nil, err
	}
	small, err := a.isSmall(ctx)
	if err != nil {
		return nil, err
	}
	var data *timerange.Data
	if small {
		source := &feed.Prometheus{
			Queries: a.client, Metrics: metrics, Selector: feed.Selector{Hosts: a.hosts.names}, Keep: a.keep, From: a.start, To: a.to,
		}
		r, data, err = a.build(ctx, source, report.Options{From: a.start.Add(-a.interval / 2), To: a.to}, 0)
	}
	if err == nil && (!small || data.Dropped) {
		r, data, err = a.fromSteps(ctx)
	}
	if err != nil {
		return nil, err
	}
	r.AddMemory(data, subjectID)
	r.AddHosts()
	r.Findings = a.findings
	a.settleVerdict(r, data)
	return r, nil
}

// isSmall reports whether the hosts' samples can be read one by one, as `report` does.
func (s *subject) isSmall(ctx context.Context) (bool, error) {
	const mostHosts, mostSeries, mostSamples = 8, 6000, 1_000_000
	if len(s.hosts.names) > mostHosts {
		return false, nil
	}
	var names []string
	for _, m := range metrics {
		names = append(names, promquery.NameOf(m))
	}
	all := promquery.Selector("", promquery.OneOf(model.MetricNameLabel, names...), s.hosts.matcher())
	answer, err := s.client.Instant(ctx, fmt.Sprintf("count(last_over_time(%s[%s]))", all, promquery.Duration(5*time.Minute)), s.end)
	if errors.Is(err, promquery.ErrTooLarge) {
		return false, nil
	}
	if err != nil || len(answer) == 0 {
		return true, err
	}
	series := float64(answer[0].Value)
	return series <= mostSeries && series*float64(s.end.Sub(s.start)+4*time.Minute)/float64(s.interval) <= mostSamples, nil
}

// build reads a feed. missing is the share of the samples that its steps lack.
func (a *analysis) build(
	ctx context.Context, source feed.Feed, o report.Options, missing float64,
) (*report.Report, *timerange.Data, error) {
	o.Job, o.Price = subjectID, a.price
	data := o.NewData()
	log := pipeline.Logger(func(w pipeline.Warning) { a.warnings = append(a.warnings, w.Text) })
	err := source.Run(ctx, log, func(batch pmetric.Metrics) error {
		data.Read(batch)
		return nil
	})
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, nil, err
	}
	from := report.Source{Name: source.Name(), Missing: missing}
	a.warnings = append(a.warnings, a.client.TakeWarnings()...)
	if len(a.warnings) > 0 {
		from.Notes = []report.Note{{Kind: report.NotePartialAnswer, Text: a.warnings[0]}}
	}
	r, err := report.Build(data, &o, from)
	return r, data, err
}

// mostInDetail is how many GPUs are read with all that the verdict can use, unless four hosts have more.
const mostInDetail = 32

func (a *analysis) fromSteps(ctx context.Context) (r *report.Report, data *timerange.Data, err error) {
	all := newStepped(a.subject)
	err = all.survey(ctx)
	if err != nil {
		return nil, nil, err
	}
	err = all.read(ctx, a.client, a.hosts, all.totalRequests()...)
	if err != nil {
		return nil, nil, err
	}
	a.manyProcesses = all.manyProcesses
	missing, lackingHosts := all.missing()
	build := func(hosts []string) (*report.Report, *timerange.Data, error) {
		source := all.feed(hosts)
		return a.build(ctx, source, report.Options{From: all.origin, To: a.end, MaxSeries: 2 * len(source.Series)}, missing)
	}

	inDetail := a.hosts.names
	if len(a.gpus) > mostInDetail {
		r, data, err = build(a.hosts.names)
		if err != nil {
			return nil, nil, err
		}
		inDetail = a.tellingHosts(r)
	}
	all.subject = a.on(inDetail)
	requests := all.detailRequests()
	if !all.manyProcesses {
		requests = append(requests, all.processRequests()...)
	}
	err = all.read(ctx, a.client, all.hosts, requests...)
	if err != nil {
		return nil, nil, err
	}
	detailed, detailedData, err := build(inDetail)
	if err != nil {
		return nil, nil, err
	}

	note := fmt.Sprintf("The server added up the samples in steps of %s, so shorter stalls do not show.", unit.Span(all.step))
	if len(inDetail) == len(a.hosts.names) {
		r, data = detailed, detailedData
	} else {
		note += fmt.Sprintf(" All GPUs were compared, and the processes of %s were examined.", listOf(inDetail))
		r.Limit = widen(detailed, r)
	}
	if all.manyProcesses {
		note += " Too many processes came and went to be examined; choose a shorter time with --from and --to."
	}
	r.Notes = append(r.Notes, report.Note{Kind: report.NoteResolution, Text: note})
	if len(lackingHosts) > 0 {
		r.Notes = append(r.Notes, report.Note{Kind: report.NoteGap, Text: fmt.Sprintf(
			"Some steps of %s lack samples, %.1f%% of all. Their means are those of the rest.", listOf(lackingHosts), 100*missing)})
	}
	return r, data, nil
}

func listOf(hosts []string) string {
	const mostListed = 4
	if extra := len(hosts) - mostListed; extra > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(hosts[:mostListed], ", "), extra)
	}
	return strings.Join(hosts, ", ")
}

// tellingHosts returns the hosts whose processes say most: a culprit's, the first, those with the extremes, and some between.
func (a *analysis) tellingHosts(r *report.Report) (hosts []string) {
	var candidates []string
	for _, f := range a.findings {
		if len(f.Culprits) > 0 {
			candidates = append(candidates, f.Culprits[0].Host)
			break
		}
	}
	if r.Limit.Culprit != nil {
		candidates = append(candidates, r.Limit.Culprit.Host)
	}
	byUse := slices.SortedStableFunc(slices.Values(r.GPUs), func(x, y report.GPU) int {
		return cmp.Compare(x.Figures.Get("avg_gpu_utilization").Value, y.Figures.Get("avg_gpu_utilization").Value)
	})
	candidates = append(candidates, a.hosts.names[0], byUse[len(byUse)-1].Host, byUse[0].Host)
	most := max(4, mostInDetail*len(a.hosts.names)/len(a.gpus))
	for i := range most {
		candidates = append(candidates, a.hosts.names[(2*i+1)*len(a.hosts.names)/(2*most)])
	}
	for _, host := range candidates {
		if len(hosts) < most && !slices.Contains(hosts, host) && slices.Contains(a.hosts.names, host) {
			hosts = append(hosts, host)
		}
	}
	slices.Sort(hosts)
	return hosts
}

// findStragglers looks at all of the job, and at the end of a long one more closely.
func (a *analysis) findStragglers(ctx context.Context, now time.Time) error {
	const steps, closely = 90, 2 * time.Hour
	end := a.end.Add(min(now.Add(-settled).Sub(a.end), 0))
	if len(a.gpus) < 2 || end.Sub(a.start) < 5*time.Minute {
		return nil
	}
	least := max(2*a.interval, finestSearch)
	grids := []grid{newGrid(a.start, end, steps, least)}
	if grids[0].step > 2*max(least, recentStep) {
		grids = append(grids, newGrid(end.Add(-closely), end, steps, max(least, recentStep)))
	}
	for _, g := range grids {
		l := lockstep{grid: g, holders: a.allocations, keyOf: func(labels model.Metric) string {
			if a.owns(labels) && a.gpus[gpuOf(labels)] {
				return subjectID
			}
			return ""
		}}
		err := l.read(ctx, a.client, a.hosts)
		if err != nil {
			return err
		}
		a.findings = merge(a.findings, l.detect(l.teams[subjectID]), g.origin)
	}
	return nil
}

// merge adds the findings of a closer look at the time since some moment. Of one that both have, the closer look knows
// better when it began, unless that was before.
func merge(wide, closer []straggler.Finding, since time.Time) []straggler.Finding {
	for _, f := range closer {
		at := slices.IndexFunc(wide, func(w straggler.Finding) bool {
			return w.Kind == f.Kind && w.Until.After(since) && (f.Kind == straggler.Hang || w.Culprits[0].Host == f.Culprits[0].Host)
		})
		switch {
		case at < 0:
			wide = append(wide, f)
		case !f.FromStart:
			wide[at] = f
		}
	}
	slices.SortStableFunc(wide, func(x, y straggler.Finding) int {
		return cmp.Or(cmp.Compare(x.Kind, y.Kind), cmp.Compare(y.LostGPUSeconds, x.LostGPUSeconds)) // a hang comes first
	})
	return wide
}
