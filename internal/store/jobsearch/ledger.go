package jobsearch

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/ledger"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// Ledger returns the subject's part of a period's ledger, with nothing from before since. It is empty for a job without allocations.
func (s *Subject) Ledger(ctx context.Context, period accounting.Span, since time.Time) (*accounting.Ledger, error) {
	if s.presence != schema.GPUAllocation {
		return accounting.NewLedger(period), nil
	}
	one := &ledger.OneJob{Hosts: s.InCluster(s.Hosts.Matcher(promquery.LongestQuery / 5)), Holders: s.allocations, Since: since}
	l, err := ledger.Read(ctx, s.Client, ledger.Request{Period: period, Jobs: true, OneJob: one})
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(l.Tallies, func(h accounting.Holding, _ *accounting.Tally) bool { return !s.has(h) })
	maps.DeleteFunc(l.Unwatched, func(host string, _ bool) bool { _, found := slices.BinarySearch(s.Hosts.Names, host); return !found })
	return l, nil
}

// LedgerOfRuns is Ledger for all runs of a job that was queued again. machines has each node's host name.
func (s *Subject) LedgerOfRuns(
	ctx context.Context, runs []gpu.Run, machines map[string]string, period accounting.Span, since time.Time,
) (*accounting.Ledger, error) {
	var ids, hosts []string
	for _, run := range runs {
		ids = append(ids, run.Job)
		for _, node := range run.Nodes {
			hosts = append(hosts, node, cmp.Or(machines[node], node))
		}
	}
	one := &ledger.OneJob{Hosts: s.InCluster(promquery.ShortNames(s.Hosts.Label, hosts)), Since: since}
	if one.Holders = promquery.OneOf(jobLabel, ids...); len(one.Holders) > promquery.LongestQuery/5 {
		one.Holders = promquery.Equal(arrayLabel, runs[0].ArrayJob)
	}
	return ledger.Read(ctx, s.Client, ledger.Request{Period: period, Jobs: true, OneJob: one})
}

// has tells the subject's holdings from those of other pods, and of other jobs with its id.
func (s *Subject) has(h accounting.Holding) bool {
	user := s.Members[0].get(ownerLabel)
	isOthers := h.Job != "" && h.User != "" && user != "" && h.User != user
	return s.GPUs[GPU{h.Host, h.GPU}] && s.Owns(h.Holder) && !isOthers
}
