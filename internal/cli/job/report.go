package job

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/jobsearch"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Query says which job is meant, and what its GPUs cost.
type Query struct {
	jobsearch.Query
	Prices accounting.Prices
}

// Found is the latest job that has had an id.
type Found struct {
	query   Query
	use     *jobsearch.Use
	others  []*jobsearch.Use
	members []*jobsearch.Use
	subject *jobsearch.Subject
	// scheduled is nil unless SLURM has a record of it.
	scheduled *scheduled
}

// Find looks an id up. Its error wraps jobsearch.ErrUnknown if no job has had the id.
func Find(ctx context.Context, client *promquery.Client, q Query) (*Found, error) {
	latest, others, err := jobsearch.Find(ctx, client, q.Query)
	if err != nil {
		return nil, err
	}
	f := &Found{query: q, use: latest, others: others, members: latest.Members()}
	f.subject = jobsearch.NewSubject(client, jobsearch.Together(f.members))
	return f, f.subject.FindExtent(ctx, &q.Query, true)
}

// Report makes the job's report.
func (f *Found) Report(ctx context.Context) (*report.Report, error) {
	s, now := f.subject, time.Now()
	whole := s
	if len(f.members) > 1 {
		whole = jobsearch.NewSubject(s.Client, f.members)
		err := whole.FindExtent(ctx, &f.query.Query, false)
		if err != nil {
			return nil, err
		}
	}
	counted, err := readAccount(ctx, whole, &f.query, f.scheduled, now)
	if err != nil {
		return nil, err
	}

	state, life := counted.state, accounting.Span{From: s.Start, To: s.End}
	if f.scheduled == nil && len(f.members) == 1 {
		life = counted.counted()
	}
	if f.scheduled != nil {
		var ended bool
		if s, life, ended = f.scheduled.confine(s, &f.query); !s.End.After(s.Start) {
			return nil, jobsearch.ErrTooShort
		}
		if ended {
			state = report.StateEnded
		}
	}
	a := &analysis{Subject: s, price: counted.price(f.query.Prices), to: s.End, ended: state == report.StateEnded,
		warnings: counted.ledger.Warnings, held: beyondSamples(s, life.Within(accounting.Span{From: f.query.From, To: f.query.To}))}
	if state == report.StateEnded {
		// What follows a job's end tells whether a GPU failed, or its memory ran out.
		a.to = s.End.Add(min(2*s.Interval, f.query.To.Sub(s.End)))
	}
	r, err := a.report(ctx)
	if err != nil {
		return nil, err
	}
	r.Allocation = &report.Allocation{Kind: f.kind(), State: state, From: whole.Start, To: whole.End}
	r.Allocation.Partition = f.label(schema.AttrHPCJobPartition)
	if a.held.Length() > 0 && len(f.members) == 1 {
		r.Allocation.From, r.Allocation.To = timerange.Time(a.held.From), timerange.Time(a.held.To)
	}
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
	small, err := s.IsSmall(ctx, metrics)
	if err != nil || small || len(f.members) > 1 {
		return false, err
	}
	serves, err := s.Serves(ctx)
	return !serves, err
}

func (f *Found) label(attribute string) string {
	value, _ := text.Label(f.use.Get(attribute))
	return value
}

func (f *Found) kind() report.JobKind {
	switch {
	case !f.use.IsGroup():
		return f.use.Kind()
	case f.use.Get(schema.AttrHPCJobID) != "":
		return report.KindArray
	default:
		return report.KindWorkload
	}
}

func (f *Found) name() string {
	name := f.use.Name()
	if f.kind().IsGroup() {
		name = f.query.ID[strings.IndexByte(f.query.ID, '/')+1:]
	}
	name, _ = text.Label(strings.TrimPrefix(f.use.Get(schema.AttrK8sNamespaceName)+"/"+name, "/"))
	return name
}

