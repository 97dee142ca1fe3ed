package live

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func heldGPU(id string, holders ...gpu.Holder) GPU {
	return GPU{Device: gpu.Device{ID: id}, Holders: holders}
}

func TestAFilterKeepsSomeonesGPUsAndProcesses(t *testing.T) {
	s := &Snapshot{
		Host: "node7",
		GPUs: []GPU{
			heldGPU("a", gpu.Holder{Job: "42", User: "ann", ArrayJob: "40", ArrayTask: "2"}), heldGPU("b", gpu.Holder{Job: "421", User: "anna"}),
			heldGPU("c", gpu.Holder{PodUID: "u", PodName: "web", Namespace: "ml"}), heldGPU("d"),
		},
		Processes: []Process{
			{PID: 1, Info: identity.Info{Job: "42", User: "ann", Title: "train.py"}, Uses: []Use{{GPU: "a"}}},
			{PID: 2, Info: identity.Info{PodUID: "u", User: "root", Model: "Org/Llama"}, Uses: []Use{{GPU: "c"}}},
		},
	}
	for query, want := range map[string]string{
		"": "abcd12", "node7": "abcd12", "job:42": "a1", "job:40": "a1", "job:40_2": "a1", "job:40_1": "", "42": "ab1", "user:ann": "a1",
		"user:anna": "b", "job:ml/web": "c2", "LLAMA": "c2", "ann --lr": "a1", "user:anna train": "", "job:_": "", "job:/": "",
	} {
		only := s.Where(ParseFilter(query), func(*Process) string { return "--lr" })
		var got strings.Builder
		for _, g := range only.GPUs {
			got.WriteString(g.ID)
		}
		for _, p := range only.Processes {
			got.WriteString(strconv.Itoa(p.PID))
		}
		assert.Equal(t, want, got.String(), query)
	}
}

func TestTheServiceAddsOnlyToTheSameGPUsAndProcesses(t *testing.T) {
	at, read, job := time.Unix(origin, 0), [2]opt.Float{opt.Some(5)}, gpu.Holder{Scheduler: "lsf", Job: "9", User: "ann"}
	ours := func(id string) *Snapshot {
		return &Snapshot{GPUs: []GPU{heldGPU(id, gpu.Holder{Scheduler: gpu.NoScheduler, User: "ann"})}, Processes: []Process{
			{PID: 1, Info: identity.Info{User: "ann"}, Started: at.Add(-time.Hour)},
			{PID: 2, Info: identity.Info{User: "bob"}, Started: at.Add(-time.Hour)},
			{PID: 3, Info: identity.Info{User: "ann"}, Started: at.Add(time.Second)},
		}}
	}
	service := &Snapshot{At: at, GPUs: []GPU{heldGPU("a", job)}}
	for pid := 1; pid <= 3; pid++ {
		service.Processes = append(service.Processes, Process{PID: pid, Info: identity.Info{User: "ann", Job: "9"}, IO: read, IOTotal: read})
	}
	s := ours("a")
	s.Supplement(service)
	assert.Equal(t, []gpu.Holder{job}, s.GPUs[0].Holders)
	assert.Equal(t, "9", s.Processes[0].Job)
	assert.Equal(t, read, s.Processes[0].IO)
	assert.Equal(t, ours("a").Processes[1:], s.Processes[1:])

	s = ours("another host's")
	s.Supplement(service)
	assert.Equal(t, ours("another host's"), s)
}
