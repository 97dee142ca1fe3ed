package watch

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/stacks"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/python"
	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// member is a process of the job.
type member struct {
	pid, parent int
	// image changes when the PID or the program does.
	image [2]uint64
	// python is nil if the process cannot be read, for the reason in err. It is tried again from retry on.
	python        *python.Process
	err           error
	retry         time.Time
	onGPU, isRank bool
	// trains says that it was seen to run a model. Once settled, thread is the one that does, or 0 for the main one.
	trains, settled bool
	thread          uint64
	// backlog has its samples for as long as it is no rank.
	backlog stacks.Backlog
	// helpers are a rank's descendants, and facts what was last said of it.
	helpers              []*member
	facts                stacks.Rank
	allowance            proc.Allowance
	started              int
	turn, looks, samples int
	// served counts, for each stack at which the rank waits, how much more often this helper was at work than not.
	served map[int32]int
	// named says that the kernel has it as a loader's worker, and isWorker that it has been counted as one.
	named, isWorker bool
}

func (m *member) close() {
	if m.python != nil {
		m.python.Close()
		m.python = nil
	}
}

// look finds the job's processes and their roles.
func (s *sampler) look() {
	s.mu.Lock()
	roots := maps.Clone(s.roots)
	s.mu.Unlock()
	found := map[int]*member{}
	for queue := slices.Sorted(maps.Keys(roots)); len(queue) > 0 && len(found) < maxMembers; queue = queue[1:] {
		pid := queue[0]
		if found[pid] != nil {
			continue
		}
		m := s.memberOf(pid)
		if m == nil {
			s.mu.Lock()
			delete(s.roots, pid)
			s.mu.Unlock()
			continue
		}
		found[pid], m.onGPU, m.helpers = m, roots[pid], nil
		if !m.isWorker {
			queue = append(queue, s.childrenOf(m)...)
		}
	}
	for pid, m := range s.members {
		if found[pid] != m {
			m.close()
		}
	}
	s.members, s.ranks, s.others = found, nil, nil
	// The driver names no process to a container, so there the stacks say which are ranks. A worker that decodes on the GPU is none.
	namesAny := slices.Contains(slices.Collect(maps.Values(roots)), true)
	for _, m := range found {
		m.isRank = (m.onGPU || (m.trains && !namesAny)) && !m.isWorker && !m.named
	}
	for _, pid := range slices.Sorted(maps.Keys(found)) {
		s.assign(found[pid])
	}
	s.describeRanks()
}

func (s *sampler) describeRanks() {
	sharing := map[string]int{}
	for _, m := range s.ranks {
		if m.allowance.CPUs == 0 {
			m.allowance = s.procs.AllowanceOf(m.pid)
		}
		sharing[m.allowance.Pool]++
	}
	for _, m := range s.ranks {
		facts := stacks.Rank{CPUs: m.allowance.CPUs, Sharing: max(m.facts.Sharing, sharing[m.allowance.Pool]), WorkersStarted: m.started}
		if facts != m.facts {
			m.facts, s.writer.Ranks[int32(m.pid)] = facts, facts
		}
	}
}

// childrenOf asks the main thread each time, and all threads now and then: there may be hundreds, and few ever start a process.
func (s *sampler) childrenOf(m *member) []int {
	handle := s.procs.Keep(m.pid)
	defer handle.Close()
	m.looks++
	children := handle.Children(m.looks%8 == 1)
	for pid, known := range s.members {
		if known.parent == m.pid {
			children = append(children, pid)
		}
	}
	return children
}

// memberOf returns a process, opened if it runs Python, or nil if it has ended.
func (s *sampler) memberOf(pid int) *member {
	stat, err := s.procs.StatOf(pid)
	if err != nil || stat.Exited() || stat.Resident == 0 { // One that is giving its GPU back has no memory left.
		return nil
	}
	m, image := s.members[pid], [2]uint64{stat.Start, stat.Stack}
	if m == nil || m.image != image {
		m = &member{pid: pid, image: image, served: map[int32]int{}}
	}
	m.parent, m.named = stat.Parent, stat.Comm == "pt_data_worker"
	if m.python == nil && time.Now().After(m.retry) {
		// A program may load Python later, but an old one that has not done so seldom will.
		m.python, m.err = s.reader.Open(pid)
		m.retry = time.Now().Add(min(stat.Age()/2, time.Minute))
	}
	return m
}

// assign makes a process a rank, a rank's helper, or one that may yet become either.
func (s *sampler) assign(m *member) {
	if m.python == nil {
		isGone := m.samples > 0 || errors.Is(m.err, python.ErrGone) || proc.Gone(m.err)
		if m.onGPU && !s.complained && !isGone && !errors.Is(m.err, python.ErrNotPython) {
			s.complained = true
			s.writer.Problem = fmt.Sprintf("PID %d: %s", m.pid, python.Explain(m.err))
		}
		return
	}
	if m.isRank {
		if len(s.ranks) < maxSampled {
			s.ranks = append(s.ranks, m)
		}
		return
	}
	const maxDepth = 4
	above := s.members[m.parent]
	for depth := 0; above != nil && !above.isRank && depth < maxDepth; depth++ {
		above = s.members[above.parent]
	}
	if above != nil && above.isRank {
		above.helpers = append(above.helpers, m)
		if m.named && !m.isWorker {
			m.isWorker = true
			above.started++
		}
	}
	if !m.isWorker {
		s.others = append(s.others, m)
	}
}

// threads reads some of a process's threads.
func (m *member) threads(wanted func(id uint64, main bool) bool) []stack.Thread {
	if m.python == nil {
		return nil
	}
	threads, err := m.python.Threads(wanted)
	if err != nil {
		m.close()
		m.err = err
	}
	return threads
}
