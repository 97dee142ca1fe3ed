package alloc

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/scheduler/kubelet"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// host has the GPUs a, b and c, and schedulers whose answers the test sets.
type host struct {
	*Schedulers
	now    time.Time
	minors [3]int
	layout slurm.Layout
	logs   *observer.ObservedLogs
}

func newHost() *host {
	core, logs := observer.New(zap.InfoLevel)
	return &host{Schedulers: New(slurm.Options{}, notice.NewBoard(zap.New(core))), now: time.Unix(1e9, 0), minors: [3]int{0, 1, 2},
		logs: logs}
}

func job(id string, indices ...int) *slurm.Job {
	j := &slurm.Job{Holder: gpu.Holder{Scheduler: "slurm", Job: id, User: "ada", Account: "lab"}, Running: true, Shares: map[int]float64{}}
	for _, index := range indices {
		j.Shares[index] = 1
	}
	return j
}

func (h *host) setJobs(jobs ...*slurm.Job) {
	state := &slurm.State{Layout: h.layout, Running: jobs, Jobs: map[string]*slurm.Job{}}
	for _, j := range jobs {
		state.Jobs[j.Holder.Job] = j
	}
	h.slurm.Store(state)
}

func inJob(id string) identity.Info { return identity.Info{Scheduler: "slurm", Job: id, User: "ada"} }

// processes holds the processes on each GPU.
type processes map[string][]identity.Info

func (h *host) sample(on processes) map[string]Shares {
	var infos []identity.Info
	var readings []device.Reading
	for index, id := range []string{"a", "b", "c"} {
		r := device.Reading{Device: gpu.Device{ID: id, Index: index, Minor: h.minors[index]}}
		for _, info := range on[id] {
			r.Processes, infos = append(r.Processes, device.Process{PID: len(infos)}), append(infos, info)
		}
		readings = append(readings, r)
	}
	h.now = h.now.Add(time.Second)
	return h.Holders(h.now, readings, func(pid int) identity.Info { return infos[pid] })
}

// settle samples until findings are logged, and returns entries such as "a: 1 0.5" for job 1 on half of GPU a.
func (h *host) settle(on processes) (held []string) {
	for range 4 {
		h.sample(on)
	}
	for id, shares := range h.sample(on) {
		for key, share := range shares {
			held = append(held, fmt.Sprintf("%s: %s %g", id, key.Job+key.PodUID+key.PodName+key.User, share))
		}
	}
	return held
}

func (h *host) logged() (keys []string) {
	for _, entry := range h.logs.All() {
		n, _ := notice.Of(entry.Context)
		keys = append(keys, n.Key)
	}
	return keys
}

func TestJobsAndTheirProcesses(t *testing.T) {
	unreadable, quarter := job("1"), job("1")
	unreadable.Unreadable, quarter.Shares[0] = "GRES_IDX=", 0.25
	bob := identity.Info{User: "bob"}
	for name, row := range map[string]struct {
		jobs         []*slurm.Job
		on           processes
		want, logged []string
	}{
		"as allocated": {
			jobs: []*slurm.Job{job("1", 0, 1)}, on: processes{"a": {inJob("1"), inJob("1")}}, want: []string{"a: 1 1", "b: 1 1"},
		},
		"on a free GPU in place of its own": {
			jobs: []*slurm.Job{job("1", 0)}, on: processes{"c": {inJob("1")}},
			want: []string{"c: 1 1"}, logged: []string{"allocation.stray_process/c"},
		},
		"on an idle job's GPU": {
			jobs: []*slurm.Job{job("1", 0), job("2", 1)}, on: processes{"b": {inJob("1")}},
			want: []string{"b: 1 1", "a: 2 1"}, logged: []string{"allocation.stray_process/b"},
		},
		"on a busy job's GPU as well as its own": {
			jobs: []*slurm.Job{job("1", 0), job("2", 1)}, on: processes{"a": {inJob("1")}, "b": {inJob("1"), inJob("2")}},
			want: []string{"a: 1 1", "b: 1 0.5", "b: 2 0.5"}, logged: []string{"allocation.stray_process/b"},
		},
		"without any GPU of its own": {
			jobs: []*slurm.Job{job("1")}, on: processes{"b": {inJob("1")}},
			want: []string{"b: 1 1"}, logged: []string{"allocation.stray_process/b"},
		},
		"an unreadable record": {jobs: []*slurm.Job{unreadable}, on: processes{"b": {inJob("1")}}, want: []string{"b: 1 1"}},
		"an index that is no GPU": {
			jobs: []*slurm.Job{job("1", 5)}, on: processes{"b": {inJob("1")}},
			want: []string{"b: 1 1"}, logged: []string{"allocation.unknown_index/"},
		},
		"another user's job id in the environment": {
			jobs: []*slurm.Job{job("1", 0)}, on: processes{"b": {{Scheduler: "slurm", Job: "1", User: "bob"}}},
			want: []string{"a: 1 1", "b: bob 1"},
		},
		"outside any job": {
			on:   processes{"a": {bob, bob, {User: "eve"}}, "b": {{User: "gdm", Executable: "Xorg"}, {}}},
			want: []string{"a: bob 0.5", "a: eve 0.5"},
		},
		"outside any job, on a job's GPU": {
			jobs: []*slurm.Job{job("1", 0)}, on: processes{"a": {bob}}, want: []string{"a: 1 1"}, logged: []string{"allocation.outsider/a"},
		},
		"outside any job, beside a shard": {
			jobs: []*slurm.Job{quarter}, on: processes{"a": {bob}}, want: []string{"a: 1 0.25", "a: bob 0.75"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost()
			h.setJobs(row.jobs...)
			assert.ElementsMatch(t, row.want, h.settle(row.on))
			assert.Equal(t, row.logged, h.logged())
		})
	}
}

