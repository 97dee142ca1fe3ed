package inventory

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Pick returns n free physical GPUs of one host. Those that ownJob holds and does not use count as free,
// and no others then do. The inventory must have been judged.
func (inv *Inventory) Pick(n int, ownJob string) (picked []gpu.Device, err error) {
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
			picked = append(picked, g.Device)
		}
	}
	if len(picked) < n {
		return nil, fmt.Errorf("%d whole GPUs can be picked, not %d (%s); see `gpuproc gpus`", len(picked), n, Summary(inv.GPUs))
	}
	return picked[:n], nil
}

// ForCUDA returns the entries of CUDA_VISIBLE_DEVICES that give exactly the picked GPUs. shown is all that the driver shows
// the program, in its order, or nil if that is not known.
//
// They are indices only where CUDA is sure to count as the driver does. It puts the fastest model first, skips a GPU that
// does not answer, and treats MIG mode differently from release to release. UUIDs hold everywhere.
func ForCUDA(picked, shown []gpu.Device) ([]string, error) {
	uniform := !slices.ContainsFunc(shown, func(d gpu.Device) bool { return d.Model == "" || d.Model != shown[0].Model || d.Partitioned })
	var indices, uuids []string
	for _, d := range picked {
		if at := slices.IndexFunc(shown, func(s gpu.Device) bool { return s.ID == d.ID }); uniform && at >= 0 && shown[at].Index == at {
			indices = append(indices, strconv.Itoa(at))
		}
		uuids = append(uuids, d.UUID())
	}
	switch {
	case len(indices) == len(picked):
		return indices, nil
	case slices.Contains(uuids, ""):
		return nil, errors.New("the source gives no UUIDs, and CUDA may number the GPUs otherwise; pick on the host with --backend nvml")
	default:
		return uuids, nil
	}
}
