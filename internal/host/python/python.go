// Package python reads the stacks of a running CPython from outside. It never pauses the process or writes to it,
// and reads the names of files and functions but no variable.
package python

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/model/stack"
)

var (
	// ErrNotPython is for a process without an interpreter.
	ErrNotPython = errors.New("it does not run Python")
	// ErrVersion is for an interpreter whose layout is not known.
	ErrVersion = errors.New("its Python cannot be read")
	// ErrGone is for a process that has ended, or runs another program by now.
	ErrGone = errors.New("it has ended")
)

const (
	maxThreads, maxDepth = 512, 1024
	// attempts is how often a stack is read before it is given up. Most reads of a busy generator are torn, and each sample
	// that is lost there moves time to other lines.
	attempts = 16
	// A frame with this owner or a higher one is the interpreter's own, and runs no code of the program.
	firstInternalOwner = 3
)

// Reader opens processes, and remembers the interpreters and source files that they share. It is for one goroutine.
type Reader struct {
	fs      *proc.FS
	images  map[fileID]image
	sources map[sourceID][]string
}

// NewReader returns a reader of a /proc.
func NewReader(fs *proc.FS) *Reader {
	return &Reader{fs: fs, images: map[fileID]image{}, sources: map[sourceID][]string{}}
}

// Process is an interpreter that can be read until Close.
type Process struct {
	reader            *Reader
	pid               int
	started           time.Time
	memory            memory
	layout            layout
	runtime, codeType uint64
	codes             map[codeID]*code
	shown             map[stack.Frame]stack.Frame
}

