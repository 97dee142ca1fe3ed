package discover

import (
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/gpuproc/gpuproc/internal/host/proc"
)

// network is a network namespace, seen through one of its processes.
type network struct {
	fs  *proc.FS
	pid int
}

// id is equal for the processes of one namespace, and empty without permission.
func (n network) id() string {
	link, _ := os.Readlink(n.fs.Path(n.pid, "ns/net"))
	return link
}

func (n network) ours() bool {
	own, _ := os.Readlink("/proc/self/ns/net")
	return n.id() == own
}

const listening = 0x0A

// listeners returns the addresses that sockets listen on at a port, by the link that a holder's descriptor has.
func (n network) listeners(port int) map[string]netip.Addr {
	found := map[string]netip.Addr{}
	fs, err := procfs.NewFS(n.fs.Path(n.pid, ""))
	if err != nil {
		return found
	}
	v4, _ := fs.NetTCP()  //nolint:staticcheck // netlink answers only for the caller's own namespace
	v6, _ := fs.NetTCP6() //nolint:staticcheck // the same
	for _, socket := range append(v4, v6...) {
		if address, ok := netip.AddrFromSlice(socket.LocalAddr); ok && socket.St == listening && socket.LocalPort == uint64(port) {
			found["socket:["+strconv.FormatUint(socket.Inode, 10)+"]"] = address.Unmap()
		}
	}
	return found
}

// addresses returns the namespace's own IPv4 addresses, but for loopback.
func (n network) addresses() []netip.Addr { return addressesIn(n.fs.Path(n.pid, "net/fib_trie")) }

func addressesIn(path string) (own []netip.Addr) {
	trie, _ := os.ReadFile(path)
	var leaf netip.Addr
	for line := range strings.Lines(string(trie)) {
		line = strings.TrimSpace(line)
		if text, ok := strings.CutPrefix(line, "|-- "); ok {
			leaf, _ = netip.ParseAddr(text)
		} else if line == "/32 host LOCAL" && leaf.IsValid() && !leaf.IsLoopback() && !slices.Contains(own, leaf) {
			own = append(own, leaf)
		}
	}
	return own
}

func ourAddresses() []netip.Addr { return addressesIn("/proc/self/net/fib_trie") }

// socket is a process's descriptor of a listening socket.
type socket struct {
	// path is the descriptor's, and link what it points to.
	path, link string
	bound      netip.Addr
}

// held reports whether the process still has the socket.
func (s socket) held() bool {
	link, err := os.Readlink(s.path)
	return err == nil && link == s.link
}

// holding returns the one of listeners that a process has open.
func holding(fs *proc.FS, pid int, listeners map[string]netip.Addr) (socket, bool) {
	descriptors, _ := os.ReadDir(fs.Path(pid, "fd"))
	for _, fd := range descriptors {
		path := fs.Path(pid, "fd/"+fd.Name())
		link, _ := os.Readlink(path)
		if bound, ok := listeners[link]; ok {
			return socket{path: path, link: link, bound: bound}, true
		}
	}
	return socket{}, false
}
