package sockets

import (
	"errors"
	"os"

	"github.com/mdlayher/netlink"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

var (
	otherNamespace = notice.Notice{
		Key:       "process.network.other_namespace",
		Problem:   "A process is in another network namespace, so it has no process.network.io.",
		Remedy:    "To count its TCP bytes, give the collector the capability CAP_SYS_ADMIN.",
		CLIRemedy: "To count its TCP bytes, run this command in its container, or as root.",
	}
	noDiagnostics = notice.Notice{
		Key:     "process.network.no_diagnostics",
		Problem: "The kernel's socket diagnostics do not answer, so processes have no process.network.io.",
		Remedy:  "Load the kernel module tcp_diag, and allow AF_NETLINK sockets.",
	}
)

// namespace is a network namespace in which a process has TCP sockets.
type namespace struct {
	// conn is nil if we may not enter the namespace.
	conn *netlink.Conn
	// used is the last update at which it had a socket. An open connection would keep a container's namespace alive.
	used int
}

func namespaceID(path string) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return stat.Ino, err
}

// namespaceOf returns nil if the process has gone or cannot be read.
func (m *Meter) namespaceOf(pid int) *namespace {
	path := m.fs.Path(pid, "ns/net")
	id, err := namespaceID(path)
	if err != nil {
		return nil
	}
	if m.namespaces[id] != nil {
		return m.namespaces[id]
	}
	config := &netlink.Config{}
	if id != m.ownNamespace {
		file, err := os.Open(path)
		if err != nil {
			return nil
		}
		defer file.Close()
		config.NetNS = int(file.Fd())
	}
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, config)
	switch {
	case config.NetNS != 0 && errors.Is(err, os.ErrPermission):
		m.notices.Inform(otherNamespace)
	case err != nil:
		m.notices.Inform(noDiagnostics, zap.Error(err))
	}
	m.namespaces[id] = &namespace{conn: conn}
	return m.namespaces[id]
}

func (n *namespace) close() {
	if n.conn != nil {
		_ = n.conn.Close() // it was only read
	}
}
