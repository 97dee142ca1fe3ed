package e2e

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// topLine is the part of a line of `top --json` that the tests read.
type topLine struct {
	Version int
	Host    string
	GPUs    []struct {
		Index   int
		Holders []struct{ Job string }
	}
	Processes []topProcess
	Findings  []struct {
		Kind string
		PID  int
	}
}

type topProcess struct {
	PID                          int
	Rank                         *int
	Job                          string
	Command, Directory, Notebook *string
	WorkerOf                     int     `json:"worker_of"`
	IORead                       float64 `json:"io_read_bytes"`
}

func topLineOf(t *testing.T, line string) (parsed topLine, byPID map[int]topProcess) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(line), &parsed), line)
	byPID = map[int]topProcess{}
	for _, p := range parsed.Processes {
		byPID[p.PID] = p
	}
	return parsed, byPID
}

const topSecret = "correct horse"

// ranksAndNotebooks starts two ranks with two forked loader workers each, and two notebooks.
func ranksAndNotebooks(t *testing.T) (host *testkit.Host, ranks, workers, notebooks []*testkit.Job) {
	t.Helper()
	host = testkit.NewHost(t, "h100", "h100", "h100")
	command := []string{"python3", "train.py", "--lr", "0.1", "--hf-token", topSecret}
	for i, name := range []string{"plots", "eval"} {
		env := []string{"RANK=" + strconv.Itoa(i), "MASTER_PORT=29500", "SLURM_JOB_ID=77"}
		rank := host.RunSpec(sim.Spec{Command: command, Env: env}).On(i, 9000, training)
		ranks, workers = append(ranks, rank), append(workers, rank.Child(command...), rank.Child(command...))
		notebooks = append(notebooks, host.RunSpec(sim.Spec{
			Command: []string{"python3", "-m", "ipykernel_launcher", "-f", "kernel.json"},
			Env:     []string{"JPY_SESSION_NAME=/nb/" + name + ".ipynb"},
		}).On(2, 2000, sim.Load{}))
	}
	return host, ranks, workers, notebooks
}

func TestTopTellsProcessesApart(t *testing.T) {
	t.Parallel()
	host, ranks, workers, _ := ranksAndNotebooks(t)
	cmd := gpuproc(t, host, "top", "--poll", "0.2", "--discover=false")
	term := testkit.NewTerminal(t, 80, 24, cmd)
	term.Await(`(?s)train\.py rank 0.*train\.py rank 1.*plots\.ipynb, eval\.ipynb`)
	term.Press("4")
	screen := term.Await(`(?s)train\.py rank 0 \+2.*train\.py rank 1 \+2.*plots\.ipynb.*eval\.ipynb.*` +
		`python3 train\.py --lr 0\.1 --hf-token \*\*\*`)
	assert.NotContains(t, screen, workers[0].ID)

	term.Press("Down", "f")
	term.Await(`rank 0 \+2.*\n.*rank 1 .*\n.* ` + workers[2].ID + ` .*└ train\.py\n.* ` + workers[3].ID + ` .*└ train\.py\n`)
	term.Press("Down", "f")
	term.Await(`rank 1 \+2`)
	term.Press("Enter")
	here, err := os.Getwd()
	require.NoError(t, err)
	screen = term.Await(`(?s)` + ranks[1].ID + ` · train\.py · rank 1.*job 77.*Age +\d+[sm] .*` +
		`Command +python3.*GPU 1 +8\.8G.*VRAM +8\.8G +█`)
	assert.Contains(t, screen, "Directory  "+here[:min(len(here), 4)])
	assert.NotContains(t, screen, "horse")

	term.Press("q", "/", "eval.ipy", "Enter")
	term.Await(`PROCESS\n.*eval\.ipynb.*\n\n`)
	term.Press("Escape")
	term.Await(`plots\.ipynb`)
	term.Press("/", "job:77", "Enter", "1")
	term.Await(`(?s)Active 2/2.*/job:77`)
	term.Press("/", "7")
	term.Await(`No GPU here fits /job:777`)
}

