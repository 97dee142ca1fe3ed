package proc

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Socket is one of a process's open sockets.
type Socket struct {
	FD    int
	Inode uint32
}

// SocketsOf lists a process's sockets of every kind.
func (f *FS) SocketsOf(pid int) ([]Socket, error) {
	dir, err := os.Open(f.Path(pid, "fd"))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	var sockets []Socket
	var buffer [32]byte
	for _, name := range names {
		n, err := unix.Readlinkat(int(dir.Fd()), name, buffer[:])
		if err != nil {
			continue // it has been closed meanwhile
		}
		if number, ok := strings.CutPrefix(string(buffer[:n]), "socket:["); ok {
			inode, _ := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 32)
			fd, _ := strconv.Atoi(name)
			sockets = append(sockets, Socket{FD: fd, Inode: uint32(inode)})
		}
	}
	return sockets, err
}

// ProtocolOf returns the kernel's name for a socket's protocol, such as TCP, TCPv6 or UNIX-STREAM.
func (f *FS) ProtocolOf(pid int, socket Socket) (string, error) {
	var buffer [32]byte
	n, err := unix.Getxattr(f.Path(pid, "fd/"+strconv.Itoa(socket.FD)), "system.sockprotoname", buffer[:])
	if err != nil {
		return "", err
	}
	return unix.ByteSliceToString(buffer[:n]), nil
}
