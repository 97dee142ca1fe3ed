package launch

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// kept are the signals that are not passed on: those that cannot be caught, and those that this process causes itself.
var kept = []syscall.Signal{unix.SIGKILL, unix.SIGSTOP, unix.SIGCHLD, unix.SIGURG, unix.SIGPROF, unix.SIGPIPE, unix.SIGXFSZ}

// spread is how long a sender that goes from process to process, as systemd and SLURM do, is given to reach them all.
const spread = 50 * time.Millisecond

// Relay gives the command each signal once. A signal does not say whether it was sent to this process alone or to its whole
// group, where the command has had it already. So a second process, the witness, waits beside the command to be asked.
type Relay struct {
	signals, late chan os.Signal
	witness       *os.File
	command       *Command
}

// NewRelay catches signals from now on, and keeps them for the command.
func NewRelay() *Relay {
	const lastSignal = 64
	r := &Relay{signals: make(chan os.Signal, 2*lastSignal), late: make(chan os.Signal, 1)}
	for sig := syscall.Signal(1); sig <= lastSignal; sig++ {
		if !slices.Contains(kept, sig) {
			signal.Notify(r.signals, sig)
		}
	}
	return r
}

// Start starts the command.
func (r *Relay) Start(spec Spec) (*Command, error) {
	var err error
	// With the command's words, the witness is also met by whatever `pkill -f` meets both gpuproc and the command with.
	r.witness, err = startHelper("witness", append([]string{"--of"}, spec.Argv...), none, none)
	if err == nil {
		r.command, err = start(spec)
	}
	return r.command, err
}

// Wait passes signals on until the command ends.
func (r *Relay) Wait() Status {
	defer r.witness.Close()
	pid, ended := r.command.PID, make(chan struct{})
	go func() {
		defer close(ended)
		// The command is reaped only when no more signals go to its PID.
		for errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		}
	}()
	var caught []syscall.Signal
	var due, check <-chan time.Time
	var stop syscall.Signal
	for {
		select {
		case sig := <-r.signals:
			if !slices.Contains(caught, sig.(syscall.Signal)) {
				caught = append(caught, sig.(syscall.Signal))
			}
			if due == nil {
				due = time.After(spread)
			}
		case <-due:
			stop = r.pass(caught, stop)
			caught, due, check = nil, nil, time.After(0)
		case <-check:
			// The shell waits for this process, which must therefore stop with the command. One that ignores Ctrl-Z does not.
			if check = nil; stop != 0 && due == nil && r.hasStopped() {
				raise(stop)
				stop = 0
			} else if stop != 0 {
				check = time.After(spread)
			}
		case <-ended:
			r.finish()
			return reap(pid)
		}
	}
}

// finish leaves the terminal's stops to the kernel. A signal that was meant for the command may still be on its way.
func (r *Relay) finish() {
	signal.Reset(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	time.AfterFunc(5*spread, func() {
		signal.Notify(r.late, unix.SIGINT)
	})
}

// Interrupted reports whether Ctrl-C came after the command's end, when it was meant for the shell.
func (r *Relay) Interrupted() bool { return len(r.late) > 0 && !wasIgnored(unix.SIGINT) }

// pass sends the signals that the command has not had, and returns the one by which it may be about to stop.
func (r *Relay) pass(caught []syscall.Signal, stop syscall.Signal) syscall.Signal {
	pid := r.command.PID
	for _, sig := range caught {
		group, _ := unix.Getpgid(pid) // It is not reaped yet.
		switch shared := r.witnessHad(sig); {
		case !shared:
			_ = unix.Kill(pid, sig) // It may have changed its user.
		case group == pid: // It has made a group of its own, as timeout does, which without us would have been the shell's.
			_ = unix.Kill(-group, sig)
		}
		switch sig {
		case unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU:
			stop = sig
		case unix.SIGCONT:
			stop = 0
		}
	}
	return stop
}

func (r *Relay) witnessHad(sig syscall.Signal) bool {
	message := []byte{byte(sig)}
	err := r.witness.SetDeadline(time.Now().Add(5 * time.Second))
	if err == nil {
		_, err = r.witness.Write(message)
	}
	if err == nil {
		_, err = r.witness.Read(message)
	}
	if err != nil {
		_ = r.witness.Close() // A late answer would be taken for the next one's.
	}
	return err == nil && message[0] == 1
}

func (r *Relay) hasStopped() bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, r.command.PID, &info, unix.WSTOPPED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err == nil && info.Signo != 0
}

func reap(pid int) Status {
	var status unix.WaitStatus
	_, _ = unix.Wait4(pid, &status, 0, nil) // It has ended, so this does not wait.
	if status.Signaled() {
		return Status{Code: 128 + int(status.Signal()), Signal: status.Signal()}
	}
	return Status{Code: status.ExitStatus()}
}
