package straggler

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// The simulation follows how ranks in lockstep spend a training step: each computes its part, and then spins in a
// collective until the slowest has done so. It knows nothing of the detector's rules.

type (
	layout  int
	fault   int
	sensors int
)

const (
	dataParallel layout = iota
	pipeline
	actorsAndLearners
	independent
	// sweep is independent tasks of one size, most of which go on to other models at about one time.
	sweep
)

const (
	healthy fault = iota
	hotGPU
	slowGPU
	slowLoader
	slowHost
	rankHangs
	allHang
	hostDies
)

const (
	profiling sensors = iota
	lean
	powerOnly
)

// simulated is a job with what is true of it.
type simulated struct {
	Job
	layout   layout
	fault    fault
	sensors  sensors
	culprits []int
	onset    int
	slowdown float64
	// lost is the GPU-seconds that the fault has cost.
	lost float64
}

func (s *simulated) String() string {
	return fmt.Sprintf("%d GPUs, layout %d, sensors %d, fault %d of %v, %.2f times as slow from step %d of %d, each %s",
		len(s.GPUs), s.layout, s.sensors, s.fault, s.culprits, s.slowdown, s.onset, len(s.Transfers), s.Step)
}

type dice struct{ *rand.Rand }

func (d dice) between(low, high float64) float64 { return low + d.Float64()*(high-low) }
func (d dice) around(share float64) float64      { return 1 + share*d.NormFloat64() }
func (d dice) chance(p float64) bool             { return d.Float64() < p }
func oneOf[T any](d dice, choices ...T) T        { return choices[d.IntN(len(choices))] }

// rank is what stays the same of a GPU through a job.
type rank struct {
	// load is the share of a healthy step in which it computes, and sm and tensor its activity meanwhile.
	load, sm, tensor     float64
	memory, clock, watts float64
	// inStep is false for a GPU that does not take part in the collectives.
	inStep bool
}

// doing is the shares of a minute in which a GPU computes and spins, and how hard it computes.
type doing struct{ computes, spins, intensity, clock float64 }

type phase int

const (
	training phase = iota
	starting
	saving
	oneEvaluates
	allEvaluate
)

func simulate(seed uint64) *simulated {
	d := dice{rand.New(rand.NewPCG(seed, 16))}
	s := &simulated{
		layout:  oneOf(d, dataParallel, dataParallel, dataParallel, pipeline, pipeline, actorsAndLearners, independent, sweep),
		sensors: oneOf(d, profiling, profiling, profiling, profiling, lean, powerOnly),
	}
	n, perStep, steps := 2<<d.IntN(9), oneOf(d, 1, 1, 1, 2, 10), 60+d.IntN(60)
	s.Start, s.Step = time.Unix(1_800_000_000, 0), time.Duration(perStep)*time.Minute
	ranks := s.place(d, n)
	s.chooseFault(d, ranks, steps)
	phases, noise := schedule(d, steps*perStep), d.between(0.01, 0.06)

	// Each rank in turn is late for a minute or three now and then, as with a long sample or a garbage collection.
	hiccup, hiccupLeft := 0, 0
	sums := make([]doing, n)
	var transfers float64
	nextModels := d.IntN(len(phases))
	for minute, phase := range phases {
		if s.layout == sweep && minute == nextModels {
			changeModels(d, ranks)
		}
		hiccupLeft--
		if hiccupLeft < 0 && d.chance(0.05) {
			hiccup, hiccupLeft = d.IntN(n), 1+d.IntN(3)
		}
		faulty, drift := s.fault != healthy && minute >= s.onset*perStep, d.around(0.03)
		for i, r := range ranks {
			now := s.train(r, faulty, slices.Contains(s.culprits, i), hiccupLeft > 0, i == hiccup)
			if stuck := faulty && s.fault >= rankHangs; !stuck && r.inStep {
				now = phase.apply(now, i == 0)
			} else if !r.inStep && (phase == starting || (stuck && s.layout == actorsAndLearners)) {
				now = doing{}
			} else if s.layout == actorsAndLearners && !r.inStep && minute/12%2 == 1 {
				now.computes *= 0.4
			}
			sum := &sums[i]
			sum.computes, sum.spins, sum.clock = sum.computes+now.computes, sum.spins+now.spins, sum.clock+1-now.clock
			sum.intensity += now.computes * now.intensity * drift
		}
		switch {
		case faulty && s.fault >= rankHangs:
			s.lost += 60 * float64(n)
		case phase == training || phase == allEvaluate:
			transfers += 20e6
			if faulty {
				s.lost += 60 * float64(n) * (1 - 1/s.slowdown)
			}
		default:
			transfers += 400e6
		}
		if (minute+1)%perStep == 0 {
			s.measure(d, ranks, sums, float64(perStep), noise/math.Sqrt(float64(perStep)))
			s.Transfers, transfers = append(s.Transfers, transfers/float64(perStep)), 0
			clear(sums)
		}
	}
	s.loseScrapes(d, steps)
	return s
}

