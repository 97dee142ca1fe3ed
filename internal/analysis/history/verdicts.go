package history

import (
	"encoding/json"
	"math"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
)

// Verdict is what the page shows of a job.
type Verdict struct {
	Name    string         `json:"name"`
	Cause   string         `json:"cause"`
	Brief   string         `json:"brief"`
	Advice  string         `json:"advice,omitempty"`
	Culprit *judge.Culprit `json:"culprit,omitempty"`
	// Budget has whole percentages by part, so that the text changes seldom.
	Budget map[string]float64 `json:"budget"`
}

// verdicts holds the JSON of the present jobs, which is written once for each verdict.
type verdicts map[*live.Job]string

func (old verdicts) update(s *live.Snapshot) verdicts {
	all := make(verdicts, len(s.Jobs))
	for _, j := range s.Jobs {
		if all[j] = old[j]; all[j] != "" {
			continue
		}
		v := Verdict{
			Name: j.Name, Cause: j.Verdict.Cause, Brief: j.Verdict.Brief, Advice: j.Verdict.Advice, Culprit: j.Verdict.Culprit,
			Budget: map[string]float64{},
		}
		for part, seconds := range j.Budget {
			if share := math.Round(100 * seconds / max(j.Budget.Held(), 1e-9)); share > 0 {
				v.Budget[judge.Part(part).String()] = share
			}
		}
		line, _ := json.Marshal(v) // It has only texts and finite numbers.
		all[j] = string(line)
	}
	return all
}

func (all verdicts) of(jobs []*live.Job) string {
	lines := make([]string, len(jobs))
	for i, j := range jobs {
		lines[i] = all[j]
	}
	return strings.Join(lines, "\n")
}
