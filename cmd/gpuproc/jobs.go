package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/cli/listing"
	"github.com/gpuproc/gpuproc/internal/store/ledger"
)

type jobsFlags struct {
	ledgerFlags
	running bool
	limit   int
}

func jobsCommand() *cobra.Command {
	var f jobsFlags
	cmd := &cobra.Command{
		Use:     "jobs",
		Short:   "List a cluster's running and past jobs, those with the most idle GPU-hours first",
		Example: "  gpuproc jobs\n  gpuproc jobs --running\n  gpuproc jobs --user ada --from -7d --csv",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd, "-24h")
	cmd.Flags().BoolVar(&f.running, "running", false, "leave out the jobs that have ended")
	cmd.Flags().IntVar(&f.limit, "limit", 30, "show this `number` of jobs, or with 0 all; CSV and JSON have all unless it is given")
	return cmd
}

func (f *jobsFlags) run(cmd *cobra.Command) error {
	if f.limit < 0 {
		return fmt.Errorf("--limit %d is negative; use 0 for all jobs", f.limit)
	}
	if (f.csv || f.json) && !cmd.Flags().Changed("limit") {
		f.limit = 0
	}
	l, err := f.read(cmd, ledger.Request{Jobs: true})
	if err != nil {
		return err
	}
	jobs := l.Jobs(f.price(cmd))
	if f.running {
		jobs = slices.DeleteFunc(jobs, func(j accounting.Job) bool { return j.State == accounting.Ended })
	}
	notes, err := f.addTroubles(cmd.Context(), jobs, l.Period.To)
	if err != nil {
		return err
	}
	list := listing.Jobs(l, jobs, f.price(cmd), f.limit)
	list.Notes = append(notes, list.Notes...)
	return writeListing(f.listingFlags, list, cmd.OutOrStdout())
}
