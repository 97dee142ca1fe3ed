// Package discover finds inference engines among a host's processes, and the
// process behind an address.
package discover

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/inference/launch"
)

// Server is an engine's process.
type Server struct {
	PID     int
	Started time.Time
	Info    identity.Info
	// Launch is how it was started, and Launcher the test or script that did so.
	Launch   launch.Launch
	Launcher string
	// ConfigErr says why the file with its further options could not be read.
	ConfigErr error
	launch.Endpoint

	fs *proc.FS
	// startTicks identifies the process, whatever is done to the clock.
	startTicks uint64
	socket     socket
	address    netip.AddrPort
}

// Finder looks at processes. Reading a command line can block. It is safe for concurrent use.
type Finder struct{ *identity.Describer }

// server returns the engine's server at or above a process, or else the process.
func (f Finder) server(pid int) *Server {
	info, err := f.Describe(pid)
	if info.ServerPID != 0 {
		pid = info.ServerPID
	}
	stat, statErr := f.FS.StatOf(pid)
	if err != nil || statErr != nil {
		return nil
	}
	s := &Server{PID: pid, Started: f.FS.Started(&stat), Info: info.Info, fs: f.FS, startTicks: stat.Start}
	s.Rank = -1
	if info.ServerPID != 0 {
		s.Launch, s.ConfigErr = f.readLaunch(pid)
		s.Launcher = f.Launcher(pid)
	}
	return s
}

// Engines returns a server for each metrics endpoint of a process, if that is an engine's server. One without an
// endpoint, such as a further node of an engine, is returned once, without ports.
func (f Finder) Engines(pid int) (all []*Server) {
	s := f.server(pid)
	if s == nil || s.Info.ServerPID != pid {
		return nil
	}
	for _, endpoint := range s.Launch.Endpoints() {
		one := *s
		one.Endpoint = endpoint
		all = append(all, &one)
	}
	return all
}

// Alive reports whether the process still runs.
func (s *Server) Alive() bool {
	stat, err := s.fs.StatOf(s.PID)
	return err == nil && !stat.Exited() && stat.Start == s.startTicks
}

// Listens reports whether the socket that was found is still open.
func (s *Server) Listens() bool { return s.socket.held() }

// Why a server has no address.
var (
	ErrNotListening = errors.New("it does not listen on its port yet")
	ErrForbidden    = errors.New("its sockets cannot be read")
	ErrUnreachable  = errors.New("it is in another network namespace, on no address that leads there")
	ErrSleeps       = errors.New("it sleeps when idle, and reading its metrics would wake it")
	ErrNoEndpoint   = errors.New("it has no metrics endpoint")
)

// maxFamily bounds the descendants that are searched for the socket.
const maxFamily = 256

// Address returns where the engine's metrics endpoint is. It is an address only if the
// server or a descendant listens there: a stray request can hang a training
// job's rendezvous port.
func (s *Server) Address() (netip.AddrPort, error) {
	switch {
	case len(s.Ports) == 0:
		return netip.AddrPort{}, ErrNoEndpoint
	case s.Launch.Sleeps():
		return netip.AddrPort{}, ErrSleeps
	case s.Listens():
		return s.address, nil
	}
	n := network{fs: s.fs, pid: s.PID}
	if n.id() == "" && s.Alive() {
		return netip.AddrPort{}, ErrForbidden
	}
	for _, port := range s.Ports {
		listeners := n.listeners(port)
		for family, i := []int{s.PID}, 0; len(listeners) > 0 && i < min(len(family), maxFamily); i++ {
			if socket, ok := holding(s.fs, family[i], listeners); ok {
				address := n.reach(socket.bound)
				if !address.IsValid() {
					return netip.AddrPort{}, ErrUnreachable
				}
				s.socket, s.address = socket, netip.AddrPortFrom(address, uint16(port))
				return s.address, nil
			}
			family = append(family, s.fs.ChildrenOf(family[i])...)
		}
	}
	return netip.AddrPort{}, ErrNotListening
}

// reach returns the address at which we get to a socket, if there is one.
func (n network) reach(bound netip.Addr) netip.Addr {
	candidates := []netip.Addr{bound}
	switch {
	case n.ours() && bound == netip.IPv4Unspecified():
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case n.ours() && bound.IsUnspecified():
		return netip.IPv6Loopback()
	case n.ours():
		return bound
	case bound.IsUnspecified():
		candidates = n.addresses()
	}
	// An address that our namespace has too would lead to another process.
	ours := ourAddresses()
	for _, address := range candidates {
		if !address.IsLoopback() && !slices.Contains(ours, address) {
			return address
		}
	}
	return netip.Addr{}
}

// Behind returns the server that listens at an address, or nil if that is not
// on this host. It looks at every process.
func (f Finder) Behind(address netip.AddrPort) (found *Server) {
	ip := address.Addr().Unmap()
	inOurs := ip.IsLoopback() || ip.IsUnspecified() || slices.Contains(ourAddresses(), ip)
	pids, _ := f.FS.PIDs()
	byNetwork := map[string]map[string]netip.Addr{"": nil}
	for _, pid := range pids {
		n := network{fs: f.FS, pid: pid}
		listeners, seen := byNetwork[n.id()]
		if !seen {
			if n.ours() == inOurs && (inOurs || slices.Contains(n.addresses(), ip)) {
				listeners = n.listeners(int(address.Port()))
				maps.DeleteFunc(listeners, func(_ string, bound netip.Addr) bool { return !bound.IsUnspecified() && bound != ip })
			}
			byNetwork[n.id()] = listeners
		}
		if len(listeners) == 0 {
			continue
		}
		// Several processes can hold one socket. An engine's is the one that is meant.
		if socket, ok := holding(f.FS, pid, listeners); ok {
			if s := f.server(pid); s != nil && (found == nil || (found.Info.ServerPID == 0 && s.Info.ServerPID != 0)) {
				found, s.socket = s, socket
				s.Rank = rankAt(s.Launch.Endpoints(), int(address.Port()))
			}
		}
	}
	return found
}

func rankAt(endpoints []launch.Endpoint, port int) int {
	for _, endpoint := range endpoints {
		if slices.Contains(endpoint.Ports, port) {
			return endpoint.Rank
		}
	}
	return -1
}
