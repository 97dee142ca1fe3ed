package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/cli/listing"
	"github.com/gpuproc/gpuproc/internal/store/ledger"
)

type usageFlags struct {
	ledgerFlags
	by string
}

func usageCommand() *cobra.Command {
	var f usageFlags
	cmd := &cobra.Command{
		Use:     "usage",
		Short:   "Add up a cluster's GPU-hours, energy and cost by user, account, namespace or job",
		Example: "  gpuproc usage --from -7d\n  gpuproc usage --by account --from 2026-03-01 --to 2026-04-01 --price 2.5 --csv",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd, "-30d")
	cmd.Flags().StringVar(&f.by, "by", "user", "a row for each `key`: user, account, namespace or job")
	return cmd
}

func (f *usageFlags) run(cmd *cobra.Command) error {
	chosen := slices.IndexFunc(accounting.Groupings, func(g accounting.Grouping) bool { return g.Name == f.by })
	if chosen < 0 {
		return fmt.Errorf("--by %q is unknown; use user, account, namespace or job", f.by)
	}
	by := accounting.Groupings[chosen]
	l, err := f.read(cmd, ledger.Request{By: by.Attributes})
	if err != nil {
		return err
	}
	return writeListing(f.listingFlags, listing.Usage(l, by, f.price(cmd)), cmd.OutOrStdout())
}
