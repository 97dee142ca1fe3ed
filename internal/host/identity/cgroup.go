package identity

import (
	"regexp"
	"strings"
)

// Cgroup is what a cgroup path says about its processes.
type Cgroup struct {
	// Job is a SLURM job id, or a SLUID where SLURM names the job so.
	Job, Step string
	// JobUID is the submitter's user id, which only cgroup v1 paths hold.
	JobUID            string
	Container, PodUID string
}

var (
	slurmRoot    = regexp.MustCompile(`^(slurm(_.+)?|(.+_)?slurmstepd\.scope)$`)
	slurmUser    = regexp.MustCompile(`^uid_(\d{1,10})$`)
	slurmJob     = regexp.MustCompile(`^(?:job_(\d{1,10})|(s[0-9A-Z]{13}))$`)
	slurmStep    = regexp.MustCompile(`^step_(\w{1,20})$`)
	podDir       = regexp.MustCompile(`(?:^|-)pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?:\.slice|$)`)
	containerDir = regexp.MustCompile(`(?:^|^(?:docker|cri-containerd|crio|libpod|nerdctl)-` +
		`|:(?:docker|cri-containerd|crio):)([0-9a-f]{64})(?:\.scope)?$`)
)

// ParseCgroup reads one cgroup path. The outermost job, pod and container
// count, since what lies inside them is the user's to name.
func ParseCgroup(path string) Cgroup {
	var c Cgroup
	// Another cgroup namespace shows paths from a common ancestor, which may lie below SLURM's root.
	inSlurm, delegated := strings.HasPrefix(path, "/../"), false
	for dir := range strings.SplitSeq(path, "/") {
		// systemd lets users make any cgroup below their own manager.
		delegated = delegated || strings.HasPrefix(dir, "user@")
		switch {
		case delegated:
		case c.Job != "":
			capture(&c.Step, slurmStep, dir)
		case inSlurm:
			capture(&c.JobUID, slurmUser, dir)
			capture(&c.Job, slurmJob, dir)
		default:
			inSlurm = slurmRoot.MatchString(dir)
		}
		if !delegated {
			capture(&c.PodUID, podDir, dir)
		}
		capture(&c.Container, containerDir, dir)
	}
	c.PodUID = strings.ReplaceAll(c.PodUID, "_", "-")
	return c
}

// capture sets an empty field to the pattern's matched group.
func capture(field *string, pattern *regexp.Regexp, s string) {
	if groups := pattern.FindStringSubmatch(s); groups != nil && *field == "" {
		*field = strings.Join(groups[1:], "")
	}
}

// IsSLUID reports whether a job is named by a SLUID rather than by its id.
func IsSLUID(job string) bool { return strings.HasPrefix(job, "s") }

// fill takes from other what c lacks. With cgroup v1 each controller has a path,
// and some stop above the step.
func (c *Cgroup) fill(other Cgroup) {
	fill(&c.Job, other.Job)
	fill(&c.Step, other.Step)
	fill(&c.JobUID, other.JobUID)
	fill(&c.Container, other.Container)
	fill(&c.PodUID, other.PodUID)
}

func fill[T comparable](field *T, value T) {
	var zero T
	if *field == zero {
		*field = value
	}
}
