package inventory

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Pick returns the indices of n free physical GPUs of one host. Those that ownJob holds and does not use count as free,
// and no others then do. The inventory must have been judged.
func (inv *Inventory) Pick(n int, ownJob string) (indices []int, err error) {
	own := func(g GPU) bool { return ownJob != "" && len(g.Holders) == 1 && g.Holders[0].Job == ownJob }
	inJob := slices.ContainsFunc(inv.GPUs, own)
	for _, g := range inv.GPUs {
		if g.Place() != inv.GPUs[0].Place() {
			return nil, errors.New("GPUs are picked on one host, and the source has several; choose one with --host NAME or CLUSTER/NAME")
		}
		state := g.State
		if state == Allocated && own(g) {
			g.Holders = []gpu.Holder{}
			state, _ = inv.judgeUse(&g)
		} else if inJob {
			continue
		}
		if state == Free && !g.Instance() && g.Index >= 0 {
			indices = append(indices, g.Index)
		}
	}
	if len(indices) < n {
		return nil, fmt.Errorf("%d whole GPUs can be picked, not %d (%s); see `gpuproc gpus`", len(indices), n, Summary(inv.GPUs))
	}
	return indices[:n], nil
}

// IndicesMayDiffer reports whether CUDA may number the GPUs otherwise: it puts the fastest first, and skips one that is lost.
func (inv *Inventory) IndicesMayDiffer() (mixed, lost bool) {
	models := map[string]bool{}
	for _, g := range inv.GPUs {
		if !g.Instance() && g.Model != "" {
			models[g.Model] = true
		}
		lost = lost || g.Health.Reason == "gpu_lost"
	}
	return len(models) > 1, lost
}
