package testkit

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
)

// Host is a simulated host that lasts as long as its test.
type Host struct {
	*sim.Host
	t testing.TB
}

// NewHost starts a host with one idle GPU per model.
func NewHost(t testing.TB, models ...string) *Host {
	t.Helper()
	return NewHostWithout(t, nil, models...)
}

// NewHostWithout is NewHost with a driver that lacks some symbols.
func NewHostWithout(t testing.TB, missing []string, models ...string) *Host {
	t.Helper()
	world, err := sim.NewWorld(models...)
	require.NoError(t, err)
	host, err := sim.Start(world, missing...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, host.Close()) })
	return &Host{host, t}
}

// Play starts one of the checkout's scenarios.
func Play(t testing.TB, name string) *Host {
	t.Helper()
	scenario, err := sim.LoadScenario(Path("testdata/scenarios/" + name + ".yaml"))
	require.NoError(t, err)
	host, err := scenario.Start()
	require.NoError(t, err)
	played := make(chan error)
	go func() { played <- scenario.Play(t.Context(), host) }()
	t.Cleanup(func() {
		require.NoError(t, <-played)
		require.NoError(t, host.Close())
	})
	return &Host{host, t}
}

// Change changes the world.
func (h *Host) Change(change func(*sim.World)) {
	h.t.Helper()
	require.NoError(h.t, h.Update(change))
}

// WithCUDA makes the host's cards behave like real ones, and lets Python programs run kernels on them through simgpu.
func (h *Host) WithCUDA() *Host {
	h.t.Helper()
	h.Change(func(w *sim.World) { w.Real, w.Latency = true, sim.RealLatencies() })
	stop, err := h.ServeCUDA()
	require.NoError(h.t, err)
	h.t.Cleanup(func() { require.NoError(h.t, stop()) })
	return h
}

// Job is a real process on a simulated host.
type Job struct {
	*sim.Job
	// ID is the PID as attributes spell it.
	ID   string
	host *Host
}

func (h *Host) wrap(job *sim.Job, err error) *Job {
	h.t.Helper()
	require.NoError(h.t, err)
	return &Job{job, strconv.Itoa(job.PID), h}
}

// Run starts a process.
func (h *Host) Run(command ...string) *Job { return h.wrap(h.Spawn(sim.Spec{Command: command})) }

// RunSpec starts a process with an environment or a user.
func (h *Host) RunSpec(spec sim.Spec) *Job { return h.wrap(h.Spawn(spec)) }

// Engine starts a simulated vLLM that serves a model, with a worker that is on no GPU yet.
func (h *Host) Engine(model string, env ...string) (engine *sim.Engine, worker *Job) {
	h.t.Helper()
	engine, err := h.SpawnEngine(sim.Spec{Command: []string{"python3", "/opt/bin/vllm", "serve", model, "--port", "PORT"}, Env: env}, model)
	server := h.wrap(cmp.Or(engine, &sim.Engine{}).Job, err)
	h.t.Cleanup(engine.Exit)
	worker = server.Child("python3", "-c", "from multiprocessing.spawn import spawn_main")
	require.NoError(h.t, worker.SetTitle("VLLM::EngineCore"))
	return engine, worker
}

// Child starts a child of the process.
func (j *Job) Child(command ...string) *Job { return j.host.wrap(j.Spawn(command...)) }

// On puts the process on a GPU with memory in MiB.
func (j *Job) On(gpu int, mib uint64, load sim.Load) *Job {
	j.host.Change(func(w *sim.World) { w.GPUs[gpu].Place(sim.Process{PID: j.PID, Memory: mib * sim.MiB, Load: load}) })
	return j
}

// UUID returns the hw.id of a simulated GPU.
func UUID(index int) string {
	g, _ := sim.NewGPU("h100", index)
	return g.UUID
}

// HostRoot builds a root_path whose /proc is the real one, but for the cgroups of some processes.
func HostRoot(t testing.TB, cgroups map[*Job]string, files map[string]string) string {
	t.Helper()
	root := WriteFiles(t, t.TempDir(), files)
	link := func(path string) { require.NoError(t, os.Symlink(path, filepath.Join(root, path))) }
	for job, cgroup := range cgroups {
		WriteFiles(t, root, map[string]string{"proc/" + job.ID + "/cgroup": cgroup + "\n"})
		for _, name := range []string{"stat", "status", "io", "cmdline", "environ", "task", "fd"} {
			link("/proc/" + job.ID + "/" + name)
		}
	}
	for _, name := range []string{"stat", "meminfo", "diskstats"} {
		link("/proc/" + name)
	}
	return root
}
