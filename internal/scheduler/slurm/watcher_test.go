package slurm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// cluster is a controller and a watcher of its node n1, on a clock of their own.
type cluster struct {
	*Watcher
	t    *testing.T
	now  time.Time
	logs *observer.ObservedLogs
	// gpus holds the GRES index of each job on n1, and elsewhere is the number of other jobs.
	gpus            map[string]int
	elsewhere       int
	down, hidesNode bool
	calls           map[string]int
	// detailed counts the requests for which scontrol loads every node, and restarts is how often the jobs were requeued.
	detailed, restarts int
	// started, unless it is zero, is when the jobs did.
	started time.Time
}

func newCluster(t *testing.T, files map[string]string) *cluster {
	core, logs := observer.New(zap.InfoLevel)
	c := &cluster{t: t, now: time.Unix(1e9, 0), logs: logs, gpus: map[string]int{}, calls: map[string]int{}}
	c.Watcher = NewWatcher(Options{Root: hostWith(t, files), Node: "n1", Poll: 2 * time.Minute}, notice.NewBoard(zap.New(core)))
	c.installed, c.run = true, c.answer
	return c
}

func (c *cluster) answer(_ context.Context, command string, args ...string) (string, error) {
	c.calls[command]++
	if args[0] == "--details" {
		c.detailed++
	}
	switch {
	case c.down:
		return "", errors.New("Unable to contact slurm controller")
	case command == "sinfo" && c.hidesNode:
		return "", nil
	case command == "sinfo":
		return fmt.Sprintf("n1   gpu:h100:%d(IDX:0)   \n", len(c.gpus)), nil
	case command == "squeue":
		out := strings.Repeat("900 RUNNING n[2-3]\n901 PENDING \n", c.elsewhere/2)
		for id := range c.gpus {
			out += id + " RUNNING n[1-2]\n"
		}
		return out, nil
	}
	id := args[len(args)-1]
	index, ok := c.gpus[id]
	if !ok {
		return "", errors.New("Invalid job id specified")
	}
	out := fmt.Sprintf("JobId=%s JobName=x\n UserId=ada(1) GroupId=a\n JobState=RUNNING \n Requeue=1 Restarts=%d \n", id, c.restarts)
	if ran := c.now.Sub(c.started); !c.started.IsZero() {
		out += fmt.Sprintf(" RunTime=%d-%s TimeLimit=UNLIMITED\n", ran/(24*time.Hour), time.Time{}.Add(ran).Format(time.TimeOnly))
	}
	if args[0] == "--details" {
		out += fmt.Sprintf(" Nodes=n1 CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:%d)\n", index)
	}
	return out, nil
}

// pass lets time pass, and returns the ids of the running jobs.
func (c *cluster) pass(d time.Duration, seen ...string) (ids []string) {
	var state State
	for end := c.now.Add(d); c.now.Before(end); c.now = c.now.Add(min(d, 10*time.Second)) {
		state = c.Update(c.t.Context(), c.now, seen)
	}
	for _, job := range state.Running {
		ids = append(ids, job.Holder.Job)
	}
	return ids
}

const jobCgroup = "sys/fs/cgroup/system.slice/slurmstepd.scope/job_1"

func TestTheQueueIsListedOnlyForWhatIsUnaccountedFor(t *testing.T) {
	c := newCluster(t, map[string]string{jobCgroup + "/cgroup.procs": ""})
	c.gpus["1"] = 0
	assert.Equal(t, []string{"1"}, c.pass(time.Hour))
	assert.Zero(t, c.calls["squeue"])
	assert.InDelta(t, 30, c.calls["sinfo"], 11)

	c.gpus["2"] = 1
	assert.Equal(t, []string{"1", "2"}, c.pass(time.Hour), "a job without a step here")
	assert.Equal(t, 1, c.calls["squeue"])

	delete(c.gpus, "2")
	c.gpus["3"] = 1
	assert.Equal(t, []string{"1", "3"}, c.pass(3*time.Minute), "another job on the same GPU")

	delete(c.gpus, "1")
	assert.Equal(t, []string{"3"}, c.pass(3*time.Minute), "a cgroup that outlives its job")
	assert.Empty(t, c.logs.FilterLevelExact(zap.WarnLevel).All())
}

