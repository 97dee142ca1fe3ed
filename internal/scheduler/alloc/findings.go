package alloc

import (
	"maps"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

const (
	// confirmAfter is how long a disagreement must last to be logged. The schedulers' answers lag behind the processes.
	confirmAfter = lookEvery + time.Second/2
	// resolveAfter is how long one must be gone before it is logged again.
	resolveAfter = 10 * time.Minute
)

var (
	strayProcess = notice.Notice{
		Key: "allocation.stray_process",
		Problem: "A job's or pod's processes contradict the scheduler: they run on a GPU that it did not allocate to them. " +
			"The allocation goes by the processes.",
		Remedy: "Check gres.conf, and that jobs can only open their own GPUs (ConstrainDevices in SLURM).",
	}
	otherOrder = notice.Notice{
		Key: "allocation.other_order",
		Problem: "The jobs' processes contradict the order of SLURM's GPU indices that gres.conf implies, " +
			"so the order that fits them is used.",
		Remedy: "Check that gres.conf matches this node, and set SLURM_CONF if it is in an unusual place.",
	}
	guessedOrder = notice.Notice{
		Key: "allocation.guessed_order",
		Problem: "SLURM's gres.conf cannot be read in full, and this host's device files are not in NVML's order, " +
			"so a job may be shown on the wrong GPU until a job's process shows the order.",
		Remedy: "Set SLURM_CONF to the path of slurm.conf, and make gres.conf and the files that it includes readable.",
	}
	unknownIndex = notice.Notice{
		Key: "allocation.unknown_index",
		Problem: "SLURM's GPU indices cannot be matched to this host's GPUs, " +
			"so a job counts as holding a GPU only while it has a process there.",
		Remedy: "Run the collector outside any job, where it sees every GPU and can read gres.conf. MIG needs AutoDetect=nvml.",
	}
	hiddenGPUs = notice.Notice{
		Key:     "allocation.hidden_gpus",
		Problem: "SLURM has allocated GPUs that cannot be seen from here, as from inside a job, so their holders are left out.",
	}
	unknownDevice = notice.Notice{
		Key: "allocation.unknown_device",
		Problem: "The kubelet has allocated a device that matches no GPU of this host, " +
			"so its pod counts as holding a GPU only while it has a process there.",
		Remedy: "Check that the collector sees every GPU and MIG instance, as `nvidia-smi -L` lists them.",
	}
	outsider = notice.Notice{
		Key:     "allocation.outsider",
		Problem: "A process outside any job or pod uses a GPU that one holds. The GPU's time and energy stay with that job or pod.",
		Remedy:  "Keep logins away from allocated GPUs, as pam_slurm_adopt does.",
	}
	tooManyHolders = notice.Notice{
		Key:     "allocation.too_many_holders",
		Problem: "More than 256 jobs, pods or users hold one GPU, so the rest have no gpu.allocation.",
	}
)

// findings logs the disagreements between the schedulers and the host that last.
type findings struct {
	notices *notice.Board
	open    map[string]*finding
	// now is the time of this sample, and previous that of the one before.
	now, previous time.Time
}

type finding struct{ since, last time.Time }

func (f *findings) beginSample(now time.Time) {
	f.previous, f.now = f.now, now
	maps.DeleteFunc(f.open, func(key string, found *finding) bool {
		over := now.Sub(found.last) > resolveAfter
		if over {
			f.notices.Resolve(key)
		}
		return over
	})
}

// observe notes that a disagreement exists in this sample. It is logged once per place, such as a GPU.
func (f *findings) observe(n notice.Notice, place string, fields ...zap.Field) {
	n.Key += "/" + place
	found := f.open[n.Key]
	if found == nil || found.last.Before(f.previous) {
		found = &finding{since: f.now}
		f.open[n.Key] = found
	}
	found.last = f.now
	if f.now.Sub(found.since) >= confirmAfter {
		f.notices.Report(n, fields...)
	}
}
