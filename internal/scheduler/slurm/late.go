package slurm

import (
	"regexp"
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// promptly is how soon a job with a step here is seen.
const promptly = 20 * time.Second

var (
	runTimeField = regexp.MustCompile(`(?m)^\s+RunTime=(?:(\d+)-)?(\d+):(\d+):(\d+) `)

	seenLate = notice.Notice{
		Key:     "slurm.seen_late",
		Problem: "A SLURM job's start or end was seen late, so the hours that are counted here are not exact.",
		Remedy:  "Set PrologFlags=Contain with proctrack/cgroup, or run `gpuproc usage` where sacct works.",
	}
)

// runTimeOf reads for how long a record's job has run.
func runTimeOf(record string) (runTime time.Duration) {
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		n, _ := strconv.Atoi(group(runTimeField, record, i+1))
		runTime += time.Duration(n) * unit
	}
	return runTime
}

// lateness finds the starts and ends that a watcher has not seen when they happened.
type lateness struct {
	began time.Time
	// running has, for each job with GPUs, when it was last known to run.
	running map[string]time.Time
}

// observe takes the jobs after an update, and counts the time by which they have come or gone late. A bill's marks go by that.
func (l *lateness) observe(now time.Time, known map[string]*entry, notices *notice.Board) {
	if l.began.IsZero() {
		l.began = now
	}
	count := func(lag time.Duration) {
		if lag > promptly {
			notices.Inform(seenLate) // It is no warning, which the CLI would show to other jobs' users.
			notices.CountLag(lag)
		}
	}
	running := map[string]time.Time{}
	for _, e := range known {
		if id := e.job.Holder.Job; e.job.Running && e.job.counts != (gresCounts{}) {
			last, before := l.running[id]
			if !before {
				count(min(e.job.runTime, now.Sub(l.began)))
			}
			if !before || e.local || e.askedAt.Equal(now) && !e.failed || running[id].Equal(now) {
				last = now
			}
			running[id] = last
		}
	}
	for id, last := range l.running {
		if _, goesOn := running[id]; !goesOn {
			count(now.Sub(last))
		}
	}
	l.running = running
}
