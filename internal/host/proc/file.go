package proc

import (
	"errors"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// file is one of the files that are read again and again.
type file uint8

const (
	statFile file = iota
	ioFile
	schedstatFile
	wchanFile
	childrenFile
	numFiles
)

// maxKept bounds the files that one FS keeps open. Others are opened for each read.
const maxKept = 768

// Handle reads one PID. Finding a file in /proc costs as much as reading it, so
// a handle from Keep leaves its files open until Close.
type Handle struct {
	fs   *FS
	pid  int
	keep bool
	// fds holds each descriptor plus 1.
	fds [numFiles]int
}

// Keep returns a handle for a process that will be read often.
func (f *FS) Keep(pid int) Handle { return Handle{fs: f, pid: pid, keep: true} }

// StatOf reads a process's stat file once.
func (f *FS) StatOf(pid int) (Stat, error) { return (&Handle{fs: f, pid: pid}).Stat() }

// IOOf reads a process's io file once.
func (f *FS) IOOf(pid int) (IO, error) { return (&Handle{fs: f, pid: pid}).IO() }

// ChildrenOf lists the children of all of a process's threads once.
func (f *FS) ChildrenOf(pid int) []int { return (&Handle{fs: f, pid: pid}).Children(true) }

// Close closes the handle's files.
func (h *Handle) Close() {
	for which, fd := range h.fds {
		if fd > 0 {
			_ = unix.Close(fd - 1) // it was only read
			h.fds[which] = 0
			h.fs.kept.Add(-1)
		}
	}
}

func (h *Handle) path(which file) string {
	if which == childrenFile {
		return h.fs.Path(h.pid, "task/"+strconv.Itoa(h.pid)+"/children")
	}
	return h.fs.Path(h.pid, [...]string{"stat", "io", "schedstat", "wchan"}[which])
}

func (h *Handle) read(which file, buffer []byte) ([]byte, error) {
	if fd := h.fds[which]; fd > 0 {
		data, err := readAll(fd-1, buffer, which == childrenFile)
		if !Gone(err) {
			return data, err
		}
		h.Close() // an open file stays with its process, and the PID may be another's now
	}
	fd, err := unix.Open(h.path(which), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if h.keep && h.fs.kept.Load() < maxKept {
		h.fds[which] = fd + 1
		h.fs.kept.Add(1)
	} else {
		defer unix.Close(fd)
	}
	return readAll(fd, buffer, which == childrenFile)
}

// readAll reads from the start. A file that is not a list comes whole in one read.
func readAll(fd int, buffer []byte, list bool) ([]byte, error) {
	for data := buffer[:0]; ; {
		if len(data) == cap(data) {
			data = slices.Grow(data, len(data))
		}
		n, err := unix.Pread(fd, data[len(data):cap(data)], int64(len(data)))
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return nil, err
		}
		data = data[:len(data)+n]
		if n == 0 || !list {
			return data, nil
		}
	}
}
