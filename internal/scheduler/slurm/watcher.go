package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// Options configure a Watcher.
type Options struct {
	// Root is where the host's / is mounted.
	Root string
	// Node is SLURM's name of this host. Empty means to ask SLURM.
	Node string
	// Poll is how often the controller is asked for this node's jobs, or 0 for never.
	Poll time.Duration
}

const (
	commandTimeout = 15 * time.Second
	retryFailed    = 30 * time.Second
	// unconfirmedFor is how long a job without a cgroup here outlives the controller's last word of it.
	unconfirmedFor = 10 * time.Minute
	// searchEvery is how often a host without SLURM's commands is looked at again.
	searchEvery = time.Minute
	// MaxJobs bounds the jobs known on one node.
	MaxJobs = 4096
)

// Watcher keeps the jobs of this node with few requests to the controller: one
// when a job's cgroup comes, a few when it goes, and a slow poll for jobs that
// have no step here. Only one goroutine may use it.
type Watcher struct {
	options Options
	notices *notice.Board
	layout  Layout
	known   map[string]*entry // by id, or by SLUID where only that was seen
	// installed says that the commands have been found, and looking spaces out the search for them.
	installed        bool
	looking, polling pace.Clock
	// quietUntil keeps us from pressing a controller that does not answer.
	quietUntil time.Time
}

type entry struct {
	job                Job
	answered, failed   bool
	local              bool
	confirmed, askedAt time.Time
	// recheck is the wait before the controller is asked again, or 0.
	recheck time.Duration
}

// NewWatcher returns a watcher that knows no job yet.
func NewWatcher(options Options, notices *notice.Board) *Watcher {
	return &Watcher{options: options, notices: notices, known: map[string]*entry{}}
}

// Installed reports whether SLURM's commands are on the PATH.
func Installed() bool {
	_, err := exec.LookPath("scontrol")
	return err == nil
}

// State is what SLURM has said.
type State struct {
	Layout Layout
	// Jobs are those that run.
	Jobs []Job
	// Unanswered holds the ids and SLUIDs of which SLURM could not tell.
	Unanswered map[string]bool
}

// LocalJobs returns the ids or SLUIDs of the jobs that have a cgroup on this host.
func LocalJobs(root string) (jobs []string) {
	for _, pattern := range []string{"*.slice/*slurmstepd.scope/*", "freezer/slurm*/uid_*/job_*"} {
		dirs, _ := filepath.Glob(filepath.Join(root, "sys/fs/cgroup", pattern))
		for _, dir := range dirs {
			if job := identity.ParseCgroup(dir).Job; job != "" {
				jobs = append(jobs, job)
			}
		}
	}
	return jobs
}

// withoutCommands is Update on a host that lacks SLURM's commands.
func (w *Watcher) withoutCommands(local []string) State {
	if len(local) > 0 {
		w.notices.Warn("SLURM jobs run here but scontrol is not on the PATH, so a job counts as holding a GPU only while it has a process there. Add SLURM's commands to the collector's PATH.")
	}
	state := State{Unanswered: map[string]bool{}}
	for _, name := range local {
		state.Unanswered[name] = true
	}
	return state
}

// Update asks what has to be asked. seen are the jobs of followed processes.
func (w *Watcher) Update(ctx context.Context, now time.Time, seen []string) State {
	if !w.installed && !w.looking.Due(now, searchEvery) {
		return w.withoutCommands(seen)
	}
	local := append(LocalJobs(w.options.Root), seen...)
	if w.installed = w.installed || Installed(); !w.installed {
		return w.withoutCommands(local)
	}
	if w.polling.Last.IsZero() {
		w.options.Node = cmp.Or(w.options.Node, NodeName(ctx))
		w.layout = ReadLayout(w.options.Root, w.options.Node)
	}
	for _, name := range local {
		w.learnOf(name)
	}
	if w.polling.Due(now, cmp.Or(w.options.Poll, time.Hour)) && w.options.Poll > 0 {
		w.poll(ctx, now)
	}
	for name, e := range w.known {
		isLocal := slices.Contains(local, name) || slices.Contains(local, e.job.ID)
		if e.local != isLocal && e.answered {
			// The controller hears of a job's end a moment after its cgroup goes. A requeued job comes back with other GPUs.
			e.recheck, e.askedAt = time.Second, time.Time{}
		}
		if e.local = isLocal; isLocal {
			e.confirmed = now
		}
		if !e.answered || (e.recheck > 0 && now.Sub(e.askedAt) >= e.recheck) {
			w.ask(ctx, now, name, e)
		}
		if !isLocal && ((e.answered && !e.job.Running) || now.Sub(e.confirmed) > max(unconfirmedFor, 3*w.options.Poll)) {
			delete(w.known, name)
		}
	}
	return w.state()
}

