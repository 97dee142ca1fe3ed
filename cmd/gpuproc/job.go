package main

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/job"
	"github.com/gpuproc/gpuproc/internal/cli/report/render"
	"github.com/gpuproc/gpuproc/internal/store/jobsearch"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// jobFlags share a report's, of which the command has only some.
type jobFlags struct {
	reportFlags
	sourceOfHours
	priceFlag
	user               string
	asJSON, short, all bool
}

func jobCommand() *cobra.Command {
	var f jobFlags
	cmd := &cobra.Command{
		Use:   "job ID",
		Short: "Say how a job, an array, a pod or a workload has used its GPUs, and what held it back",
		Example: `  gpuproc job 4242 --prometheus http://prometheus:9090
  gpuproc job 600_12 --short
  gpuproc job ml/pretrain --price 2.50 --html pretrain.html
  gpuproc job 'ml/pretrain-worker-*' --json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one id, such as 4242, 600_12, a pod's name or NAMESPACE/WORKLOAD; `gpuproc jobs` lists them")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	f.registerPrometheus(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.from, "from", "", "leave out what came before this `time`, such as -7d (default: 400 days before --to)")
	flags.StringVar(&f.to, "to", "", "leave out what came after this `time` (default: now)")
	flags.StringVar(&f.user, "user", "", "of several jobs that have had the id, choose that of the user of this `name`")
	flags.StringVar(&f.options.Host, "host", "", "of several jobs that have had the id, choose one that ran on the host of this `name`")
	f.registerPrice(cmd)
	f.registerLedger(cmd)
	flags.BoolVar(&f.short, "short", false, "print only a few lines, for an epilog or a mail")
	flags.BoolVar(&f.all, "all", false, "show each GPU, task or pod, however many there are")
	flags.BoolVar(&f.full, "full", false, "print all tables, in place of one screen")
	flags.BoolVar(&f.asJSON, "json", false, "print the report as JSON")
	flags.StringVar(&f.html, "html", "", "write the report to a `file` as one page; - is standard output")
	cmd.MarkFlagsMutuallyExclusive("short", "all", "full", "json")
	return cmd
}

func (f *jobFlags) run(cmd *cobra.Command, id string) error {
	if f.asJSON {
		f.json = stdoutName
	}
	err := errors.Join(f.parseTimes(), f.parsePrices(cmd), f.checkLedger(), f.checkOutputs(nil))
	if err != nil {
		return err
	}
	client, err := f.clientFor(f.ledger)
	if err != nil {
		return err
	}
	debug.SetGCPercent(50) // Login nodes are shared, and the answers of a large job are soon garbage.
	query := jobQuery(id, &f.reportFlags)
	query.User, query.Prices = f.user, f.prices
	r, err := job.Look(cmd.Context(), client, query, f.ledger)
	if err != nil {
		return err
	}

	stdout := cmd.OutOrStdout()
	if f.takesStdout() {
		return f.write(stdout, r)
	}
	err = save(f.html, stdout, r, render.HTML)
	if f.short {
		return errors.Join(err, render.ShortJob(stdout, r))
	}
	if f.all {
		return errors.Join(err, render.Job(stdout, r))
	}
	return errors.Join(err, f.text()(stdout, r))
}

func jobQuery(id string, f *reportFlags) job.Query {
	o, now := &f.options, time.Now()
	query := job.Query{Query: jobsearch.Query{ID: id, From: o.From, To: o.To, Host: o.Host}, Prices: accounting.OnePrice(o.Price)}
	if query.To.IsZero() || query.To.After(now) {
		query.To = now
	}
	return query
}

// ofLargeJob makes the report of --job or --pod as `job` does, if the job has too many samples to read them all.
// It returns nil for any other run, and for a job that serves a model, whose engine's series are needed.
func (f *reportFlags) ofLargeJob(ctx context.Context, client *promquery.Client) (*report.Report, error) {
	o := &f.options
	id := cmp.Or(o.Job, o.Pod)
	if id == "" || o.Host+o.Port != "" || len(o.GPUs)+len(o.PIDs)+len(o.Stages) > 0 || f.requests != "" {
		return nil, nil
	}
	found, err := job.Find(ctx, client, jobQuery(id, f))
	if err != nil {
		return nil, nil //nolint:nilerr // Reading the samples will find an engine without an allocation, or say what is wrong.
	}
	large, err := found.IsLarge(ctx)
	if err != nil || !large {
		return nil, err
	}
	return found.Report(ctx)
}
