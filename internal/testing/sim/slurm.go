package sim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// SlurmJob is a job that the simulated scontrol, sinfo and squeue know.
type SlurmJob struct {
	ID   int    `yaml:"id"`
	User string `yaml:"user"`
	// Name, Account, Partition and QOS have defaults.
	Name      string `yaml:"name"`
	Account   string `yaml:"account"`
	Partition string `yaml:"partition"`
	QOS       string `yaml:"qos"`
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
		h.Install("squeue", `ls "$dir/slurm" | sed -n 's/^job-\(.*\)/\1 RUNNING sim[01-02]/p'`),
		h.Install("sinfo", `echo "sim01 gpu:$(cat "$dir"/slurm/job-* 2>/dev/null | awk -F'GRES=gpu:' '{n += $2} END {print n + 0}')"`),
		h.Install("sacct", `echo "sacct: fatal: Could not establish a configuration source" >&2; exit 1`),
		h.Install("scontrol", `case "$*" in
"show aliases"*) echo sim01 ;;
*) cat "$dir/slurm/job-$4" 2>/dev/null || { echo "slurm_load_jobs error: Invalid job id specified" >&2; exit 1; } ;;
esac`))
}

// SetSlurmJobs replaces the running jobs. One that stays is never missing in between.
func (h *Host) SetSlurmJobs(jobs ...SlurmJob) error {
	ended, _ := filepath.Glob(filepath.Join(h.Dir, "slurm", "job-*"))
	draft := filepath.Join(h.Dir, "slurm", "draft")
	var errs []error
	for _, job := range jobs {
		path := filepath.Join(h.Dir, "slurm", "job-"+strconv.Itoa(job.ID))
		ended = slices.DeleteFunc(ended, func(old string) bool { return old == path })
		errs = append(errs, os.WriteFile(draft, []byte(job.record()), 0o644), os.Rename(draft, path))
	}
	for _, path := range ended {
		errs = append(errs, os.Remove(path))
	}
	return errors.Join(errs...)
}

const slurmRecord = `JobId=%d JobName=%s
   UserId=%s(1500) GroupId=users(100) MCS_label=N/A
   Priority=1 Nice=0 Account=%s QOS=%s
   JobState=RUNNING Reason=None
   Partition=%s AllocNode:Sid=login:1
     Nodes=sim[01-02] CPU_IDs=0-7 Mem=65536 GRES=%s

`

// record returns what `scontrol --details show job` prints.
func (j *SlurmJob) record() string {
	var indices []string
	for _, index := range j.GPUs {
		indices = append(indices, strconv.Itoa(index))
	}
	gres := ""
	if len(indices) > 0 {
		gres = fmt.Sprintf("gpu:%d(IDX:%s)", len(indices), strings.Join(indices, ","))
	}
	return fmt.Sprintf(slurmRecord, j.ID, cmp.Or(j.Name, "simulated"), j.User,
		cmp.Or(j.Account, "research"), cmp.Or(j.QOS, "normal"), cmp.Or(j.Partition, "gpu"), gres)
}