func (s *simulated) place(d dice, n int) (ranks []rank) {
	base := rank{load: d.between(0.75, 0.95), sm: d.between(0.55, 0.9), memory: d.between(20e9, 70e9), inStep: true}
	if d.chance(0.85) {
		base.tensor = base.sm * d.between(0.3, 0.8)
	}
	stages := make([]rank, min(oneOf(d, 2, 4, 8), n))
	for i := range stages {
		// Earlier stages keep more activations, and the last one has the loss.
		stages[i] = base
		stages[i].load *= d.between(0.7, 0.85)
		stages[i].memory *= 1 - d.between(0.06, 0.09)*float64(i)
	}
	stages[len(stages)-1].load = base.load
	actors, perHost, capped := max(n/oneOf(d, 2, 4), 1), min(oneOf(d, 4, 8, 8), n), d.between(0.8, 1)
	for i := range n {
		r, program := base, "python train.py"
		switch {
		case s.layout == pipeline:
			r = stages[i*len(stages)/n]
		case s.layout == actorsAndLearners && i >= n-actors:
			r, program = rank{load: 0.9, sm: 0.45, tensor: 0.15, memory: 72e9}, "ray::Actor"
		case s.layout == independent:
			size := d.between(0.4, 1.1)
			r = rank{load: d.between(0.6, 1), sm: base.sm * size, tensor: base.tensor * size, memory: base.memory * size}
		case s.layout == sweep:
			r.inStep = false
		case i == 0 && d.chance(0.3):
			r.memory += 1.5e9
		}
		r.load, r.memory = r.load*d.around(0.01), r.memory*d.around(0.007)
		r.clock, r.watts = 1980e6*capped*d.around(0.015), 700*d.around(0.035)
		ranks = append(ranks, r)
		s.GPUs = append(s.GPUs, GPU{Host: fmt.Sprintf("gpu%02d", i/perHost), Model: "H100", Index: i % perHost, Rank: i, Program: program})
	}
	return ranks
}

// changeModels gives all tasks but one a model that keeps the GPU less active, and mostly a smaller one.
func changeModels(d dice, ranks []rank) {
	stays, activity := d.IntN(len(ranks)), d.between(0.4, 0.8)
	for i := range ranks {
		if r := &ranks[i]; i != stays {
			r.sm, r.tensor = r.sm*activity, r.tensor*activity
			r.memory *= oneOf(d, d.between(0.3, 0.8), d.between(0.3, 0.8), d.between(1.2, 1.5))
		}
	}
}

func (s *simulated) chooseFault(d dice, ranks []rank, steps int) {
	together := len(where(ranks, func(r rank) bool { return r.inStep }))
	if together < 2 || d.chance(0.35) {
		return
	}
	s.fault = oneOf(d, hotGPU, hotGPU, slowGPU, slowGPU, slowLoader, slowLoader, slowHost, rankHangs, rankHangs, allHang, hostDies)
	culprit := d.IntN(together)
	onHost := where(span(0, together), func(i int) bool { return s.GPUs[i].Host == s.GPUs[culprit].Host })
	s.culprits, s.slowdown, s.onset = []int{culprit}, d.between(1.2, 2), 25+d.IntN(steps-45)
	switch {
	case s.fault == allHang:
		s.culprits = nil
	case (s.fault == slowHost || s.fault == hostDies) && len(onHost) < together:
		s.culprits = onHost
	case s.fault == slowHost:
		s.fault = slowLoader
	}
	if s.fault < rankHangs && d.chance(0.25) {
		s.onset = 0
	}
}

