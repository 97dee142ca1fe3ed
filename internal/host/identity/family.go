package identity

import (
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpuproc/gpuproc/internal/host/proc"
)

const (
	// maxAncestors bounds the walk up the process tree.
	maxAncestors = 32
	// ancestorsLast is how long what was read of an ancestor serves its other
	// descendants. A job's ranks and data loaders are described together.
	ancestorsLast = time.Second
)

// relative is the process or one of its ancestors.
type relative struct {
	pid        int
	executable string
	argv       []string
	command    Command
	// jobVariables reads the environment when it is first asked.
	jobVariables func() (map[string]string, error)
}

// program is one PID between two execs.
type program struct {
	pid          int
	start, stack uint64
	comm         string
}

// ancestors holds those that were read within ancestorsLast.
type ancestors struct {
	mu    sync.Mutex
	since time.Time
	known map[program]func() relative
}

func (a *ancestors) get(p program, read func() relative) relative {
	a.mu.Lock()
	if time.Since(a.since) > ancestorsLast {
		a.since, a.known = time.Now(), map[program]func() relative{}
	}
	if a.known[p] == nil {
		a.known[p] = sync.OnceValue(read)
	}
	once := a.known[p]
	a.mu.Unlock()
	return once()
}

// family returns the process and then its ancestors, as far as they can be read.
func (d *Describer) family(pid int) ([]relative, error) {
	stat, err := d.FS.StatOf(pid)
	if err != nil {
		return nil, err
	}
	family := []relative{readRelative(d.FS, pid, stat.Comm)}
	if len(family[0].argv) == 0 {
		again, err := d.FS.StatOf(pid)
		if err != nil || again.Exited() {
			return nil, fs.ErrNotExist // it has exited meanwhile
		}
	}
	for pid = stat.Parent; pid > 0 && len(family) <= maxAncestors; pid = stat.Parent {
		stat, err = d.FS.StatOf(pid)
		if err != nil {
			break
		}
		p := program{pid: pid, start: stat.Start, stack: stat.Stack, comm: stat.Comm}
		family = append(family, d.ancestors.get(p, func() relative { return readRelative(d.FS, p.pid, p.comm) }))
	}
	return family, nil //nolint:nilerr // an ancestor that cannot be read ends the family
}

func readRelative(f *proc.FS, pid int, comm string) relative {
	r := relative{pid: pid, executable: Name(comm)}
	r.jobVariables = sync.OnceValues(func() (map[string]string, error) { return jobVariables(f, pid) })
	p, err := f.Proc(pid)
	if err == nil {
		if exe, _ := p.Executable(); exe != "" {
			r.executable = path.Base(strings.TrimSuffix(exe, " (deleted)"))
		}
		r.argv, _ = p.CmdLine()
		// Title writers pad with NULs.
		for len(r.argv) > 0 && r.argv[len(r.argv)-1] == "" {
			r.argv = r.argv[:len(r.argv)-1]
		}
	}
	r.command = ParseCommand(r.argv, r.executable)
	return r
}

var schedulerVariables = []string{"SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID", "LSB_JOBID"}

func jobVariables(f *proc.FS, pid int) (map[string]string, error) {
	p, err := f.Proc(pid)
	if err != nil {
		return nil, err
	}
	variables, err := p.Environ()
	env := map[string]string{}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if slices.Contains(schedulerVariables, name) || isRankVariable(name) {
			env[strings.Clone(name)] = strings.Clone(value) // or it would keep the whole environment
		}
	}
	return env, err
}
