package judge

import (
	"math"
)

// runnable is the time in which processes wanted a CPU. Unlike CPU time, it does not shrink on a crowded host.
func (u *Use) runnable(i int) float64 { return u.CPU.Or(i, 0) + u.RunQueue.Or(i, 0) }

// each turns the processes' seconds into a share of the time of one.
func (u *Use) each(i int, seconds float64) float64 { return seconds / max(u.Count.Or(i, 1), 1) }

// occupancy is the share of the time in which they were not waiting for another process to give them work.
func (u *Use) occupancy(i int) float64 {
	return u.each(i, u.runnable(i)+u.Storage.Or(i, 0)+u.Network.Or(i, 0)+u.Timer.Or(i, 0))
}

// files returns the bytes per second of reads or writes that did not go through a socket.
func (u *Use) files(i int, calls Track) float64 { return max(calls.Or(i, 0)-u.TCP.Or(i, 0), 0) }

// toils reports whether the crew computes, or moves data. One that was not measured does not.
func (c *Crew) toils(i int) bool {
	if c == nil {
		return false
	}
	return c.moves(i) || c.Trainers.each(i, c.Trainers.runnable(i))+c.Workers.runnable(i)+c.Compilers.Or(i, 0) >= mostOfTheWait
}

func (c *Crew) moves(i int) bool {
	if c == nil {
		return false
	}
	var bytes, blocked float64
	for _, u := range []*Use{&c.Trainers, &c.Workers} {
		bytes, blocked = bytes+u.Reads.Or(i, 0)+u.Writes.Or(i, 0)+u.TCP.Or(i, 0), blocked+u.Storage.Or(i, 0)
	}
	return bytes >= streamRate || blocked >= mostOfTheWait
}

// loads reports whether the GPU's wait in a step is one for input.
func (c *card) loads(i int) bool {
	trainers, workers, wait := &c.Crew.Trainers, &c.Crew.Workers, c.shares[i][Host]
	if max(workers.Count.Or(i, 0), workers.occupancy(i)) < mostOfTheWait {
		return trainers.files(i, trainers.Reads) >= inputRate && trainers.each(i, trainers.Storage.Or(i, 0)) < mostOfTheWait*wait
	}
	// Workers that poll a remote store do not show what they wait for, and nor do any whose waits were not measured.
	// But input flows, and their trainer has nothing to do.
	streams := workers.TCP.Or(i, 0) >= streamRate || (!workers.RunQueue.Has(i) && workers.files(i, workers.Reads) >= inputRate)
	return workers.occupancy(i) >= occupied || (streams && c.trainerRests(i))
}

// trainerRests reports whether the trainer had nothing to do while its GPU waited. While a kernel runs, it may spin.
func (c *card) trainerRests(i int) bool {
	u := &c.Crew.Trainers
	return u.CPU.Has(i) && u.each(i, u.runnable(i)+u.Storage.Or(i, 0)+u.Timer.Or(i, 0)) < c.active[i]+atRest*c.shares[i][Host]
}

// splitHostTime is the third layer: what /proc says of the time in which the GPUs waited for the host.
func (t *trial) splitHostTime() {
	t.findCheckpoints()
	for _, role := range t.roles {
		for i := range t.steps {
			t.splitStep(role, i)
		}
	}
}

