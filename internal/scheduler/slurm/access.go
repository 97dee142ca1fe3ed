package slurm

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/user"
	"strings"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// HiddenJobs is the notice of a controller that shows this user only some of its jobs.
var HiddenJobs = notice.Notice{
	Key:     "slurm.hidden_jobs",
	Problem: "SLURM hides other users' jobs (PrivateData=jobs), so it is not known who holds the GPUs that have no process.",
	Remedy: "Run the collector as a user whom SLURM knows as an operator: create the user gpuproc on the nodes and the controller, " +
		"and run `sacctmgr add user gpuproc account=root adminlevel=operator`.",
	CLIRemedy: "Run as root or as a SLURM operator, or have the service run as one: create the user gpuproc on the nodes and the " +
		"controller, and run `sacctmgr add user gpuproc account=root adminlevel=operator`.",
}

// ErrHiddenJobs says that HiddenJobs applies.
var ErrHiddenJobs = errors.New("other users' jobs are private")

// Ping reports why the controller cannot be asked about a node's jobs, or nil.
func Ping(ctx context.Context, root, node string) error {
	_, err := run(ctx, "squeue", "--noheader", "--nodelist="+node, "--format=%A")
	if err == nil && hidesJobs(ctx, run, root) {
		return ErrHiddenJobs
	}
	return err
}

// hidesJobs reports whether the controller keeps other users' jobs from this one. It does so without any error.
func hidesJobs(ctx context.Context, run runner, root string) bool {
	if os.Getuid() == 0 {
		return false
	}
	lines, _ := readConf(root, confName())
	var private, slurmUser string
	for _, line := range lines {
		private, slurmUser = cmp.Or(line["privatedata"], private), cmp.Or(line["slurmuser"], slurmUser)
	}
	if !strings.Contains(strings.ToLower(private), "job") {
		return false
	}
	me, err := user.Current()
	if err != nil || me.Username == slurmUser {
		return err != nil
	}
	level, _ := run(ctx, "sacctmgr", "--noheader", "--parsable2", "show", "user", "name="+me.Username, "format=adminlevel")
	return !strings.HasPrefix(level, "Operator") && !strings.HasPrefix(level, "Admin")
}
