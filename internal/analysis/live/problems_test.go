package live

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func problemsOf(s *Snapshot) string {
	var lines []string
	for _, p := range s.Problems() {
		lines = append(lines, p.String())
	}
	return strings.Join(lines, "\n")
}

func TestAProblemIsSaidAndGoesWithItsTrouble(t *testing.T) {
	const first, second = " hw.id=GPU-0 gpu.index=0", " hw.id=GPU-1 gpu.index=1"
	const health, used = "gpu.health gpu.health.level=", "system.memory.usage system.memory.state=used"
	for want, trouble := range map[string]map[string]float64{
		`^GPU 1 has had an Xid .*\(Xid 48\)\. Drain it`: {health + "crit gpu.health.reason=xid" + second: 1, "gpu.fault.xid" + second: 48},
		`^Each of GPUs 0, 1 needs a reset\. Drain it[^\n]*$`: {
			health + "crit gpu.health.reason=needs_reset" + first: 1, health + "crit gpu.health.reason=needs_reset" + second: 1,
		},
		`^GPU 1 does not answer.*\nGPU 0 has the health warn .new_reason`: {
			health + "warn gpu.health.reason=new_reason" + first: 1, health + "crit gpu.health.reason=gpu_lost" + second: 1,
		},
		`^GPU 1 has a degraded .*\(14 NVLinks up\)\. Reseat`: {
			health + "warn gpu.health.reason=link_degraded" + second: 1, "gpu.nvlink.links gpu.nvlink.state=up" + second: 14,
		},
		`^GPU 5 does not answer`:             {"gpuproc.unreadable gpuproc.source=driver gpu.index=5": 1},
		`^GPU 1 does not list its processes`: {"gpuproc.unreadable gpuproc.source=process gpu.index=1": 1},
		`^Holders are not known`:             {"gpuproc.unreadable gpuproc.source=scheduler": 1},
		`^The host's memory is 95% full`:     {used: 96, "system.memory.usage system.memory.state=free": 4},
		`^$`:                                 {used: 96, "gpuproc.errors gpuproc.source=driver": 3},
	} {
		var during string
		state := NewState()
		for at := 0.0; at <= 200; at += 10 {
			values := both(training.on(0, 4, ""), training.on(1, 4, ""))
			if at <= 50 {
				values = both(values, trouble)
			}
			if s := apply(state, "h", at, values); at == 50 {
				during = problemsOf(s)
			}
		}
		assert.Regexp(t, want, during)
		assert.Empty(t, problemsOf(state.Hosts()[0]), want)
	}
}

func TestAHeldGPUThatRestsIsAProblem(t *testing.T) {
	const job = "gpu.allocation hw.id=GPU-0 gpu.index=0 hpc.scheduler=slurm process.owner=ann hpc.job.id=7"
	after := func(seconds float64, process string, at func(second float64) load) string {
		last, _ := watch(NewState(), seconds, func(second float64) map[string]float64 {
			return both(at(second).on(0, 0.5, "hpc.job.id=7 "+process), map[string]float64{job: 1})
		})
		return problemsOf(last)
	}
	pauses := func(second float64) load {
		return map[bool]load{false: training, true: resting}[second >= 600 && second < 700]
	}
	assert.Empty(t, after(630, "", pauses))
	assert.Equal(t, "GPU 0 is held by ann job 7 and runs no kernel. Release it if it is not needed.", after(680, "", pauses))
	assert.Empty(t, after(700, "", pauses))
	assert.Empty(t, after(680, "inference.engine=vllm", pauses), "a server rests between requests")
}
