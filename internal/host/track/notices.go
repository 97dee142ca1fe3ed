package track

import "github.com/gpuproc/gpuproc/internal/service/notice"

var (
	// OutsideNamespaceNotice is for a collector that cannot see the host's processes.
	OutsideNamespaceNotice = notice.Notice{
		Key: "process.outside_namespace",
		Problem: "The collector is outside the host's PID namespace, so the GPUs' own metrics are right " +
			"but other containers' processes are missing or unnamed.",
		Remedy: "Share the namespace: docker run --pid=host, or hostPID: true.",
	}

	// HiddenNotice is for a /proc that hides other users' processes.
	HiddenNotice = notice.Notice{
		Key:     "process.hidden",
		Problem: "/proc hides other users' processes (hidepid), so they have only a PID and GPU metrics.",
		Remedy:  "Run the collector as root, with the capability CAP_SYS_PTRACE, or in the group of the mount's gid= option.",
	}
	readFailed = notice.Notice{
		Key: "process.read_failed", Problem: "A process cannot be read from /proc, so its metrics stand still.",
		Remedy: "Check root_path and the limit on open files.", CLIRemedy: "Check the limit on open files (ulimit -n).",
	}
)
