package live

import (
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// watcher remembers of one host's processes what the findings need.
type watcher struct {
	tracks   map[trackKey]*track
	findings []Finding
	// rests holds the GPUs that a job or a pod holds, and that run no kernel.
	rests map[restKey]streak
}

type restKey struct{ gpu, holders string }

type trackKey struct {
	pid int
	gpu string
}

// track is the past of a process on a GPU, back to the last gap. Its times are on the reader's timeline.
type track struct {
	// first and seen are the times of the first and the latest reading.
	first, seen float64
	// idle runs no kernel, spinning runs one that computes little, standstill one that computes nothing.
	idle, spinning, standstill streak
	// orphaned has lost its parent and does no work.
	orphaned streak
	// computed says that it has been seen to do more than small kernels do, and hadServer that its engine's server has been seen.
	computed, hadServer bool
	peakPower           opt.Float
	growth              [2]growth
}

// streak is how long a state has held.
type streak struct {
	began    opt.Float
	latest   float64
	readings int
}

func (s *streak) add(at float64, holds bool) {
	if !holds {
		*s = streak{}
		return
	}
	s.began, s.latest, s.readings = s.began.Or(opt.Some(at)), at, s.readings+1
}

func (s *streak) lasted(seconds float64) bool {
	return s.readings >= 3 && s.latest-s.began.Value >= seconds
}

// observe takes a collection, and works out its findings. A GPU without a new reading keeps its past, and has none.
func (w *watcher) observe(s *Snapshot, at float64, clock func(float64) time.Time, orphaned func(*Process) bool) {
	w.observeRests(s, at)
	var subjects []subject
	tracks := make(map[trackKey]*track, len(w.tracks))
	for i := range s.Processes {
		p := &s.Processes[i]
		for j := range p.Uses {
			key, g := trackKey{p.PID, p.Uses[j].GPU}, s.GPU(p.Uses[j].GPU)
			t := w.tracks[key]
			if t == nil || t.interrupted(p, at, s.Step, clock) {
				t = &track{first: at, seen: at, growth: newGrowth()}
			}
			tracks[key] = t
			if g == nil || s.At.Sub(g.At) > LateAfter {
				continue
			}
			current := subject{Process: p, use: &p.Uses[j], gpu: g, track: t}
			current.record(at, clock(at), s.aloneOn(p, g.ID))
			t.orphaned.add(at, (current.lostServer(s) || (orphaned != nil && orphaned(p))) && t.workless())
			subjects = append(subjects, current)
		}
	}
	w.tracks, w.findings = tracks, nil
	for _, subject := range subjects {
		f, since, ok := subject.judge(subjects)
		if ok {
			f.GPU, f.PID, f.Since = subject.gpu.ID, subject.PID, clock(since)
			w.findings = append(w.findings, f)
		}
	}
}

func (w *watcher) observeRests(s *Snapshot, at float64) {
	before := w.rests
	w.rests = map[restKey]streak{}
	for i := range s.GPUs {
		g := &s.GPUs[i]
		if g.Partitioned || !g.Busy().Below(noKernel) || g.codesVideo() || !slices.ContainsFunc(g.Holders, isScheduled) {
			continue
		}
		key := restKey{g.ID, g.HeldBy()}
		var rest streak
		if !s.AfterGap {
			rest = before[key]
		}
		if s.At.Sub(g.At) <= LateAfter {
			rest.add(at, true)
		}
		w.rests[key] = rest
	}
}

func (g *GPU) codesVideo() bool {
	return g.Get(gpu.EncoderUtilization).Max(g.Get(gpu.DecoderUtilization)).AtLeast(noKernel)
}

// LateAfter is how far a GPU's reading may lag the rest of its collection before it is stale.
const LateAfter = 2 * time.Second

// interrupted reports whether readings are missing since the last, or the PID has gone to another process.
func (t *track) interrupted(p *Process, at float64, step time.Duration, clock func(float64) time.Time) bool {
	return (step > 0 && reader.IsGap(at-t.seen, step.Seconds())) || p.Started.After(clock(t.seen))
}

func (t *track) workless() bool {
	return t.idle.began.OK || t.standstill.began.OK || (t.spinning.began.OK && t.computed)
}

// aloneOn reports whether no other process on a GPU may be running kernels.
func (s *Snapshot) aloneOn(p *Process, id string) bool {
	for i := range s.Processes {
		other := &s.Processes[i]
		if use := other.On(id); use != nil && other != p && !use.Utilization.Below(noKernel) {
			return false
		}
	}
	return true
}

const (
	// noKernel is the utilization that rounds to 0%.
	noKernel = 0.005
	// warmUp is the time in which a new process fills its allocator's pool.
	warmUp = time.Minute
)

func (s subject) record(at float64, now time.Time, alone bool) {
	g := s.gpu
	utilization := s.use.Utilization
	if alone || g.Busy().Below(noKernel) {
		utilization = utilization.Or(g.Busy())
	}
	idle := utilization.Below(noKernel) && !g.codesVideo()
	spinning := alone && utilization.AtLeast(0.9) && s.isEmpty()
	working := utilization.AtLeast(noKernel) && !spinning

	s.seen = at
	s.idle.add(at, idle)
	s.spinning.add(at, spinning)
	s.standstill.add(at, spinning && utilization.AtLeast(0.98) && g.Get(gpu.DRAM).Below(0.02))
	if working && alone {
		s.peakPower = s.peakPower.Max(g.Get(gpu.Power))
		s.computed = s.computed || g.Get(gpu.Tensor).AtLeast(0.03) || g.Get(gpu.SM).AtLeast(0.6) ||
			(!g.Get(gpu.SM).OK && g.Get(gpu.Power).Over(g.Get(gpu.PowerLimit)).AtLeast(0.5))
	}
	warm := at-s.first >= warmUp.Seconds() || (!s.Started.IsZero() && now.Sub(s.Started) >= warmUp)
	for i := range s.growth {
		s.growth[i].add(at, s.use.Memory, warm, utilization)
	}
}

// isEmpty reports whether the GPU computes and moves no more than one that waits for a peer.
func (s subject) isEmpty() bool {
	const transfer = 1e9
	g := s.gpu
	switch {
	case g.NVLink().Max(g.Get(gpu.PCIeReceive)).Max(g.Get(gpu.PCIeTransmit)).Max(g.Get(gpu.C2CReceive)).AtLeast(transfer):
		return false
	case g.Get(gpu.SM).OK:
		return g.Get(gpu.SM).Below(0.3) && g.Get(gpu.Tensor).Below(0.01) && g.Get(gpu.DRAM).Below(0.1)
	default:
		return g.Get(gpu.Power).Over(s.peakPower).Below(0.35) && !g.Get(gpu.MemoryController).AtLeast(0.05)
	}
}

// lostServer reports whether the process is an engine's worker whose server has exited.
func (s subject) lostServer(snapshot *Snapshot) bool {
	if s.ServerPID == 0 || s.ServerPID == s.PID {
		return false
	}
	present := snapshot.Process(s.ServerPID) != nil
	s.hadServer = s.hadServer || present
	// Without its host memory, a server that is on no GPU does not show.
	return s.hadServer && !present && s.Memory.OK
}
