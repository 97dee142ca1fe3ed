// Package track keeps track of the processes that matter to a GPU host: those
// on a GPU, those that a pattern names, their engine's server, and all their
// descendants. A process is tracked until it exits.
package track

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/sockets"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// Options configure a Tracker.
type Options struct {
	FS    *proc.FS
	Users *identity.Users
	// Limit is the most processes that are tracked at once.
	Limit int
	// HostNamespace says that the driver's PIDs are sure to be those of FS.
	HostNamespace bool
	// These ask for the fields of Process that cost more reading: Allowance, Waited, Waits and Network.
	Allowances, IOWaits, Waits, Network bool
}

// Tracker tracks processes. Only one goroutine may use it.
type Tracker struct {
	options Options
	notices *notice.Board
	namer   *namer
	network *sockets.Meter
	byPID   map[int]*Process
	// order holds byPID's processes, each after its parent.
	order    []*Process
	unsorted bool
	// refused holds the PIDs turned away at the last search, so that each counts once.
	refused, refusing map[int]bool
	search, states    pace.Clock
	self              int
	created           time.Time
}

const (
	// searchEvery is how often new descendants are looked for.
	searchEvery = time.Second
	// youth is how long a process is read at every sample.
	youth = 10 * time.Second
)

// NewTracker returns a tracker that tracks nothing yet.
func NewTracker(options Options, notices *notice.Board) *Tracker {
	return &Tracker{
		options: options, notices: notices, byPID: map[int]*Process{}, refusing: map[int]bool{},
		self: os.Getpid(), created: time.Now(), network: sockets.NewMeter(options.FS, notices),
		namer: newNamer(&identity.Describer{FS: options.FS, Users: options.Users, Notices: notices}, options.Allowances),
	}
}

// Get returns the tracked process with a PID, or nil.
func (t *Tracker) Get(pid int) *Process { return t.byPID[pid] }

// All returns the tracked processes. The slice is good until the next Update.
func (t *Tracker) All() []*Process { return t.order }

// Update reads the tracked processes and finds new ones. onGPU are the PIDs
// that the driver lists, and matched those that a pattern names. It returns the
// processes that are no longer tracked. Until ctx ends it waits for new
// processes' names.
//
// Between full rounds, processes are read only for the last counters of one that
// ends, so only while one is young or has left its GPU. Their states are sampled more often.
func (t *Tracker) Update(ctx context.Context, round device.Round, onGPU, matched []int) (ended []*Process) {
	now, due := round.Now, round.Full
	listed := make(map[int]bool, len(onGPU))
	for _, pid := range onGPU {
		listed[pid] = true
	}
	for _, p := range t.order {
		due = due || p.onGPU != listed[p.PID] || now.Sub(p.found) < youth
		p.onGPU = listed[p.PID]
	}
	var replaced []*Process
	if due {
		for _, p := range t.order {
			if t.read(p, now) {
				replaced = append(replaced, p)
			}
		}
		t.settleLedgers()
		t.states.Last = now
	} else if (t.options.IOWaits || t.options.Waits) && t.states.Due(now, statesEvery) {
		for _, p := range t.order {
			t.readState(p, now)
		}
	}
	// The driver can list a process, and its memory, after /proc has lost it.
	ended = t.drop(ended, func(p *Process) bool {
		return slices.Contains(replaced, p) || (!p.onGPU && (p.reaped || p.Anonymous()))
	})

	for _, pid := range onGPU {
		if t.byPID[pid] == nil {
			ended = t.makeRoom(ended)
			t.addFromDriver(pid, now)
		}
	}
	for _, pid := range matched {
		t.add(pid, now)
	}
	t.namer.update(ctx, t.order, now)
	if t.search.Due(now, searchEvery) || t.unsorted {
		t.findRelatives(now)
		t.namer.update(ctx, t.order, now)
	}
	if t.unsorted {
		slices.SortFunc(t.order, func(a, b *Process) int { return cmp.Or(cmp.Compare(a.Stat.Start, b.Stat.Start), a.PID-b.PID) })
		for _, p := range t.order {
			t.placeInTree(p)
		}
		t.unsorted = false
	}
	if t.options.Network {
		t.readNetwork(now, round.Full)
	}
	return ended
}

// Close waits for the reads in progress, until ctx ends.
func (t *Tracker) Close(ctx context.Context) {
	t.drop(nil, func(*Process) bool { return true })
	t.network.Close()
	t.namer.wait(ctx)
}

// read updates a process, and reports whether its PID now means another one.
func (t *Tracker) read(p *Process, now time.Time) (replaced bool) {
	if p.Anonymous() {
		if !p.search.Due(now, searchEvery) {
			return false
		}
		_, err := t.identify(p.PID)
		return err == nil
	}
	// io comes first, so that stat vouches for whose it was.
	io, ioErr := proc.IO{}, fs.ErrPermission
	if !p.ioDenied {
		io, ioErr = p.files.IO()
	}
	stat, err := p.files.Stat()
	switch {
	case err != nil && !proc.Gone(err):
		t.notices.ReportFailure(notice.Process, readFailed, zap.Error(err))
	case err != nil || stat.Start != p.Stat.Start:
		p.Exited, p.reaped = true, true
		return err == nil
	default:
		t.record(p, &stat, io, ioErr)
		t.countState(p, stat.State, now)
		if t.options.Waits {
			p.readRunQueueWait()
		}
	}
	return false
}

