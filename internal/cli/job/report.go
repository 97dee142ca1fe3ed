package job

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// Found is the latest job that has had an id.
type Found struct {
	query   Query
	use     *use
	others  []*use
	members []*use
	subject *subject
	// scheduled is nil unless SLURM has a record of it.
	scheduled *scheduled
}

// Find looks an id up. Its error wraps ErrUnknown if no job has had the id.
func Find(ctx context.Context, client *promquery.Client, q Query) (*Found, error) {
	err := q.check()
	if err != nil {
		return nil, err
	}
	search := finder{Query: &q, client: client}
	latest, others, err := search.find(ctx)
	if err != nil {
		return nil, err
	}
	f := &Found{query: q, use: latest, others: others, members: latest.members()}
	f.subject = newSubject(client, search.presence, together(f.members))
	return f, f.subject.findExtent(ctx, &q, true)
}

// Report makes the job's report.
func (f *Found) Report(ctx context.Context) (*report.Report, error) {
	s, now := f.subject, time.Now()
	whole := s
	if len(f.members) > 1 {
		whole = newSubject(s.client, s.presence, f.members)
		err := whole.findExtent(ctx, &f.query, false)
		if err != nil {
			return nil, err
		}
	}
	counted, err := readAccount(ctx, whole, &f.query, f.scheduled, now)
	if err != nil {
		return nil, err
	}

	state := counted.state
	if f.scheduled != nil {
		var ended bool
		if s, ended = f.scheduled.confine(s, &f.query); !s.end.After(s.start) {
			return nil, errTooShort
		}
		if ended {
			state = report.StateEnded
		}
	}
	a := &analysis{subject: s, price: counted.price(f.query.Prices), to: s.end, ended: state == report.StateEnded,
		warnings: counted.ledger.Warnings}
	if state == report.StateEnded {
		// What follows a job's end tells whether a GPU failed, or its memory ran out.
		a.to = s.end.Add(min(2*s.interval, f.query.To.Sub(s.end)))
	}
	r, err := a.report(ctx)
	if err != nil {
		return nil, err
	}
	r.Allocation = &report.Allocation{Kind: f.kind(), State: state, Partition: f.label(partitionLabel), From: whole.start, To: whole.end}
	r.Allocation.Name, r.Allocation.Ledger = f.name(), accounting.FromCollectors
	counted.fillIn(r, len(a.warnings) > 0, f.query.Prices)
	f.describe(r.Job)
	isLean := func(g *judge.GPU) bool { return g.Crew != nil && g.Crew.Trainers.CPU == nil }
	if r.Account != nil && slices.ContainsFunc(r.Account.Job().GPUs, isLean) {
		r.Notes = append(r.Notes, report.Note{Kind: report.NoteNotJudged, Text: "The collectors leave out the metrics of single processes, " +
			"as configs/lean.yaml does, so the job's CPUs, storage and data loading cannot be judged."})
	}
	r.Notes = slices.DeleteFunc(r.Notes, func(n report.Note) bool { return n.Kind == report.NotePartOfJob })
	r.Notes = append(f.notes(counted), r.Notes...)
	r.Allocation.NextTime = smallerGPU(r)
	if f.scheduled != nil {
		f.scheduled.describe(r, &f.query)
		if f.kind().IsGroup() {
			r.Members = f.scheduled.tasks(counted.ledger, f.query.Prices)
		}
	}
	return r, nil
}

// IsLarge reports whether the job is a single one that serves no model, with too many samples to be read one by one.
func (f *Found) IsLarge(ctx context.Context) (bool, error) {
	s := f.subject
	small, err := s.isSmall(ctx)
	if err != nil || small || len(f.members) > 1 {
		return false, err
	}
	engines := selector(schema.ProcessGPUMemoryUsage, s.hosts.Matcher(shortMatcher), s.holders, engineLabel+`!=""`)
	serving, err := s.client.Series(ctx, []string{engines}, s.start, s.end)
	return !slices.ContainsFunc(serving, func(labels model.LabelSet) bool { return s.owns(model.Metric(labels)) }), err
}

func (f *Found) label(name string) string {
	value, _ := text.Label(f.use.get(name))
	return value
}

func (f *Found) kind() report.JobKind {
	switch {
	case !f.use.isGroup():
		return f.use.kind()
	case f.use.get(jobLabel) != "":
		return report.KindArray
	default:
		return report.KindWorkload
	}
}

func (f *Found) name() string {
	name := f.use.name()
	if f.kind().IsGroup() {
		name = f.query.ID[strings.IndexByte(f.query.ID, '/')+1:]
	}
	name, _ = text.Label(strings.TrimPrefix(f.use.get(namespaceLabel)+"/"+name, "/"))
	return name
}

