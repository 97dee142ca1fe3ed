package e2e

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// still waits until a screen has stopped changing.
func still(t *testing.T, term *testkit.Terminal, pattern string) (screen string) {
	t.Helper()
	testkit.Eventually(t, "a still screen", func() bool {
		screen = term.Await(pattern)
		time.Sleep(200 * time.Millisecond)
		return screen == term.Screen()
	})
	return screen
}

func TestTopsScreens(t *testing.T) {
	t.Parallel()
	term := testkit.NewTerminal(t, 80, 24, gpuproc(t, nil, "top", "--replay", sample, "--speed", "0", "--history", "20"))
	testkit.Golden(t, "top-fleet-80x24.txt", still(t, term, "END"))
	assert.Regexp(t, `\x1b\[3\dm`, term.Tmux("capture-pane", "-p", "-e"))
	for _, step := range []struct{ command, shows, name string }{
		{":focus 2", "SM occupancy", "focus"}, {":plot", "PCIe ↓\\+↑ ─", "plot"}, {":job", "USER", "job"},
	} {
		term.Press(step.command, "Enter")
		testkit.Golden(t, "top-"+step.name+"-80x24.txt", still(t, term, step.shows))
	}
	term.Press("Right", "Right", "Right", "Right")
	term.Await(`VRAM▾.*\n.* 74\.3G`)
	term.Press(":nonsense", "Enter")
	term.Await(`no command "nonsense"`)
	term.Press("?")
	term.Await("weighted sum")
	term.Press("?", ":q", "Enter")
	for _, size := range []string{"1 1", "20 5", "47 13", "200 50"} {
		w, h, _ := strings.Cut(size, " ")
		term.Tmux("resize-window", "-x", w, "-y", h)
		term.Press("2", "3", "4", "1")
		time.Sleep(100 * time.Millisecond)
	}
	term.Await(`^[^"]*q quit`) // the notice has gone
	testkit.Golden(t, "top-fleet-200x50.txt", still(t, term, "(Real/util.*){4}"))

	term.Press("q")
	testkit.Eventually(t, "the end", func() bool { return term.Ask("pane_dead") == "1" })
}

func TestTopRestoresTheTerminal(t *testing.T) {
	t.Parallel()
	for name, end := range map[string][]string{"Ctrl-C": {"C-c"}, "command": {"3", ":exit", "Enter"}} {
		cmd := gpuproc(t, nil, "top", "--replay", sample)
		const script = `before=$(stty -g); echo earlier; "$@"; echo "status $?"; [ "$before" = "$(stty -g)" ] && echo same; sleep 60`
		cmd.Args = append([]string{"sh", "-c", script, "sh"}, cmd.Args...)
		term := testkit.NewTerminal(t, 80, 24, cmd)
		term.Await("REPLAY")
		term.Press(end...)
		term.Await(`earlier\s+status 0\nsame`)
		assert.Equal(t, "01", term.Ask("alternate_on")+term.Ask("cursor_flag"), name)
	}
}

func TestTopLive(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "gb10")
	host.Run("\x1b[2J日本語.py").On(1, 2048, training)
	job := host.Run("python3", "train.py").On(0, 1000, training)
	cmd := gpuproc(t, host, "top", "--poll", "0.1", "--discover=false")
	cmd.Env = append(cmd.Env, "NO_COLOR=yes please")
	term := testkit.NewTerminal(t, 80, 24, cmd)
	term.Await(`(?s)SIMULATED.*62% █+░+·* +98% tensor-heavy compute.*train\.py.*– ░+·* +98% unknown +– .*�\[2J日本語\.py`)
	assert.NotRegexp(t, `\x1b\[[\d;]*[349][0-8]m`, term.Tmux("capture-pane", "-p", "-e"))

	term.Press("Space")
	paused := still(t, term, "PAUSED")
	job.On(0, 1000, sim.Load{})
	time.Sleep(time.Second)
	assert.Contains(t, paused, "tensor-heavy")
	assert.NotContains(t, term.Screen(), "idle")
	term.Press("Space")
	term.Await("0% idle")

	host.Change(func(w *sim.World) { w.GPUs[0].Fault = sim.Hang })
	term.Await(`STALE \ds`)
	term.Await(`CRIT\n.*gpu lost`)
}

func TestTopScrollsThrough56Instances(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, slices.Repeat([]string{"h100"}, 8)...)
	host.Change(func(w *sim.World) {
		for i := range 56 {
			w.GPUs[i/7].AddInstance(7 + i%7)
		}
	})
	term := testkit.NewTerminal(t, 80, 24, gpuproc(t, host, "top", "--discover=false"))
	term.Await(`(?s)Active 0/56.*\n0 .*in MIG mode.*\n0-mig7 +0%.*1–19 of 64`)
	term.Press("End")
	term.Await(`(?s)7-mig13 .*46–64 of 64`)
	term.Press("Enter")
	term.Await(`7-mig13 +1g\.10gb`)
}

