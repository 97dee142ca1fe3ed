package top

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/format/unit"
)

// jobFindings returns the stragglers and hangs of a host's jobs: each once for every GPU here that is a culprit, or else once.
func (h *hostView) jobFindings() (all []finding) {
	for _, job := range h.now.Jobs {
		for _, f := range job.Findings {
			described, before := h.describe(job, &f), len(all)
			for _, id := range job.GPUs[h.now.Host] {
				g := h.now.GPU(id)
				isCulprit := func(c judge.Culprit) bool { return c.Host == h.now.Host && c.GPU != nil && *c.GPU == g.Index }
				if g != nil && slices.ContainsFunc(f.Culprits, isCulprit) {
					culprit := described
					culprit.gpu, culprit.label = id, map[judge.Kind]string{judge.Straggler: "straggles", judge.Hang: "stops its job"}[f.Kind]
					all = append(all, culprit)
				}
			}
			if len(all) == before {
				all = append(all, described)
			}
		}
	}
	return all
}

func (h *hostView) describe(job *live.Job, f *judge.Finding) finding {
	described := finding{
		kind: string(f.Kind), advice: f.Advice, since: f.Since, ofJob: true, host: h.now.Host,
		brief: job.Name + ", " + f.Brief() + ". " + f.Evidence, text: job.Name + ", " + string(f.Kind) + ": " + f.Explanation(),
	}
	if f.Kind == judge.Hang {
		described.label = "job hangs"
	}
	if !h.wholeJobs {
		described.brief = fmt.Sprintf("Among %d GPUs of %s", job.Size(), described.brief)
		described.text += fmt.Sprintf(" Only these %d GPUs were compared; if the job has more, the cause may be there.", job.Size())
	}
	return described
}

// shownJobs returns the jobs of what is on the screen, those that have lost the most first.
func (m *model) shownJobs() (jobs []*live.Job) {
	switch m.screen {
	case hostsScreen:
		for _, h := range m.shownHosts() {
			jobs = append(jobs, h.jobsNow()...)
		}
	case focusScreen:
		jobs = slices.DeleteFunc(m.jobsNow(), func(j *live.Job) bool { return !slices.Contains(j.GPUs[m.now.Host], m.chosen) })
	default:
		jobs = m.jobsNow()
	}
	slices.SortStableFunc(jobs, func(a, b *live.Job) int {
		return cmp.Or(cmp.Compare(b.Budget.Lost(), a.Budget.Lost()), strings.Compare(a.Name, b.Name))
	})
	return slices.Compact(jobs)
}

// jobsNow has none for a silent host, whose verdicts are not the present.
func (h *hostView) jobsNow() []*live.Job {
	if h.silence > 0 {
		return nil
	}
	return slices.Clone(h.now.Jobs)
}

// partStyles are those of the page's bar.
var partStyles = [judge.NumParts]style{
	judge.Compute: green, judge.Communication: blue, judge.Transfer: blue, judge.DataLoading: yellow, judge.Host: yellow,
	judge.Checkpoint: magenta, judge.Startup: faint, judge.Idle: faint, judge.Failed: red, judge.NotMeasured: faint,
}

const budgetWidth = 10

// budgetBar draws the time that was computed, then that which was lost, by part, then that which was not measured.
func (c canvas) budgetBar(b *judge.Budget) {
	x, sum := 0, 0.0
	for part := range judge.NumParts {
		mark := cmp.Or(map[judge.Part]rune{judge.Compute: '█', judge.NotMeasured: '·'}[part], '░')
		for sum += b[part]; float64(x) < math.Round(budgetWidth*sum/b.Held()); x++ {
			c.set(x, 0, partStyles[part], mark)
		}
	}
}

func verdictText(j *live.Job) string {
	return fmt.Sprintf("%s, last %s: %s", j.Name, unit.Span(j.To.Sub(j.From)), j.Verdict.Brief)
}

// drawVerdicts draws the first few at the bottom, and returns the rest of the canvas.
func (m *model) drawVerdicts(c canvas) canvas {
	jobs := m.shownJobs()
	n := min(len(jobs), c.h/8)
	for i, j := range jobs[:n] {
		line := c.part(0, c.h-n+i, c.w, 1)
		if i == n-1 && len(jobs) > n {
			line.w = line.right(0, faint, fmt.Sprintf(" ! for all %d jobs", len(jobs)))
		}
		line.budgetBar(&j.Budget)
		line.text(budgetWidth+1, 0, plain, verdictText(j))
	}
	c.h -= n
	return c
}

// sharesOf says in words what the bar shows.
func sharesOf(b *judge.Budget) string {
	var shares []string
	for part := range judge.NumParts {
		if share := math.Round(100 * b[part] / b.Held()); share > 0 {
			shares = append(shares, fmt.Sprintf("%s %.0f%%", strings.ReplaceAll(part.String(), "_", " "), share))
		}
	}
	return strings.Join(shares, ", ")
}

// verdictLines returns each job's verdict in full.
func (m *model) verdictLines(room int) (lines []string) {
	for _, j := range m.shownJobs() {
		bar := newCanvas(budgetWidth, 1)
		bar.budgetBar(&j.Budget)
		lines = append(lines, wrap(bar.render(false)+" "+verdictText(j), room)...)
		if !m.options.still {
			lines = append(lines, wrap("  "+sharesOf(&j.Budget), room)...)
		}
		if len(j.Findings) == 0 && j.Verdict.Cause != judge.CauseGPU {
			for _, line := range wrap(j.Verdict.Explanation+" → "+j.Verdict.Advice, room-2) {
				lines = append(lines, "  "+line)
			}
		}
	}
	return lines
}

// jobJSON is a job on one of its hosts.
type jobJSON struct {
	Name   string     `json:"name"`
	Holder holderJSON `json:"holder"`
	// GPUs are the IDs of those on this host.
	GPUs   []string           `json:"gpus"`
	From   time.Time          `json:"from"`
	To     time.Time          `json:"to"`
	Limit  judge.Verdict      `json:"limit"`
	Budget map[string]float64 `json:"budget"`
}

func encodeJob(j *live.Job, host string) jobJSON {
	encoded := jobJSON{
		Name: j.Name, Holder: encodeHolder(&j.Holder), GPUs: j.GPUs[host], From: j.From, To: j.To, Limit: j.Verdict,
		Budget: map[string]float64{},
	}
	encoded.Limit.Checks = nil
	for part, seconds := range j.Budget {
		encoded.Budget[judge.Part(part).String()] = math.Round(seconds*1e3) / 1e3
	}
	return encoded
}