func TestOneJobsProcessesCorrectTheOrderForAll(t *testing.T) {
	h := newHost()
	h.minors, h.layout.Err = [3]int{2, 0, 1}, errors.New("no gres.conf")
	h.setJobs(job("1", 0), job("2", 1), job("3", 2))
	assert.ElementsMatch(t, []string{"b: 1 1", "c: 2 1", "a: 3 1"}, h.settle(nil))
	assert.ElementsMatch(t, []string{"a: 1 1", "b: 2 1", "c: 3 1"}, h.settle(processes{"a": {inJob("1")}}))
	h.setJobs(job("4", 1))
	assert.Equal(t, []string{"b: 4 1"}, h.settle(nil))
	assert.Equal(t, []string{"allocation.guessed_order/", "allocation.other_order"}, h.logged())
}

func TestARequeuedJobHoldsItsNewGPU(t *testing.T) {
	h := newHost()
	h.setJobs(job("1", 0))
	h.settle(processes{"a": {inJob("1")}})
	h.setJobs(job("1", 1))
	assert.Equal(t, []string{"b: 1 1"}, h.settle(nil))
	assert.Empty(t, h.logged())
}

func TestPods(t *testing.T) {
	h := newHost()
	h.pods.Store(&podList{pods: []kubelet.Pod{
		{Holder: gpu.Holder{PodUID: "p"}, Devices: []string{"nvidia0/vgpu0"}},
		{Holder: gpu.Holder{PodUID: "q"}, Devices: []string{"a::1"}},
		{Holder: gpu.Holder{PodUID: "r"}, Devices: []string{"mystery"}},
		{Holder: gpu.Holder{PodName: "named"}, Devices: []string{"gpu-2"}},
	}})
	held := h.settle(processes{"a": {{PodUID: "mps", Executable: "nvidia-cuda-mps"}}, "b": {{PodUID: "r"}}, "c": {{PodUID: "s"}}})
	assert.ElementsMatch(t, []string{"a: p 0.5", "a: q 0.5", "b: r 1", "c: named 1"}, held)
	assert.Equal(t, []string{"allocation.unknown_device/"}, h.logged())
}

func TestAttributesAreWaitedForAndThenStay(t *testing.T) {
	h := newHost()
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	on := processes{"a": {inJob("1")}, "b": {{PodUID: "p"}}}
	jobKey, podKey := gpu.Holder{Scheduler: "slurm", Job: "1"}, gpu.Holder{PodUID: "p"}
	h.sample(on)
	for _, key := range []gpu.Holder{jobKey, podKey} {
		_, ok := h.Describe(expired, key)
		assert.False(t, ok, key)
	}

	named := gpu.Holder{PodUID: "p", PodName: "train", Namespace: "ml"}
	h.setJobs(job("1", 0))
	h.pods.Store(&podList{pods: []kubelet.Pod{{Holder: named}}, at: h.now})
	h.sample(on)
	renamed := job("1", 0)
	renamed.Holder.JobName = "other"
	h.setJobs(renamed)
	h.pods.Store(&podList{at: h.now})
	h.sample(on)
	for key, want := range map[gpu.Holder]gpu.Holder{jobKey: job("1").Holder, podKey: named} {
		got, _ := h.Describe(expired, key)
		assert.Equal(t, want, got)
	}

	h.setJobs()
	h.now = h.now.Add(time.Hour)
	h.sample(nil)
	assert.Empty(t, h.records)
}

