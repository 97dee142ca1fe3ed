package watch

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// run is a command in a process group of its own, as a shell starts one.
type run struct {
	t      *testing.T
	p      *testkit.Process
	input  io.WriteCloser
	stdout string
}

// starter starts a line of sh, in which "$@" is nothing, or the words that have a command watched.
type starter func(line string) *run

// differ holds a watched command to the outcome of the bare one, which is returned.
func differ(t *testing.T, flags []string, scenario func(start starter) string) string {
	t.Helper()
	host := testkit.NewHost(t, "h100")
	var outcomes []string
	watching := slices.Concat([]string{testkit.Binary(t, "gpuproc"), "report", "--discover=false"}, flags, []string{"--"})
	for _, prefix := range [][]string{nil, watching} {
		outcomes = append(outcomes, scenario(func(line string) *run {
			cmd := testkit.Command(host, "sh", append([]string{"-c", line, "sh"}, prefix...)...)
			cmd.Dir, cmd.SysProcAttr = t.TempDir(), &syscall.SysProcAttr{Setpgid: true}
			cmd.Env = append(cmd.Env, "TMPDIR="+t.TempDir())
			r := &run{t: t, stdout: t.TempDir() + "/stdout"}
			file, err := os.Create(r.stdout)
			require.NoError(t, err)
			defer file.Close()
			cmd.Stdout = file
			r.input, err = cmd.StdinPipe()
			require.NoError(t, err)
			r.p = testkit.Start(t, cmd)
			return r
		}))
	}
	assert.Equal(t, outcomes[0], outcomes[1], "the bare outcome is the expected one")
	return outcomes[0]
}

func (r *run) output() string {
	content, _ := os.ReadFile(r.stdout)
	return string(content)
}

func (r *run) await(pattern string) { testkit.AwaitText(r.t, pattern, r.output) }

// end closes the command's input, and returns its output and how it ended.
func (r *run) end() string {
	_ = r.input.Close()
	_ = r.p.Wait()
	return r.output() + r.p.Cmd.ProcessState.String()
}

func TestACommandInheritsAndGivesBackTheSame(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ line, want string }{
		"ignored signals":  {`trap '' HUP INT QUIT PIPE TERM USR1 ALRM; exec "$@" grep -E '^Sig(Ign|Blk)' /proc/self/status`, "7207"},
		"blocked signals":  {`exec env --block-signal=USR2,TERM "$@" grep -E '^Sig(Ign|Blk)' /proc/self/status`, "4800"},
		"open files":       {`ulimit -Sn 300; exec 3</dev/null 7</dev/null "$@" sh -c 'ulimit -Sn; ls /proc/$$/fd'`, "\n3\n"},
		"standard output":  {`exec "$@" printf data`, "dataexit status 0"},
		"an exit status":   {`exec "$@" sh -c 'exit 130'`, "exit status 130"},
		"death by signal":  {`exec "$@" sh -c 'kill -TERM $$'`, "signal: terminated"},
		"death by SIGKILL": {`exec "$@" sh -c 'kill -KILL $$'`, "signal: killed"},
		"no #!":            {`echo 'echo ran $1' >s; chmod +x s; exec "$@" ./s a`, "ran a\n"},
		"a missing script": {`exec "$@" ./missing`, "exit status 127"},
		"a missing #!":     {`echo '#!/missing' >s; chmod +x s; exec "$@" ./s`, "exit status 127"},
		"no permission":    {`touch s; exec "$@" ./s`, "exit status 126"},
		"a dot in PATH":    {`echo 'echo ran' >s; chmod +x s; PATH=.:$PATH; exec "$@" s`, "ran\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := differ(t, nil, func(start starter) string { return start(c.line).end() })
			assert.Contains(t, got, c.want)
		})
	}
}

// counter prints each signal that it gets, until its input ends.
const counter = `exec "$@" PYTHON -c '
import os, signal, sys
for name in "HUP INT QUIT TERM USR1 USR2 ALRM XCPU CONT WINCH TSTP RTMAX".split():
    signal.signal(getattr(signal, "SIG" + name), lambda number, _: os.write(1, b"got %d\n" % number))
SETUP
print("ready", flush=True)
sys.stdin.read()'`

func TestEachSignalComesOnce(t *testing.T) {
	t.Parallel()
	signals := []syscall.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGALRM, syscall.SIGXCPU, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT, 64,
	}
	for name, c := range map[string]struct {
		sign  int
		setup string
	}{"to the process": {1, ""}, "to the group": {-1, ""}, "to the group, which the command leads": {-1, "os.setpgid(0, 0)"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			line := strings.NewReplacer("PYTHON", tool(t, "python3.12/bin/python3"), "SETUP", c.setup).Replace(counter)
			got := differ(t, nil, func(start starter) string {
				r := start(line)
				r.await("ready")
				for _, sig := range signals {
					require.NoError(t, syscall.Kill(c.sign*r.p.PID(), sig))
					r.await(fmt.Sprintf("got %d\n", sig))
					time.Sleep(150 * time.Millisecond) // A second one would come now.
				}
				return r.end()
			})
			assert.Equal(t, len(signals), strings.Count(got, "got"))
		})
	}
}