func (t *Tracker) record(p *Process, stat *proc.Stat, io proc.IO, ioErr error) {
	if p.naming.observe(&p.Stat, stat) {
		p.ioDenied = false
	}
	if ioErr != nil {
		io = p.io.latest
	}
	reaped := stat.ChildFaults != p.Stat.ChildFaults || stat.ChildTime != p.Stat.ChildTime
	p.io.observe(io, reaped)
	p.cpu.observe(counters{stat.User + stat.System + stat.ChildTime}, reaped)
	p.Stat, p.Exited = *stat, stat.Exited()
	switch {
	case ioErr == nil:
		p.HasIO = true
	case errors.Is(ioErr, fs.ErrPermission) && !p.HasIO && !p.Exited && !p.ioDenied:
		p.ioDenied = true
		t.notices.ReportFailure(notice.Process, identity.UnreadableNotice)
	}
}

var errUnproven = errors.New("the process with this PID does not hold a GPU")

// identify returns the stat of the process that the driver means by a PID.
func (t *Tracker) identify(pid int) (proc.Stat, error) {
	stat, err := t.options.FS.StatOf(pid)
	if err == nil && !t.options.HostNamespace && !t.options.FS.HoldsGPU(pid) {
		err = errUnproven
	}
	return stat, err
}

func (t *Tracker) addFromDriver(pid int, now time.Time) {
	if !t.admit(pid) {
		return
	}
	stat, err := t.identify(pid)
	if err == nil {
		t.insert(pid, &stat, now).onGPU = true
		return
	}
	if t.options.HostNamespace && proc.Exists(pid) && (proc.Gone(err) || errors.Is(err, fs.ErrPermission)) {
		t.notices.ReportFailure(notice.Process, HiddenNotice)
	}
	p := &Process{PID: pid, Described: true, found: now, onGPU: true, search: pace.Clock{Last: now}}
	t.byPID[pid], t.order = p, append(t.order, p)
}

func (t *Tracker) add(pid int, now time.Time) {
	if t.byPID[pid] != nil || pid == t.self || !t.admit(pid) {
		return
	}
	stat, err := t.options.FS.StatOf(pid)
	if err == nil && !stat.Exited() {
		t.insert(pid, &stat, now)
	}
}

func (t *Tracker) insert(pid int, stat *proc.Stat, now time.Time) *Process {
	p := &Process{PID: pid, Started: t.options.FS.Started(stat), Stat: *stat, found: now, read: now, files: t.options.FS.Keep(pid)}
	io, err := p.files.IO()
	t.record(p, stat, io, err)
	p.Born = time.Now().Add(-stat.Age())
	p.settle()
	t.byPID[pid], t.order, t.unsorted = p, append(t.order, p), true
	return p
}

func (t *Tracker) admit(pid int) bool {
	if len(t.order) < t.options.Limit {
		return true
	}
	if !t.refused[pid] && !t.refusing[pid] {
		t.overflow()
	}
	t.refusing[pid] = true
	return false
}

func (t *Tracker) overflow() {
	t.notices.ReportOverflow(notice.Processes, 1, notice.Notice{
		Key:     "process.limit",
		Problem: fmt.Sprintf("More than %d processes are to be tracked, so some are left out, those on a GPU last.", t.options.Limit),
		Remedy:  "Raise processes.limit.", CLIRemedy: "The collector, unlike this command, can be given a higher limit.",
	})
}

// makeRoom gives up the youngest process that is not on a GPU, if the tracker is full.
func (t *Tracker) makeRoom(ended []*Process) []*Process {
	if len(t.order) < t.options.Limit {
		return ended
	}
	for _, youngest := range slices.Backward(t.order) {
		if !youngest.onGPU {
			t.overflow()
			t.refusing[youngest.PID] = true
			return t.drop(ended, func(p *Process) bool { return p == youngest })
		}
	}
	return ended
}

func (t *Tracker) drop(ended []*Process, ends func(*Process) bool) []*Process {
	t.order = slices.DeleteFunc(t.order, func(p *Process) bool {
		if !ends(p) {
			return false
		}
		p.Exited = true
		p.files.Close()
		p.nameByKernel()
		delete(t.byPID, p.PID)
		ended = append(ended, p)
		return true
	})
	// Neither a map nor a slice gives memory back after a burst of processes.
	if cap(t.order) > 4*len(t.order)+64 {
		t.order, t.byPID = slices.Clone(t.order), maps.Collect(maps.All(t.byPID))
	}
	return ended
}

// A process with many threads has them all searched less often than its main
// thread, which starts nearly all children.
const (
	threadsPerSearch = 16
	slowestSearch    = 10 * time.Second
)

// findRelatives adds engines' servers and descendants, breadth first.
func (t *Tracker) findRelatives(now time.Time) {
	for i := 0; i < len(t.order); i++ {
		p := t.order[i]
		if p.Anonymous() || p.Exited {
			continue
		}
		if p.naming.newServer {
			p.naming.newServer = false
			t.add(p.Info.ServerPID, now)
		}
		every := min(searchEvery*time.Duration(1+p.Stat.Threads/threadsPerSearch), slowestSearch)
		for _, child := range p.files.Children(p.Stat.Threads > 1 && p.search.Due(now, every)) {
			t.add(child, now)
		}
	}
	t.refused, t.refusing = t.refusing, map[int]bool{}
}