func TestAnotherUsersJobGetsNothingWhileSlurmIsAsked(t *testing.T) {
	h := newHost()
	h.sample(processes{"a": {{Scheduler: "slurm", Job: "1", User: "bo"}}})
	h.setJobs(job("1"))
	got, _ := h.Describe(t.Context(), gpu.Holder{Scheduler: "slurm", Job: "1"})
	assert.Equal(t, gpu.Holder{Scheduler: gpu.NoScheduler, User: "bo"}, got)
}

func TestShortJobsGetTheirSecondsAndJoulesWithoutScontrol(t *testing.T) {
	t.Setenv("PATH", "")
	h := newHost()
	h.slurmWatcher = slurm.NewWatcher(slurm.Options{Root: t.TempDir()}, h.findings.notices)
	h.askSlurm(t.Context(), h.now)
	var ledger Ledger
	seconds, joules := map[string]float64{}, map[string]float64{}
	// Seventeen jobs of 3.7 s start 5 s apart. The GPU is sampled every second, and collected every ten.
	for second := range 90 {
		on := processes{}
		if id := second / 5; id < 17 && float64(second%5) < 3.7 {
			on["a"] = []identity.Info{inJob(strconv.Itoa(id + 1))}
		}
		ledger.Add(h.sample(on)["a"], Energy{Joules: opt.Some(300)})
		if second%10 == 9 {
			for _, u := range ledger.Close(func(key gpu.Holder) (gpu.Holder, bool) { return h.Describe(t.Context(), key) }, nil) {
				seconds[u.Holder.Job] += 10 * u.Share
				joules[u.Holder.Job] += u.Exclusive.Value
			}
		}
	}
	require.Len(t, seconds, 17)
	for id := range seconds {
		assert.InDelta(t, 3.7, seconds[id], 1, id)
		assert.InDelta(t, 300*seconds[id], joules[id], 1e-6, id)
	}
}

func TestTheLedgerMarksEstimatesAndLogsItsLimit(t *testing.T) {
	h := newHost()
	asIs := func(key gpu.Holder) (gpu.Holder, bool) { return key, true }
	one, two := gpu.Holder{Job: "1"}, gpu.Holder{Job: "2"}
	var ledger Ledger
	ledger.Add(Shares{one: 1}, Energy{Joules: opt.Some(100)})
	ledger.Add(Shares{one: 1}, Energy{Joules: opt.Some(10), Estimated: true})
	ledger.Add(Shares{one: 0.5, two: 0.5}, Energy{Joules: opt.Some(100)})
	ledger.Add(Shares{two: 1}, Energy{})
	assert.Equal(t, []*Usage{
		{Holder: one, Share: 0.625, Exclusive: opt.Some(100), Estimated: opt.Some(60)}, {Holder: two, Share: 0.375, Estimated: opt.Some(50)},
	}, ledger.Close(asIs, h.findings.notices))

	crowd := Shares{}
	for i := range 300 {
		crowd[gpu.Holder{PodUID: strconv.Itoa(i)}] = 1.0 / 300
	}
	ledger.Add(crowd, Energy{})
	assert.Len(t, ledger.Close(asIs, h.findings.notices), gpu.MaxHolders)
	assert.Equal(t, []string{"allocation.too_many_holders"}, h.logged())
}

func TestAPodThatIsASlurmNodeLeavesItsGPUsToTheJobs(t *testing.T) {
	inPod := identity.Info{Scheduler: "slurm", Job: "1", User: "ada", PodUID: "node"}
	for _, named := range []bool{true, false} {
		h := newHost()
		h.askedSlurm.Store(true)
		h.pods.Store(&podList{at: h.now, pods: []kubelet.Pod{{Holder: gpu.Holder{PodUID: "node"},
			Devices: []string{"a", "b", "c"}, Slurmd: named}}})
		h.setJobs(job("1", 0), job("2", 1))
		assert.ElementsMatch(t, []string{"a: 1 1", "b: 2 1"}, h.settle(processes{"a": {inPod}}))
		assert.False(t, h.Incomplete())

		h.slurm.Store(&slurm.State{Unasked: true})
		assert.ElementsMatch(t, []string{"a: 1 1"}, h.settle(processes{"a": {inPod}}))
		assert.True(t, h.Incomplete(), "a job without a process may hold the others")
	}

	h := newHost()
	h.pods.Store(&podList{at: h.now, pods: []kubelet.Pod{{Holder: gpu.Holder{PodUID: "node"}, Devices: []string{"a", "b"}}}})
	inPod.JobByEnvironment = true
	assert.ElementsMatch(t, []string{"a: node 1", "b: node 1"}, h.settle(processes{"a": {inPod}}), "a pod that only sets SLURM_JOB_ID")
}
