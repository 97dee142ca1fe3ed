package sim

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Job is a real process that does what it is told.
type Job struct {
	PID int

	host *Host
	cmd  *exec.Cmd // nil for a job's child
	mu   sync.Mutex
	conn *net.UnixConn
	exit sync.Once
}

// Spec says how to start a job.
type Spec struct {
	// Command is the command line. Its first word names the executable.
	Command []string
	Env     []string
	// Files are inherited by the job, such as the socket that an engine listens on.
	Files []*os.File
	// Attr can give the job another user.
	Attr *syscall.SysProcAttr
}

// Spawn starts a job.
func (h *Host) Spawn(spec Spec) (*Job, error) {
	return h.spawn(spec.Command, func(path string) (*exec.Cmd, error) {
		cmd := &exec.Cmd{Path: path, Args: spec.Command, Stderr: os.Stderr, ExtraFiles: spec.Files, SysProcAttr: spec.Attr}
		cmd.Env = append(slices.Clone(spec.Env), "GPUSIM_DIR="+h.Dir, "GPUSIM_CONTROL="+h.control.Addr().String())
		return cmd, cmd.Start()
	})
}

// Spawn starts a child of the job, which the job reaps when it exits.
func (j *Job) Spawn(command ...string) (*Job, error) { return j.SpawnWith(nil, command) }

// SpawnWith is Spawn with variables that are added to the job's.
func (j *Job) SpawnWith(env, command []string) (*Job, error) {
	return j.host.spawn(command, func(path string) (*exec.Cmd, error) {
		return nil, j.tell(slices.Concat([]string{"spawn", strconv.Itoa(len(env))}, env, []string{path}, command)...)
	})
}

func (h *Host) spawn(command []string, start func(path string) (*exec.Cmd, error)) (*Job, error) {
	h.spawning.Lock()
	defer h.spawning.Unlock()
	path, err := h.executable(filepath.Base(command[0]))
	if err != nil {
		return nil, err
	}
	j := &Job{host: h}
	j.cmd, err = start(path)
	if err != nil {
		return nil, err
	}
	err = h.control.SetDeadline(time.Now().Add(30 * time.Second))
	if err != nil {
		return nil, err
	}
	j.conn, err = h.control.AcceptUnix()
	if err != nil {
		return nil, fmt.Errorf("job %q did not start: %w", command[0], err)
	}
	j.PID, err = peerPID(j.conn)
	if err != nil {
		return nil, err
	}
	h.jobs = append(h.jobs, j)
	return j, nil
}

// peerPID returns the process at the other end of a connection.
func peerPID(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	var peerErr error
	err = raw.Control(func(fd uintptr) { peer, peerErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	err = errors.Join(err, peerErr)
	if err != nil {
		return 0, err
	}
	return int(peer.Pid), nil
}

// executable returns a copy of the job program under a name, since the kernel
// names a process after its file.
func (h *Host) executable(name string) (string, error) {
	path := filepath.Join(h.Dir, "bin", name)
	_, err := os.Stat(path)
	if err == nil {
		return path, nil
	}
	program, err := compile("job.c", "job", nil)
	if err != nil {
		return "", err
	}
	// A file that this process has open for writing could not be run by a child forked meanwhile.
	out, err := exec.Command("cp", program, path).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return path, nil
}

// ensureDataset writes the file that jobs read.
func (h *Host) ensureDataset() error {
	h.spawning.Lock()
	defer h.spawning.Unlock()
	f, err := os.OpenFile(filepath.Join(h.Dir, "dataset"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, os.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = io.CopyN(f, rand.Reader, 16*MiB)
	return errors.Join(err, f.Sync(), f.Close())
}

func (j *Job) tell(words ...string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	_, err := j.conn.Write([]byte(strings.Join(words, "\x00")))
	if err != nil {
		return err
	}
	_, err = j.conn.Read(make([]byte, 1))
	return err
}

func number(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }

// Work sets a steady load: a share of one core, and bytes read and written per second.
func (j *Job) Work(cpu, read, write float64) error {
	if read > 0 {
		err := j.host.ensureDataset()
		if err != nil {
			return err
		}
	}
	return j.tell("work", number(cpu), number(read), number(write))
}

// Burn returns when the job has used that much CPU time.
func (j *Job) Burn(cpu time.Duration) error { return j.tell("burn", number(cpu.Seconds())) }

// Read returns when the job has read n bytes of a file.
func (j *Job) Read(n int) error {
	err := j.host.ensureDataset()
	if err != nil {
		return err
	}
	return j.tell("read", strconv.Itoa(n))
}

// Write returns when the job has written n bytes to a file.
func (j *Job) Write(n int) error { return j.tell("write", strconv.Itoa(n)) }

// SetTitle rewrites the job's command line and wipes its environment, as setproctitle does.
func (j *Job) SetTitle(title string) error { return j.tell("title", title) }

// Exit takes the job off its GPUs and ends it.
func (j *Job) Exit() {
	j.exit.Do(func() {
		_ = j.host.Update(func(w *World) { // removing a process cannot make a world invalid
			for _, g := range w.GPUs {
				g.Remove(j.PID)
			}
		})
		// The job exits at the end of its input, which closes its side.
		_ = j.conn.CloseWrite()
		_, _ = io.Copy(io.Discard, j.conn)
		_ = j.conn.Close()
		if j.cmd != nil {
			_ = j.cmd.Wait()
		}
		j.host.spawning.Lock()
		defer j.host.spawning.Unlock()
		j.host.jobs = slices.DeleteFunc(j.host.jobs, func(other *Job) bool { return other == j })
	})
}
