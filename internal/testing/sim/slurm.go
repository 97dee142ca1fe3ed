package sim

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// SlurmJob is a job that the simulated scontrol and squeue know.
type SlurmJob struct {
	ID   int    `yaml:"id"`
	User string `yaml:"user"`
	// GPUs are GRES indices, which follow the device files.
	GPUs []int `yaml:"gpus"`
}

// Install puts a shell script on the host's PATH. It finds the host's directory in $dir.
func (h *Host) Install(name, script string) error {
	// A file that this process has open for writing could not be run by a child forked meanwhile.
	write := exec.Command("sh", "-c", `cat > "$0.new" && chmod 755 "$0.new" && mv "$0.new" "$0"`, filepath.Join(h.Dir, "tools", name))
	write.Stdin = strings.NewReader("#!/bin/sh\ndir=" + h.Dir + "\n" + script)
	return write.Run()
}

// installSlurm also keeps a simulation from asking a real cluster.
func (h *Host) installSlurm() error {
	return errors.Join(
		h.Install("squeue", `ls "$dir/slurm" | sed -n 's/^job-//p'`),
		h.Install("scontrol", `case "$*" in
"show aliases"*) echo sim01 ;;
*) cat "$dir/slurm/job-$4" 2>/dev/null || { echo "slurm_load_jobs error: Invalid job id specified" >&2; exit 1; } ;;
esac`))
}

// SetSlurmJobs replaces the running jobs.
func (h *Host) SetSlurmJobs(jobs ...SlurmJob) error {
	old, _ := filepath.Glob(filepath.Join(h.Dir, "slurm", "job-*"))
	var errs []error
	for _, path := range old {
		errs = append(errs, os.Remove(path))
	}
	for _, job := range jobs {
		var indices []string
		for _, index := range job.GPUs {
			indices = append(indices, strconv.Itoa(index))
		}
		record := fmt.Sprintf("JobId=%d JobName=simulated\n   UserId=%s(1500) GroupId=users(100) MCS_label=N/A\n"+
			"   JobState=RUNNING Reason=None\n"+
			"     Nodes=sim[01-02] CPU_IDs=0-7 Mem=65536 GRES=gpu:%d(IDX:%s)\n\n", job.ID, job.User, len(indices), strings.Join(indices, ","))
		errs = append(errs, os.WriteFile(filepath.Join(h.Dir, "slurm", "job-"+strconv.Itoa(job.ID)), []byte(record), 0o644))
	}
	return errors.Join(errs...)
}
