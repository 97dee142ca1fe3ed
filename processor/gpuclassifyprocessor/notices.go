package gpuclassifyprocessor

import (
	"fmt"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

var (
	tooManyGPUs = notice.Notice{
		Key:       "classify.max_gpus",
		Problem:   "More GPUs report here than max_gpus allows, so the rest pass through unclassified.",
		Remedy:    "Raise max_gpus, or spread the hosts over more gateways.",
		CLIRemedy: "Select fewer GPUs with --gpus.",
	}
	tooManyHolders = notice.Notice{
		Key:       "classify.holders",
		Problem:   "More than 1024 jobs or pods have held one GPU lately, so the rest get no gpu.allocation.time.",
		Remedy:    "Shorten linger.",
		CLIRemedy: "Their time is left out.",
	}
	tooManyAnnotated = notice.Notice{
		Key:       "classify.annotated",
		Problem:   "One host has more than 65536 series to annotate, so the rest pass through unchanged.",
		Remedy:    "List fewer metrics under annotate.",
		CLIRemedy: "Track fewer processes.",
	}
)

func (d *device) stuckKey() string { return "classify.stuck/" + d.host.name + "/" + d.key.host }
func (d *device) clockKey() string { return "classify.clock/" + d.host.name + "/" + d.key.host }

// hostName names the GPU's host for people.
func (d *device) hostName() string {
	switch {
	case d.key.host != "":
		return d.key.host
	case d.host.name != "":
		return d.host.name
	default:
		return "this host"
	}
}

func (d *device) stuckCounters() notice.Notice {
	return notice.Notice{
		Key: d.stuckKey(),
		Problem: fmt.Sprintf("The profiling counters of %s on %s are stuck at 0 while it runs kernels, "+
			"so its class is unknown and it has no Real Utilization. Other GPUs of that host may be affected too.",
			d.key.id, d.hostName()),
		Remedy: "Restart DCGM or dcgm-exporter if the counters come from there, and check that no profiler holds them.",
	}
}

func (d *device) clockJump(jump time.Duration) notice.Notice {
	direction := "forward"
	if jump < 0 {
		direction = "back"
	}
	const check = "Check that host's clock and its time synchronization."
	return notice.Notice{
		Key: d.clockKey(),
		Problem: fmt.Sprintf("The timestamps of %s jumped %s by %s, as after a clock step or a break in a recording. "+
			"One collection is skipped, and the jump is not counted as GPU time.",
			d.hostName(), direction, jump.Abs().Round(time.Second/10)),
		Remedy:    check + " If its points always come this far apart, raise stale_after.",
		CLIRemedy: check,
	}
}

var dcgmProfilingFields = map[string]string{
	"sm": "DCGM_FI_PROF_SM_ACTIVE", "tensor": "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "dram": "DCGM_FI_PROF_DRAM_ACTIVE",
}

func missingCounters(missing []string, fromDCGM bool) notice.Notice {
	list := strings.Join(missing, ", ")
	n := notice.Notice{
		Key:     fmt.Sprint("classify.missing/", list, "/", fromDCGM),
		Problem: "A GPU has no Real Utilization, because these profiling counters are missing: " + list + ".",
		Remedy: "Hopper and later cards have them through NVML. Older data-centre cards need DCGM: " +
			"install it so that dcgmi is on the PATH. Most consumer cards have none, and of nvidia-smi's logs only dmon's can.",
	}
	if fromDCGM {
		var fields []string
		for _, name := range missing {
			fields = append(fields, dcgmProfilingFields[name])
		}
		n.Remedy = "Add " + strings.Join(fields, " and ") + " to dcgm-exporter's counters file."
	} else if list == "sm" {
		n.Remedy = "If the counters come from dcgm-exporter, add DCGM_FI_PROF_SM_ACTIVE to its counters file."
	}
	return n
}
