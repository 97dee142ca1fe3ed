package monitor

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

func TestAJobHasItsGPUsAndWhoeverIsOnThem(t *testing.T) {
	on := func(pid int, job, id string) live.Process {
		return live.Process{PID: pid, Info: identity.Info{Job: job}, Uses: []live.Use{{GPU: id}}}
	}
	s := &live.Snapshot{
		Host: "a",
		GPUs: []live.GPU{
			{Device: gpu.Device{ID: "idle"}, Holders: []gpu.Holder{{Job: "7"}}},
			{Device: gpu.Device{ID: "used"}}, {Device: gpu.Device{ID: "other"}},
		},
		Processes: []live.Process{on(1, "7", "used"), on(2, "", "idle"), on(3, "8", "other")},
	}
	choice := &Choice{Job: "7"}
	shown, _ := choice.Apply(&live.Snapshot{Host: "a"})
	assert.Nil(t, shown)
	assert.NotEmpty(t, choice.Unmatched())

	shown, problems := choice.Apply(s)
	assert.Equal(t, s.GPUs[:2], shown.GPUs)
	assert.Equal(t, s.Processes[:2], shown.Processes)
	assert.Empty(t, append(problems, choice.Unmatched()...))

	_, problems = choice.Apply(&live.Snapshot{Host: "a"})
	assert.Equal(t, []string{"Job 7 is on none of the GPUs that this host reports."}, problems)
	shown, _ = (&Choice{Host: "b"}).Apply(s)
	assert.Nil(t, shown)
}