func TestOnceAndExport(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "rtx4090")
	host.Change(func(w *sim.World) { w.GPUs[1].Name = "=cmd() simulated" })
	job := host.Run("python3", "train.py").On(0, 1024, training)
	snapshot := succeed(t, gpuproc(t, host, "top", "--once", "--discover=false"))
	assert.Regexp(t, `(?s)62% █+░+.*tensor-heavy compute.*`+job.ID+` .* 1\.0G +98%.* train\.py`, snapshot)
	assert.NotContains(t, snapshot, "\x1b")

	assert.Regexp(t, `^timestamp,gpu_id,model,gpu_util_pct,mem_used_mib,real_util_pct,sm_active_pct,tensor_active_pct,dram_active_pct
\d{10}\.\d\d,0,Simulated H100,98.00,1024.0000,62.25,72.00,55.00,40.00
\d{10}\.\d\d,1,'=cmd\(\),0.00,0.0000,,,,
$`, succeed(t, gpuproc(t, host, "top", "--export", "--once")))
	for flag, want := range map[string]string{"--hpc-weights": "65.35", "--mem-weights": "61.40", "--weights=1,1,0,0": "63.50"} {
		assert.Equal(t, "real_util_pct\n"+want+"\n",
			succeed(t, gpuproc(t, host, "top", "--export", "real_util_pct", "--once", "--gpus", "0", flag)))
	}
}

func TestExportIsFlushedAndEndsQuietlyOnAClosedPipe(t *testing.T) {
	t.Parallel()
	cmd := gpuproc(t, testkit.NewHost(t, "h100"), "top", "--export", "all", "--poll", "0.1")
	read, write, err := os.Pipe()
	require.NoError(t, err)
	cmd.Stdout = write
	p := testkit.Start(t, cmd)
	require.NoError(t, write.Close())
	header, err := bufio.NewReader(read).ReadString('\n')
	require.NoError(t, err)
	testkit.Golden(t, "csv-header.txt", header)
	require.NoError(t, read.Close())
	assert.NoError(t, p.Wait())
	assert.Empty(t, p.Output())
}

func TestVisibilityRules(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100", "h100", "h100")
	host.Change(func(w *sim.World) { w.GPUs[2].AddInstance(7); w.GPUs[2].AddInstance(8) })
	for setting, want := range map[string]string{
		"CUDA_VISIBLE_DEVICES=1,-1,0 SLURM_JOB_GPUS=0": "1",
		"CUDA_VISIBLE_DEVICES=MIG-SIM00002-0008":       "2-mig8",
		"CUDA_VISIBLE_DEVICES=1 --gpus=0-1":            "0 1",
		"CUDA_VISIBLE_DEVICES= --show-all":             "0 1 2 2-mig7 2-mig8",
		"NVIDIA_VISIBLE_DEVICES=all SLURM_JOB_GPUS=0":  "0 1 2 2-mig7 2-mig8",
		"NVIDIA_VISIBLE_DEVICES=void":                  "0 1 2 2-mig7 2-mig8",
		"NVIDIA_VISIBLE_DEVICES=none":                  "hides every GPU",
		"CUDA_VISIBLE_DEVICES=":                        "hides every GPU",
		"CUDA_VISIBLE_DEVICES=-1":                      "hides every GPU",
		"CUDA_VISIBLE_DEVICES=7":                       "names no GPU",
	} {
		cmd := gpuproc(t, host, "top", "--once", "--export", "gpu_id")
		for word := range strings.FieldsSeq(setting) {
			if strings.HasPrefix(word, "--") {
				cmd.Args = append(cmd.Args, word)
			} else {
				cmd.Env = append(cmd.Env, word)
			}
		}
		if strings.Contains(want, "GPU") {
			assert.Contains(t, refuse(t, cmd), want)
		} else {
			assert.Equal(t, "gpu_id "+want, strings.Join(strings.Fields(succeed(t, cmd)), " "), setting)
		}
	}
}

func TestTopsMistakesNameTheRemedy(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t)
	for flags, want := range map[string]string{
		"":                              "needs a terminal; use --once",
		"--once":                        "shows no GPU.*gpuproc doctor",
		"--once --backend dcgm":         "datacenter-gpu-manager",
		"--poll 0.01":                   "use 0.1 to 3600",
		"--history 99999999":            "use 2 to 10000",
		"--weights 1,2":                 "not four numbers",
		"--weights 1,-2,1,1":            "negative",
		"--gpus first":                  "neither an index nor a UUID",
		"--export watts":                `no column "watts"; use all`,
		"--backend cuda":                "use auto, nvml",
		"--backend replay":              "add --source FILE",
		"--once --replay /nowhere":      "no such file.*check the path",
		"--once --focus-gpu 9 --replay": `No GPU here is "9"`,
	} {
		flags = regexp.MustCompile(`--replay$`).ReplaceAllLiteralString(flags, fmt.Sprint("--replay ", sample))
		args := strings.Fields("top --discover=false " + flags)
		assert.Regexp(t, "(?s)"+want, refuse(t, gpuproc(t, host, args...)))
	}
}