func TestNohupKeepsTheCommandAlive(t *testing.T) {
	t.Parallel()
	got := differ(t, nil, func(start starter) string {
		r := start(`exec nohup "$@" sh -c 'echo ready; cat; echo done'`)
		r.await("ready")
		require.NoError(t, syscall.Kill(-r.p.PID(), syscall.SIGHUP))
		require.NoError(t, syscall.Kill(r.p.PID(), syscall.SIGHUP))
		time.Sleep(300 * time.Millisecond)
		return r.end()
	})
	assert.Equal(t, "ready\ndone\nexit status 0", got)
}

func TestCtrlCEndsAShellsLoop(t *testing.T) {
	t.Parallel()
	got := differ(t, nil, func(start starter) string {
		r := start(`exec bash -c 'for i in 1 2; do "$@" sh -c "echo round $i; exec cat"; done' bash "$@"`)
		r.await("round 1")
		require.NoError(t, syscall.Kill(-r.p.PID(), syscall.SIGINT))
		return r.end()
	})
	assert.Equal(t, "round 1\nsignal: interrupt", got)
}

func TestCtrlZAndFgInATerminal(t *testing.T) {
	t.Parallel()
	term := testkit.NewTerminal(t, 150, 50, testkit.Command(testkit.NewHost(t, "h100"), "bash", "--norc", "--noprofile"))
	term.Press(testkit.Binary(t, "gpuproc")+` report --discover=false -- sh -c 'echo "ready $((1+1))"; read -r x; exit $x'`, "Enter")
	term.Await("ready 2")
	term.Press("C-z")
	term.Await(`Stopped  `)
	term.Press(`fg; echo "status $?"`, "Enter")
	term.Await(`(?s)fg; .*ready`) // The shell names the job once it has given up the terminal.
	term.Press("7", "Enter")
	term.Await("status 7")
}

func TestALateReaderGetsAllOfTheOutput(t *testing.T) {
	t.Parallel()
	got := differ(t, []string{"--payloads"}, func(start starter) string {
		return start(`{ "$@" head -c 120000 /dev/zero; echo "status $?" >status; } | { sleep 5; wc -c; }; cat status`).end()
	})
	assert.Equal(t, "120000\nstatus 0\nexit status 0", got)
	got = differ(t, []string{"--payloads"}, func(start starter) string {
		return start(`{ "$@" yes; echo "status $?" >status; } | head -1; cat status`).end()
	})
	assert.Equal(t, "y\nstatus 141\nexit status 0", got)
}

func TestTheCommandOutlivesGpuproc(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cmd := testkit.Command(testkit.NewHost(t, "h100"), "sh", "-c", `exec "$@" >out 2>&1`, "sh", testkit.Binary(t, "gpuproc"), "report",
		"--discover=false", "--payloads", "--", "sh", "-c", `echo ready; until [ -e go ]; do sleep 0.05; done; seq 50000; echo done`)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "TMPDIR="+dir)
	r := &run{t: t, p: testkit.Start(t, cmd), stdout: dir + "/out"}
	r.await("ready")
	require.NoError(t, cmd.Process.Kill())
	require.Error(t, r.p.Wait())
	require.NoError(t, os.WriteFile(dir+"/go", nil, 0o600))
	r.await("50000\ndone\n")
}

// watched runs gpuproc report, and returns its JSON and all that it wrote.
func watched(t *testing.T, host *testkit.Host, args ...string) (*report.Report, string) {
	t.Helper()
	path := t.TempDir() + "/report.json"
	p := testkit.Start(t, testkit.Command(host, testkit.Binary(t, "gpuproc"), append([]string{"report", "--json", path}, args...)...))
	_ = p.Wait() // The report has the status.
	r, err := report.Load(path)
	require.NoError(t, err)
	return r, p.Output()
}

func TestSecretsAreNotEchoed(t *testing.T) {
	t.Parallel()
	host, recording := testkit.NewHost(t, "h100"), t.TempDir()+"/run.jsonl"
	output, err := testkit.Command(host, testkit.Binary(t, "gpuproc"), "report", "--", "HF_TOKEN=hunter/2", "python").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "HF_TOKEN=*** is no program")

	_, text := watched(t, host, "--discover=false", "--record", recording, "--", "sh", "-c",
		`s=hunter; { echo "password=${s}2"; echo "stage load https://me:${s}2@host/data"; } >>"$GPUPROC_MARKS"; sleep 1`)
	content, err := os.ReadFile(recording)
	require.NoError(t, err)
	assert.Contains(t, text, "password=***")
	assert.False(t, bytes.Contains(append(content, text...), []byte("hunter2")))
}

func TestAFloodOfMarksIsCountedOrMarked(t *testing.T) {
	t.Parallel()
	const lines = 7_000_000
	flood := t.TempDir() + "/flood"
	require.NoError(t, exec.Command("sh", "-c", fmt.Sprintf(`seq %d | sed 's/^/steps /' >%s`, lines, flood)).Run())
	r, _ := watched(t, testkit.NewHost(t, "h100"), "--discover=false", "--", "sh", "-c", `cat `+flood+` >>"$GPUPROC_MARKS"`)
	assert.True(t, r.Cost.Get("steps").Value == lines || slices.Contains(r.Partial, "steps"), r.Cost)
}