// describe puts right what the report has taken from series that were relabelled or added up.
func (f *Found) describe(job *report.Job) {
	member := f.subject.members[0]
	job.ID, _ = text.Label(member.get(jobLabel))
	job.Name, job.Account, job.Namespace = f.label(nameLabel), f.label(accountLabel), f.label(namespaceLabel)
	job.User = cmp.Or(f.label(ownerLabel), job.User)
	if len(f.subject.members) > 1 {
		job.Pod = ""
	}
}

const timeLayout = "2006-01-02T15:04"

func (f *Found) notes(counted *account) (notes []report.Note) {
	whole, state := counted.subject, counted.state
	if len(f.others) > 0 {
		notes = append(notes, f.reuseNote())
	}
	if whole.beganBefore {
		notes = append(notes, report.PartNote("began before --from"))
	}
	if counted.exceedsItsSamples() {
		notes = append(notes, report.Note{Kind: report.NotePartOfJob, Text: "The job's counters show that it ran for longer than " +
			"the server has samples of it. GPU-hours, energy and cost include that time, and the other values do not."})
	}
	if state == "" {
		notes = append(notes, report.PartNote("goes on after --to"))
	}
	if f.scheduled == nil {
		notes = append(notes, counted.gapNotes()...)
	}
	if s := f.subject; len(f.members) > 1 {
		var what string
		switch {
		case len(s.members) == 1:
			what = "its longest member, " + text.Clean(s.members[0].name())
		case len(s.members) < len(f.members) || s.end.Sub(s.start) < whole.end.Sub(whole.start)*95/100:
			what = fmt.Sprintf("the %s in which %d of its pods ran side by side", unit.Span(s.end.Sub(s.start)), len(s.members))
		default:
			return notes
		}
		notes = append(notes, report.Note{Kind: report.NotePartOfJob, From: s.start, To: s.end, Text: fmt.Sprintf(
			"GPU-hours, energy and cost are those of all of the %s. The verdict and the other values are those of %s.", f.kind(), what)})
	}
	return notes
}

// gapNotes say why totals are partial.
func (a *account) gapNotes() (notes []report.Note) {
	note := func(format string, hosts []string) {
		if len(hosts) > 0 {
			notes = append(notes, report.Note{Kind: report.NoteGap, Text: text.Clean(fmt.Sprintf(format, listOf(hosts)))})
		}
	}
	silent := a.silentHosts().Names
	if len(silent) == 0 && a.state == report.StateUnknown {
		silent = a.hosts.Names
	}
	note("The data of %s stops while the job held GPUs there, so it may have held them for longer than is counted.", silent)
	note("The collector restarted or the job ended during a gap in the data of %s, so some of that time is not counted.",
		a.hostsWhere(func(t *accounting.Tally) bool { return t.Missing > 0 && !t.Unseen }).Names)
	note("Gaps cannot be found on %s, so totals may be too low. Turn system.memory.usage or hw.status on there.",
		slices.Sorted(maps.Keys(a.ledger.Unwatched)))
	return notes
}

func (f *Found) reuseNote() report.Note {
	const mostListed = 3
	var earlier []string
	for _, u := range f.others[:min(len(f.others), mostListed)] {
		hosts := hostsOf(u.stays).Names
		flags := fmt.Sprintf("--to %s --host %s", f.endOf(u, hosts[0]).Format(timeLayout), hosts[0])
		if owner := u.get(ownerLabel); owner != "" {
			flags += " --user " + owner
		}
		whose := cmp.Or(u.get(ownerLabel), u.get(namespaceLabel), "an unknown user")
		if account := u.get(accountLabel); account != "" && account != f.use.get(accountLabel) {
			whose += " in account " + account
		}
		earlier = append(earlier, fmt.Sprintf("that of %s from about %s (%s)", whose, u.from().Format(timeLayout), flags))
	}
	if extra := len(f.others) - mostListed; extra > 0 {
		earlier = append(earlier, fmt.Sprintf("and %d more", extra))
	}
	return report.Note{Kind: report.NoteReusedID, Text: text.Clean(fmt.Sprintf(
		"This id was used %d times, by several jobs or by one that was queued again, and this is the latest use alone. Choose another: %s.",
		len(f.others)+1, strings.Join(earlier, "; ")))}
}

// endOf returns a time after an earlier use, and before the next one on its host.
func (f *Found) endOf(u *use, host string) time.Time {
	end := u.to().Add(time.Minute)
	for _, next := range append([]*use{f.use}, f.others...) {
		start := next.from()
		if next == f.use {
			start = f.subject.start.Add(-time.Second)
		}
		follows := next.from().After(u.from()) && next.to().After(u.to()) && next.get(ownerLabel) == u.get(ownerLabel)
		if follows && start.Before(end) && slices.Contains(hostsOf(next.stays).Names, host) {
			end = start
		}
	}
	return end
}
