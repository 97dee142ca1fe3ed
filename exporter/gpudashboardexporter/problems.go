package gpudashboardexporter

import "github.com/gpuproc/gpuproc/internal/analysis/live"

// sentences returns what is wrong with a host, and with the jobs on it.
func sentences(s *live.Snapshot) (all []string) {
	for _, p := range s.Problems() {
		all = append(all, p.String())
	}
	for _, job := range s.Jobs {
		for _, f := range job.Findings {
			all = append(all, job.Name+", "+f.Brief()+". "+f.Advice)
		}
	}
	return all
}