func (t *trial) splitStep(role []*card, i int) {
	var resting []*card
	// late is the least busy of the GPUs whose host is at something, and fullest the most time for which one surely computed.
	var late *card
	var fullest float64
	for _, c := range role {
		if c.density[i] >= fullDensity {
			fullest = max(fullest, c.shares[i][Compute])
		}
		isLate := c.shares[i][Host] >= lagWait
		switch {
		case !c.measured(i):
		case c.Crew == nil:
			isLate = isLate && len(role) > 2
		case c.loads(i):
			c.shares[i].move(1, Host, DataLoading)
		case isLate && c.trainerRests(i) && c.Crew.Workers.occupancy(i) < atRest:
			resting, isLate = append(resting, c), false
		default:
			isLate = isLate && c.Crew.Trainers.occupancy(i) >= occupied*c.shares[i][Host]
		}
		if isLate && (late == nil || c.active[i] < late.active[i]) {
			late = c
		}
	}
	if !t.together || t.Serves {
		return
	}
	// Ranks that exchange data through the host, as with gloo, wait with their GPUs idle: surely for a rank whose host is late,
	// and maybe for one that computes for longer.
	for _, c := range resting {
		if late != nil && late.Crew != nil {
			c.waited[i] += c.shares[i][Host]
			c.shares[i].move(1, Host, Communication)
		} else {
			c.waited[i] += max(fullest-c.active[i], 0)
		}
	}
	// Ranks do the same work. So where it cannot be seen how full a GPU is, one that stays busy beside a late one waits for it.
	for _, c := range role {
		if s := &c.shares[i]; late != nil && t.ranked && c.active[i] >= 1-leastWait && math.IsNaN(c.density[i]) && late.active[i] >= leastWork {
			s.move(s[Compute]-late.active[i], Compute, Communication)
			c.waited[i] = s[Communication]
		}
	}
}

// findCheckpoints gives the steps in which a trainer writes what they lose beyond the usual, or what the writes must have taken.
func (t *trial) findCheckpoints() {
	saves := map[*Crew]Track{}
	anySaves := make(Track, t.steps)
	for _, c := range t.cards {
		if c.Crew != nil && saves[c.Crew] == nil {
			saves[c.Crew] = t.savingOf(&c.Crew.Trainers)
			for i, share := range saves[c.Crew] {
				anySaves[i] = max(anySaves[i], share)
			}
		}
	}
	for _, c := range t.cards {
		saving := saves[c.Crew]
		if t.together {
			saving = anySaves // All ranks wait for the one that saves.
		}
		var usual average
		for i := range t.steps {
			if saving.At(i) == 0 && c.active[i] >= leastWork {
				usual.add(1-c.shares[i][Compute], c.seconds[i])
			}
		}
		for i, least := range saving {
			s := &c.shares[i]
			lost := least
			if beyond := 1 - s[Compute] - usual.value(); least > 0 && beyond > lost {
				lost = beyond
			}
			for _, part := range []Part{Communication, Host, Transfer} {
				s.move(lost-s[Checkpoint], part, Checkpoint)
			}
			if least > 0 {
				c.waited[i] = 0
			}
		}
	}
}

// savingOf returns the least share of each step that trainers spent on saving. A wait for storage next to writes is their flush.
func (t *trial) savingOf(u *Use) Track {
	saving := make(Track, t.steps)
	for i := range t.steps {
		blocked := u.each(i, u.Storage.Or(i, 0))
		if writes := u.files(i, u.Writes); writes >= savingRate {
			saving[i] = min(writes/slowestSave+blocked, 1)
		} else if saving.At(i-1) > 0 && blocked >= mostOfTheWait && u.files(i, u.Reads) < streamRate {
			saving[i] = blocked
		}
	}
	return saving
}

// allowance returns the cores that the crews of the most crowded pool wanted while the job worked, those that they got,
// and those that they may use.
func (t *trial) allowance(cards []*card) (wanted, got, cores float64) {
	type pool struct{ wanted, got, cores float64 }
	pools, counted := map[string]*pool{}, map[*Crew]bool{}
	var worst *pool
	for _, c := range cards {
		crew := c.Crew
		if crew == nil || crew.Cores == 0 || counted[crew] || !c.worked() {
			continue
		}
		if pools[crew.Pool] == nil {
			pools[crew.Pool] = &pool{cores: crew.Cores}
		}
		p, one := pools[crew.Pool], []*card{c}
		counted[crew] = true
		p.wanted += t.mean(one, func(_ *card, i int) float64 {
			return min(crew.Trainers.runnable(i), trainerCores*max(crew.Trainers.Count.Or(i, 1), 1)) + crew.Workers.runnable(i)
		}, whileWorking)
		p.got += t.mean(one, func(_ *card, i int) float64 { return crew.Trainers.CPU.Or(i, 0) + crew.Workers.CPU.Or(i, 0) }, whileWorking)
		if worst == nil || p.wanted/p.cores > worst.wanted/worst.cores {
			worst = p
		}
	}
	if worst == nil {
		return 0, 0, 0
	}
	return worst.wanted, worst.got, worst.cores
}
