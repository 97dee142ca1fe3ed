package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgmsource"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/track"
	"github.com/gpuproc/gpuproc/internal/scheduler/alloc"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
)

func limited(name, detail, remedy string) Check {
	return Check{Name: name, Status: Limited, Detail: detail, Remedy: remedy}
}

func checkNamespace(readings []device.Reading) Check {
	if !proc.InHostNamespace() {
		return checkOf("pid_namespace", Limited, track.OutsideNamespaceNotice)
	}
	if slices.ContainsFunc(readings, func(r device.Reading) bool { return r.Unlisted }) {
		return limited("pid_namespace", "The driver lists no processes, as under WSL, so a report has the whole GPU's values.",
			"Give the job a GPU of its own, and name it with `gpuproc report --gpus`.")
	}
	return Check{Name: "pid_namespace", Status: OK, Detail: "This is the host's, so every GPU process can be named."}
}

// checkPermissions tries the processes on the GPUs and those of every other user.
func checkPermissions(root string, readings []device.Reading) Check {
	const name = "permissions"
	procs, err := proc.Open(root)
	if err != nil {
		return limited(name, fmt.Sprintf("No process can be read: %v.", err), "Mount the host's /proc under --root-path.")
	}
	_, err = procs.StatOf(1)
	if err != nil {
		return checkOf(name, Limited, track.HiddenNotice)
	}
	// A security module can keep single processes even from root, so one readable foreigner is proof enough.
	pids, _ := procs.PIDs()
	foreign, readable := 0, 0
	for _, pid := range pids {
		var dir unix.Stat_t
		if unix.Stat(procs.Path(pid, ""), &dir) == nil && int(dir.Uid) != os.Geteuid() {
			foreign++
			_, err := procs.IOOf(pid)
			if err == nil {
				readable++
			}
		}
	}
	if foreign == 0 || readable > 0 {
		return Check{Name: name, Status: OK, Detail: "The IO and environment of other users' processes can be read."}
	}
	check := checkOf(name, Limited, identity.UnreadableNotice)
	onGPU, deniedOnGPU := 0, 0
	for i := range readings {
		for _, p := range readings[i].Processes {
			onGPU++
			_, err := procs.IOOf(p.PID)
			if errors.Is(err, fs.ErrPermission) {
				deniedOnGPU++
			}
		}
	}
	check.Detail += fmt.Sprintf(" This affects %d of the %d processes now on a GPU.", deniedOnGPU, onGPU)
	return check
}

func checkScheduler(ctx context.Context, root string) Check {
	const name = "scheduler"
	const onlyProcesses = "so a job or pod counts as holding a GPU only while it has a process there."
	checkpoint, err := os.Open(filepath.Join(root, alloc.Checkpoint))
	switch {
	case err == nil:
		defer checkpoint.Close()
		return Check{Name: name, Status: OK, Detail: "Kubernetes: the kubelet's checkpoint says which pod holds each GPU."}
	case errors.Is(err, fs.ErrPermission):
		return limited(name, "The kubelet's checkpoint cannot be read, "+onlyProcesses, "Run as root or with CAP_DAC_READ_SEARCH.")
	case slurm.Installed():
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		node := slurm.NodeName(ctx)
		err := slurm.Ping(ctx, root, node)
		if errors.Is(err, slurm.ErrHiddenJobs) {
			return checkOf(name, Limited, slurm.HiddenJobs)
		}
		if err != nil {
			return limited(name, fmt.Sprintf("SLURM does not answer for node %s (%v), %s", node, err, onlyProcesses),
				"Check that `squeue -w "+node+"` works for this user, and that SLURM knows this host by that name.")
		}
		detail := "SLURM answers for node " + node + ", so jobs that hold a GPU without using it show too."
		return Check{Name: name, Status: OK, Detail: detail}
	case len(slurm.LocalJobs(root)) > 0:
		return limited(name, "SLURM jobs run here but scontrol is not on the PATH, "+onlyProcesses,
			"Add SLURM's commands to the PATH.")
	default:
		const detail = "Neither SLURM nor a kubelet is here. PBS and LSF jobs are known by their processes on a GPU."
		return Check{Name: name, Status: Absent, Detail: detail}
	}
}

func checkDCGM(ctx context.Context, needed bool) Check {
	check := Check{Name: "dcgm", Status: Absent}
	if needed {
		check.Status = Limited
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	switch err := dcgmsource.Reach(ctx, dcgmsource.Options{Command: "dcgmi"}); {
	case err == nil:
		check.Status, check.Detail = OK, "dcgmi reaches the host engine."
	case errors.Is(err, exec.ErrNotFound):
		check.Detail, check.Remedy = "dcgmi is not on the PATH.", "Install NVIDIA's datacenter-gpu-manager package."
	default:
		check.Detail, check.Remedy = "dcgmi does not reach the host engine.", "Run `systemctl start nvidia-dcgm` as root."
	}
	if !needed {
		check.Remedy = ""
		check.Detail += " No GPU here needs it."
	}
	return check
}
