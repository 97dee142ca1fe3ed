package evidence

import (
	"cmp"
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// seat is a job's hold on one GPU.
type seat struct {
	card *card
	// present is the share of each step in which the job was seen to hold the GPU, and share its part of it then.
	present, share judge.Track
	// owns says whose processes are the job's. If only is set, just those on this GPU are. With whole, all work is.
	owns  func(gpu.Holder) bool
	only  []*user
	whole bool
	// trainer is the job's processes that held the most memory here, or nil.
	trainer *user
	crew    *crew
}

func (r *Reader) seat(job *Job, host string, device gpu.Device, owns func(gpu.Holder) bool) *seat {
	s := &seat{card: r.card(host, device), present: judge.Unmeasured(r.steps), share: judge.Unmeasured(r.steps), owns: owns}
	job.seats, s.card.seats = append(job.seats, s), append(s.card.seats, s)
	return s
}

func (s *seat) has(u *user) bool {
	if s.only != nil {
		return slices.Contains(s.only, u)
	}
	return s.whole || s.owns(u.Holder)
}

// weight adds up a user's memory in the steps that the seat was held.
func (s *seat) weight(u *user) (sum float64) {
	for i := range u.memory {
		if s.present.At(i) > 0 {
			sum += u.memory.Or(i, 0)
		}
	}
	return sum
}

// findTrainer goes by memory, since a rank often has a bare context on GPU 0 besides its own GPU.
func (s *seat) findTrainer() {
	var most float64
	for _, u := range s.card.users {
		if !s.has(u) {
			continue
		}
		if weight := s.weight(u); weight > most {
			s.trainer, most = u, weight
		}
	}
}

func (s *seat) hasNeighbour() bool {
	return slices.ContainsFunc(s.card.users, func(u *user) bool { return !s.has(u) && s.weight(u) > 0 })
}

// span returns the first step in which the job held the GPU, and the one after the last. They are equal if it never did.
func (s *seat) span() (first, end int) {
	for end = len(s.present); end > 0 && !(s.present[end-1]*s.share[end-1] > 0); {
		end--
	}
	return max(slices.IndexFunc(s.present[:end], func(share float64) bool { return share > 0 }), 0), end
}

// assemble cuts a job's tracks to the steps in which it held a GPU.
func (r *Reader) assemble(job *Job) {
	job.seats = slices.DeleteFunc(job.seats, func(s *seat) bool { _, end := s.span(); return end == 0 })
	slices.SortStableFunc(job.seats, func(a, b *seat) int {
		return cmp.Or(cmp.Compare(a.card.host, b.card.host), gpu.Compare(&a.card.device, &b.card.device))
	})
	first, end := r.steps, 0
	for _, s := range job.seats {
		from, to := s.span()
		first, end = min(first, from), max(end, to)
	}
	if end == 0 {
		return
	}
	job.Edges = r.edges[first : end+1]
	crews := map[*crew]*judge.Crew{}
	for _, s := range job.seats {
		g := s.gpu(first, end)
		g.Fault = s.fault(r.edges)
		if s.crew != nil && crews[s.crew] == nil {
			crews[s.crew] = s.crew.cut(first, end)
		}
		g.Crew = crews[s.crew]
		job.GPUs, job.Serves = append(job.GPUs, g), job.Serves || (s.trainer != nil && s.trainer.serves)
		counted := s.card.counted
		job.Began = job.Began || counted.Has(first-1) || counted.At(first) > 2*s.present.At(first)
		job.Over = job.Over || slices.ContainsFunc(counted[min(end, len(counted)):], func(share float64) bool { return share > 0 })
	}
	job.Engine = r.engineOf(job, first, end)
	job.Running, job.Serves = !job.Over, job.Serves || job.Engine != nil
	settleRanks(job.GPUs)
	job.seats = nil
}

// settleRanks drops a rank that several GPUs have: it is then their launcher's number, or one process drives them all.
// Lightning gives no rank to the process that starts the others, which is rank 0.
func settleRanks(gpus []*judge.GPU) {
	holders := map[int]int{}
	for _, g := range gpus {
		if g.Program != "" {
			holders[g.Rank]++
		}
	}
	for _, g := range gpus {
		switch {
		case g.Rank < 0 && g.Program != "" && holders[g.Rank] == 1 && holders[0] == 0 && holders[1] == 1:
			g.Rank = 0
		case holders[g.Rank] > 1:
			g.Rank = -1
		}
	}
}

// nearlyAll is the share of a GPU's work from which its counters describe one job.
const nearlyAll = 0.9

// gpu returns what the job did with its part of the GPU in some steps.
func (s *seat) gpu(first, end int) *judge.GPU {
	c, steps := s.card, end-first
	cut := func(t judge.Track) judge.Track { return cutTrack(t, first, end) }
	g := &judge.GPU{
		Host: c.host, ID: c.device.ID, Name: c.device.Name(), Model: c.device.Model, Index: c.device.Index, Rank: -1,
		Held: make(judge.Track, steps), Measured: make(judge.Track, steps), Busy: cut(c.Busy), Graphics: cut(c.Graphics),
		SM: cut(c.SM), Tensor: cut(c.Tensor), DRAM: cut(c.DRAM), FP32: cut(c.FP32), FP64: cut(c.FP64), Score: cut(c.Score),
		Braked: cut(c.Braked), Watts: cut(c.Watts), Clock: cut(c.Clock), PCIe: cut(c.PCIe), NVLink: cut(c.NVLink), MemoryUsed: cut(c.MemoryUsed),
		PowerLimit: c.PowerLimit, ClockLimit: c.ClockLimit, MemoryLimit: c.MemoryLimit,
	}
	if g.Busy == nil {
		g.Busy = cut(c.Graphics)
	}
	// Video work runs beside the SMs, and counts in neither utilization nor graphics activity.
	for i := range g.Busy {
		if video := c.video.At(first + i); video > g.Busy[i] {
			g.Busy[i] = video
			for _, track := range []judge.Track{g.Graphics, g.SM, g.Score, g.Watts} {
				void(track, i)
			}
		}
	}
	if s.trainer != nil {
		g.Rank, g.Program = s.trainer.rank, s.trainer.title
	}
	users := slices.DeleteFunc(slices.Clone(c.users), func(u *user) bool { return !slices.ContainsFunc(cut(u.memory), isPositive) })
	g.Memory = s.memory(users, first, end)
	from, to := s.span()
	share := s.share.Or(from, 1)
	for i := from; i < to; i++ {
		// Between its first step and its last, a job holds on through a gap.
		counted, seen := min(c.counted.Or(i, 0), 1), min(s.present.Or(i, 0), 1)
		held := seen
		if i > from && i < to-1 {
			held = min(seen+1-counted, 1)
		}
		share = s.share.Or(i, share)
		if g.Held[i-first] = held * share; held*share > 0 {
			g.Measured[i-first] = min(seen, counted) / held
			s.scale(g, users, i, i-first, share*min(seen/counted, 1))
		}
	}
	return g
}

func isPositive(v float64) bool { return v > 0 }

func cutTrack(t judge.Track, first, end int) judge.Track {
	if t == nil {
		return nil
	}
	return slices.Clone(t[first:end])
}

func void(t judge.Track, i int) {
	if t != nil {
		t[i] = math.NaN()
	}
}

// memory returns the job's on the GPU, or all that is in use where no process is known.
func (s *seat) memory(users []*user, first, end int) judge.Track {
	if len(users) == 0 {
		return cutTrack(s.card.MemoryUsed, first, end)
	}
	memory := judge.Unmeasured(end - first)
	for i := range memory {
		if s.card.counted.Has(first + i) {
			memory[i] = 0
		}
	}
	for _, u := range users {
		if s.has(u) {
			Raise(memory, u.memory[first:end])
		}
	}
	return memory
}

// scale turns a step's readings of the whole GPU into the job's use of the part that it held.
func (s *seat) scale(g *judge.GPU, users []*user, step, i int, held float64) {
	own := s.partOfWork(users, step, held)
	if !(held > 0) || (own == 1 && held >= 1) {
		return
	}
	factor := min(own/held, 1/g.Busy.At(i))
	g.Shared = g.Shared || (s.share.At(step) < nearlyAll && s.present.At(step-1) > 0 && s.present.At(step+1) > 0) ||
		(own < nearlyAll && s.present.At(step-1) >= 1 && s.present.At(step+1) >= 1)
	if g.Busy != nil {
		g.Busy[i] *= factor
	}
	for _, track := range []judge.Track{g.Graphics, g.SM, g.Tensor, g.DRAM, g.FP32, g.FP64, g.Score, g.PCIe, g.NVLink} {
		if track != nil && own >= nearlyAll {
			track[i] *= factor
		} else {
			void(track, i)
		}
	}
	if own < nearlyAll || held < nearlyAll {
		void(g.Watts, i)
	}
}

// partOfWork returns the job's part of a GPU's work in a step. Where nothing says how its users split it, that is the part held.
func (s *seat) partOfWork(users []*user, step int, held float64) float64 {
	if !slices.ContainsFunc(users, func(u *user) bool { return !s.has(u) && u.memory.Has(step) }) {
		return 1
	}
	for _, work := range []func(*user) float64{
		func(u *user) float64 { return u.utilization.Or(step, 0) * u.present.Or(step, 1) },
		func(u *user) float64 { return u.watts.Or(step, 0) },
	} {
		var own, all float64
		for _, u := range users {
			if all += work(u); s.has(u) {
				own += work(u)
			}
		}
		if all > 0 {
			return own / all
		}
	}
	if !slices.ContainsFunc(users, func(u *user) bool { return s.has(u) && u.memory.Has(step) }) {
		return 0
	}
	return held
}

// fault returns the critical state that the GPU had at the end of the job's hold, or just after: a GPU is called lost
// some seconds after its processes were last seen.
func (s *seat) fault(edges []float64) (first *judge.Fault) {
	const justAfter = 30
	_, end := s.span()
	for reason, critical := range s.card.faults {
		last := end - 1
		for !(critical.At(last) > 0) && last+2 < len(edges) && edges[last+2] <= edges[end]+justAfter {
			last++
		}
		// The latest readings may still be on their way.
		if !(critical.At(last) > 0) && !s.card.counted.Has(end-1) {
			last = end - 2
		}
		if !(critical.At(last) > 0) {
			continue
		}
		for critical.At(last-1) > 0 {
			last--
		}
		if first == nil || edges[last] < first.Since || (edges[last] == first.Since && reason < first.Reason) {
			first = &judge.Fault{Reason: reason, Since: edges[last]}
		}
	}
	return first
}
