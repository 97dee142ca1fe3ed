package live

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Filter chooses the GPUs and processes of some people's work. All its parts must fit, and the zero value chooses everything.
type Filter struct {
	// Job is a job, an array, an array's task as 12_3, or a pod's name or UID. Job and User must fit exactly.
	Job, User string
	// Words may be anywhere in what describes a process, a holder or their host, in any case.
	Words []string
}

// ParseFilter reads words, of which user:NAME and job:ID are special.
func ParseFilter(query string) (f Filter) {
	for word := range strings.FieldsSeq(query) {
		switch key, value, _ := strings.Cut(word, ":"); {
		case word == "user:" || word == "job:":
		case key == "user" && value != "":
			f.User = value
		case key == "job" && value != "":
			f.Job = value
		default:
			f.Words = append(f.Words, strings.ToLower(word))
		}
	}
	return f
}

// IsZero reports whether the filter chooses everything.
func (f Filter) IsZero() bool { return f.Job == "" && f.User == "" && len(f.Words) == 0 }

func (f Filter) fits(h gpu.Holder, texts ...string) bool {
	jobs := []string{h.Job, h.PodUID}
	if h.ArrayJob != "" {
		jobs = append(jobs, h.ArrayJob, h.ArrayJob+"_"+h.ArrayTask)
	}
	if h.PodName != "" {
		jobs = append(jobs, h.PodName, h.Namespace+"/"+h.PodName)
	}
	if (f.User != "" && f.User != h.User) || (f.Job != "" && !slices.Contains(jobs, f.Job)) {
		return false
	}
	all := strings.ToLower(strings.Join(slices.Concat(jobs, texts, []string{h.User, h.JobName, h.Account}), "\n"))
	return !slices.ContainsFunc(f.Words, func(word string) bool { return !strings.Contains(all, word) })
}

// Where returns the snapshot with the processes that fit, and the GPUs that they use or that a fitting holder has.
// describe gives further text of a process.
func (s *Snapshot) Where(f Filter, describe func(*Process) string) *Snapshot {
	if f.IsZero() {
		return s
	}
	only := *s
	only.Processes = slices.DeleteFunc(slices.Clone(s.Processes), func(p Process) bool {
		holder, texts := s.holderOf(&p), []string{s.Host, p.Title, p.Model, p.Engine}
		if len(f.Words) > 0 {
			texts = append(texts, describe(&p))
		}
		owner := holder // a job's process may run as another user, and a pod has none
		owner.User = p.User
		return !f.fits(holder, texts...) && !f.fits(owner, texts...)
	})
	only.GPUs = slices.DeleteFunc(slices.Clone(s.GPUs), func(g GPU) bool {
		return !f.fits(gpu.Holder{}, s.Host) &&
			!slices.ContainsFunc(g.Holders, func(h gpu.Holder) bool { return f.fits(h, s.Host) }) &&
			!slices.ContainsFunc(only.Processes, func(p Process) bool { return p.On(g.ID) != nil })
	})
	only.Findings = slices.DeleteFunc(slices.Clone(s.Findings), func(f Finding) bool { return only.Process(f.PID) == nil })
	only.Jobs = only.jobsOnItsGPUs()
	return &only
}

// JobID returns the id by which the scheduler's commands mean the process's job alone.
func (p *Process) JobID() string { return cmp.Or(p.task, p.Job) }

// nameTasks gives the processes of arrays their tasks, which only an allocation knows.
func (s *Snapshot) nameTasks() {
	for i := range s.Processes {
		if p := &s.Processes[i]; p.Job != "" {
			p.task = s.holderOf(p).JobID()
		}
	}
}

// holderOf returns a process's job or pod, with what only the scheduler knows of it.
func (s *Snapshot) holderOf(p *Process) gpu.Holder {
	for i := range s.GPUs {
		for _, h := range s.GPUs[i].Holders {
			if (p.Job != "" && h.Job == p.Job) || (p.PodUID != "" && h.PodUID == p.PodUID) {
				return h
			}
		}
	}
	return gpu.Holder{Job: p.Job, User: p.User, PodUID: p.PodUID}
}
