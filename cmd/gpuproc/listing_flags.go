package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/cli/listing"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/ledger"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// listingFlags choose the form of a listing.
type listingFlags struct{ csv, json bool }

func (f *listingFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.csv, "csv", false, "write CSV, and the notes to standard error")
	cmd.Flags().BoolVar(&f.json, "json", false, "write JSON")
	cmd.MarkFlagsMutuallyExclusive("csv", "json")
}

func writeListing[T any](f listingFlags, l *listing.Listing[T], out io.Writer) error {
	switch {
	case f.json:
		return l.JSON(out)
	case f.csv:
		if l.Provenance != "" {
			fmt.Fprintln(os.Stderr, "gpuproc:", text.Clean(l.Provenance))
		}
		for _, note := range l.Notes {
			fmt.Fprintln(os.Stderr, "gpuproc:", text.Clean(note.Text))
		}
		return l.CSV(out)
	default:
		return l.Table(out)
	}
}

// ledgerFlags choose a period and its holders.
type ledgerFlags struct {
	remoteFlags
	listingFlags
	sourceOfHours
	priceFlag
	from, to                            string
	user, account, partition, namespace string
}

func (f *ledgerFlags) register(cmd *cobra.Command, from string) {
	f.registerPrometheus(cmd)
	f.listingFlags.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.from, "from", from, "the `time` at which the period begins, such as 2026-03-01 or -7d")
	flags.StringVar(&f.to, "to", "", "the `time` at which it ends (default now)")
	flags.StringVar(&f.user, "user", "", "only the user of this `name`")
	flags.StringVar(&f.account, "account", "", "only the SLURM account of this `name`")
	flags.StringVar(&f.namespace, "namespace", "", "only the Kubernetes namespace of this `name`")
	flags.StringVar(&f.partition, "partition", "", "only the SLURM partition of this `name`")
	f.registerLedger(cmd)
	f.registerPrice(cmd)
}

func (f *ledgerFlags) period(now time.Time) (period accounting.Span, err error) {
	from, fromErr := parseTimeFlag("from", f.from, now)
	to, toErr := parseTimeFlag("to", f.to, now)
	if to.IsZero() || to.After(now) {
		to = now
	}
	period = accounting.Span{From: time.Unix(from.Unix(), 0), To: time.Unix(to.Unix(), 0)}
	switch {
	case fromErr != nil || toErr != nil:
		err = errors.Join(fromErr, toErr)
	case period.Length() == 0:
		err = errors.New("the period must begin before it ends, and before now; check --from and --to")
	case period.Length() > ledger.MaxPeriod:
		err = fmt.Errorf("the period is longer than the limit of %d days; check --from and --to", ledger.MaxPeriod/(24*time.Hour))
	}
	return period, err
}

// read completes a request from the flags, and reads its ledger.
func (f *ledgerFlags) read(cmd *cobra.Command, request ledger.Request, by accounting.Grouping) (l *accounting.Ledger, err error) {
	err = errors.Join(f.parsePrices(cmd), f.checkLedger())
	if err != nil {
		return nil, err
	}
	if cmd.Flags().Changed("to") && f.to == "" {
		return nil, errors.New("--to is empty; give it a time, or leave it out for now")
	}
	request.Period, err = f.period(time.Now())
	if err != nil {
		return nil, err
	}
	request.Only = map[string]string{}
	for attribute, value := range map[string]string{
		schema.AttrProcessOwner: f.user, schema.AttrHPCJobAccount: f.account, schema.AttrK8sNamespaceName: f.namespace,
		schema.AttrHPCJobPartition: f.partition,
	} {
		if value != "" {
			request.Only[attribute] = value
		}
	}
	request.Parts = by.Parts(request.Period, time.Local)
	client, err := f.clientFor(f.ledger)
	if err != nil {
		return nil, err
	}
	return ledger.Choose(cmd.Context(), client, request, f.ledger)
}

// clientFor is queryClient, but that SLURM's hours alone need no server.
func (f *remoteFlags) clientFor(source string) (*promquery.Client, error) {
	if f.prometheus == "" && source == accounting.FromSlurm {
		return nil, nil
	}
	return f.queryClient()
}

// sourceOfHours is --ledger.
type sourceOfHours struct{ ledger string }

func (f *sourceOfHours) registerLedger(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.ledger, "ledger", ledger.Auto,
		"`whose` record of allocations counts: slurm, collector, or auto for slurm where sacct answers for the same hosts")
}

func (f *sourceOfHours) checkLedger() error {
	f.ledger = strings.ToLower(f.ledger)
	if !slices.Contains([]string{ledger.Auto, accounting.FromSlurm, accounting.FromCollectors}, f.ledger) {
		return fmt.Errorf("--ledger %q is unknown; use auto, slurm or collector", f.ledger)
	}
	return nil
}

// priceFlag is a --price that can differ by model.
type priceFlag struct {
	priceList string
	prices    accounting.Prices
}

func (f *priceFlag) registerPrice(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.priceList, "price", "", "`money` per GPU-hour, which gives the cost: 2.5, or by model A100=1,H100=3")
}

func (f *priceFlag) parsePrices(cmd *cobra.Command) (err error) {
	if cmd.Flags().Changed("price") {
		f.prices, err = accounting.ParsePrices(respellPrices(f.priceList))
	}
	if err != nil {
		return fmt.Errorf("--price %q %w", f.priceList, err)
	}
	return nil
}

// respellPrices reads each amount as people type it. A comma begins a further price only where a model follows.
func respellPrices(list string) string {
	var items []string
	for piece := range strings.SplitSeq(list, ",") {
		if len(items) == 0 || strings.Contains(piece, "=") {
			items = append(items, piece)
		} else {
			items[len(items)-1] += "," + piece
		}
	}
	for i, item := range items {
		amount := strings.LastIndexByte(item, '=') + 1
		items[i] = item[:amount] + respellMoney(strings.TrimSpace(item[amount:]))
	}
	return strings.Join(items, ",")
}
