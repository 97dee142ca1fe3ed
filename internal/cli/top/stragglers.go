package top

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/diagnosis"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/analysis/straggler"
)

// jobFinding is a job's finding on one of its hosts, where it has some GPUs.
type jobFinding struct {
	finding
	gpus []string
}

func (m *model) backfill(past []live.Past) {
	m.recent.Backfill(past)
	m.judged = time.Time{}
}

// judgeJobs hands each straggler and hang to the hosts of its job. A job of which nothing is heard any more has none.
func (m *model) judgeJobs() {
	for _, h := range m.hosts {
		h.ofJobs = nil
	}
	for _, f := range m.recent.Findings() {
		heard := false
		for name := range f.GPUs {
			heard = heard || (m.hosts[name] != nil && m.hosts[name].silence == 0)
		}
		shared := m.describeJob(&f)
		for name, gpus := range f.GPUs {
			if h := m.hosts[name]; h != nil && heard {
				h.addJobFinding(&f, jobFinding{shared, gpus})
			}
		}
	}
}

func (m *model) describeJob(f *live.JobFinding) finding {
	described := finding{
		kind: string(f.Kind), advice: f.Advice, since: f.Since, ofJob: true,
		brief: f.Holder + ", " + f.Brief() + ". " + f.Evidence, text: f.Holder + ", " + string(f.Kind) + ": " + f.Explanation(),
	}
	if f.Kind == straggler.Hang {
		described.label = "job hangs"
	}
	if !m.options.wholeJobs || f.IsPod {
		n := 0
		for _, gpus := range f.GPUs {
			n += len(gpus)
		}
		described.brief = fmt.Sprintf("Among %d GPUs of %s", n, described.brief)
		described.text += fmt.Sprintf(" Only these %d GPUs were compared; if the job has more, the cause may be there.", n)
	}
	return described
}

// addJobFinding adds it once for each of the host's GPUs that is a culprit, or else once.
func (h *hostView) addJobFinding(f *live.JobFinding, here jobFinding) {
	here.host = h.all.Host
	before := len(h.ofJobs)
	for _, id := range here.gpus {
		g := h.all.GPU(id)
		isCulprit := func(c diagnosis.Culprit) bool { return c.Host == here.host && c.GPU != nil && *c.GPU == g.Index }
		if g != nil && slices.ContainsFunc(f.Culprits, isCulprit) {
			culprit := here
			culprit.gpu, culprit.label = id, map[straggler.Kind]string{straggler.Straggler: "straggles", straggler.Hang: "stops its job"}[f.Kind]
			h.ofJobs = append(h.ofJobs, culprit)
		}
	}
	if len(h.ofJobs) == before {
		h.ofJobs = append(h.ofJobs, here)
	}
}