// describe puts right what the report has taken from series that were relabelled or added up.
func (f *Found) describe(job *report.Job) {
	member := f.subject.Members[0]
	job.ID, _ = text.Label(member.Get(schema.AttrHPCJobID))
	job.Name, job.Account = f.label(schema.AttrHPCJobName), f.label(schema.AttrHPCJobAccount)
	job.Namespace = f.label(schema.AttrK8sNamespaceName)
	job.User = cmp.Or(f.label(schema.AttrProcessOwner), job.User)
	if len(f.subject.Members) > 1 {
		job.Pod = ""
	}
}

const timeLayout = "2006-01-02T15:04"

func (f *Found) notes(counted *account) (notes []report.Note) {
	whole, state := counted.Subject, counted.state
	if len(f.others) > 0 {
		notes = append(notes, f.reuseNote())
	}
	if whole.BeganBefore {
		notes = append(notes, report.PartNote("began before --from"))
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
		case len(s.Members) == 1:
			what = "its longest member, " + text.Clean(s.Members[0].Name())
		case len(s.Members) < len(f.members) || s.End.Sub(s.Start) < whole.End.Sub(whole.Start)*95/100:
			what = fmt.Sprintf("the %s in which %d of its pods ran side by side", unit.Span(s.End.Sub(s.Start)), len(s.Members))
		default:
			return notes
		}
		notes = append(notes, report.Note{Kind: report.NotePartOfJob, From: s.Start, To: s.End, Text: fmt.Sprintf(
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
	silent := a.silentHosts()
	if len(silent) == 0 && a.state == report.StateUnknown {
		silent = a.Hosts.Names
	}
	note("The data of %s stops while the job held GPUs there, so it may have held them for longer than is counted.", silent)
	note("The collector restarted or the job ended during a gap in the data of %s, so some of that time is not counted.",
		a.hostsWhere(func(t *accounting.Tally) bool { return t.Missing > 0 && !t.Unseen }))
	note("Gaps cannot be found on %s, so totals may be too low. Turn system.memory.usage or hw.status on there.",
		slices.Sorted(maps.Keys(a.ledger.Unwatched)))
	return notes
}

func (f *Found) reuseNote() report.Note {
	const mostListed = 3
	var earlier []string
	for _, u := range f.others[:min(len(f.others), mostListed)] {
		host := u.Hosts()[0]
		flags := fmt.Sprintf("--to %s --host %s", f.endOf(u, host).Format(timeLayout), path.Join(u.Cluster(), host))
		if owner := u.Get(schema.AttrProcessOwner); owner != "" {
			flags += " --user " + owner
		}
		whose := cmp.Or(u.Get(schema.AttrProcessOwner), u.Get(schema.AttrK8sNamespaceName), "an unknown user")
		if account := u.Get(schema.AttrHPCJobAccount); account != "" && account != f.use.Get(schema.AttrHPCJobAccount) {
			whose += " in account " + account
		}
		earlier = append(earlier, fmt.Sprintf("that of %s from about %s (%s)", whose, u.From().Format(timeLayout), flags))
	}
	if extra := len(f.others) - mostListed; extra > 0 {
		earlier = append(earlier, fmt.Sprintf("and %d more", extra))
	}
	return report.Note{Kind: report.NoteReusedID, Text: text.Clean(fmt.Sprintf(
		"This id was used %d times, by several jobs or by one that was queued again, and this is the latest use alone. Choose another: %s.",
		len(f.others)+1, strings.Join(earlier, "; ")))}
}

// endOf returns a time after an earlier use, and before the next one on its host.
func (f *Found) endOf(u *jobsearch.Use, host string) time.Time {
	end := u.To().Add(3 * time.Minute) // A counter's last rise comes after the job's last sample.
	for _, next := range append([]*jobsearch.Use{f.use}, f.others...) {
		start := next.From()
		if next == f.use {
			start = f.subject.Start.Add(-time.Second)
		}
		follows := next.From().After(u.From()) && next.To().After(u.To()) && next.Get(schema.AttrProcessOwner) == u.Get(schema.AttrProcessOwner)
		if follows && next.Cluster() == u.Cluster() && start.Before(end) && slices.Contains(next.Hosts(), host) {
			end = start
		}
	}
	return end
}