func TestCommandLinesAreOnlyInThisHostsViews(t *testing.T) {
	t.Parallel()
	host, ranks, workers, notebooks := ranksAndNotebooks(t)
	var line string
	// A new worker may still get a name of its own.
	testkit.AwaitText(t, `"pid":`+workers[3].ID+`,`, func() string {
		line = succeed(t, gpuproc(t, host, "--json", "--discover=false"))
		return line
	})
	parsed, byPID := topLineOf(t, line)
	assert.Equal(t, 1, parsed.Version)
	assert.Equal(t, "python3 train.py --lr 0.1 --hf-token ***", *byPID[ranks[0].PID].Command)
	assert.Equal(t, 1, *byPID[ranks[1].PID].Rank)
	assert.Equal(t, ranks[1].PID, byPID[workers[2].PID].WorkerOf)
	assert.Equal(t, "/nb/eval.ipynb", *byPID[notebooks[1].PID].Notebook)
	assert.NotContains(t, line, "horse")
	assert.Regexp(t, `train\.py rank 1 \+2 --lr 0\.1 --hf-token \*\*\*`, succeed(t, gpuproc(t, host, "--discover=false")))

	address := testkit.Address(t)
	testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + address})
	testkit.AwaitText(t, `process_pid="`+workers[3].ID+`"`, func() string { return testkit.Get("http://" + address + "/metrics") })
	assert.NotRegexp(t, `--lr|ipynb`, testkit.Get("http://"+address+"/metrics"))
	parsed, byPID = topLineOf(t, succeed(t, gpuproc(t, nil, "top", "--once", "--json", "--connect", address, "--job", "77")))
	assert.Len(t, parsed.GPUs, 2)
	assert.Len(t, byPID, 6)
	assert.Nil(t, byPID[ranks[0].PID].Command)
	assert.Equal(t, ranks[1].PID, byPID[workers[3].PID].WorkerOf)
}

func TestTopsJSONIsALineForEachSnapshot(t *testing.T) {
	t.Parallel()
	cmd := gpuproc(t, testkit.NewHost(t, "h100"), "top", "--json", "--poll", "0.1", "--discover=false")
	read, write, err := os.Pipe()
	require.NoError(t, err)
	cmd.Stdout = write
	p := testkit.Start(t, cmd)
	require.NoError(t, write.Close())
	lines := bufio.NewScanner(read)
	for range 3 {
		require.True(t, lines.Scan())
		assert.Regexp(t, `^\{"version":1,.*"simulated":true,.*"processes":\[\],`, lines.Text())
	}
	require.NoError(t, read.Close())
	assert.NoError(t, p.Wait())
}

func TestTopPointsOutAnOrphanAndNoDaemon(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "h100")
	launcher := host.Run("python3", "launch.py")
	worker := launcher.Child("python3", "-c", "from multiprocessing.spawn import spawn_main").On(0, 30000, sim.Load{})
	launcher.Child("python3", "detached.py").On(1, 30000, sim.Load{})
	term := testkit.NewTerminal(t, 100, 24, gpuproc(t, host, "top", "--poll", "0.2", "--discover=false"))
	assert.NotContains(t, term.Await(`(?s)launch\.py worker.*detached\.py`), "orphan")
	launcher.Exit()
	term.Await(`! orphan holds VRAM`)
	term.Press("!")
	listed := term.Await("holds 29.3G on GPU 0 and does no work(?s:.*)→ `kill " + worker.ID + "`")
	assert.NotContains(t, listed, "detached.py (PID")
}

func TestTopPointsOutRanksThatWait(t *testing.T) {
	t.Parallel()
	host, ranks, _, _ := ranksAndNotebooks(t)
	term := testkit.NewTerminal(t, 200, 30, gpuproc(t, host, "top", "--poll", "0.2", "--discover=false"))
	term.Await(`FLOP ~\d\d%`)
	ranks[0].On(0, 9000, sim.Load{Utilization: 100, SM: 15})
	ranks[1].On(1, 9000, sim.Load{})
	assert.NotContains(t, term.Await(`(?s)Rank 0.*Rank\s+1\s+on\s+GPU\s+1\s+does\s+not\s+wait\..*! waits for peers`), "hang")
}

