package truth

import (
	"fmt"

	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

// The host, the job and the engine of every run.
const (
	Host = "node"
	Job  = "77"

	engineAttributes = " server.address=127.0.0.1 server.port=8000 inference.server.pid=500 gen_ai.request.model=m"
)

// Collection is one batch, as a receiver sends it.
type Collection struct {
	// Step is its number. OfEngine tells the inference receiver's from the gpuproc receiver's.
	Step     int
	OfEngine bool
	Points   []batch.Point
}

// Collect returns the collections of an undamaged run.
func (r *Run) Collect() (all []Collection) {
	for step := 0; step <= r.Steps; step++ {
		host := Collection{Step: step}
		for i := range r.GPUs {
			host.Points = append(host.Points, r.collectGPU(i, r.Time(step))...)
		}
		all = append(all, host)
		if r.Tokens != nil && step < r.Steps {
			all = append(all, Collection{Step: step, OfEngine: true, Points: r.collectEngine(r.Time(step) + r.EnginePhase)})
		}
	}
	return all
}

func gpuAttributes(index int) string { return fmt.Sprintf(" hw.id=GPU-%d gpu.index=%[1]d", index) }

func (r *Run) start() float64 {
	if r.Scraped {
		return 0
	}
	return Origin - 86400
}

func (r *Run) collectGPU(index int, at float64) []batch.Point {
	g, device := r.GPUs[index], gpuAttributes(index)
	process := fmt.Sprintf(" process.pid=%d hpc.job.id=99", 600+index)
	if g.Counted {
		process = fmt.Sprintf(" process.pid=%d hpc.job.id=%s inference.server.pid=500", 600+index, Job)
	}
	busy := g.Utilization.Mean(at-r.Step, at)
	points := []batch.Point{
		{Series: "hw.power" + device, At: at, Value: g.Watts.Mean(at-r.Step, at)},
		{Series: "hw.gpu.utilization hw.gpu.task=general" + device, At: at, Value: busy},
		{Series: "hw.status hw.state=failed" + device, At: at},
		{Series: "process.gpu.memory.usage" + process + device, At: at, Value: 1 << 30},
	}
	// With all four alike, Real Utilization is the utilization.
	for _, unit := range []string{"graphics", "sm", "tensor", "dram"} {
		points = append(points, batch.Point{Series: "gpu.activity gpu.unit=" + unit + device, At: at, Value: busy})
	}
	if r.HasEnergyCounter {
		points = append(points, batch.Point{Series: "hw.energy" + device, At: at, Start: r.start(), Value: 5e7 + g.Watts.Integral(Origin, at)})
	}
	return points
}

func (r *Run) collectEngine(at float64) []batch.Point {
	tokens, running := r.counted(at)
	tokens += 1e6
	engine := engineAttributes + " inference.engine=vllm"
	if r.RequestSteps > 0 {
		engine = engineAttributes + " inference.engine=llama_cpp"
	}
	return []batch.Point{
		{Series: "inference.status inference.state=up" + engine, At: at, Value: 1},
		{Series: "inference.requests.running" + engine, At: at, Value: running},
		{Series: "inference.tokens gen_ai.token.type=output" + engine, At: at, Start: r.start(), Value: tokens},
		{Series: "inference.tokens gen_ai.token.type=input" + engine, At: at, Start: r.start(), Value: PromptTokensPerOutputToken * tokens},
	}
}
