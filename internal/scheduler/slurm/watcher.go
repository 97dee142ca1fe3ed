package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// Options configure a Watcher.
type Options struct {
	// Root is where the host's / is mounted.
	Root string
	// Node is SLURM's name of this host. Empty means to ask SLURM.
	Node string
	// Poll is how often the controller is asked about jobs that have no step here, or 0 for never.
	Poll time.Duration
}

const (
	retryFailed = 30 * time.Second
	// unconfirmedFor is how long a job without a cgroup here outlives the controller's last word of it.
	unconfirmedFor = 10 * time.Minute
	// keepWithoutGPUs is that time for a job that holds no GPU. It is only kept so as not to be asked about again.
	keepWithoutGPUs = 24 * time.Hour
	// refreshEvery is how often a job that runs here is asked about all the same, since a cgroup can outlive its job.
	refreshEvery = 30 * time.Minute
	// searchEvery is how often a host without SLURM's commands is looked at again.
	searchEvery = time.Minute
	// rereadEvery is how often the configuration is read. Without a local one, slurmd fetches it after we have started.
	rereadEvery = 5 * time.Minute
	// MaxJobs bounds the jobs known on one node.
	MaxJobs = 4096
)

const onlyProcesses = "counts as holding a GPU only while it has a process there."

var (
	errNoNode = errors.New("sinfo does not list this node")

	noCommands = notice.Notice{
		Key:     "slurm.no_commands",
		Problem: "SLURM jobs run here but scontrol is not on the PATH, so a job has no account and " + onlyProcesses,
		Remedy:  "Add SLURM's commands to the PATH.",
	}
	noAnswer = notice.Notice{
		Key:       "slurm.no_answer",
		Problem:   "SLURM does not say which GPUs a job holds, so such a job " + onlyProcesses,
		Remedy:    "Check that squeue and `scontrol show job` work for the collector's user, and slurm.node_name.",
		CLIRemedy: "Check that squeue and `scontrol show job` work for you.",
	}
	unreadableRecord = notice.Notice{
		Key:       "slurm.unreadable_record",
		Problem:   "A SLURM job's record does not say which GPUs it holds here, so such a job " + onlyProcesses,
		Remedy:    "Check that `scontrol --details show job` prints GRES=gpu…(IDX:…) for this node, and slurm.node_name.",
		CLIRemedy: "Check that `scontrol --details show job` prints GRES=gpu…(IDX:…) for this node.",
	}
	tooManyJobs = notice.Notice{
		Key: "slurm.too_many_jobs", Problem: "More than 4096 SLURM jobs are on this node, so each of the rest " + onlyProcesses,
	}
)

// Watcher keeps the jobs of this node with few requests to the controller: one when a job's cgroup comes,
// a few when it goes, and a slow poll for jobs that have no step here. Only one goroutine may use it.
type Watcher struct {
	options Options
	notices *notice.Board
	run     runner
	layout  Layout
	known   map[string]*entry // by id, or by SLUID where only that was seen
	// installed says that the commands have been found.
	installed          bool
	searching, reading pace.Clock
	// containsJobs says that every job gets a cgroup, and sawCgroup that we can see those.
	containsJobs, sawCgroup bool
	nextPoll, nextListing   time.Time
	// hidden says that the controller shows us only our own user's jobs.
	hidden bool
	// node is this node's record, once a job's shards have called for it.
	node *Node
	// quietUntil keeps us from pressing a controller that does not answer.
	quietUntil time.Time
	// unaccounted says that the last poll could not rule out a job that is not known, and overflowed that the last update left one out.
	unaccounted, overflowed bool
	lateness                lateness
}

type entry struct {
	job              Job
	answered, failed bool
	// local says that the job has a cgroup or a process here.
	local              bool
	confirmed, askedAt time.Time
	// recheck is the wait before the controller is asked again, or 0.
	recheck time.Duration
}

// NewWatcher returns a watcher that knows no job yet.
func NewWatcher(options Options, notices *notice.Board) *Watcher {
	options.Root = cmp.Or(options.Root, "/")
	return &Watcher{options: options, notices: notices, run: runBesideScontrol, known: map[string]*entry{}}
}

// State is what SLURM has said. It is not changed once it has been returned.
type State struct {
	Layout Layout
	// Running holds the jobs that hold resources, in the order of their names.
	Running []*Job
	// Jobs holds the jobs that SLURM has described, also those that have ended, by id and by SLUID.
	Jobs map[string]*Job
	// Incomplete says that Running may lack a job, or a job's GPUs, because SLURM has failed to tell.
	Incomplete bool
	// Unasked says that SLURM's commands are missing.
	Unasked bool
	// failed holds the names of which SLURM could not tell.
	failed map[string]bool
}

