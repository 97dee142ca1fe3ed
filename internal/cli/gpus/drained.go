package gpus

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
)

// AskSlurm notes which hosts SLURM has closed to new jobs. Where SLURM is not set up, it does nothing.
func AskSlurm(ctx context.Context, inv *inventory.Inventory) error {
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
	return err
}
