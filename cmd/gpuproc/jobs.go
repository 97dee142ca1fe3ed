package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/listing"
	"github.com/gpuproc/gpuproc/internal/store/ledger"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

type jobsFlags struct {
	ledgerFlags
	running bool
	limit   int
	idleFor time.Duration
	causes  string
}

func jobsCommand() *cobra.Command {
	var f jobsFlags
	cmd := &cobra.Command{
		Use:     "jobs",
		Short:   "List a cluster's running and past jobs, those with the most lost GPU-hours first",
		Example: "  gpuproc jobs\n  gpuproc jobs --idle-for 2h --json\n  gpuproc jobs --user ada --from -7d --csv",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd, "-24h")
	cmd.Flags().BoolVar(&f.running, "running", false, "leave out the jobs that have ended")
	cmd.Flags().IntVar(&f.limit, "limit", 30, "show this `number` of jobs, or with 0 all; CSV and JSON have all unless it is given")
	cmd.Flags().DurationVar(&f.idleFor, "idle-for", 0,
		"only the running jobs whose GPUs have all been at rest for this `duration`, such as 2h")
	cmd.Flags().StringVar(&f.causes, "cause", "", "only the jobs whose verdict has one of these `causes`, such as never_used,idle")
	return cmd
}

func (f *jobsFlags) run(cmd *cobra.Command) error {
	if f.limit < 0 {
		return fmt.Errorf("--limit %d is negative; use 0 for all jobs", f.limit)
	}
	if (f.csv || f.json) && !cmd.Flags().Changed("limit") {
		f.limit = 0
	}
	causes, err := f.parseFilters(cmd)
	if err != nil {
		return err
	}
	l, err := f.read(cmd, ledger.Request{Jobs: true}, nil)
	if err != nil {
		return err
	}
	if f.idleFor > l.Period.Length() {
		return errors.New("--idle-for is longer than the period; begin that earlier with --from")
	}
	jobs := l.Jobs(f.prices)
	if f.running || f.idleFor > 0 {
		jobs = slices.DeleteFunc(jobs, func(j accounting.Job) bool { return j.State == accounting.Ended })
	}
	notes, err := f.judge(cmd.Context(), l, jobs)
	if err != nil {
		return err
	}
	unjudged := slices.IndexFunc(notes, func(n report.Note) bool { return n.Kind == report.NoteNotJudged })
	if unjudged >= 0 && f.needsVerdicts() {
		return errors.New(notes[unjudged].Text) // A script would take an empty list for no waste.
	}
	jobs = slices.DeleteFunc(jobs, func(j accounting.Job) bool {
		return (f.idleFor > 0 && !j.IdleFor(f.idleFor, l.Period.To)) || (causes != nil && !slices.Contains(causes, j.Verdict.Cause))
	})
	slices.SortFunc(jobs, accounting.ByLoss)
	list := listing.Jobs(l, jobs, f.prices, f.limit)
	list.Notes = slices.Concat(findingNotes(jobs), notes, list.Notes)
	return writeListing(f.listingFlags, list, cmd.OutOrStdout())
}

func (f *jobsFlags) parseFilters(cmd *cobra.Command) (causes []string, err error) {
	if cmd.Flags().Changed("idle-for") && f.idleFor <= 0 {
		return nil, errors.New("--idle-for must be longer than 0, such as 30m, 2h or 1d")
	}
	// The period must show when the rest began.
	if !cmd.Flags().Changed("from") && f.idleFor > 12*time.Hour {
		f.from = "-" + (2 * f.idleFor).String()
	}
	for cause := range strings.FieldsFuncSeq(strings.ToLower(f.causes), func(r rune) bool { return r == ',' || r == ' ' }) {
		if cause != judge.CauseUnknown && !slices.Contains(judge.Causes, cause) {
			return nil, fmt.Errorf("--cause %q is unknown; use %s or unknown", cause, strings.Join(judge.Causes, ", "))
		}
		causes = append(causes, cause)
	}
	return causes, nil
}

func (f *jobsFlags) needsVerdicts() bool { return f.idleFor > 0 || f.causes != "" }

// findingNotes tell of the jobs that hang or have a straggler. Those need not have lost much so far, and so may be far down the list.
func findingNotes(jobs []accounting.Job) (notes []report.Note) {
	for _, j := range jobs {
		for _, found := range j.Findings {
			notes = append(notes, report.Note{
				Kind: report.NoteKind(found.Kind), Text: accounting.JobID(j.Holder) + ": " + found.Explanation(), From: found.Since, To: found.Until,
			})
		}
	}
	return notes
}

// judge gives the jobs their verdicts.
func (f *jobsFlags) judge(ctx context.Context, l *accounting.Ledger, jobs []accounting.Job) (notes []report.Note, err error) {
	if f.prometheus == "" && !f.needsVerdicts() {
		return nil, nil
	}
	client, err := f.queryClient()
	if err != nil {
		return nil, err
	}
	judged := slices.Clone(jobs)
	coarse, err := ledger.Judge(ctx, client, l, judged)
	// A host whose data is missing would be blamed.
	why := slices.Concat(l.Warnings, client.TakeWarnings())
	if errors.Is(err, promquery.ErrUnreachable) {
		why, err = []string{err.Error() + "."}, nil
	}
	if len(why) > 0 {
		for i := range jobs {
			jobs[i].Verdict = judge.CannotTell("the server's answer is partial.", "")
		}
		return []report.Note{{Kind: report.NoteNotJudged, Text: "The jobs have no verdicts: " + why[0]}}, err
	}
	copy(jobs, judged)
	if coarse {
		notes = append(notes, report.Note{Kind: report.NoteResolution, Text: "For so many hosts and days, the causes rest on the GPUs' " +
			"activity alone. `gpuproc job ID` also reads a job's processes, clocks and traffic."})
	}
	return notes, err
}
