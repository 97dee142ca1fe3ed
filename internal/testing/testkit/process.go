package testkit

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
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
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.Contains(v, "_VISIBLE_DEVICES=") || strings.HasPrefix(v, "SLURM_") })
	if host != nil {
		cmd.Env = append(append(cmd.Env, host.Env()...), "XDG_STATE_HOME="+host.Dir+"/home")
	}
	return cmd
}

// Start starts a command and keeps its output, which a failed test prints.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, done: make(chan struct{})}
	if cmd.Stderr = p; cmd.Stdout == nil {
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
		if t.Failed() {
			output := p.Output()
			t.Logf("output of %s:\n%s", cmd.Path, output[max(len(output)-2000, 0):])
		}
	})
	return p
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

// Get returns a page, or "" if there is none.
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
