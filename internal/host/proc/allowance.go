package proc

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Allowance is how much CPU a process may use, together with the others in its pool.
type Allowance struct {
	// CPUs is 0 if it is not known.
	CPUs float64
	// Pool is "cpus" and their list, or "quota" and its cgroup.
	Pool string
}

// AllowanceOf returns the tightest of a process's CPU affinity and its cgroups' quotas.
func (f *FS) AllowanceOf(pid int) (a Allowance) {
	p, err := f.Proc(pid)
	if err != nil {
		return a
	}
	status, err := p.NewStatus()
	if err == nil && len(status.CpusAllowedList) > 0 {
		a = Allowance{float64(len(status.CpusAllowedList)), "cpus " + ranges(status.CpusAllowedList)}
	}
	cgroups, _ := p.Cgroups()
	for _, cgroup := range cgroups {
		mount, files := "", []string{"cpu.max"}
		if slices.Contains(cgroup.Controllers, "cpu") {
			mount, files = "cpu", []string{"cpu.cfs_quota_us", "cpu.cfs_period_us"}
		} else if cgroup.HierarchyID != 0 {
			continue
		}
		for path := filepath.Clean("/" + cgroup.Path); ; path = filepath.Dir(path) {
			if cpus := quota(filepath.Join(f.dir, "../sys/fs/cgroup", mount, path), files); cpus > 0 && (a.CPUs == 0 || cpus < a.CPUs) {
				a = Allowance{cpus, "quota " + path}
			}
			if path == "/" {
				break
			}
		}
	}
	return a
}

// quota reads a quota and its period. Without a limit, the result is not above 0.
func quota(dir string, files []string) float64 {
	var words []string
	for _, name := range files {
		content, _ := os.ReadFile(filepath.Join(dir, name))
		words = append(words, strings.Fields(string(content))...)
	}
	if n := numbers(words); len(n) == 2 && n[1] > 0 {
		return float64(n[0]) / float64(n[1])
	}
	return 0
}

// ranges writes ascending numbers as 0-3,8.
func ranges(list []uint64) string {
	var parts []string
	for from, i := 0, 0; i < len(list); i++ {
		if i+1 < len(list) && list[i+1] == list[i]+1 {
			continue
		}
		part := strconv.FormatUint(list[from], 10)
		if i > from {
			part += "-" + strconv.FormatUint(list[i], 10)
		}
		parts, from = append(parts, part), i+1
	}
	return strings.Join(parts, ",")
}
