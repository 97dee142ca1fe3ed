package clustersim

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// DemoJob is the id of the demo's job with a straggler.
const DemoJob = "3990"

// DemoRequeued is the id of the demo's job that was queued again.
const DemoRequeued = "3980"

// Demo returns a small cluster's history from two days before now to two days after. Beside its generated jobs it has a
// straggler, a job that was queued again, a node with MIG, a scrape gap, a broken GPU, a hot one, free ones and a silent host.
func Demo(now time.Time) *History {
	const hour = 3600
	at := func(hours int64) int64 { return now.Unix() + hours*hour }
	h := Generate(Options{Seed: 1, Span: Span{at(-48), at(48)}, Hosts: 4, Jobs: 170, Restarts: 1})
	h.Hosts[1].Gaps = []Span{{at(-30), at(-29)}}
	h.Hosts[2].Faults = []Fault{{GPU: 5, Since: at(-1), Health: classify.Health{Level: classify.LevelHot, Reason: "gpu_temperature"}}}

	first := len(h.Hosts)
	h.Hosts = append(h.Hosts,
		Host{Name: "gpu005", GPUs: gpusPerHost}, Host{Name: "gpu006", GPUs: gpusPerHost},
		Host{Name: "gpu007", GPUs: 4, Faults: []Fault{
			{GPU: 2, Since: at(-5), Xid: 48, Health: classify.Health{Level: classify.LevelCrit, Reason: "xid"}},
		}},
		Host{Name: "gpu008", GPUs: 2, Gaps: []Span{{at(-2), at(48)}}},
		Host{Name: "gpu009", GPUs: 1, Model: "Simulated A100-SXM4-80GB", MIG: true})
	small := func(id, user, account, name string) gpu.Holder {
		return gpu.Holder{Scheduler: "slurm", Job: id, User: user, Account: account, Partition: "short", QOS: "low", JobName: name}
	}
	for run, life := range []Span{{at(-14), at(-12)}, {at(-11), at(-7)}} {
		h.Jobs = append(h.Jobs, Job{
			Holder: small(DemoRequeued, "bo", "vision", "requeued"), Span: life,
			Slots: []Slot{{first + 2, run}}, Phases: []Phase{{life.From + 120, FineTuning}},
		})
	}
	for i, load := range []*Load{Decoding, FineTuning, Decoding, Parked} {
		h.Jobs = append(h.Jobs, Job{
			Holder: small(strconv.Itoa(3981+i), users[i].name, users[i].account, "slice"), Span: Span{at(-int64(6 + 5*i)), at(48)},
			Slots: []Slot{{first + 4, 0}}, Instance: i + 1, Phases: []Phase{{0, load}},
		})
	}

	// The slow rank computes all the time, while its peers wait for it in a kernel.
	waiting := &Load{Utilization: 99, SM: 58, Tensor: 40, DRAM: 28, PCIe: 1.3e8, Read: 2.6e7, Watts: 450, Memory: 0.9, Cores: 1.6}
	slow := &Load{Utilization: 99, SM: 90, Tensor: 62, DRAM: 29, PCIe: 1.3e8, Read: 2.6e7, Watts: 520, Memory: 0.9, Cores: 1.6}
	job := Job{
		Holder: gpu.Holder{
			Scheduler: "slurm", Job: DemoJob, User: "chen", Account: "language", Partition: "gpu", QOS: "normal", JobName: "pretrain-7b",
		},
		Span:   Span{at(-9), at(48)},
		Phases: []Phase{{at(-9) + 240, Training}, {at(-3), waiting}},
		ByRank: map[int][]Phase{11: {{at(-9) + 240, Training}, {at(-3), slow}}},
	}
	for rank := range 2 * gpusPerHost {
		job.Slots = append(job.Slots, Slot{first + rank/gpusPerHost, rank % gpusPerHost})
	}
	h.Jobs = append(h.Jobs, job)
	slices.SortStableFunc(h.Jobs, func(a, b Job) int { return cmp.Compare(a.From, b.From) })
	return h
}