func TestAJobsGPUsAreAskedForOncePerRun(t *testing.T) {
	c := newCluster(t, nil)
	for i := range 30 {
		c.gpus[fmt.Sprint(i+1)] = i
	}
	c.pass(time.Second)
	clear(c.calls)
	assert.Len(t, c.pass(time.Hour), 30)
	assert.Equal(t, 30, c.detailed)
	assert.Equal(t, map[string]int{"sinfo": c.calls["sinfo"], "scontrol": rechecksPerPoll * c.calls["sinfo"]}, c.calls)

	c.gpus, c.restarts = map[string]int{"1": 7}, 1
	assert.Equal(t, []string{"1"}, c.pass(3*time.Minute))
	assert.Equal(t, map[int]float64{7: 1}, c.running()[0].Shares)
}

func TestNothingIsPolledWhereEveryJobGetsACgroup(t *testing.T) {
	c := newCluster(t, map[string]string{
		"etc/slurm/slurm.conf": "ClusterName=Big\nInclude %c.conf", "etc/slurm/big.conf": "PrologFlags=Alloc,Contain",
		jobCgroup + "/cgroup.procs": "",
	})
	c.gpus["1"] = 0
	assert.Equal(t, []string{"1"}, c.pass(20*time.Minute))
	assert.Equal(t, map[string]int{"scontrol": 1}, c.calls)

	require.NoError(t, os.RemoveAll(filepath.Join(c.options.Root, jobCgroup)))
	delete(c.gpus, "1")
	assert.Empty(t, c.pass(time.Second))
}

func TestALongQueueIsListedLessOften(t *testing.T) {
	listings := func(jobs int) int {
		c := newCluster(t, nil)
		c.hidesNode, c.elsewhere, c.gpus["1"] = true, jobs, 0
		assert.Equal(t, []string{"1"}, c.pass(2*time.Hour))
		return c.calls["squeue"]
	}
	assert.InDelta(t, 60, listings(100), 21)
	assert.InDelta(t, 6, listings(2500), 2)
}

func TestPollsAreSpreadOut(t *testing.T) {
	gaps := map[time.Duration]bool{}
	for range 20 {
		c := newCluster(t, nil)
		start := c.now
		c.pass(time.Second)
		assert.InDelta(t, 120, c.nextPoll.Sub(start).Seconds(), 30)
		gaps[c.nextPoll.Sub(start)] = true
	}
	assert.Greater(t, len(gaps), 10)
}

func TestANewJobOnAGPUEndsTheOneBefore(t *testing.T) {
	c := newCluster(t, nil)
	c.gpus["1"] = 0
	assert.Equal(t, []string{"1"}, c.pass(time.Second))
	c.gpus = map[string]int{"2": 0}
	assert.Equal(t, []string{"2"}, c.pass(time.Second, "2"))
}

func TestAControllerThatIsDownIsLeftAlone(t *testing.T) {
	c := newCluster(t, nil)
	c.down, c.gpus["1"] = true, 0
	state := c.Update(t.Context(), c.now, []string{"1", "2", "--help"})
	assert.False(t, state.Awaits("1") || state.Awaits("2") || state.Awaits("--help"))
	c.pass(29*time.Second, "1", "2")
	assert.Equal(t, map[string]int{"scontrol": 1}, c.calls)
	assert.Equal(t, 1, c.logs.Len())
	c.down = false
	assert.Equal(t, []string{"1"}, c.pass(time.Minute, "1"))
}

func TestARecordThatNamesAnotherNodeIsLogged(t *testing.T) {
	c := newCluster(t, nil)
	c.options.Node, c.gpus["1"] = "misspelt", 0
	c.pass(time.Second, "1")
	assert.Equal(t, 1, c.logs.FilterMessageSnippet("does not say which GPUs it holds here").Len())
}

func TestTheStateSaysWhileItMayLackAJob(t *testing.T) {
	c := newCluster(t, nil)
	incomplete := func(d time.Duration, seen ...string) bool {
		c.pass(d, seen...)
		return c.state().Incomplete
	}
	c.gpus["1"] = 0
	assert.False(t, incomplete(5*time.Minute))
	c.down = true
	assert.True(t, incomplete(5*time.Minute), "the controller is down")
	c.down = false
	assert.False(t, incomplete(5*time.Minute), "it is back")
	assert.True(t, incomplete(time.Minute, "2"), "a job runs here that the controller does not show")
	assert.False(t, incomplete(15*time.Minute), "that job has ended")

	c.elsewhere, c.gpus["3"] = 10000, 1
	assert.False(t, incomplete(3*time.Minute))
	c.gpus["4"] = 2
	assert.True(t, incomplete(3*time.Minute), "more GPUs are in use than are known, and a long queue is seldom listed")
	assert.False(t, incomplete(45*time.Minute))
}
