package main

import (
	"fmt"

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
		Use:   "usage",
		Short: "Add up a cluster's GPU-hours, energy and cost by user, account, model, month and more",
		Example: `  gpuproc usage --from -7d
  gpuproc usage --by account,user --from 2026-03-01 --to 2026-04-01 --price A100=1,H100=3 --csv
  gpuproc usage --by model,month --from -180d`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd, "-30d")
	cmd.Flags().StringVar(&f.by, "by", "user", "a row for each of these `keys`, such as account,user: "+accounting.KeyNames)
	return cmd
}

func (f *usageFlags) run(cmd *cobra.Command) error {
	by, err := accounting.ParseGrouping(f.by)
	if err != nil {
		return fmt.Errorf("--by %w", err)
	}
	l, err := f.read(cmd, ledger.Request{By: by.Attributes(), Peaks: by.Plans()}, by)
	if err != nil {
		return err
	}
	l.DropOutside()
	return writeListing(f.listingFlags, listing.Usage(l, by, f.prices), cmd.OutOrStdout())
}