// inNetworkOf returns a command that runs in a process's network namespace.
func inNetworkOf(p *testkit.Process, cmd *exec.Cmd) *exec.Cmd {
	entered := exec.Command("nsenter", append([]string{"--net", "--target", strconv.Itoa(p.PID())}, cmd.Args...)...)
	entered.Env, entered.Dir = append(cmd.Environ(), "GPUPROC_SERVICE="), cmd.Dir
	return entered
}

func TestAnUnprivilegedTopAsksTheService(t *testing.T) {
	t.Parallel()
	testkit.NeedRoot(t)
	network := testkit.Start(t, testkit.Command(nil, "unshare", "--net", "sh", "-c", `"$0" link set lo up && echo up && exec sleep 600`,
		testkit.Program(t, "ip")))
	network.Await("up")
	host := testkit.NewHost(t, "h100")
	job := host.RunSpec(sim.Spec{Command: []string{"python3", "theirs.py"}, Env: []string{"LSB_JOBID=4711", "RANK=3"}}).On(0, 200, training)
	require.NoError(t, job.Work(0, 4*sim.MiB, 0))
	asNobody := func(prepare string, args ...string) *exec.Cmd {
		return inNetworkOf(network, unprivileged(t, host, gpuproc(t, host, args...), prepare))
	}

	stdout, stderr, err := outcome(t, asNobody("true", "--discover=false"))
	require.NoError(t, err)
	assert.NotContains(t, stdout, "job 4711")
	assert.Contains(t, stderr, "see `gpuproc doctor`")
	assert.Regexp(t, `limited +permissions(?s:.*)systemctl\s+enable`, succeed(t, asNobody("true", "doctor")))

	service := testkit.Start(t, inNetworkOf(network, testkit.ShippedCommand(t, host, "default.yaml", nil)))
	term := testkit.NewTerminal(t, 132, 24, asNobody("true", "top", "--discover=false"))
	term.Press("4")
	term.Await(`\+service(?s:.*)` + job.ID + ` root +4711 .* \d\.\dM .*theirs\.py rank 3`)
	for _, prepare := range []string{"true", "mount -t proc -o hidepid=2 proc /proc"} {
		stdout, stderr, err = outcome(t, asNobody(prepare, "--json", "--discover=false"))
		require.NoError(t, err)
		parsed, byPID := topLineOf(t, stdout)
		assert.Equal(t, "4711", parsed.GPUs[0].Holders[0].Job)
		assert.Equal(t, "4711", byPID[job.PID].Job)
		assert.Positive(t, byPID[job.PID].IORead)
		assert.Nil(t, byPID[job.PID].Directory)
		assert.NotContains(t, stderr, "users' processes")
	}
	examined := succeed(t, asNobody("true", "doctor"))
	assert.Regexp(t, `ok +permissions(?s:.*)localhost:9464`, examined)
	assert.NotContains(t, examined, "CAP_")

	require.NoError(t, service.Cmd.Process.Signal(syscall.SIGTERM))
	testkit.Eventually(t, "the service's values to go", func() bool { return !strings.Contains(term.Screen(), "+service") })
}

func TestTheCLIHasAVersionAndItsOwnRemedies(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	host.Change(func(w *sim.World) { w.Init = sim.DriverNotLoaded })
	assert.Contains(t, refuse(t, gpuproc(t, host, "tpo")), "did you mean `gpuproc top`")
	cmd := gpuproc(t, host)
	cmd.Args = []string{"sh", "-c", `"$0" version; read -r go; exec "$0" top --discover=false`, cmd.Path}
	term := testkit.NewTerminal(t, 100, 24, cmd)
	term.Await(`gpuproc version \S+`)
	term.Press("Enter")
	assert.NotRegexp(t, `nvml\.|backend:`, term.Await(`(?s)No GPU can be read.*modprobe`))
}
