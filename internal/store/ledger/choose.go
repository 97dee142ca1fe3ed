package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// Auto takes SLURM's hours where sacct answers for the same hosts, and otherwise the collectors'.
const Auto = "auto"

// Choose is Read with the hours of a source: Auto, accounting.FromSlurm or accounting.FromCollectors. For SLURM's, client may be nil.
func Choose(ctx context.Context, client *promquery.Client, request Request, source string) (*accounting.Ledger, error) {
	if source == accounting.FromCollectors {
		return Read(ctx, client, request)
	}
	must := source == accounting.FromSlurm
	schedule, notSlurm := readSchedule(ctx, &request)
	if notSlurm != nil && must {
		return nil, fmt.Errorf("%w; run this where sacct works, or use --ledger collector", notSlurm)
	}
	if notSlurm == nil {
		request.By = slices.Concat(request.By, accounting.JobAttributes, []string{schema.AttrHPCJobAccount})
	}
	l, err := accounting.NewLedger(request.Period), error(nil)
	l.Parts = request.Parts
	if client != nil {
		l, err = Read(ctx, client, request)
	}
	if err != nil && !errors.Is(err, ErrNoData) {
		return nil, err
	}
	if notSlurm == nil {
		notSlurm = l.Rebill(schedule, must)
		if notSlurm == nil {
			l.Keep(request.Only)
			return l, nil
		}
		if err != nil {
			err = fmt.Errorf("%w--ledger slurm gives SLURM's hours alone", err)
		}
	}
	if !errors.Is(notSlurm, slurm.ErrAbsent) {
		l.NotSlurm = notSlurm.Error()
	}
	return l, err
}

// longestLag is how long a collector can take to learn that a job without a process has ended.
const longestLag = 40 * time.Minute

func readSchedule(ctx context.Context, request *Request) (*accounting.Schedule, error) {
	accounts := slurm.OpenAccounts(ctx)
	s := &accounting.Schedule{Runs: map[string][]gpu.Run{}, Machines: accounts.Hosts()}
	var err error
	s.Earlier, err = accounts.Runs(ctx, request.Period.From.Add(-longestLag), request.Period.From)
	for _, part := range request.Parts {
		if err == nil {
			s.Runs[part.Name], err = accounts.Runs(ctx, part.From, part.To)
		}
	}
	return s, err
}
