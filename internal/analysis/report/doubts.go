package report

import "strings"

// Doubts are what a file's values rest on, where that leaves no gap in its series.
type Doubts struct {
	// Step says that the time between its readings is assumed.
	Step bool
	// Power says that many of its power readings were impossible, and are left out.
	Power bool
}

// markDoubts marks the values that rest on them.
func (r *Report) markDoubts(d Doubts) {
	mark := func(m *Marks, values Values) {
		for _, v := range values {
			isEnergy := strings.Contains(v.Key, "joules")
			if d.Step && (isEnergy || strings.Contains(v.Key, "second") || strings.Contains(v.Key, "cost")) {
				m.markEstimated(values, v.Key)
			}
			if d.Power && (isEnergy || strings.Contains(v.Key, "watts")) {
				m.markPartial(values, v.Key)
			}
		}
	}
	mark(&r.Marks, r.Cost)
	if d.Step && len(r.Budget) > 0 {
		r.Estimated = append(r.Estimated, BudgetKey)
	}
	for i := range r.Stages {
		mark(&r.Stages[i].Marks, r.Stages[i].Cost)
	}
	for i := range r.GPUs {
		mark(&r.GPUs[i].Marks, r.GPUs[i].Figures)
	}
}
