// Package launch runs a command so that neither it nor its caller can tell that gpuproc stands between them.
package launch

// #include <stdlib.h>
// #include "launch.h"
import "C"

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/format/text"
)

// Status is how a command ended.
type Status struct {
	// Code is the exit status as a shell gives it, and Signal what ended the command, if anything.
	Code   int
	Signal syscall.Signal
}

// Exit ends this process as the command ended. A shell leaves a loop after Ctrl-C only if the signal has ended its child.
func (s Status) Exit() {
	if s.Signal != 0 {
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // Our core would overwrite the command's.
		C.launch_raise(C.int(s.Signal))
	}
	os.Exit(s.Code)
}

// Error is why a command could not start.
type Error struct {
	program string
	cause   error
}

func (e *Error) Error() string {
	program := text.MaskCommand([]string{e.program})[0]
	if strings.Contains(e.program, "=") {
		return fmt.Sprintf("%s is no program; set variables before gpuproc, or begin the command with env", program)
	}
	return fmt.Sprintf("cannot run %s: %v", program, e.cause)
}

// Status is the one that a shell would give.
func (e *Error) Status() Status {
	if errors.Is(e.cause, fs.ErrNotExist) || errors.Is(e.cause, exec.ErrNotFound) {
		return Status{Code: 127}
	}
	return Status{Code: 126}
}

// Check finds the common reasons for which a program cannot start, before anything is spent on it.
func Check(program string) *Error {
	_, err := exec.LookPath(program)
	if err == nil || errors.Is(err, exec.ErrDot) {
		return nil
	}
	for errors.Unwrap(err) != nil { // The outer errors repeat the name, unmasked.
		err = errors.Unwrap(err)
	}
	return &Error{program, err}
}

// Spec is a command.
type Spec struct {
	Argv, Env []string
	Stdout    *os.File
	// Tap gets a copy of the output, if it is set. The output is a pipe then.
	Tap io.Writer
}

// Command is a command that runs.
type Command struct {
	PID int
	// copier is the socket to the helper that copies the output, and copied is closed when all has come from it.
	copier *os.File
	copied chan struct{}
}

const none = -1

// start starts a command as a shell would: it finds the program on the PATH, and gives a script without #! to sh.
func start(spec Spec) (*Command, error) {
	c, output := &Command{}, descriptor(spec.Stdout)
	if spec.Tap != nil {
		var pipe [2]int
		err := unix.Pipe2(pipe[:], unix.O_CLOEXEC)
		if err != nil {
			return nil, err
		}
		defer unix.Close(pipe[0])
		defer unix.Close(pipe[1])
		// The copier is a process, so that the command's output does not depend on our life.
		c.copier, err = startHelper("copier", nil, pipe[0], output)
		if err != nil {
			return nil, err
		}
		output, c.copied = pipe[1], make(chan struct{})
		go func() {
			defer close(c.copied)
			defer c.copier.Close()
			_, _ = io.Copy(spec.Tap, c.copier) // The tap takes all.
		}()
	}
	var err error
	c.PID, err = spawn(spec.Argv[0], spec.Argv, spec.Env, none, output, none, false)
	if err != nil {
		return nil, &Error{spec.Argv[0], err}
	}
	return c, nil
}

// descriptor leaves the file's mode as it is, which Fd would not.
func descriptor(file *os.File) (fd int) {
	raw, err := file.SyscallConn()
	if err != nil || raw.Control(func(its uintptr) { fd = int(its) }) != nil {
		return none
	}
	return fd
}

// Drain waits until all that the command wrote has been passed on.
func (c *Command) Drain() {
	if c.copier != nil {
		_ = unix.Shutdown(descriptor(c.copier), unix.SHUT_WR) // The copier may have ended.
		<-c.copied
	}
}

// startHelper runs this program again in one of the roles of launch.c, and returns a socket to it.
func startHelper(role string, args []string, input, output int) (*os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	_ = unix.SetNonblock(pair[0], true) // It is for deadlines.
	ours := os.NewFile(uintptr(pair[0]), role)
	_, err = spawn("/proc/self/exe", append([]string{role}, args...), append(os.Environ(), C.LAUNCH_ROLE+"="+role), input,
		output, pair[1], true)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start a helper: %w", err), ours.Close())
	}
	return ours, nil
}

func spawn(program string, argv, env []string, input, output, side int, isHelper bool) (int, error) {
	var all []*C.char
	for _, list := range [][]string{{program}, argv, env} {
		for _, word := range list {
			all = append(all, C.CString(word))
		}
		all = append(all, nil)
	}
	defer func() {
		for _, word := range all {
			C.free(unsafe.Pointer(word))
		}
	}()
	var helper C.int
	if isHelper {
		helper = 1
	}
	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	pid := C.launch_spawn(all[0], &all[2], &all[len(argv)+3], C.int(input), C.int(output), C.int(side), helper)
	if pid < 0 {
		return 0, syscall.Errno(-pid)
	}
	return int(pid), nil
}

func wasIgnored(sig syscall.Signal) bool { return C.launch_was_ignored(C.int(sig)) != 0 }

func raise(sig syscall.Signal) { C.launch_raise(C.int(sig)) }
