package watch

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// family is the watched processes: the command and those of --pid, with their descendants.
type family struct {
	procs   *proc.FS
	roots   []int
	members map[int]bool
	// command is the PID of the watched command, or 0. variable is in the environment of all that it starts.
	command  int
	variable string
}

func (f *family) runs(pid int) bool {
	stat, err := f.procs.StatOf(pid)
	return err == nil && !stat.Exited()
}

func (f *family) anyRootRuns() bool { return slices.ContainsFunc(f.roots, f.runs) }

// lineage returns a process and its ancestors up to a member, or nothing if it is none of ours.
func (f *family) lineage(pid int) []int {
	const maxDepth = 64
	var chain []int
	for ancestor := pid; ancestor > 0 && len(chain) < maxDepth; {
		chain = append(chain, ancestor)
		if f.members[ancestor] {
			return chain
		}
		stat, _ := f.procs.StatOf(ancestor) // A process that has gone has no parent.
		ancestor = stat.Parent
	}
	// A process whose parent has ended belongs to init, but still has the command's environment.
	if f.command != 0 && pid > 0 {
		environment, _ := os.ReadFile(f.procs.Path(pid, "environ"))
		if bytes.Contains(environment, []byte(f.variable+"\x00")) {
			return []int{pid, f.command}
		}
	}
	return nil
}

// checkPIDs refuses a process that does not run, before the watch begins.
func (w *Watch) checkPIDs() error {
	for _, name := range w.options.PIDs {
		if pid, _ := strconv.Atoi(name); w.isLocal() && !w.family.runs(pid) {
			return fmt.Errorf("--pid %s: no such process runs here; give a PID as `ps` shows it", name)
		}
	}
	return nil
}

// addRoot tracks a process and its descendants. The caller holds the lock.
func (w *Watch) addRoot(pid int) {
	if local, ok := w.source.(*feed.Local); ok {
		w.family.roots, w.family.members[pid] = append(w.family.roots, pid), true
		w.emit(report.EventProcess, strconv.Itoa(pid), 0)
		local.Track(pid)
		if w.sampler != nil {
			w.sampler.follow(pid, false)
		}
	}
}

// noteOwn walks up from the process of a new series while that still runs. The caller holds the lock.
func (w *Watch) noteOwn(s *timerange.Series) {
	defer w.noteRank(s)
	if len(w.family.roots) == 0 {
		return
	}
	for _, key := range []string{schema.AttrProcessPID, schema.AttrInferenceServerPID} {
		chain := w.family.lineage(s.Number(key))
		for i := range len(chain) - 1 {
			w.family.members[chain[i]] = true
			w.emit(report.EventProcess, strconv.Itoa(chain[i]), float64(chain[i+1]))
		}
	}
}

// noteRank has the stacks of a process sampled if it is the job's and uses a GPU. The caller holds the lock.
func (w *Watch) noteRank(s *timerange.Series) {
	pid, job := s.Number(schema.AttrProcessPID), w.options.Job
	isOurs := w.family.members[pid] || (job != "" && s.Get(schema.AttrHPCJobID) == job)
	if w.sampler != nil && isOurs && s.Metric == schema.ProcessGPUMemoryUsage {
		w.sampler.follow(pid, true)
	}
}

// noteSurvivors finds the command's processes that still hold VRAM in the last readings. The caller holds the lock.
func (w *Watch) noteSurvivors() {
	if w.family.command == 0 || len(w.options.PIDs) > 0 {
		return
	}
	last := timerange.Window{From: w.Data.Span.To - Interval.Seconds(), To: w.Data.Span.To}
	for _, process := range w.Data.Of(schema.ProcessGPUMemoryUsage).In(last).By(schema.AttrProcessPID) {
		pid := process[0].Number(schema.AttrProcessPID)
		held := process.Rate(process.Span().Within(last)).Float.Or(process[0].Last)
		if w.family.members[pid] && w.family.runs(pid) && held.Value > 0 {
			w.emit(report.EventSurvivor, strconv.Itoa(pid), held.Value)
		}
	}
}
