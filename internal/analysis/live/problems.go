package live

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Problem is something that is wrong with a host now.
type Problem struct {
	// Text says what, and Advice what to do. They are whole sentences, and stay the same while the trouble does.
	Text, Advice string
	Rank         Rank
}

// Rank orders problems.
type Rank int8

// The ranks. All but the grave and the minor have the zero value.
const (
	// Grave says that a GPU cannot be used.
	Grave Rank = -1
	// Minor says that nothing is broken or slowed, and a GPU is only wasted.
	Minor Rank = 1
)

func (p Problem) String() string { return strings.TrimSpace(p.Text + " " + p.Advice) }

const askDoctor = "gpuproc doctor on that host says why."

// Problems returns what is wrong with the host and its GPUs, the gravest first. Every view shows these.
// They follow from the snapshot alone, so each goes when its trouble does.
func (s *Snapshot) Problems() (all []Problem) {
	for _, warning := range s.Warnings {
		all = append(all, Problem{Text: warning})
	}
	switch {
	case !s.NoGPU || len(s.GPUs)+len(s.Unidentified)+len(s.Warnings) > 0:
	case s.DriverFailed:
		all = append(all, Problem{Text: "No GPU can be read, because calls to the driver fail.", Advice: askDoctor, Rank: Grave})
	default:
		all = append(all, Problem{Text: "This host reports no GPU.", Advice: askDoctor})
	}
	all = append(all, s.perGPU(s.faultOf, s.Unidentified)...)
	all = append(all, s.perGPU(s.unlisted, nil)...)
	if s.HoldersUnreadable && s.Settled {
		all = append(all, Problem{
			Text:   "Holders are not known: the scheduler does not tell all of its allocations, so a GPU that looks free may be held.",
			Advice: askDoctor,
		})
	}
	if s.System.MemoryUsed.Over(s.System.MemoryTotal).AtLeast(0.95) {
		all = append(all, Problem{
			Text:   "The host's memory is 95% full or more, so the kernel may soon end a process.",
			Advice: "Use fewer loader workers, or end a process.",
		})
	}
	all = append(all, s.perGPU(s.heldIdle, nil)...)
	GravestFirst(all)
	return all
}

// GravestFirst sorts problems by rank, and otherwise keeps the order.
func GravestFirst(all []Problem) {
	slices.SortStableFunc(all, func(a, b Problem) int { return int(a.Rank - b.Rank) })
}

// perGPU says a problem once for all GPUs that have it. lost are the indices of those that have failed, and may not be among the GPUs.
func (s *Snapshot) perGPU(of func(*GPU) Problem, lost []int) (all []Problem) {
	names := map[Problem][]string{}
	add := func(p Problem, name string) {
		if names[p] == nil {
			all = append(all, p)
		}
		names[p] = append(names[p], name)
	}
	for i := range s.GPUs {
		g := &s.GPUs[i]
		p := of(g)
		if parent := s.GPU(g.Parent); p.Text != "" && (!g.Instance() || parent == nil || of(parent) != p) {
			add(p, g.Name())
		}
	}
	for _, index := range slices.Sorted(slices.Values(lost)) {
		if !slices.ContainsFunc(s.GPUs, func(g GPU) bool { return g.Index == index }) {
			add(problemOf(classify.Health{Level: classify.LevelCrit, Reason: "gpu_lost"}, &gpu.Values{}), strconv.Itoa(index))
		}
	}
	for i, p := range all {
		subject := "GPU "
		if len(names[p]) > 1 {
			subject = "Each of GPUs "
		}
		all[i].Text = subject + strings.Join(names[p], ", ") + " " + p.Text
	}
	return all
}

func problemOf(h classify.Health, v *gpu.Values) Problem {
	problem, remedy := h.Words(v)
	p := Problem{Text: problem + ".", Advice: remedy}
	if h.Level == classify.LevelCrit {
		p.Rank = Grave
	}
	return p
}

func (*Snapshot) faultOf(g *GPU) (p Problem) {
	if g.Health.Level == "" || g.Health.Level == classify.LevelOK {
		return p
	}
	return problemOf(g.Health, &g.Values)
}

func (s *Snapshot) unlisted(g *GPU) (p Problem) {
	if slices.Contains(s.Unlisted, g.Index) {
		p = Problem{Text: "does not list its processes, so some may be missing here.", Advice: askDoctor}
	}
	return p
}

// How long a held GPU must rest to be a problem: by itself, and where its job's verdict says so too.
const heldIdleFor, judgedIdleFor = time.Minute, 5 * time.Second

// heldIdle leaves out a server's GPU, and one of which its health or a finding says more.
func (s *Snapshot) heldIdle(g *GPU) (p Problem) {
	serves := slices.ContainsFunc(s.Processes, func(p Process) bool { return p.On(g.ID) != nil && p.serves() })
	if serves || g.Health.Level == classify.LevelCrit || len(s.FindingsOn(g.ID)) > 0 {
		return p
	}
	least := heldIdleFor
	for _, j := range s.JobsOn(g.ID) {
		switch j.Verdict.Cause {
		case judge.CauseHang:
			return p
		case judge.CauseNeverUsed, judge.CauseUnusedGPUs, judge.CauseIdle:
			least = judgedIdleFor
		}
	}
	if g.HeldIdle >= least {
		p = Problem{Text: "is held by " + g.HeldBy() + " and runs no kernel.", Advice: "Release it if it is not needed.", Rank: Minor}
	}
	return p
}