func schedule(d dice, minutes int) []phase {
	phases := make([]phase, minutes)
	startUp, saveEvery, saveFor := 1+d.IntN(5), 20+d.IntN(60), d.IntN(8)
	evaluation, evaluateEvery, evaluateFor := oneOf(d, training, oneEvaluates, allEvaluate), 30+d.IntN(60), 3+d.IntN(12)
	for minute := range phases {
		switch {
		case minute < startUp:
			phases[minute] = starting
		case minute%saveEvery >= saveEvery-saveFor:
			phases[minute] = saving
		case minute%evaluateEvery >= evaluateEvery-evaluateFor:
			phases[minute] = evaluation
		}
	}
	return phases
}

func (p phase) apply(now doing, isFirst bool) doing {
	switch {
	case p == starting, p == saving && isFirst:
		return doing{}
	case p == saving, p == oneEvaluates && !isFirst:
		return doing{spins: 1}
	case p == oneEvaluates:
		return doing{computes: 0.9, intensity: 0.7}
	case p == allEvaluate:
		now.intensity *= 0.7
	}
	return now
}

// train returns a minute of training. A clock is how far it is under the usual one.
func (s *simulated) train(r rank, faulty, isCulprit, someoneIsLate, isLate bool) doing {
	const busy = 0.98
	switch {
	case !r.inStep:
		return doing{computes: r.load, intensity: 1}
	case faulty && s.fault >= rankHangs && isCulprit:
		return doing{}
	case faulty && s.fault >= rankHangs:
		return doing{spins: 1}
	}
	length, computing, idle, slower := 1.0, r.load, 1-busy, 0.0
	if faulty {
		length = s.slowdown
	}
	switch {
	case !faulty || !isCulprit:
	case s.fault == hotGPU:
		computing += length - 1
		slower = 1 - r.load/computing
	case s.fault == slowGPU:
		computing += length - 1
	default:
		idle += length - 1
	}
	if someoneIsLate {
		length += 0.3
		if isLate {
			idle += 0.3
		}
	}
	return doing{computes: computing / length, spins: max(length-computing-idle, 0) / length, intensity: 1, clock: slower}
}

func (s *simulated) measure(d dice, ranks []rank, sums []doing, minutes, noise float64) {
	for i, r := range ranks {
		g, sum := &s.GPUs[i], sums[i]
		add := func(values *Values, v float64) { *values = append(*values, v) }
		share := func(v float64) float64 { return min(max(v*d.around(noise), 0), 1) }
		work, spins, clock := sum.intensity/minutes, sum.spins/minutes, sum.clock/minutes
		busy := min((sum.computes/minutes+spins)*d.around(noise/2), 1)
		sm, tensor, dram := share(work*r.sm+0.15*spins), share(work*r.tensor), share(work*r.sm/2)
		add(&g.Utilization, busy)
		add(&g.Memory, r.memory)
		add(&g.Watts, r.watts*share(0.1+0.06*spins+0.95*work*r.sm*clock*clock))
		if s.sensors != powerOnly {
			add(&g.RealUtilization, 0.35*sm+0.35*tensor+0.2*dram+0.1*busy)
		}
		if s.sensors != lean {
			// A GPU that waits is not at its power limit, so its clock rises.
			add(&g.Clock, (r.clock+(1980e6-r.clock)*(1-sum.computes/minutes))*clock*d.around(noise/4))
			g.PowerLimit = 700
		}
		if s.sensors == profiling {
			add(&g.SM, sm)
			add(&g.Tensor, tensor)
			add(&g.DRAM, dram)
		}
	}
}

// loseScrapes takes out a few steps of some hosts, and all that a host would have sent after it died.
func (s *simulated) loseScrapes(d dice, steps int) {
	gaps := map[string][]int{}
	for i := range s.GPUs {
		g := &s.GPUs[i]
		if _, known := gaps[g.Host]; !known {
			from := d.IntN(8 * steps)
			gaps[g.Host] = span(min(from, steps), min(from+1+d.IntN(4), steps))
		}
		lost := gaps[g.Host]
		if s.fault == hostDies && slices.Contains(s.culprits, i) {
			lost = slices.Concat(lost, span(s.onset, steps))
		}
		for _, values := range []Values{g.Utilization, g.SM, g.Tensor, g.DRAM, g.RealUtilization, g.Watts, g.Clock, g.Memory} {
			for _, step := range where(lost, func(step int) bool { return step < len(values) }) {
				values[step] = math.NaN()
			}
		}
	}
}