// Awaits reports whether an answer about a job is still to come.
func (s *State) Awaits(name string) bool {
	return !s.Unasked && s.Jobs[name] == nil && !s.failed[name] && isJobName(name)
}

// Update asks what has to be asked. seen are the jobs of the processes on GPUs.
func (w *Watcher) Update(ctx context.Context, now time.Time, seen []string) State {
	local := slices.Clone(seen)
	if w.installed || w.searching.Due(now, searchEvery) {
		w.installed = w.installed || Installed()
		local = append(local, LocalJobs(w.options.Root)...)
		w.sawCgroup = w.sawCgroup || len(local) > len(seen)
	}
	if !w.installed {
		if len(local) > 0 {
			w.notices.Report(noCommands)
		}
		return State{Unasked: true, Incomplete: w.sawCgroup || len(local) > 0}
	}
	if w.options.Node == "" {
		w.options.Node = nodeName(ctx, w.run)
	}
	if w.reading.Due(now, rereadEvery) {
		w.layout, w.containsJobs = readLayout(ctx, w.run, w.options.Root, w.options.Node), containsJobs(w.options.Root)
		w.node, w.hidden = nil, hidesJobs(ctx, w.run, w.options.Root)
		if w.hidden {
			w.notices.ReportFailure(notice.Scheduler, HiddenJobs)
		} else {
			w.notices.Resolve(HiddenJobs.Key)
		}
	}
	w.overflowed = false
	w.markLocal(now, local)
	w.askDue(ctx, now)
	if w.options.Poll > 0 && !now.Before(w.nextPoll) && !now.Before(w.quietUntil) {
		w.poll(ctx, now)
	}
	// This is for the jobs that the poll has found, and for those whose GPUs have gone to a new job.
	w.askDue(ctx, now)
	maps.DeleteFunc(w.known, func(_ string, e *entry) bool {
		ended, keepFor := e.answered && !e.job.Running, max(unconfirmedFor, 3*w.options.Poll)
		if e.answered && e.job.counts == (gresCounts{}) {
			keepFor = keepWithoutGPUs
		}
		return !e.local && (ended || now.Sub(e.confirmed) > keepFor)
	})
	w.lateness.observe(now, w.known, w.notices)
	return w.state()
}

func (w *Watcher) markLocal(now time.Time, names []string) {
	local := map[*entry]bool{}
	for _, name := range names {
		local[w.learnOf(name)] = true
	}
	for _, e := range w.known {
		// The controller hears of a job's end a moment after its cgroup goes. A requeued job comes back with other GPUs.
		if e.local != local[e] && e.answered {
			e.recheck = time.Second
		}
		e.local = local[e]
		if e.local {
			e.confirmed = now
		}
	}
}

// learnOf returns a job's entry, adding it if need be. It is nil for a name that is no job's, and past the limit.
func (w *Watcher) learnOf(name string) *entry {
	if e := w.known[name]; e != nil {
		return e
	}
	for _, e := range w.known {
		if e.job.Holder.Job == name || e.job.SLUID == name {
			return e
		}
	}
	if !isJobName(name) {
		return nil
	}
	if len(w.known) >= MaxJobs {
		w.notices.ReportOverflow(notice.Allocations, 1, tooManyJobs)
		w.overflowed = true
		return nil
	}
	w.known[name] = &entry{}
	return w.known[name]
}

func (w *Watcher) askDue(ctx context.Context, now time.Time) {
	for name, e := range w.known {
		wait := e.recheck
		switch {
		case e.failed:
			wait = retryFailed
		case !e.answered:
			wait = time.Nanosecond
		case wait == 0 && e.local:
			wait = refreshEvery
		}
		if wait > 0 && now.Sub(e.askedAt) >= wait {
			w.ask(ctx, now, name, e)
		}
	}
}

func (w *Watcher) ask(ctx context.Context, now time.Time, name string, e *entry) {
	if now.Before(w.quietUntil) {
		e.failed = true
		return
	}
	e.askedAt = now
	job, err := w.fetch(ctx, name, e.job, false)
	e.failed = err != nil
	if e.failed {
		w.fail(ctx, now, err)
		return
	}
	if job.Unreadable != "" {
		w.notices.ReportFailure(notice.Scheduler, unreadableRecord, zap.String("job", name), zap.String("record", job.Unreadable))
	}
	if job.Running && !e.job.Running {
		w.recheckEarlierHolders(&job)
	}
	e.job, e.answered, e.confirmed = job, true, now
	e.recheck *= 2
	if e.recheck > time.Minute || (e.local && job.Running) {
		e.recheck = 0
	}
}

