package gpuprocreceiver

import (
	"slices"
	"time"
)

// maxClaims bounds the processes that wait for one GPU's energy counter to move.
const maxClaims = 4096

// occupant is a process on a GPU at one sample.
type occupant struct {
	process *processState
	// share is the process's part of the GPU at that time.
	share float64
}

// claim is a process's part of a stretch.
type claim struct {
	process *processState
	seconds float64
}

// energySharer shares one GPU's energy among the processes that held the GPU while it accrued.
//
// A stretch is the time from one rise of the energy counter to the next. With NVML that is one
// sample, but a dcgm-exporter's counter moves every 30 s, and the collector can be stopped for
// a while. Each process gets the part of the rise that it had of the stretch's time. Time in
// which the GPU had no process is nobody's.
type energySharer struct {
	// lag is how old a slow counter's value can be when we see it.
	lag, cadence time.Duration

	// sampled and occupants are those of the last sample, and changed is when the occupants last did.
	sampled, changed time.Time
	occupants        []occupant

	since  time.Time
	claims []claim
	// uncertain says that the GPU was shared in the stretch, or changed hands at a time that is not known.
	uncertain bool
	// stoodStill says that the counter stayed the same for a sample of the stretch.
	stoodStill bool
	// aligned says that the stretch began with a rise, so that the next rise covers no more than the stretch.
	aligned bool
	// integrated is the stretch's energy by the GPU's power.
	integrated float64
	// postponed is energy that came while the GPU's processes were not known.
	postponed float64
}

// portion is a process's part of the energy of a stretch.
type portion struct {
	process     *processState
	joules      float64
	attribution int
	since       time.Time
}

// sample takes a GPU's occupants and energy at one time. It calls credit for each process when a stretch ends.
func (s *energySharer) sample(now time.Time, occupants []occupant, used energy, credit func(portion)) {
	if s.sampled.IsZero() || used.restarted || !used.metered {
		*s = energySharer{lag: s.lag, cadence: s.cadence, sampled: now, since: now, occupants: occupants}
		return
	}
	s.addStep(now, occupants)
	s.integrated += used.watts.Value * now.Sub(s.sampled).Seconds()
	s.sampled, s.occupants = now, occupants
	joules := s.postponed + used.joules.Value
	if joules == 0 {
		s.stoodStill = s.stoodStill || used.joules.OK
		return
	}

	length := now.Sub(s.since)
	slow := s.stoodStill && length >= shortestGap
	attribution := exclusive
	if len(s.claims) > 1 || s.uncertain || used.fromPower || (slow && s.changed.After(s.since.Add(-s.lag))) {
		attribution = estimated
	}
	// A slow counter's first rise also holds energy from before we looked, when others may have held the GPU.
	if s.stoodStill && length >= time.Second/2 && !s.aligned && used.watts.OK && joules > 1.5*s.integrated {
		joules, attribution = s.integrated, estimated
	}
	for _, c := range s.claims {
		credit(portion{process: c.process, joules: joules * c.seconds / length.Seconds(), attribution: attribution, since: s.since})
	}
	clear(s.claims) // so that ended processes can be freed
	s.since, s.claims, s.integrated, s.postponed = now, s.claims[:0], 0, 0
	s.uncertain, s.stoodStill, s.aligned = false, false, true
}

// postpone takes the energy of a sample in which the GPU's processes are not known.
func (s *energySharer) postpone(used energy) {
	s.postponed += used.joules.Value
	if used.restarted {
		s.sampled = time.Time{}
	}
}

// addStep gives the time since the last sample to the processes that held the GPU in it.
func (s *energySharer) addStep(now time.Time, occupants []occupant) {
	step := now.Sub(s.sampled)
	arrived, departed := missingFrom(s.occupants, occupants), missingFrom(occupants, s.occupants)
	// earlier is the part of the step that goes to the last sample's occupants.
	var earlier time.Duration
	switch changed := len(arrived)+len(departed) > 0; {
	case changed && isGap(step, s.cadence):
		earlier, s.uncertain = handoverWithin(s.sampled, step, arrived), true
	case len(arrived) > 0 && len(departed) > 0:
		earlier = handoverWithin(s.sampled, step, arrived)
	}
	if len(arrived)+len(departed) > 0 {
		s.changed = now
	}
	s.claim(s.occupants, earlier)
	s.claim(occupants, step-earlier)
}

// handoverWithin estimates how far into a step a GPU changed hands: when the first new process started, or else halfway.
func handoverWithin(from time.Time, step time.Duration, arrived []*processState) time.Duration {
	first := step
	for _, state := range arrived {
		if started := state.process.Born.Sub(from); started >= 0 {
			first = min(first, started)
		}
	}
	if first == step {
		return step / 2
	}
	return first
}

// missingFrom returns the processes of others that are not among occupants.
func missingFrom(occupants, others []occupant) (missing []*processState) {
	for i, other := range others {
		if i < len(occupants) && occupants[i].process == other.process {
			continue
		}
		if !slices.ContainsFunc(occupants, func(o occupant) bool { return o.process == other.process }) {
			missing = append(missing, other.process)
		}
	}
	return missing
}

func (s *energySharer) claim(occupants []occupant, length time.Duration) {
	if length <= 0 {
		return
	}
	for _, o := range occupants {
		seconds := o.share * length.Seconds()
		if at := slices.IndexFunc(s.claims, func(c claim) bool { return c.process == o.process }); at >= 0 {
			s.claims[at].seconds += seconds
		} else if len(s.claims) < maxClaims {
			s.claims = append(s.claims, claim{process: o.process, seconds: seconds})
		}
		s.uncertain = s.uncertain || o.share < 1
	}
}
