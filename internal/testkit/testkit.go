// Package testkit runs the built binaries on simulated hosts, for tests and benchmarks.
package testkit

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/sim"
)

// Patience is how long a test waits for something that must happen. It only
// bounds a failure; no test passes or fails by being fast.
const Patience = 60 * time.Second

var root = sync.OnceValue(func() string {
	dir, _ := os.Getwd()
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "builder-config.yaml")); err == nil {
			break
		}
	}
	return dir
})

// Path returns the path of a file in the checkout.
func Path(name string) string { return filepath.Join(root(), name) }

// Binary returns the path of one of our built programs.
func Binary(t testing.TB, name string) string {
	t.Helper()
	path := Path("bin/" + name)
	require.FileExists(t, path, "run the tests with `make test`, which builds it")
	return path
}

// Need skips a test that this machine cannot run. With GPUPROC_NO_SKIP set, as in CI, it fails instead.
func Need(t testing.TB, have bool, what string) {
	t.Helper()
	switch {
	case have:
	case os.Getenv("GPUPROC_NO_SKIP") != "":
		t.Fatalf("this test needs %s", what)
	default:
		t.Skipf("this test needs %s", what)
	}
}

// NeedRoot is Need for tests that change users or namespaces.
func NeedRoot(t testing.TB) { t.Helper(); Need(t, os.Geteuid() == 0, "root") }

// Program returns the path of an outside program that the test needs.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, Path(".tools/usr/bin/" + name), Path(".tools/conda/bin/" + name), "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Need(t, false, name)
	return ""
}

// Eventually waits until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// await waits until a text matches a pattern.
func await(t testing.TB, pattern string, text func() string) {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(Patience); !wanted.MatchString(text()); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s in:\n%s", pattern, text())
		}
	}
}

var ports atomic.Int32

// Address returns a free address on localhost. Its port lies below the kernel's
// own range, so that no connection takes it before the test does.
func Address(t testing.TB) string {
	t.Helper()
	for range 1000 {
		address := "127.0.0.1:" + strconv.Itoa(10000+(os.Getpid()*200+int(ports.Add(1)))%20000)
		if listener, err := net.Listen("tcp", address); err == nil {
			require.NoError(t, listener.Close())
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}

// WriteFiles writes files, by their paths below dir.
func WriteFiles(t testing.TB, dir string, files map[string]string) string {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
	return dir
}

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

// Setenv is t.Setenv for NAME=value.
func Setenv(t testing.TB, variable string) {
	t.Helper()
	name, value, _ := strings.Cut(variable, "=")
	t.Setenv(name, value)
}
