// Package torchrun runs a real PyTorch job with a known fault under `gpuproc report`, on simulated GPUs that run
// each rank's kernels.
package torchrun

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

//go:embed train.py
var script string

// quickTorchrun is torchrun without the unloading of PyTorch at its exit, which takes a busy machine longer than the job.
const quickTorchrun = `
import os, sys
from torch.distributed.run import main
sys.excepthook = lambda _, error, __: (print(error, flush=True), os._exit(1))
main()
os._exit(0)`

// Everyone is the culprit of a fault that all ranks have.
const Everyone = -1

// Job is a training job with one fault.
type Job struct {
	// Fault is one of those that train.py knows.
	Fault string `json:"fault"`
	// Strength is how many times as long a step takes. For a hang it is its length as a share of Seconds,
	// and for a leak how many times the GPU's free memory it would take in that time.
	Strength float64 `json:"strength"`
	Culprit  int     `json:"culprit"`
	Ranks    int     `json:"ranks"`
	Workers  int     `json:"workers"`
	Seed     int     `json:"seed"`
	Seconds  float64 `json:"seconds"`
	// Model is the GPUs'. An a100 has no profiling counters.
	Model string `json:"-"`
	// IdleWaits leaves a GPU idle while its rank waits for the others, as gloo does. NCCL spins in a kernel.
	IdleWaits bool `json:"idle_waits"`
}

// Name is fit for a file.
func (j Job) Name() string {
	return fmt.Sprintf("%s-x%g-rank%d-of%d-%s-idle%t-seed%d", j.Fault, j.Strength, j.Culprit, j.Ranks, j.Model, j.IdleWaits, j.Seed)
}

// Cause returns the right verdict.
func (j Job) Cause() string {
	cause := map[string]string{
		"healthy": "gpu", "pipeline": "communication", "on_cpu": "never_used",
		"cpu_loader": "data_loading", "remote_loader": "data_loading", "sleeping_loader": "data_loading",
		"few_cpus": "cpu", "busy_trainer": "one_process", "sleeping_trainer": "host_wait",
		"checkpoint": "checkpoint", "slow_kernels": "lagging_gpu", "throttled": "throttling",
		"hang": "hang", "leak": "out_of_memory",
	}[j.Fault]
	slowsItsRank := slices.Contains([]string{"data_loading", "one_process", "host_wait"}, cause)
	if slowsItsRank && j.Culprit != Everyone {
		return "lagging_gpu"
	}
	return cause
}

// Run watches the job, and leaves its report and its recording in dir under the job's name.
// The report begins with the first batch, since on a busy machine importing PyTorch outweighs so short a job.
func (j Job) Run(t testing.TB, dir string) *report.Report {
	t.Helper()
	launcher := testkit.Path(".tools/torch/bin/torchrun")
	_, err := os.Stat(launcher)
	if err != nil {
		launcher = testkit.Program(t, "torchrun")
	}
	host := testkit.NewHost(t, slices.Repeat([]string{j.Model}, j.Ranks)...).WithCUDA()
	store := httptest.NewServer(http.HandlerFunc(serveSlowly))
	defer store.Close()
	if j.Fault == "throttled" {
		host.Change(func(w *sim.World) {
			const softwareThermalSlowdown = 0x20
			g := w.GPUs[j.Culprit]
			g.ClockReasons, g.SMClockMHz = softwareThermalSlowdown, int(float64(g.MaxSMClockMHz)/j.Strength)
		})
	}

	argument, err := json.Marshal(struct {
		Job
		Store     string `json:"store"`
		Directory string `json:"directory"`
	}{Job: j, Store: store.URL, Directory: host.Dir})
	require.NoError(t, err)
	testkit.WriteFiles(t, host.Dir, map[string]string{"train.py": script})
	_, port, _ := net.SplitHostPort(testkit.Address(t))
	out := filepath.Join(dir, j.Name())
	args := []string{"report", "--discover=false", "--record", out + ".jsonl", "--"}
	if j.Fault == "few_cpus" {
		args = append(args, "taskset", "-c", strconv.Itoa(FirstCPU(t)))
	}
	args = append(args, filepath.Join(filepath.Dir(launcher), "python3"), "-c", quickTorchrun,
		"--master-addr=127.0.0.1", "--master-port="+port, "--nproc-per-node="+strconv.Itoa(j.Ranks),
		filepath.Join(host.Dir, "train.py"), string(argument))
	cmd := exec.CommandContext(t.Context(), testkit.Binary(t, "gpuproc"), args...)
	cmd.Env = slices.Concat(os.Environ(), host.Env(), []string{"OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo"})
	output, err := cmd.CombinedOutput()
	dies := j.Fault == "hang" || j.Fault == "leak"
	require.Equal(t, dies, err != nil, "%v\n%s", err, output)
	began, err := os.ReadFile(filepath.Join(host.Dir, "began-0"))
	require.NoError(t, err, "%s", output)
	output, err = testkit.Command(nil, testkit.Binary(t, "gpuproc"),
		"report", "--recording", out+".jsonl", "--from", string(began), "--json", out+".json").CombinedOutput()
	require.NoError(t, err, "%s", output)
	r, err := report.Load(out + ".json")
	require.NoError(t, err, "%s", output)
	return r
}

// FirstCPU returns a CPU that this process may run on.
func FirstCPU(t testing.TB) (cpu int) {
	t.Helper()
	var allowed unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	for !allowed.IsSet(cpu) {
		cpu++
	}
	return cpu
}

// serveSlowly is an object store that takes as long as it is asked to.
func serveSlowly(w http.ResponseWriter, r *http.Request) {
	seconds, _ := strconv.ParseFloat(r.URL.Query().Get("seconds"), 64)
	for range 4 {
		time.Sleep(time.Duration(seconds / 4 * float64(time.Second)))
		_, _ = w.Write(make([]byte, 64<<10)) // the worker may have been ended
	}
}
