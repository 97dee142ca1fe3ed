package proc

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// stat and io are read for every tracked process on every sample. procfs scans
// them with fmt, which costs several times as much (see BenchmarkStatAndIO).

// TicksPerSecond is USER_HZ, which is 100 wherever NVIDIA's driver runs.
const TicksPerSecond = 100

// Stat is the part of /proc/PID/stat that gpuproc uses.
type Stat struct {
	Comm            string
	State           byte
	Parent, Threads int
	// User, System and Start are in ticks; Start counts from boot.
	User, System, Start uint64
	// ChildTime is the CPU ticks of the children that the process has reaped, and of those that they had.
	ChildTime uint64
	// ChildFaults changes when the process reaps a child.
	ChildFaults uint64
	// Resident is in bytes.
	Resident uint64
	// Stack changes when the process runs another program. It is 0 without permission.
	Stack uint64
}

// Exited reports whether only the exit status is left. A process whose main
// thread alone has ended shows as a zombie too.
func (s *Stat) Exited() bool { return s.State == 'Z' && s.Threads <= 1 }

// sinceBoot returns how long after the boot the process began.
func (s *Stat) sinceBoot() time.Duration {
	return time.Duration(s.Start) * (time.Second / TicksPerSecond)
}

// Started returns when a process began, by the host's clock as it is set now. It can be a second
// early, since the kernel gives the time of the boot in whole seconds.
func (f *FS) Started(s *Stat) time.Time { return f.Boot().Add(s.sinceBoot()) }

// Age returns how long the process has run, whatever has been done to the host's clock.
func (s *Stat) Age() time.Duration {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // every kernel that Go supports has this clock
	return max(time.Duration(uptime.Nano())-s.sinceBoot(), 0)
}

// Stat reads the process's stat file.
func (h *Handle) Stat() (Stat, error) {
	var buffer [1024]byte
	line, err := h.read(statFile, buffer[:])
	if err != nil {
		return Stat{}, err
	}
	s, ok := parseStat(line)
	switch {
	case !ok:
		return s, fmt.Errorf("%s is no stat line: %q", h.path(statFile), string(line))
	case s.State == 'X': // being reaped
		return s, unix.ESRCH
	}
	return s, nil
}

var pageSize = uint64(os.Getpagesize())

func parseStat(line []byte) (s Stat, ok bool) {
	// The name may hold anything, so it ends at the last parenthesis.
	from, to := bytes.IndexByte(line, '('), bytes.LastIndexByte(line, ')')
	if from < 0 || to < from {
		return s, false
	}
	s.Comm = string(line[from+1 : to])
	var v [29]uint64 // by the field numbers of proc(5)
	n := 3
	for field := range bytes.FieldsSeq(line[to+1:]) {
		switch n {
		case 3:
			s.State = field[0]
		case 4, 11, 14, 15, 16, 17, 20, 22, 24, 28:
			number, err := strconv.ParseUint(string(field), 10, 64)
			if err != nil {
				return s, false
			}
			v[n] = number
		}
		n++
		if n == len(v) {
			break
		}
	}
	s.Parent, s.ChildFaults, s.User, s.System = int(v[4]), v[11], v[14], v[15]
	s.Threads, s.Start, s.Resident, s.Stack = int(v[20]), v[22], v[24]*pageSize, v[28]
	s.ChildTime = v[16] + v[17]
	return s, n == len(v)
}

// IO holds a process's byte counters, which include the children it has reaped.
type IO [4]uint64

// The counters of IO.
const (
	CallRead = iota
	CallWrite
	DiskRead
	DiskWrite
)

var ioNames = []string{"rchar", "wchar", "read_bytes", "write_bytes"}

// IO reads the process's io file.
func (h *Handle) IO() (io IO, err error) {
	var buffer [512]byte
	lines, err := h.read(ioFile, buffer[:])
	if err != nil {
		return io, err
	}
	found := 0
	for line := range bytes.Lines(lines) {
		name, value, _ := bytes.Cut(line, []byte(":"))
		if i := slices.Index(ioNames, string(name)); i >= 0 {
			io[i], err = strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 64)
			if err == nil {
				found++
			}
		}
	}
	if found != len(io) {
		return io, fmt.Errorf("%s lacks a counter: %q", h.path(ioFile), string(lines))
	}
	return io, nil
}
