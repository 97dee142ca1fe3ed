package top

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/host/inspect"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// job is a row: a process on one GPU, or one that is on none.
type job struct {
	*live.Process
	inspect.Details
	use live.Use
	// gpu is the GPU's position in the snapshot, and name its name.
	gpu  int
	name string
	// workers are the processes that fold under this row, and owner the row that this one folds under.
	workers []*job
	owner   *job
	// pod is the name of its pod, or else the UID.
	pod string
	// shared is how many of its first arguments the other processes of that name have too.
	shared int
	// cpu, disk and io include those of the workers while they are folded.
	cpu, disk, io opt.Float
}

// rowKey finds a row again in a later snapshot.
type rowKey struct {
	pid int
	gpu string
}

func (j *job) key() rowKey { return rowKey{j.PID, j.use.GPU} }

func (j *job) pcie() opt.Float { return j.use.PCIe[0].Plus(j.use.PCIe[1]) }

func (j *job) holder() string {
	if j.Job == "" && j.pod != "" {
		return "pod " + j.pod
	}
	return cmp.Or(j.JobID(), j.ContainerName)
}

// nameOf returns what a process's owner would call it.
func nameOf(p *live.Process, d inspect.Details) string {
	if d.Notebook != "" && strings.HasPrefix(p.Title, "ipykernel") {
		return path.Base(d.Notebook)
	}
	return p.Title
}

func rankOf(p *live.Process) string {
	if p.Rank == "" {
		return ""
	}
	return "rank " + p.Rank
}

func podOf(p *live.Process, s *live.Snapshot) string {
	for i := 0; p.PodUID != "" && i < len(s.GPUs); i++ {
		for _, h := range s.GPUs[i].Holders {
			if h.PodUID == p.PodUID && h.PodName != "" {
				return h.PodName
			}
		}
	}
	return p.PodUID
}

func (m *model) newRow(p *live.Process) *job {
	return &job{
		Process: p, Details: m.options.details(p), gpu: len(m.now.GPUs), name: unit.Dash, pod: podOf(p, m.now),
		cpu: p.CPU, disk: p.Disk[0].Plus(p.Disk[1]), io: p.IO[0].Plus(p.IO[1]),
	}
}

// jobs returns the rows of one GPU, or of all if id is empty, in the chosen order. Unfolded workers follow their owner.
func (m *model) jobs(id string) (rows []*job) {
	roots := m.roots(id)
	findShared(roots)
	order := func(rows []*job) {
		slices.SortStableFunc(rows, jobColumns[m.order].compare)
		if m.reversed {
			slices.Reverse(rows)
		}
	}
	for _, root := range roots {
		if !m.isUnfolded(root) {
			root.addWorkers()
		}
	}
	order(roots)
	for _, root := range roots {
		rows = append(rows, root)
		if m.isUnfolded(root) {
			order(root.workers)
			rows = append(rows, root.workers...)
		}
	}
	return rows
}

func (m *model) isUnfolded(j *job) bool { return m.unfolded[j.PID] != m.unfoldAll }

// roots returns the rows that fold under no other. A process on several GPUs has its workers under its first row.
func (m *model) roots(id string) (roots []*job) {
	first := map[int]*job{}
	for at := range m.now.GPUs {
		g := &m.now.GPUs[at]
		for i := range m.now.Processes {
			if p := &m.now.Processes[i]; p.On(g.ID) != nil && (id == "" || id == g.ID) {
				row := m.newRow(p)
				row.use, row.gpu, row.name = *p.On(g.ID), at, g.Name()
				roots, first[p.PID] = append(roots, row), cmp.Or(first[p.PID], row)
			}
		}
	}
	for i := range m.now.Processes {
		p := &m.now.Processes[i]
		if len(p.Uses) > 0 {
			continue
		}
		row := m.newRow(p)
		row.owner = first[m.options.ownerOf(p, m.now)]
		if row.owner != nil {
			row.owner.workers = append(row.owner.workers, row)
		} else if id == "" {
			roots = append(roots, row)
		}
	}
	return roots
}

// ownerOf returns the PID of the process on a GPU that a process on none works for, or 0.
// It is the nearest ancestor on a GPU. Where parents are not known, it is the only process that the attributes allow.
func (o *Options) ownerOf(p *live.Process, s *live.Snapshot) (pid int) {
	if parent := o.details(p).Parent; parent != 0 {
		const deepest = 32
		for range deepest {
			ancestor := s.Process(parent)
			if ancestor == nil {
				break
			}
			if len(ancestor.Uses) > 0 {
				return ancestor.PID
			}
			parent = o.details(ancestor).Parent
		}
		return 0
	}
	for i := range s.Processes {
		other := &s.Processes[i]
		together := other.User == p.User && other.Job == p.Job && other.Step == p.Step && other.PodUID == p.PodUID && other.Rank == p.Rank
		if len(other.Uses) == 0 || !together || other.Title != strings.TrimSuffix(p.Title, " worker") || p.ServerPID == p.PID {
			continue
		}
		if pid != 0 {
			return 0
		}
		pid = other.PID
	}
	return pid
}

// addWorkers passes over a worker that is too new to have a rate.
func (j *job) addWorkers() {
	for _, w := range j.workers {
		j.cpu.Value, j.disk.Value, j.io.Value = j.cpu.Value+w.cpu.Value, j.disk.Value+w.disk.Value, j.io.Value+w.io.Value
	}
}

func findShared(rows []*job) {
	for _, row := range rows {
		shared := -1
		for _, other := range rows {
			if other.PID == row.PID || other.Title != row.Title || slices.Equal(other.Args, row.Args) {
				continue
			}
			n := 0
			for n < min(len(row.Args), len(other.Args)) && row.Args[n] == other.Args[n] {
				n++
			}
			if shared < 0 || n < shared {
				shared = n
			}
		}
		// An option stays with its value.
		if shared > 0 && strings.HasPrefix(row.Args[shared-1], "-") && !strings.Contains(row.Args[shared-1], "=") {
			shared--
		}
		row.shared = max(shared, 0)
	}
}
