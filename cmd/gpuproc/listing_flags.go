package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/cli/listing"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/ledger"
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
	from, to                 string
	user, account, namespace string
	pricePerHour             float64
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
	flags.Float64Var(&f.pricePerHour, "price", 0, "`money` per GPU-hour, which gives the cost")
}

func (f *ledgerFlags) price(cmd *cobra.Command) opt.Float {
	return opt.Float{Value: f.pricePerHour, OK: cmd.Flags().Changed("price")}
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
func (f *ledgerFlags) read(cmd *cobra.Command, request ledger.Request) (l *accounting.Ledger, err error) {
	if !(f.pricePerHour >= 0 && f.pricePerHour < math.MaxInt32) {
		return nil, fmt.Errorf("--price %g is no price; give the money per GPU-hour, such as 2.5", f.pricePerHour)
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
	} {
		if value != "" {
			request.Only[attribute] = value
		}
	}
	client, err := f.queryClient()
	if err != nil {
		return nil, err
	}
	return ledger.Read(cmd.Context(), client, request)
}
