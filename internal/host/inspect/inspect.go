// Package inspect reads what tells this host's processes apart and must never be part of a metric:
// their command lines, working directories, notebooks, parents and Python stacks. It reads only what its user may read anyway.
package inspect

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/python"
)

// Details describe a process. Their text is safe to show, and what could not be read is empty.
type Details struct {
	// Command is the command line with its secrets masked, and Args its words after the script or program.
	Command             string
	Args                []string
	Directory, Notebook string
	Parent              int
	// Run is the same for the ranks of one run. It is for comparing, and is never shown.
	Run string
	// Orphaned says that the process is a worker, and that the one it worked for has ended. A daemon or a nohup job is no worker.
	Orphaned bool
}

const (
	// refreshAfter is how long details are used before they are read again.
	refreshAfter = 5 * time.Second
	// patience is how long a caller waits for a new process. A command line lies in the process's own
	// memory, so reading it blocks for as long as the process does.
	patience = 100 * time.Millisecond
	// maxStuck is how many reads may be overdue before no caller waits any more, and maxReads bounds their threads.
	maxStuck, maxReads = 2, 64
	forgetAfter        = time.Minute
)

// Inspector keeps the details of the processes that it is asked about. It is safe for concurrent use.
type Inspector struct {
	fs     *proc.FS
	stacks stackReader

	mu           sync.Mutex
	known        map[int]*entry
	reads, stuck int
	swept        time.Time
}

type entry struct {
	Details
	// argv is kept because masking costs more than reading.
	argv          []string
	started, read time.Time
	reading       bool
	overdue       bool
}

// New returns an inspector of a /proc.
func New(fs *proc.FS) *Inspector {
	return &Inspector{fs: fs, known: map[int]*entry{}, stacks: stackReader{reader: python.NewReader(fs)}}
}

// Details returns what is known of the process with a PID and a start time. It is nothing for any other process with that PID.
func (i *Inspector) Details(pid int, started time.Time) Details {
	if started.IsZero() {
		return Details{}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	now, e := time.Now(), i.known[pid]
	i.sweep(now)
	if e == nil || !sameStart(e.started, started) {
		e = &entry{started: started}
		i.known[pid] = e
	}
	if !e.reading && now.Sub(e.read) > refreshAfter && i.reads < maxReads {
		first := e.read.IsZero()
		done := i.refresh(pid, e)
		if first && i.stuck < maxStuck {
			i.await(e, done)
		}
	}
	return e.Details
}

// sameStart allows for the kernel giving the time of the boot in whole seconds.
func sameStart(a, b time.Time) bool { return a.Sub(b).Abs() < 2*time.Second }

func (i *Inspector) refresh(pid int, e *entry) <-chan struct{} {
	next, done := *e, make(chan struct{})
	e.reading = true
	i.reads++
	go func() {
		defer close(done)
		i.read(pid, &next)
		i.mu.Lock()
		defer i.mu.Unlock()
		if e.overdue {
			i.stuck--
		}
		i.reads--
		*e = next
	}()
	return done
}

// await gives up the lock while it waits.
func (i *Inspector) await(e *entry, done <-chan struct{}) {
	i.mu.Unlock()
	select {
	case <-done:
	case <-time.After(patience):
	}
	i.mu.Lock()
	if e.reading && !e.overdue {
		e.overdue = true
		i.stuck++
	}
}

func (i *Inspector) sweep(now time.Time) {
	if now.Sub(i.swept) < forgetAfter {
		return
	}
	i.swept = now
	for pid, e := range i.known {
		if !e.reading && now.Sub(e.read) > forgetAfter {
			delete(i.known, pid)
		}
	}
}

// read updates an entry. A process that has exited keeps what was known of it.
func (i *Inspector) read(pid int, e *entry) {
	defer func() { e.read = time.Now() }()
	p, err := i.fs.Proc(pid)
	if err != nil {
		return
	}
	argv, _ := p.CmdLine()
	directory, _ := p.Cwd()
	env := environment(p)
	// stat comes last, and vouches for whose the other files were.
	stat, err := i.fs.StatOf(pid)
	if err != nil || stat.Exited() || !sameStart(i.fs.Started(&stat), e.started) {
		return
	}
	if !slices.Equal(argv, e.argv) {
		words := text.MaskCommand(argv)
		e.argv, e.Command, e.Args = argv, strings.Join(words, " "), identity.ParseCommand(words, stat.Comm).Args
	}
	e.Directory, e.Notebook = shown(directory), shown(env["JPY_SESSION_NAME"])
	e.Run = cmp.Or(identity.RunIn(env), e.Run) // A title may since have been written over the environment.
	adopted := (e.Parent != 0 && e.Parent != stat.Parent) || i.isReaper(stat.Parent)
	e.Parent, e.Orphaned = stat.Parent, e.Orphaned || (adopted && isWorker(identity.ParseCommand(argv, stat.Comm), stat.Comm, env))
}

func shown(path string) string { return text.Clean(text.MaskSecrets(path)) }

func environment(p procfs.Proc) map[string]string {
	variables, _ := p.Environ()
	env := map[string]string{}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "JPY_") || name == "TORCHELASTIC_RUN_ID" || slices.Contains(identity.RunVariables, name) {
			env[name] = value
		}
	}
	return env
}

// reapers adopt the processes whose parent has ended, and start no worker themselves.
var reapers = []string{"systemd", "init", "tini", "docker-init", "dumb-init", "catatonit"}

// isReaper does not take a container's PID 1 for one, since that is often the launcher or the server itself.
func (i *Inspector) isReaper(pid int) bool {
	if pid == 1 && proc.InHostNamespace() {
		return true
	}
	parent, err := i.fs.StatOf(pid)
	return err == nil && slices.Contains(reapers, parent.Comm)
}

// isWorker reports whether a process is of a kind that another one starts, and outlives in the normal course.
func isWorker(command identity.Command, comm string, env map[string]string) bool {
	kernel := strings.HasPrefix(command.Program, "ipykernel") && env["JPY_PARENT_PID"] != ""
	return command.IsWorker() || comm == "pt_data_worker" || env["TORCHELASTIC_RUN_ID"] != "" || kernel
}
