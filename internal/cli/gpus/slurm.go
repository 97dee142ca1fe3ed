package gpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
)

// AskSlurm notes which hosts SLURM has closed to new jobs. Where SLURM is not set up, it does nothing.
// collected says that the inventory has whole hosts as their collectors saw them, which learn late of a job without a process.
func AskSlurm(ctx context.Context, inv *inventory.Inventory, collected bool) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	nodes, err := slurm.Nodes(ctx)
	if errors.Is(err, slurm.ErrAbsent) {
		return nil
	}
	closed := map[string]string{}
	for _, node := range nodes {
		if node.Closed() {
			why := strings.TrimSuffix("SLURM has its node as "+node.State+": "+node.Reason, ": ")
			closed[gpu.ShortHost(node.Name)], closed[gpu.ShortHost(node.Host)] = why, why
		}
	}
	for i := range inv.GPUs {
		inv.GPUs[i].Closed = closed[gpu.ShortHost(inv.GPUs[i].Host)]
	}
	if err != nil || !collected || len(nodes) == 0 {
		return err
	}
	used, err := slurm.GPUsInUse(ctx)
	given := map[string]int{}
	for _, node := range nodes {
		given[gpu.ShortHost(node.Name)], given[gpu.ShortHost(node.Host)] = used[node.Name], used[node.Name]
	}
	doubtUnclaimed(inv, given)
	return err
}

// doubtUnclaimed marks the GPUs of the hosts on which fewer have a job than SLURM has given out.
func doubtUnclaimed(inv *inventory.Inventory, given map[string]int) {
	held := map[string]int{}
	for _, g := range inv.GPUs {
		if slices.ContainsFunc(g.Holders, func(h gpu.Holder) bool { return h.Job != "" }) {
			held[g.Place()]++
		}
	}
	for i := range inv.GPUs {
		g := &inv.GPUs[i]
		if n := given[gpu.ShortHost(g.Host)]; n > held[g.Place()] && len(g.Holders) == 0 {
			g.Doubt = cmp.Or(g.Doubt, fmt.Sprintf("SLURM has given out %d of this host's GPUs; the collector knows of %d", n, held[g.Place()]))
		}
	}
}
