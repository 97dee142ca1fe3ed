// Package inventory says which GPUs can be used, and which need attention. In doubt, a GPU is not free.
package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// State is the one word for a GPU.
type State string

// The states. The first that holds is the GPU's.
const (
	// Silent is a GPU whose host sends nothing, and Missing one that its host no longer reports.
	Silent  State = "silent"
	Missing State = "missing"
	// Broken is the health crit, and Degraded warn or hot.
	Broken   State = "broken"
	Degraded State = "degraded"
	// Partitioned is a physical GPU whose MIG instances are listed after it.
	Partitioned State = "partitioned"
	// Allocated is held by a job or a pod, and InUse used outside both.
	Allocated State = "allocated"
	InUse     State = "in_use"
	// Drained is unused on a node that its scheduler has closed to new jobs.
	Drained State = "drained"
	Unknown State = "unknown"
	Free    State = "free"
)

// NeedsAttention reports whether an administrator should look at the GPU.
func (s State) NeedsAttention() bool {
	return s == Silent || s == Missing || s == Broken || s == Degraded || s == Drained
}

// GPU is a physical GPU or a MIG instance.
type GPU struct {
	// Cluster is empty unless the source has several.
	Cluster, Host string
	gpu.Device
	// Gone says that it has no current readings. FirstSeen and LastSeen say when it had some, if the source has a past.
	Gone                bool
	FirstSeen, LastSeen time.Time
	Health              classify.Health
	// Xid is the last one that calls for a reset, and XidAt its time in seconds since 1970.
	Xid, XidAt opt.Float
	Holders    []gpu.Holder
	// Users has the owners of the processes on it. Display servers and NVIDIA's daemons count only in ServiceMemory.
	Users                   []string
	ServiceMemory           float64
	MemoryUsed, MemoryLimit opt.Float
	Utilization             opt.Float
	// Unlisted says that Users may lack some, since its processes cannot be read.
	Unlisted bool
	// Ahead is how far in the future its host's latest sample lies.
	Ahead time.Duration
	// Doubt, unless it is empty, says why its readings may not be the present.
	Doubt string

	// Closed, unless it is empty, says why its scheduler gives its host no new jobs.
	Closed string

	// Judge sets these. Reason is empty where the state says it all.
	State  State
	Reason string
}

// Unnamed is the Doubt of a GPU whose host a server does not know.
const Unnamed = "its series name no host"

// Place names the GPU's host, as CLUSTER/HOST if it has a cluster.
func (g *GPU) Place() string {
	if g.Cluster == "" {
		return g.Host
	}
	return g.Cluster + "/" + g.Host
}

// Inventory is what a source has said.
type Inventory struct {
	GPUs []GPU
	// Reporting has, by Place, the hosts that send data, with or without a GPU.
	Reporting map[string]bool
	// Doubt, unless it is empty, says why a GPU without a holder may have one.
	Doubt string
}

// A CUDA context takes more memory than this, and a driver's own housekeeping less of either.
const strayMemory, strayUtilization = 200 << 20, 0.1

// Judge gives each GPU its state, leaves out those that were replaced or moved, and sorts the rest.
func (inv *Inventory) Judge() {
	inv.dropReplaced()
	slices.SortFunc(inv.GPUs, func(a, b GPU) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Host, b.Host), gpu.Compare(&a.Device, &b.Device))
	})
	physical := map[[2]string]*GPU{}
	for i := range inv.GPUs {
		g := &inv.GPUs[i]
		physical[[2]string{g.Place(), g.ID}] = g
		if parent := physical[[2]string{g.Place(), g.Parent}]; g.Parent != "" && parent != nil {
			parent.Partitioned, g.Health, g.Holders = true, classify.Worse(g.Health, parent.Health), append(g.Holders, parent.Holders...)
			g.Xid, g.XidAt = parent.Xid, parent.XidAt
		}
	}
	for i := range inv.GPUs {
		g := &inv.GPUs[i]
		g.State, g.Reason = inv.judge(g)
	}
}

