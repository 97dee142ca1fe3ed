package slurm

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

const (
	// rechecksPerPoll bounds the requests of a poll that finds nothing new.
	rechecksPerPoll = 4
	// jobsPerPoll is the length of the queue up to which it may be listed at every poll. A longer one is listed that much less often.
	jobsPerPoll = 250
	// longestListingGap bounds the time for which a job without a step here can go unseen.
	longestListingGap = 30 * time.Minute
)

// jitter spreads the requests of nodes that started together over a quarter more or less than d.
func jitter(d time.Duration) time.Duration { return d*3/4 + rand.N(d/2+1) }

// poll looks for jobs that hold GPUs here without a cgroup or a process. The controller can only send its whole queue,
// so that is the last resort: the node's own record says whether more is in use than the known jobs hold.
func (w *Watcher) poll(ctx context.Context, now time.Time) {
	w.nextPoll = now.Add(jitter(w.options.Poll))
	if w.containsJobs && w.sawCgroup {
		w.unaccounted = false
		return
	}
	used, err := w.usedOnNode(ctx)
	w.recheckJobs(ctx, now, err == nil && used.counts != w.held())
	explained := func() bool { return err == nil && w.explains(&used) }
	// sinfo counts the GPUs that have shards in use and not the shards, so only the queue shows a further job there.
	if explained() && len(used.pieces) == 0 {
		w.unaccounted = false
		return
	}
	// Without the node's record, the last listing stands until the next one is due.
	w.unaccounted = !explained() && (w.unaccounted || err == nil || now.Before(w.quietUntil))
	if now.Before(w.nextListing) || now.Before(w.quietUntil) {
		return
	}
	listed := w.listQueue(ctx, now)
	w.askDue(ctx, now)
	if listed && err == nil && !explained() {
		used, err = w.usedOnNode(ctx) // A job may have ended meanwhile.
	}
	// The queue lacks the jobs that are hidden from us, and says nothing of that.
	w.unaccounted = !listed || !explained() && (err == nil || w.hidden)
}

// nodeUse is what the node's record says is in use.
type nodeUse struct {
	counts gresCounts
	pieces map[int]gresCounts
}

// explains reports whether the known jobs hold all that is in use.
func (w *Watcher) explains(used *nodeUse) bool {
	jobs := w.running()
	for index := range used.pieces {
		if !slices.ContainsFunc(jobs, func(job *Job) bool { return job.Shares[index] > 0 }) {
			return false
		}
	}
	for kind, held := range w.held() {
		if used.counts[kind] > held {
			return false
		}
	}
	return true
}

// recheckJobs asks whether the known jobs with GPUs still run: all of them if the node's record has changed. Otherwise a few
// of those without a step here take turns, since one job can replace another without a trace in that record.
func (w *Watcher) recheckJobs(ctx context.Context, now time.Time, all bool) {
	var names []string
	for name, e := range w.known {
		if e.job.Running && e.job.counts != (gresCounts{}) && (all || !e.local) && !e.askedAt.Equal(now) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return w.known[a].askedAt.Compare(w.known[b].askedAt) })
	for i, name := range names {
		if all || i < rechecksPerPoll {
			w.ask(ctx, now, name, w.known[name])
		} else if !now.Before(w.quietUntil) {
			w.known[name].confirmed = now // The controller answers, so the job is kept until its turn.
		}
	}
}

// usedOnNode asks for this node's record alone, as sinfo does for a single name. `scontrol show node` loads every node.
func (w *Watcher) usedOnNode(ctx context.Context) (nodeUse, error) {
	out, err := w.run(ctx, "sinfo", "--noheader", "--all", "--Node", "--nodes="+w.options.Node, gresUsedFormat)
	if err != nil {
		return nodeUse{}, err
	}
	// A node has a line per partition, and none if PrivateData hides it.
	line, _, _ := strings.Cut(out, "\n")
	fields := strings.Fields(line)
	if len(fields) != 2 || fields[0] != w.options.Node {
		return nodeUse{}, errNoNode
	}
	return nodeUse{countGRES(fields[1]), piecesOf(fields[1])}, nil
}

// held adds up what the known jobs hold.
func (w *Watcher) held() (held gresCounts) {
	for _, job := range w.running() {
		for kind, count := range job.counts {
			held[kind] += count
		}
	}
	return held
}

// listQueue picks this node's jobs from the whole queue. squeue's own filters work on the same reply,
// would hide its length, and with --nodelist load every node as well.
func (w *Watcher) listQueue(ctx context.Context, now time.Time) (ok bool) {
	out, err := w.run(ctx, "squeue", "--noheader", "--all", "--states=all", "--format=%A %T %N")
	if err != nil {
		w.fail(ctx, now, err)
		return false
	}
	jobs := 0
	listed := map[*entry]bool{}
	for line := range strings.Lines(out) {
		jobs++
		fields := strings.Fields(line)
		// A job whose line lacks the state or the nodes may be ours, which scontrol then tells.
		if len(fields) == 0 || (len(fields) > 1 && !holdsResources(fields[1])) || (len(fields) > 2 && !InHostlist(fields[2], w.options.Node)) {
			continue
		}
		e := w.learnOf(fields[0])
		if e != nil {
			listed[e], e.confirmed = true, now
			e.answered = e.answered && e.job.Running // It may have been requeued.
		}
	}
	maps.DeleteFunc(w.known, func(_ string, e *entry) bool { return !e.local && !listed[e] })
	if jobs > jobsPerPoll {
		w.nextListing = now.Add(jitter(min(w.options.Poll*time.Duration(jobs)/jobsPerPoll, longestListingGap)))
	}
	return true
}
