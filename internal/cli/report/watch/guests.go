package watch

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/report/render"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// A guest is a block of `gpuproc.watch()` in one process. It connects to an abstract Unix socket, and both sides write
// lines of JSON. With the first line it gets a file in memory, where it keeps its counts as three doubles, so that a step
// costs it no system call. All this is private to the package in python/, which comes in one wheel with this program.

// request is a line from a guest: a stage with the counts before it, or an Ask for the "whole" or the "recent" report.
type request struct {
	counts
	Stage, Ask string
	Price      float64
	// Status is the exit status that a script would have which ended as the block did.
	Status *int
}

// answer is a line to a guest. The first has PID or Refusal, and each later one answers an Ask.
type answer struct {
	PID     int             `json:"pid,omitempty"`
	Refusal string          `json:"refusal,omitempty"`
	Report  json.RawMessage `json:"report,omitempty"`
	Text    string          `json:"text,omitempty"`
	HTML    string          `json:"html,omitempty"`
	Error   string          `json:"error,omitempty"`
}

// counts are totals of marks. Ranks take the same steps and pass the same stages, but each has tokens of its own.
type counts struct{ Steps, Tokens, Stages float64 }

// guests serves the blocks of a job.
type guests struct {
	w        *Watch
	listener *net.UnixListener
	// adopts says that guests make up the job. Those of a command belong to it already.
	adopts        bool
	ctx           context.Context
	cancel        context.CancelFunc
	serving       sync.WaitGroup
	came, present atomic.Int32
	// total needs the watch's lock.
	total counts
}

func (w *Watch) receive(listener *net.UnixListener, adopts bool) *guests {
	g := &guests{w: w, listener: listener, adopts: adopts}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.serving.Go(func() {
		for conn, err := listener.AcceptUnix(); err == nil; conn, err = listener.AcceptUnix() {
			g.present.Add(1)
			g.came.Add(1)
			g.serving.Go(func() {
				defer g.present.Add(-1)
				defer conn.Close()
				g.serve(conn)
			})
		}
	})
	return g
}

// close takes what the guests have written, and sends them away.
func (g *guests) close() {
	_ = g.listener.Close() // Nothing is written through it.
	g.cancel()
	g.serving.Wait()
}

// receiveAt serves a command's guests under a name that it knows. Without that they write marks, so a failure is no loss.
func (w *Watch) receiveAt(name string) (stop func()) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: "@" + name})
	if err != nil {
		return func() {}
	}
	return w.receive(listener, false).close
}

// Serve is the run of a watch that a guest has started, with the socket that it made. It ends when the last guest has left.
func (w *Watch) Serve(ctx context.Context, socket *os.File, visible gpu.Selection) error {
	inherited, err := net.FileListener(socket)
	listener, ok := inherited.(*net.UnixListener)
	if !ok {
		return errors.Join(errors.New("--guests is for the Python package; use gpuproc.watch(), or --pid"), err)
	}
	// Once the listener is closed, no copy of it may take connections.
	_ = socket.Close()
	w.locked(func() { w.begin("python", visible) })
	g := w.receive(listener, true)
	defer g.close()
	for running := true; running; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(marksInterval):
		}
		// A child that was forked outside Python keeps its dead parent's connection open.
		w.locked(func() { running = len(w.family.roots) == 0 || w.family.anyRootRuns() })
		running = running && (g.came.Load() == 0 || g.present.Load() > 0)
	}
	return nil
}

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(controlErr, err)
}

// admit returns the totals and the time from which a guest counts.
func (g *guests) admit(pid int) (before counts, at time.Time, refusal string) {
	w := g.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.Data.Of(schema.HWGPUMemoryUsage, schema.HWGPUUtilization, schema.HWPower)) == 0 {
		return before, at, "no GPU can be read here; `gpuproc doctor` says why"
	}
	if g.adopts && pid > 0 {
		w.addRoot(pid)
		for _, s := range w.Data.Of(report.Metrics...) {
			w.noteOwn(s)
		}
	}
	return g.total, w.now(), ""
}

