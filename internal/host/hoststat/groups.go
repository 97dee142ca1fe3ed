package hoststat

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// maxGroups bounds the names reported at once.
const maxGroups = 256

// Groups measures the whole machine's CPU use by process name. It reads every
// process, so it runs on a goroutine and a clock of its own.
type Groups struct {
	fs      *proc.FS
	notices *notice.Board
	ticks   map[processID]uint64
	at      time.Time
	shares  atomic.Pointer[map[string]float64]
}

type processID struct {
	pid   int
	start uint64
}

// NewGroups returns groups that are empty until they have run for one period.
func NewGroups(fs *proc.FS, notices *notice.Board) *Groups { return &Groups{fs: fs, notices: notices} }

// Run measures until ctx ends.
func (g *Groups) Run(ctx context.Context, period time.Duration) { pace.Every(ctx, period, g.measure) }

// Shares returns each name's share of all CPUs in the last period. Names that used none are left out.
func (g *Groups) Shares() map[string]float64 {
	if shares := g.shares.Load(); shares != nil {
		return *shares
	}
	return nil
}

func (g *Groups) measure(now time.Time) {
	pids, _ := g.fs.PIDs()
	machine, err := g.fs.Stat()
	if err != nil || len(machine.CPU) == 0 {
		g.shares.Store(nil)
		return
	}
	capacity := now.Sub(g.at).Seconds() * proc.TicksPerSecond * float64(len(machine.CPU))
	ticks, shares := make(map[processID]uint64, len(pids)), map[string]float64{}
	for _, pid := range pids {
		stat, err := g.fs.StatOf(pid)
		if err != nil {
			continue
		}
		id := processID{pid, stat.Start}
		ticks[id] = stat.User + stat.System
		if g.ticks != nil && ticks[id] > g.ticks[id] {
			name, _, _ := strings.Cut(identity.Name(stat.Comm), "/") // kworker/3:1
			shares[cmp.Or(name, "/")] += float64(ticks[id]-g.ticks[id]) / capacity
		}
	}
	if extra := len(shares) - maxGroups; extra > 0 {
		g.notices.ReportOverflow(notice.ProcessGroups, extra, notice.Notice{
			Key: "host.too_many_names", Problem: "Processes of more than 256 names use the CPU, so the least busy names are left out.",
		})
		leastBusyFirst := slices.SortedFunc(maps.Keys(shares), func(a, b string) int { return cmp.Compare(shares[a], shares[b]) })
		for _, name := range leastBusyFirst[:extra] {
			delete(shares, name)
		}
	}
	g.ticks, g.at = ticks, now
	g.shares.Store(&shares)
}