// dropReplaced leaves out the MIG instances that have gone, the GPUs that have moved to another host, and those for which
// another has come. The indices cannot tell that, since they close up when a GPU is missing at boot.
func (inv *Inventory) dropReplaced() {
	current, named := map[string]bool{}, map[string]bool{}
	for _, g := range inv.GPUs {
		current[g.ID], named[g.ID] = current[g.ID] || !g.Gone, named[g.ID] || !g.Gone && g.Host != ""
	}
	newcomers := map[string][]time.Time{}
	for _, g := range inv.GPUs {
		if !g.Gone && !g.Instance() {
			newcomers[g.Place()] = append(newcomers[g.Place()], g.FirstSeen)
		}
	}
	inv.GPUs = slices.DeleteFunc(inv.GPUs, func(g GPU) bool {
		if g.Host == "" && named[g.ID] {
			return true // The server has since learned to name its host.
		}
		if !g.Gone || !inv.Reporting[g.Place()] {
			return false
		}
		// The times are known only to a step, so one that came in the same step as this GPU may be its neighbour.
		successor := slices.IndexFunc(newcomers[g.Place()], func(came time.Time) bool {
			return !came.Before(g.LastSeen) && came.After(g.FirstSeen)
		})
		if successor >= 0 && !g.Instance() {
			newcomers[g.Place()] = slices.Delete(newcomers[g.Place()], successor, successor+1)
		}
		return successor >= 0 || g.Instance() || current[g.ID]
	})
}

func (inv *Inventory) judge(g *GPU) (State, string) {
	switch {
	case g.Gone && inv.Reporting[g.Place()]:
		return Missing, "drain it, run `gpuproc doctor`"
	case g.Gone:
		return Silent, "check its collector and its clock"
	case g.Health.Level == classify.LevelCrit:
		return Broken, remedyFor(g.Health)
	case g.Health.Level == classify.LevelWarn, g.Health.Level == classify.LevelHot:
		return Degraded, remedyFor(g.Health)
	case g.Partitioned:
		return Partitioned, ""
	case slices.ContainsFunc(g.Holders, func(h gpu.Holder) bool { return h.Scheduler != gpu.NoScheduler }):
		return Allocated, ""
	}
	state, reason := inv.judgeUse(g)
	if g.Closed != "" && state != InUse {
		return Drained, g.Closed
	}
	return state, reason
}

func (inv *Inventory) judgeUse(g *GPU) (State, string) {
	stray := g.MemoryUsed.Plus(opt.Some(-g.ServiceMemory))
	switch {
	case len(g.Holders) > 0 || len(g.Users) > 0:
		return InUse, "used outside any job or pod"
	case stray.AtLeast(strayMemory):
		return InUse, unit.Bytes(stray) + " in use by no process that can be seen"
	case g.Utilization.AtLeast(strayUtilization):
		return InUse, "busy with no process that can be seen"
	case g.Doubt != "" || inv.Doubt != "":
		return Unknown, cmp.Or(g.Doubt, inv.Doubt)
	case !g.MemoryUsed.OK:
		return Unknown, "its memory use cannot be read"
	case g.Unlisted:
		return Unknown, "its processes cannot be listed"
	default:
		return Free, ""
	}
}

func remedyFor(health classify.Health) string {
	switch {
	case health.Reason == "row_remap_failure":
		return "drain it, and have it replaced"
	case health.Level == classify.LevelCrit:
		return "drain it, then reset it or reboot"
	case health.Reason == "power_brake", health.Reason == "hw_slowdown", health.Reason == "low_clock":
		return "check its power supply and cables"
	case health.Reason == "sensors_failed":
		return "see dmesg; it may need a reset"
	case health.Level == classify.LevelHot:
		return "check the fans and the inlet air"
	default:
		return "reseat or test it once its jobs end"
	}
}

// HeldBy names the GPU's holders, or else the owners of its processes.
func (g *GPU) HeldBy() []string {
	var names []string
	for _, h := range g.Holders {
		names = append(names, h.String())
	}
	if len(names) == 0 {
		names = slices.Clone(g.Users)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Summary counts the GPUs by state, as in "3 free, 5 allocated".
func Summary(gpus []GPU) string {
	counts := map[State]int{}
	for i := range gpus {
		counts[gpus[i].State]++
	}
	var parts []string
	for _, state := range []State{Free, Allocated, InUse, Partitioned, Unknown, Drained, Degraded, Broken, Missing, Silent} {
		if counts[state] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[state], state))
		}
	}
	return strings.Join(parts, ", ")
}
