// Package sockets counts the TCP bytes of processes, from the kernel's socket diagnostics (sock_diag).
package sockets

import (
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Bytes holds a count for each direction.
type Bytes [2]uint64

// The directions.
const (
	Received = iota
	Transmitted
)

// Account is one process's traffic.
type Account struct {
	PID   int
	Bytes Bytes
	// Measured says that a connection of the process has been read.
	Measured bool

	inodes []uint32
	// The process's files are listed again at nextSearch. The pause grows while no new TCP socket shows.
	nextSearch time.Time
	pause      time.Duration
}

// The bounds of the time between two searches of a process's files. At the longest, it waits for a full update.
// A connection that is found late loses
// nothing, since the kernel counts from its beginning.
const (
	shortestPause = 200 * time.Millisecond
	longestPause  = 5 * time.Second
)

// socket is a socket that a tracked process holds.
type socket struct {
	// namespace is nil for a socket that has no TCP bytes or that cannot be read.
	namespace *namespace
	family    uint8
	// located says that id is known. Until then, the socket is looked for at the updates in a doubling series.
	located          bool
	id               socketID
	misses, searchAt int
	counted          Bytes
	// active says that the last reading found new bytes.
	active bool
	// holder is the oldest process that held the socket at the update heldAt.
	holder *Account
	heldAt int
}

// Meter keeps accounts up to date. Only one goroutine may use it.
type Meter struct {
	fs           *proc.FS
	notices      *notice.Board
	sockets      map[uint32]*socket
	namespaces   map[uint64]*namespace
	ownNamespace uint64
	updates      int
	// listings counts the requests for all of a namespace's sockets, which are the only costly ones.
	listings int
}

// NewMeter returns a meter that knows no socket yet.
func NewMeter(fs *proc.FS, notices *notice.Board) *Meter {
	own, _ := namespaceID("/proc/self/ns/net") // without it, every namespace counts as another
	return &Meter{fs: fs, notices: notices, sockets: map[uint32]*socket{}, namespaces: map[uint64]*namespace{}, ownNamespace: own}
}

// Update adds the new bytes to the accounts, which come oldest first. A socket that several processes share counts
// for the oldest. Unless full is set, only the connections that were active at their last reading are read.
func (m *Meter) Update(accounts []*Account, now time.Time, full bool) {
	m.updates++
	for _, account := range accounts {
		if !now.Before(account.nextSearch) && (full || account.pause < longestPause) {
			m.search(account, now)
		}
		for _, inode := range account.inodes {
			if s := m.sockets[inode]; s != nil && s.heldAt != m.updates {
				s.holder, s.heldAt = account, m.updates
			}
		}
	}

	type scope struct {
		namespace *namespace
		family    uint8
	}
	unlocated := map[scope]bool{}
	for inode, s := range m.sockets {
		if s.heldAt != m.updates {
			delete(m.sockets, inode)
			continue
		}
		if s.namespace == nil {
			continue
		}
		s.namespace.used = m.updates
		switch {
		case s.namespace.conn == nil:
		case s.located && (full || s.active):
			s.refresh(inode)
		case !s.located && m.updates >= s.searchAt:
			unlocated[scope{s.namespace, s.family}] = true
			s.misses++
			s.searchAt = m.updates + 1<<min(s.misses, 8)
		}
	}
	for where := range unlocated {
		m.locate(where.namespace, where.family)
	}
	for id, n := range m.namespaces {
		if n.used != m.updates {
			n.close()
			delete(m.namespaces, id)
		}
	}
}

// Close lets go of the namespaces.
func (m *Meter) Close() { m.Update(nil, time.Time{}, false) }

// search lists a process's sockets.
func (m *Meter) search(account *Account, now time.Time) {
	account.pause = min(max(2*account.pause, shortestPause), longestPause)
	// The tracker reports a process that may not be read.
	open, _ := m.fs.SocketsOf(account.PID)
	account.inodes = account.inodes[:0]
	for _, o := range open {
		if m.sockets[o.Inode] == nil {
			protocol, err := m.fs.ProtocolOf(account.PID, o)
			if err != nil {
				continue
			}
			s := &socket{family: map[string]uint8{"TCP": unix.AF_INET, "TCPv6": unix.AF_INET6}[protocol]}
			if s.family != 0 {
				s.namespace, account.pause = m.namespaceOf(account.PID), shortestPause
			}
			m.sockets[o.Inode] = s
		}
		account.inodes = append(account.inodes, o.Inode)
	}
	account.nextSearch = now.Add(account.pause)
}

// locate reads all sockets of a namespace, since the kernel cannot look one up by its inode.
func (m *Meter) locate(n *namespace, family uint8) {
	m.listings++
	readings, err := listAll(n.conn, family)
	if err != nil {
		m.notices.Inform(noDiagnostics, zap.Error(err))
	}
	for _, r := range readings {
		s := m.sockets[r.Inode]
		switch {
		case s == nil || s.located:
		case r.State == unix.BPF_TCP_LISTEN:
			s.namespace = nil
		case r.State != unix.BPF_TCP_CLOSE: // a socket that is only bound has yet to get its address
			s.located, s.id = true, r.ID
			s.count(r.bytes)
		}
	}
}

func (s *socket) refresh(inode uint32) {
	r, err := lookUp(s.namespace.conn, s.family, s.id)
	// A connection that its process has closed has no inode, and its last bytes until the peer closes too.
	if err == nil && (r.Inode == inode || r.Inode == 0) {
		s.count(r.bytes)
		return
	}
	// The connection has ended, and the process may well have made another.
	s.namespace, s.holder.nextSearch = nil, time.Time{}
}

func (s *socket) count(total Bytes) {
	s.active, s.holder.Measured = false, true
	for direction, bytes := range total {
		if bytes > s.counted[direction] {
			s.holder.Bytes[direction] += bytes - s.counted[direction]
			s.counted[direction], s.active = bytes, true
		}
	}
}
