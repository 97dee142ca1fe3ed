package truth

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// Fault is something that an engine's metrics endpoint does wrong. It changes no truth.
type Fault string

// The faults of an endpoint.
const (
	Omits     Fault = "omits samples"
	GivesNaN  Fault = "gives NaN"
	Malformed Fault = "gives malformed lines"
	// BeginsWithNaN makes one rank's output tokens unreadable for the first half of the run.
	BeginsWithNaN Fault = "begins with NaN"
	// Restarts makes the counters start over, and says nothing of it.
	Restarts Fault = "restarts"
)

// Faults lists them all.
var Faults = []Fault{Omits, GivesNaN, Malformed, Restarts, BeginsWithNaN}

// Scrapes returns the text that the engine's endpoint gives in each step. Its tokens come from two ranks.
func (r *Run) Scrapes(fault Fault, random *rand.Rand) []string {
	names := [3]string{"vllm:num_requests_running", "vllm:generation_tokens_total", "vllm:prompt_tokens_total"}
	if r.RequestSteps > 0 {
		names = [3]string{"llamacpp:requests_processing", "llamacpp:tokens_predicted_total", "llamacpp:prompt_tokens_total"}
	}
	from, _ := stretch(r, random)
	to, before := from+1+random.IntN(3), 1e6
	scrapes := make([]string, r.Steps)
	for step := range scrapes {
		tokens, running := r.counted(r.Time(step) + r.EnginePhase)
		if fault == Restarts && step == from {
			before = -tokens
		}
		var text strings.Builder
		fmt.Fprintf(&text, "%s %g\n", names[0], running)
		for i, count := range []float64{before + tokens, PromptTokensPerOutputToken * (before + tokens)} {
			for rank := range 2 {
				value := fmt.Sprint(count / 2)
				isHit := (step >= from && step < to && random.IntN(2) == 0) || random.IntN(100) == 0
				switch {
				case isHit && fault == Omits:
					continue
				case isHit && fault == GivesNaN, fault == BeginsWithNaN && i == 0 && rank == 1 && step < r.Steps/2:
					value = "NaN 1750000000000"
				case isHit && fault == Malformed:
					value += "}x"
				}
				fmt.Fprintf(&text, "%s{engine=\"%d\"} %s\n", names[i+1], rank, value)
			}
		}
		scrapes[step] = text.String()
	}
	return scrapes
}