// Open needs the permission that a debugger would, although it does not attach.
func (r *Reader) Open(pid int) (*Process, error) {
	stat, err := r.fs.StatOf(pid)
	if err != nil {
		return nil, err
	}
	found, base, err := r.locate(pid)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(r.fs.Path(pid, "mem"))
	if err != nil {
		return nil, err
	}
	p := &Process{
		reader: r, pid: pid, started: time.Now().Add(-stat.Age()), runtime: base + found.runtime, codeType: base + found.codeType,
		memory: memory{file: file, blocks: map[uint64]*[blockSize]byte{}},
		codes:  map[codeID]*code{}, shown: map[stack.Frame]stack.Frame{},
	}
	if found.version != 0 {
		found.minor = int(uint8(p.memory.word(base+found.version) >> 16))
	}
	p.layout, err = layoutOf(found.minor, &p.memory, p.runtime)
	if p.memory.err != nil {
		err = ErrGone
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Close lets go of the process.
func (p *Process) Close() { _ = p.memory.file.Close() } // It was only read.

// Threads returns the threads that run Python and that are wanted, the main one first.
// One whose stack changes too quickly to be read is left out.
func (p *Process) Threads(wanted func(id uint64, main bool) bool) (threads []stack.Thread, err error) {
	l, m := &p.layout, &p.memory
	m.reset()
	interpreter := m.word(p.runtime + l.interpreters)
	if m.err != nil {
		return nil, ErrGone
	}
	// Both lists have the newest first.
	for i := 0; i < maxThreads && m.word(interpreter+l.nextInterpreter) != 0; i++ {
		interpreter = m.word(interpreter + l.nextInterpreter)
	}
	var states []uint64
	for state := m.word(interpreter + l.threads); state != 0 && len(states) < maxThreads; state = m.word(state + l.nextThread) {
		states = append(states, state)
	}
	if m.err != nil || len(states) == maxThreads {
		return nil, nil //nolint:nilerr // A thread began or ended meanwhile, which costs this one sample.
	}
	for i, state := range slices.Backward(states) {
		thread := stack.Thread{ID: state, Main: i == len(states)-1}
		if wanted(thread.ID, thread.Main) && p.read(&thread) {
			threads = append(threads, thread)
		}
	}
	return threads, nil
}

// read fills a thread in.
func (p *Process) read(t *stack.Thread) bool {
	l, m := &p.layout, &p.memory
	for attempt := 1; attempt <= attempts; attempt++ {
		m.reset()
		holdsGIL, nativeID := p.holdsGIL(t.ID), m.word(t.ID+l.nativeID)
		t.Frames = p.framesOf(t.ID)
		if m.err != nil {
			continue
		}
		if len(t.Frames) == 0 {
			return false
		}
		switch {
		case t.Main:
			t.State = p.stateOf(uint64(p.pid), holdsGIL)
		case l.nativeID != 0:
			t.State = p.stateOf(nativeID, holdsGIL)
		}
		for i, frame := range t.Frames {
			t.Frames[i] = p.show(frame)
		}
		return true
	}
	return false
}

func (p *Process) framesOf(state uint64) (frames []stack.Frame) {
	l, m := &p.layout, &p.memory
	address := m.word(state + l.frame)
	if l.viaCFrame {
		address = m.word(address + l.inCFrame)
	}
	// The whole chain is read before any code object, so that it has the least time to change.
	var chain []uint64
	for ; address != 0 && len(chain) < maxDepth; address = m.word(address + l.caller) {
		chain = append(chain, address)
	}
	if n := len(chain); n == maxDepth || (n > 0 && !p.isRoot(chain[n-1])) {
		m.err = errTorn
		return nil
	}
	frames = make([]stack.Frame, 0, len(chain))
	for _, address := range slices.Backward(chain) {
		if frame := p.frameAt(address); frame.Line > 0 {
			frames = append(frames, frame)
		}
	}
	return frames
}

// isRoot tells a thread's first frame from one that has lost its caller, by returning or yielding during the read.
func (p *Process) isRoot(frame uint64) bool {
	l, m := &p.layout, &p.memory
	switch l.minor {
	case 9:
		return uint8(m.word(frame+116)) == 1 // f_executing
	case 10:
		return uint8(m.word(frame+108)) == 0 // f_state is FRAME_EXECUTING
	case 11:
		return uint8(m.word(frame+l.owner)) == 0 // FRAME_OWNED_BY_THREAD
	default:
		return uint8(m.word(frame+l.owner)) >= firstInternalOwner
	}
}

func (p *Process) holdsGIL(state uint64) bool {
	const active = 1 << 4
	l, m := &p.layout, &p.memory
	if l.status != 0 {
		return m.word(state+l.status)&active != 0
	}
	return m.word(p.runtime+l.gil) == state && int32(m.word(p.runtime+l.gil+8)) == 1
}

func (p *Process) stateOf(thread uint64, holdsGIL bool) stack.State {
	if holdsGIL {
		return stack.Interpreting
	}
	// A thread in a container knows itself by another ID, which leads nowhere here.
	stat, err := os.ReadFile(p.reader.fs.Path(p.pid, "task/"+strconv.FormatUint(thread, 10)+"/stat"))
	switch afterName := string(stat[strings.LastIndexByte(string(stat), ')')+1:]); {
	case err != nil:
		return stack.Unknown
	case strings.HasPrefix(afterName, " R"):
		return stack.Native
	default:
		return stack.Asleep
	}
}

// Explain says why a process's stacks cannot be read, and how to get them.
func Explain(err error) string {
	if !errors.Is(err, fs.ErrPermission) {
		return err.Error()
	}
	setting, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // Without Yama there is none.
	return explainRefusal(strings.TrimSpace(string(setting)))
}

func explainRefusal(ptraceScope string) string {
	switch ptraceScope {
	case "1":
		return "this host lets a user read only its own descendants (ptrace_scope is 1); " +
			"start the job with `gpuproc report -- COMMAND`, or run gpuproc as root"
	case "2", "3":
		return fmt.Sprintf("this host forbids reading other processes (ptrace_scope is %s); ask its administrator for 1", ptraceScope)
	default:
		return "its memory may not be read; run gpuproc as the job's user or as root, in a container with CAP_SYS_PTRACE"
	}
}
