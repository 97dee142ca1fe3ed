package slurm

import (
	"path/filepath"

	"github.com/gpuproc/gpuproc/internal/host/identity"
)

// LocalJobs returns the ids or SLUIDs of the jobs that have a cgroup on this host.
func LocalJobs(root string) (jobs []string) {
	for _, pattern := range []string{"*.slice/*slurmstepd.scope/*", "freezer/slurm*/uid_*/job_*"} {
		dirs, _ := filepath.Glob(filepath.Join(root, "sys/fs/cgroup", pattern))
		for _, dir := range dirs {
			if job := identity.ParseCgroup(dir).Job; job != "" {
				jobs = append(jobs, job)
			}
		}
	}
	return jobs
}

// isJobName reports whether a name is a job's id or SLUID. One from a process's environment could be anything, such as an option.
func isJobName(name string) bool {
	return name != "" && (identity.ParseCgroup("/slurm/job_"+name).Job == name || identity.ParseCgroup("/slurm/"+name).Job == name)
}
