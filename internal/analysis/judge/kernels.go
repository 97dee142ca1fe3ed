package judge

import "math"

// read is the first layer: what the GPU's own readings say of each step. All time without a kernel or a copy is the host's.
func (t *trial) read(c *card) {
	c.seconds, c.shares = make([]float64, t.steps), make([]Budget, t.steps)
	c.kernels, c.active, c.density = Unmeasured(t.steps), Unmeasured(t.steps), Unmeasured(t.steps)
	c.slowed, c.waited, c.mayHaveWaited = make(Track, t.steps), make(Track, t.steps), make(Track, t.steps)
	for i := range t.steps {
		if !c.Busy.Has(i) {
			continue
		}
		c.seconds[i] = c.Held.Or(i, 0) * upTo(1, c.Measured.Or(i, 1)) * t.length(i)
		kernels, copies := c.kernelsAndCopies(i)
		c.kernels[i], c.active[i] = kernels, kernels+copies
		s := &c.shares[i]
		s[Compute], s[Transfer], s[Host] = kernels, copies, 1-kernels-copies
		// A copy from pageable memory keeps the host at it for far longer than the copy engine runs. Kernels may run meanwhile.
		if rate := c.PCIe.At(i); rate >= bulkRate && (copies > 0 || !c.Graphics.Has(i)) {
			s.move(rate/pageableRate-copies-kernels, Host, Transfer)
		}
		if clock := c.Clock.At(i) / c.bestClock; kernels >= mostlyBusy && clock < heldDown {
			c.slowed[i] = 1 - clock
		}
		c.density[i] = c.densityAt(i)
	}
}

// kernelsAndCopies splits utilization. Copies count in it, but not in graphics activity, which is also the better mean of the two.
func (c *card) kernelsAndCopies(i int) (kernels, copies float64) {
	busy := upTo(1, c.Busy[i])
	kernels = upTo(1, c.Graphics.Or(i, busy))
	rest, traffic := busy-kernels, c.PCIe.At(i)
	switch {
	case rest >= unexplained && traffic < exchangeRate:
		return busy, 0 // It copies within its own memory, or decodes video.
	case rest >= unexplained && !(traffic < bulkRate):
		return kernels, rest
	case traffic >= exchangeRate:
		return kernels, upTo(traffic/pageableRate, rest)
	default:
		return kernels, 0
	}
}

// densityAt takes the best evidence that there is, and puts it on the scale of SM activity. It is NaN without any.
func (c *card) densityAt(i int) float64 {
	kernels := c.kernels[i]
	scaled := func(level, wait, full float64) float64 {
		return max(waitDensity+(level/kernels-wait)*(fullDensity-waitDensity)/(full-wait), 0)
	}
	switch {
	case kernels < leastWork:
	case c.SM.Has(i):
		return min(c.SM[i]/kernels, 1)
	case c.Score.Has(i):
		return scaled(c.Score[i], waitScore, fullScore)
	case c.PowerLimit > 0 && kernels >= costlyLoss && c.slowed[i] == 0 && !(c.Braked.At(i) > 0):
		return scaled(c.Watts.At(i)/c.PowerLimit-restPower*(1-kernels), waitPower, fullPower)
	}
	return math.NaN()
}

// knowsDensity is false where density rests on the power of a GPU that is mostly idle, which serves only to compare peers with.
func (c *card) knowsDensity(i int) bool {
	return !math.IsNaN(c.density[i]) && (c.SM.Has(i) || c.Score.Has(i) || c.kernels[i] >= mostlyBusy)
}

func (c *card) keepsMemoryBusy(i int) bool { return c.DRAM.At(i)/c.kernels[i] >= busyMemory }

// talks reports whether data goes to other ranks. exchanges also counts PCIe, which carries InfiniBand's traffic and the loader's.
func (c *card) talks(i int) bool {
	return c.NVLink.At(i) >= exchangeRate || (c.Crew != nil && c.Crew.Trainers.TCP.At(i) >= streamRate)
}

func (c *card) exchanges(i int) bool { return c.talks(i) || c.PCIe.At(i) >= exchangeRate }

// findWaits is the second layer. A rank that waits for a peer is busy in a collective, which leaves the GPU nearly empty.
// So the more its density falls short of that of full kernels, the more of its busy time is communication.
func (t *trial) findWaits() {
	if t.Serves {
		return
	}
	for _, role := range t.roles {
		densest, anyIdle := make([]float64, t.steps), make([]bool, t.steps)
		for _, c := range role {
			for i := range t.steps {
				if c.kernels[i] >= notableLoss {
					densest[i] = max(densest[i], c.density.Or(i, 0))
				}
				anyIdle[i] = anyIdle[i] || (c.measured(i) && c.kernels[i] < mostlyBusy)
			}
		}
		for _, c := range role {
			t.findWaitsOf(c, len(role), densest, anyIdle)
		}
	}
}

func (t *trial) findWaitsOf(c *card, peers int, densest []float64, anyIdle []bool) {
	// Its density and memory when it last filled the GPU.
	var ownDensity, ownMemory float64
	for i := range t.steps {
		density := c.density[i]
		if density >= max(fullDensity, (1-leastWait)*densest[i]) {
			ownDensity, ownMemory = density, c.Memory.Or(i, 0)
		}
		// Ranks that wait keep their memory. A task that has gone on to a smaller model does not.
		if !c.knowsDensity(i) || c.Memory.At(i) < (1-sameMemory)*ownMemory {
			continue
		}
		var full float64
		switch {
		case t.together && c.keepsMemoryBusy(i):
			// Such kernels need not fill the SMs, so only a peer can show that there is a wait.
			full = densest[i]
		case t.together:
			// Where every rank is as empty as a wait and nothing moves, their kernels are small.
			waitsForIdlePeer := anyIdle[i] && c.kernels[i] >= spinning
			if densest[i] > mostWaitDensity || c.Tensor.At(i) >= tensorWork || c.exchanges(i) || waitsForIdlePeer {
				full = max(densest[i], fullDensity)
			}
		case peers > 2:
			// These may be independent tasks, so each is held only against what it has done itself.
			full = min(densest[i], ownDensity)
		}
		if wait := (full - density) / (full - waitDensity); full > mostWaitDensity && wait >= leastWait {
			c.shares[i].move(wait*c.kernels[i], Compute, Communication)
			c.waited[i] = c.shares[i][Communication]
			if densest[i] < full {
				c.mayHaveWaited[i] = min((1-density)/(1-waitDensity), 1)*c.kernels[i] - c.waited[i]
			}
		}
	}
}