// fetch returns a job as it is now. Only --details tells its GPUs, but scontrol then loads every node of the cluster.
// A job that is known is therefore checked without it, which costs the controller one record.
func (w *Watcher) fetch(ctx context.Context, name string, known Job, isLeader bool) (Job, error) {
	show := func(option string) (Job, error) {
		out, err := w.run(ctx, "scontrol", option, "show", "job", name)
		if err != nil {
			return Job{}, err
		}
		job, err := ParseJob(out, name, w.options.Node)
		if errors.Is(err, errNoJob) {
			job, err = w.parseForged(ctx, out, name)
		}
		if err == nil && job.leader != "" && !isLeader {
			return w.fetch(ctx, job.leader, known, true)
		}
		return job, cmp.Or(err, w.sharePieces(ctx, &job))
	}
	if known.Holder.Job == "" {
		return show("--details")
	}
	job, err := show("--all")
	switch {
	case err != nil && isUnknownJob(err): // The controller has purged it.
		return Job{Holder: known.Holder, SLUID: known.SLUID, UID: known.UID}, nil
	case err != nil:
		return Job{}, err
	case !job.Running:
		job.SLUID = known.SLUID
		return job, nil
	case known.Running && job.run == known.run:
		return known, nil
	default:
		return show("--details")
	}
}

// sharePieces turns a job's shards and MPS shares into parts of its GPUs.
func (w *Watcher) sharePieces(ctx context.Context, job *Job) error {
	if len(job.pieces) > 0 && w.node == nil {
		nodes, err := listNodes(ctx, w.run, "--nodes="+w.options.Node)
		if err != nil {
			return err
		}
		w.node = &append(nodes, Node{})[0]
	}
	for index, counts := range job.pieces {
		for kind, count := range counts {
			switch all := w.node.perGPU(kind, w.layout.shared[kind]); {
			case count == 0:
			case all == 0:
				job.Unreadable = "sinfo does not say how many shards or MPS shares the node has"
			default:
				job.Shares[index] = min(job.Shares[index]+float64(count)/all, 1)
			}
		}
	}
	return nil
}

// parseForged reads a record in which the job's name or comment imitates SLURM's own lines.
func (w *Watcher) parseForged(ctx context.Context, output, name string) (Job, error) {
	jobName, err := w.run(ctx, "squeue", "--noheader", "--all", "--states=all", "--jobs="+name, "--format=%j")
	if err != nil {
		return Job{}, fmt.Errorf("job %s: %w", name, errNoJob)
	}
	job, err := ParseJob(withoutUsersText(output, strings.TrimSuffix(jobName, "\n")), name, w.options.Node)
	if err != nil || (job.Holder.Job != name && job.SLUID != name) {
		return Job{}, fmt.Errorf("job %s: %w", name, errNoJob)
	}
	return job, nil
}

// recheckEarlierHolders has the jobs asked about that hold the same whole GPUs as a new one, since they have probably ended.
func (w *Watcher) recheckEarlierHolders(job *Job) {
	for _, e := range w.known {
		for index, share := range job.Shares {
			if e.job.Running && share+e.job.Shares[index] > 1 {
				e.recheck = time.Second
			}
		}
	}
}

func isUnknownJob(err error) bool { return strings.Contains(err.Error(), "Invalid job id") }

func (w *Watcher) fail(ctx context.Context, now time.Time, err error) {
	if ctx.Err() != nil {
		return
	}
	if !errors.Is(err, errNoJob) && !isUnknownJob(err) {
		w.quietUntil = now.Add(retryFailed)
	}
	if !w.hidden || !isUnknownJob(err) {
		w.notices.ReportFailure(notice.Scheduler, noAnswer, zap.Error(err))
	}
}

// running returns copies of the jobs that hold resources. A job that is known by both its id and its SLUID is there once.
func (w *Watcher) running() (jobs []*Job) {
	ids := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(w.known)) {
		if job := w.known[name].job; job.Running && !ids[job.Holder.Job] {
			jobs, ids[job.Holder.Job] = append(jobs, &job), true
		}
	}
	return jobs
}

func (w *Watcher) state() State {
	state := State{Layout: w.layout, Running: w.running(), Jobs: map[string]*Job{}, failed: map[string]bool{}}
	state.Incomplete = w.unaccounted || w.overflowed
	for name, e := range w.known {
		state.failed[name] = e.failed
		state.Incomplete = state.Incomplete || e.failed && !e.answered || e.job.Running && e.job.Unreadable != ""
		if job := e.job; job.Holder.Job != "" {
			state.Jobs[name], state.Jobs[job.Holder.Job], state.Jobs[cmp.Or(job.SLUID, name)] = &job, &job, &job
		}
	}
	return state
}
