package track

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// recheckLatest is the longest that an old process can run a matching program unnoticed.
const recheckLatest = 30 * time.Second

// Matcher finds the processes whose command line matches a pattern. It lists
// /proc once a second, and reads a command line less often the longer it has
// known the process.
type Matcher struct {
	fs       *proc.FS
	patterns []*regexp.Regexp
	seen     map[int]sighting

	mu    sync.Mutex
	found []int
}

type sighting struct{ first, next time.Time }

// NewMatcher returns a matcher that finds nothing until it runs.
func NewMatcher(fs *proc.FS, patterns []*regexp.Regexp) *Matcher {
	return &Matcher{fs: fs, patterns: patterns}
}

// Run searches until ctx ends.
func (m *Matcher) Run(ctx context.Context) {
	if len(m.patterns) > 0 {
		pace.Every(ctx, searchEvery, m.Search)
	}
}

// Found returns the PIDs found since the last call.
func (m *Matcher) Found() []int {
	m.mu.Lock()
	defer m.mu.Unlock()
	found := m.found
	m.found = nil
	return found
}

// Search looks once, for callers that keep their own clock.
func (m *Matcher) Search(now time.Time) {
	pids, _ := m.fs.PIDs()
	seen := make(map[int]sighting, len(pids))
	var found []int
	for _, pid := range pids {
		s, known := m.seen[pid]
		if !known {
			s.first = now
		}
		if !now.Before(s.next) {
			s.next = now.Add(min(now.Sub(s.first), recheckLatest))
			if m.matches(pid) {
				found = append(found, pid)
			}
		}
		seen[pid] = s
	}
	m.seen = seen
	m.Add(found...)
}

// Add adds PIDs to those found.
func (m *Matcher) Add(found ...int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.found = slices.Compact(slices.Sorted(slices.Values(append(m.found, found...))))
}

func (m *Matcher) matches(pid int) bool {
	p, err := m.fs.Proc(pid)
	if err != nil {
		return false
	}
	argv, _ := p.CmdLine()
	line := strings.TrimSpace(strings.Join(argv, " "))
	return line != "" && slices.ContainsFunc(m.patterns, func(pattern *regexp.Regexp) bool { return pattern.MatchString(line) })
}
