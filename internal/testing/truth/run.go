// Package truth generates runs whose true energy, tokens and GPU-seconds are
// known, collects them as a collector would, and damages the result.
package truth

import (
	"math"
	"math/rand/v2"
)

// Origin is when every run begins, in seconds since 1970.
const Origin = 1.75e9

// Signal is a quantity that is constant within each step of a run, and keeps its first and last value outside it.
type Signal struct {
	Step   float64
	Values []float64
}

// Integral adds the signal up between two times.
func (s Signal) Integral(from, to float64) (sum float64) {
	for i, v := range s.Values {
		begin, end := Origin+float64(i)*s.Step, Origin+float64(i+1)*s.Step
		if i == 0 {
			begin = math.Inf(-1)
		}
		if i == len(s.Values)-1 {
			end = math.Inf(1)
		}
		sum += v * max(min(end, to)-max(begin, from), 0)
	}
	return sum
}

// Mean averages the signal between two times.
func (s Signal) Mean(from, to float64) float64 { return s.Integral(from, to) / (to - from) }

// GPU is what one GPU really did.
type GPU struct {
	Watts, Utilization Signal
	// Counted says that it is one of the run's GPUs, and not a neighbour's.
	Counted bool
}

// Run is what really happened.
type Run struct {
	Step  float64
	Steps int
	GPUs  []GPU
	// Tokens is the engine's output per second. A run without any is a training job.
	Tokens *Signal
	// RequestSteps, if set, is how many steps each request takes. Its tokens are then counted only when it ends.
	RequestSteps float64
	// EnginePhase is how long after each collection the engine is scraped.
	EnginePhase float64
	// HasEnergyCounter is false for cards that report only power.
	HasEnergyCounter bool
	// Scraped runs have neither start times nor staleness markers, like those from a Prometheus.
	Scraped bool
}

// PromptTokensPerOutputToken holds for every request.
const PromptTokensPerOutputToken = 3

// Time is that of a collection.
func (r *Run) Time(step int) float64 { return Origin + float64(step)*r.Step }

// NewRun returns a random run: rest, some phases of load, and rest.
func NewRun(random *rand.Rand) *Run {
	r := &Run{
		Step: []float64{0.5, 1, 10, 15}[random.IntN(4)], Steps: 70 + random.IntN(30),
		HasEnergyCounter: random.IntN(5) > 0, Scraped: random.IntN(3) == 0,
	}
	load := make([]float64, r.Steps)
	begin, end, level := random.IntN(8), r.Steps-random.IntN(8), 0.0
	for i := begin; i < end; i++ {
		if i == begin || (i > begin+8 && i < end-8 && random.IntN(15) == 0) {
			level = 0.4 + 0.6*random.Float64()
		}
		load[i] = level
	}
	signal := func(rest, full float64) Signal {
		s := Signal{Step: r.Step, Values: make([]float64, r.Steps)}
		for i, l := range load {
			s.Values[i] = rest + l*(full-rest)
		}
		return s
	}

	for range 1 + random.IntN(2) {
		r.GPUs = append(r.GPUs, GPU{
			Watts: signal(70, 400+300*random.Float64()), Utilization: signal(0, 0.7+0.3*random.Float64()), Counted: true,
		})
	}
	if random.IntN(3) == 0 {
		r.GPUs = append(r.GPUs, GPU{Watts: signal(300, 300), Utilization: signal(0.5, 0.5)})
	}
	if random.IntN(3) > 0 {
		r.Tokens, r.EnginePhase = new(signal(0, 500+3000*random.Float64())), random.Float64()*r.Step
	}
	return r
}

// counted returns the tokens that the engine has counted by a time, and how many requests it is working on.
func (r *Run) counted(at float64) (tokens, running float64) {
	if r.Tokens.Mean(at-1e-3, at) > 0 {
		running = 1
	}
	if length := r.RequestSteps * r.Step; length > 0 && running > 0 {
		at = Origin + math.Floor((at-Origin)/length)*length
	}
	return r.Tokens.Integral(Origin, at), running
}

// Values returns the true values between two times, by the keys of a report's cost and summary.
func (r *Run) Values(from, to float64) map[string]float64 {
	var gpus, joules, utilization float64
	for _, g := range r.GPUs {
		if g.Counted {
			gpus, joules, utilization = gpus+1, joules+g.Watts.Integral(from, to), utilization+g.Utilization.Mean(from, to)
		}
	}
	seconds := to - from
	values := map[string]float64{
		"seconds": seconds, "gpu_seconds": gpus * seconds, "joules": joules,
		"avg_gpu_utilization": utilization / gpus, "avg_real_utilization": utilization / gpus,
	}
	if r.Tokens != nil {
		tokens := r.Tokens.Integral(from, to)
		// Rates are over the steps that have a load.
		var loaded, loadedJoules float64
		for step, rate := range r.Tokens.Values {
			if begin, end := max(r.Time(step), from), min(r.Time(step+1), to); rate > 0 && end > begin {
				loaded += end - begin
				for _, g := range r.GPUs {
					if g.Counted {
						loadedJoules += g.Watts.Integral(begin, end)
					}
				}
			}
		}
		values["output_tokens"], values["output_tokens_per_second"] = tokens, tokens/loaded
		values["prompt_tokens_per_second"] = PromptTokensPerOutputToken * tokens / loaded
		values["joules_per_1000_output_tokens"] = 1000 * loadedJoules / tokens
		values["gpu_seconds_per_1000_output_tokens"] = 1000 * gpus * loaded / tokens
	}
	return values
}
