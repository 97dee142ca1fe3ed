package testkit

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Process is a program that runs until it is stopped or its test ends.
type Process struct {
	Cmd *exec.Cmd
	t   testing.TB

	mu     sync.Mutex
	output bytes.Buffer
	done   chan struct{}
	err    error
}

// Command returns a command that finds the host's driver and tools. host may be nil.
func Command(host *Host, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	// The developer's own choice of GPUs would hide the simulated ones.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.Contains(v, "_VISIBLE_DEVICES=") || strings.HasPrefix(v, "SLURM_")
	})
	// The machine's own service and SLURM are not asked.
	cmd.Env = append(cmd.Env, "GPUPROC_SERVICE=off")
	if host == nil {
		cmd.Env = append(cmd.Env, "SLURM_CONF="+os.DevNull)
	}
	if host != nil {
		cmd.Env = append(append(cmd.Env, host.Env()...), "XDG_STATE_HOME="+host.Dir+"/home")
	}
	return cmd
}

// Start starts a command and keeps its output, which a failed test prints. A data race in the program fails the test.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, done: make(chan struct{})}
	cmd.Stderr = p
	if cmd.Stdout == nil {
		cmd.Stdout = p
	}
	cmd.WaitDelay = time.Second
	require.NoError(t, cmd.Start())
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
	}()
	t.Cleanup(func() {
		_ = p.Stop() // a test that cares about the status has asked for it
		if report := p.raceReport(); report != "" {
			t.Errorf("%s had a data race:\n%s", cmd.Path, report)
		}
		if t.Failed() {
			output := p.Output()
			t.Logf("output of %s:\n%s", cmd.Path, output[max(len(output)-2000, 0):])
		}
	})
	return p
}

var raceLog = regexp.MustCompile(`log_path=(\S+)`)

// raceReport returns what the race detector has said about the program, on its output or in the file that GORACE names.
func (p *Process) raceReport() string {
	if _, report, found := strings.Cut(p.Output(), "WARNING: DATA RACE"); found {
		return report
	}
	path := raceLog.FindStringSubmatch(os.Getenv("GORACE"))
	if path == nil {
		return ""
	}
	report, _ := os.ReadFile(path[1] + "." + strconv.Itoa(p.PID())) // Without a race there is no file.
	return string(report)
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// PID returns the program's process id.
func (p *Process) PID() int { return p.Cmd.Process.Pid }

// Output returns what the program has written.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Await waits until the program has written a text.
func (p *Process) Await(text string) {
	p.t.Helper()
	Eventually(p.t, "the output "+text, func() bool { return strings.Contains(p.Output(), text) })
}

// Wait waits for the program to end by itself, and kills it if it does not.
func (p *Process) Wait() error {
	select {
	case <-p.done:
	case <-time.After(Patience):
		_ = p.Cmd.Process.Kill()
		<-p.done
	}
	return p.err
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop() error {
	_ = p.Cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	return p.Wait()
}

// Get returns the body at a URL, or "" if there is none.
func Get(url string) string {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}