func (w *Watcher) learnOf(name string) {
	// A name from a process's environment could be anything, such as an option.
	if w.find(name) != nil || identity.ParseCgroup("/slurm/job_"+name).Job != name && identity.ParseCgroup("/slurm/"+name).Job != name {
		return
	}
	if len(w.known) >= MaxJobs {
		w.notices.Overflow(notice.Allocations, 1, "More than 4096 SLURM jobs are on this node, so the rest have no gpu.allocation.")
		return
	}
	w.known[name] = &entry{}
}

func (w *Watcher) find(name string) *entry {
	if e := w.known[name]; e != nil {
		return e
	}
	for _, e := range w.known {
		if e.job.ID == name {
			return e
		}
	}
	return nil
}

func (w *Watcher) poll(ctx context.Context, now time.Time) {
	out, err := run(ctx, "squeue", "--noheader", "--all", "--nodelist="+w.options.Node, "--states=RUNNING,SUSPENDED,CONFIGURING", "--format=%A")
	if err != nil {
		w.fail(ctx, now, err)
		return
	}
	for id := range strings.FieldsSeq(out) {
		w.learnOf(id)
		if e := w.find(id); e != nil {
			e.confirmed = now
			e.answered = e.answered && e.job.Running
		}
	}
	maps.DeleteFunc(w.known, func(_ string, e *entry) bool { return e.answered && !e.local && !e.confirmed.Equal(now) })
}

func (w *Watcher) ask(ctx context.Context, now time.Time, name string, e *entry) {
	if now.Before(w.quietUntil) || (e.failed && now.Sub(e.askedAt) < retryFailed) {
		e.failed = true
		return
	}
	e.askedAt = now
	out, err := run(ctx, "scontrol", "--details", "show", "job", name)
	var job Job
	switch {
	case err == nil:
		job, err = ParseJob(out, w.options.Node)
	case strings.Contains(err.Error(), "Invalid job id") && e.answered:
		job, err = Job{ID: e.job.ID}, nil // purged
	}
	if e.failed = err != nil; e.failed {
		w.fail(ctx, now, err)
		return
	}
	e.job, e.answered = job, true
	if e.recheck *= 2; e.recheck > time.Minute || (e.local && job.Running) {
		e.recheck = 0
	}
}

func (w *Watcher) fail(ctx context.Context, now time.Time, err error) {
	if ctx.Err() != nil {
		return
	}
	if !errors.Is(err, errNoJob) && !strings.Contains(err.Error(), "Invalid job id") {
		w.quietUntil = now.Add(retryFailed)
	}
	w.notices.Fail(notice.Scheduler, "SLURM does not say which GPUs a job holds, so such a job counts as holding a GPU only while it has a process there. "+
		"Check that squeue and `scontrol show job` work for the collector's user (see PrivateData), and slurm.node_name.", zap.Error(err))
}

func (w *Watcher) state() State {
	state := State{Layout: w.layout, Unanswered: map[string]bool{}}
	for _, name := range slices.Sorted(maps.Keys(w.known)) {
		switch e := w.known[name]; {
		case !e.answered:
			state.Unanswered[name] = e.failed
		case e.job.Running && !slices.ContainsFunc(state.Jobs, func(j Job) bool { return j.ID == e.job.ID }):
			state.Jobs = append(state.Jobs, e.job)
		}
	}
	return state
}

// NodeName returns SLURM's name of this host.
func NodeName(ctx context.Context) string {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	out, _ := run(ctx, "scontrol", "show", "aliases", host)
	if names := strings.Fields(out); len(names) > 0 {
		return names[0]
	}
	return host
}

// Ping reports why the controller cannot be asked about a node, or nil.
func Ping(ctx context.Context, node string) error {
	_, err := run(ctx, "squeue", "--noheader", "--nodelist="+node, "--format=%A")
	return err
}

func run(ctx context.Context, command string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command, args...)
	cmd.WaitDelay = time.Second
	// A user's SQUEUE_USERS and the like would filter the answer.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SQUEUE_") || strings.HasPrefix(v, "SCONTROL_") })
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("%s: %w: %s", command, err, strings.ReplaceAll(strings.TrimSpace(string(exit.Stderr)), "\n", "; "))
	}
	return string(out), err
}