func (g *guests) serve(conn *net.UnixConn) {
	// An abstract socket has no file whose mode could keep other users out.
	peer, err := peerOf(conn)
	if err != nil || (peer.Uid != 0 && int(peer.Uid) != os.Geteuid()) {
		return
	}
	defer context.AfterFunc(g.ctx, func() { _, _ = conn.CloseRead(), conn.SetWriteDeadline(time.Now()) })()
	before, joined, refusal := g.admit(int(peer.Pid))
	shared, err := greet(conn, refusal)
	if err != nil {
		return
	}
	defer shared.Close()

	// A report waits for the data to reach its end, and the counts go on meanwhile.
	requests, asked := make(chan request), make(chan func() answer, 2)
	var both sync.WaitGroup
	defer both.Wait()
	defer close(asked)
	both.Go(func() {
		for report := range asked {
			_ = json.NewEncoder(conn).Encode(report()) // A guest that has gone needs none.
		}
	})
	both.Go(func() {
		defer close(requests)
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			var r request
			if json.Unmarshal(lines.Bytes(), &r) == nil {
				requests <- r
			}
		}
	})

	var own counts
	polls := time.NewTicker(marksInterval)
	defer polls.Stop()
	for recent, open := joined, true; open; {
		var r request
		select {
		case r, open = <-requests:
		case <-polls.C:
		}
		if r.Stage == "" {
			// Counts that follow a stage wait until its line has been read.
			err := binary.Read(io.NewSectionReader(shared, 0, sharedSize), binary.NativeEndian, &r.counts)
			if err != nil || r.Stages != own.Stages {
				r.counts = own
			}
		}
		var now time.Time
		g.w.locked(func() {
			g.count(r, before, &own)
			now = g.w.now().Add(2 * time.Millisecond) // A report's times are rounded.
		})
		if from := recent; r.Ask == "whole" {
			asked <- func() answer { return g.answer(joined, now, r) }
		} else if r.Ask != "" {
			recent = now
			asked <- func() answer { return g.answer(from, now, r) }
		}
	}
}

const sharedSize = 3 * 8

// greet sends the first line, and returns the file for the guest's counts.
func greet(conn *net.UnixConn, refusal string) (*os.File, error) {
	fd, err := unix.MemfdCreate("gpuproc-counts", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	shared := os.NewFile(uintptr(fd), "counts")
	line, _ := json.Marshal(answer{PID: os.Getpid(), Refusal: refusal}) // It has no value that JSON lacks.
	err = shared.Truncate(sharedSize)
	if err == nil {
		_, _, err = conn.WriteMsgUnix(append(line, '\n'), unix.UnixRights(fd), nil)
	}
	if err != nil {
		return nil, errors.Join(err, shared.Close())
	}
	return shared, nil
}

// count adds a guest's counts and stage to the totals. The caller holds the lock.
func (g *guests) count(r request, before counts, own *counts) {
	if r.Steps > own.Steps && r.Steps <= maxMarkedCount {
		own.Steps = r.Steps
	}
	if steps := before.Steps + own.Steps; steps > g.total.Steps {
		if g.total.Steps == 0 {
			g.w.emit(report.EventFromZero, "", 0)
		}
		g.total.Steps = steps
		g.w.emit(report.EventSteps, "", steps)
	}
	if r.Tokens > own.Tokens && r.Tokens <= maxMarkedCount {
		own.Tokens, g.total.Tokens = r.Tokens, g.total.Tokens+r.Tokens-own.Tokens
		g.w.emit(report.EventTokens, "", g.total.Tokens)
	}
	if r.Stage == "" {
		return
	}
	// The first rank to reach a stage begins it.
	if own.Stages++; before.Stages+own.Stages > g.total.Stages {
		g.total.Stages++
		g.w.emit(report.EventStage, text.MaskSecrets(r.Stage), 0)
	}
}

// answer reports on a part of the run so far.
func (g *guests) answer(from, to time.Time, asked request) (a answer) {
	w := g.w
	for deadline, reached := time.Now().Add(w.patience()), false; !reached && time.Now().Before(deadline) && g.ctx.Err() == nil; {
		time.Sleep(marksInterval)
		w.locked(func() { reached = w.Data.Span.To >= timerange.Seconds(to.Add(Interval)) })
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flush()
	o := *w.options
	o.From, o.To, o.Stages = from, to, nil
	o.Price, o.ExitStatus = cmp.Or(max(asked.Price, 0), o.Price), asked.Status
	r, err := report.Build(w.Data, &o, report.Source{Name: "watching a block of Python"})
	if err == nil && to.Sub(from) < 2*Interval {
		r.Limit = new(judge.CannotTell("the block took less than two readings of the GPUs.", "Watch a second or more of the work."))
	}
	var data, screen, page strings.Builder
	if err == nil {
		err = render.JSON(&data, r)
	}
	if err == nil && asked.Ask == "whole" {
		err = errors.Join(render.Screen(&screen, r), render.HTML(&page, r))
	}
	if err != nil {
		return answer{Error: err.Error()}
	}
	return answer{Report: json.RawMessage(data.String()), Text: screen.String(), HTML: page.String()}
}
