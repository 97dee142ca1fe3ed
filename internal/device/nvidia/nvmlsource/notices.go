package nvmlsource

import (
	"fmt"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// The keys of the notices that a GPU cannot be used begin so, and end with its UUID or index.
const (
	keyLost  = "nvml.lost/"
	keyHung  = "nvml.hung/"
	keyReset = "nvml.reset/"
)

// keyLate begins the key of the note that a GPU's first readings are overdue.
const keyLate = "nvml.late/"

// CriticalGPU returns the GPU that a notice calls lost, hung or in need of a reset, or "" for other notices.
// For a GPU that gives no UUID, and so has no reading, the notice is the only sign.
func CriticalGPU(n notice.Notice) string {
	for _, prefix := range []string{keyLost, keyHung, keyReset} {
		if id, ok := strings.CutPrefix(n.Key, prefix); ok {
			return id
		}
	}
	return ""
}

// OpenError says why the driver cannot be read.
type OpenError struct {
	// Cause is a clause, and Remedy and CLIRemedy are those of notice.Notice.
	Cause, Remedy, CLIRemedy string
}

func (e *OpenError) Error() string { return e.Cause + ". " + e.Remedy }

// Notice returns the error as users read it.
func (e *OpenError) Notice() notice.Notice {
	return notice.Notice{
		Key: "nvml.open/" + e.Cause, Problem: "No GPU can be read: " + e.Cause + ".",
		Remedy: e.Remedy, CLIRemedy: e.CLIRemedy,
	}
}

const checkDriver = "Check nvidia-smi, and dmesg for NVRM lines."

var (
	errNoAnswer  = &OpenError{Cause: "the NVIDIA driver does not answer", Remedy: checkDriver}
	errReopening = &OpenError{Cause: "the NVIDIA driver is being reopened", Remedy: "Try again."}
	errNoGPU     = &OpenError{
		Cause:  "the NVIDIA driver shows no GPU",
		Remedy: "In a job, ask the scheduler for one; in a container, start it with --gpus all.",
	}
)

// explainInit goes by the code, since go-nvml's text changes once the library is loaded.
func explainInit(ret nvml.Return) *OpenError {
	switch ret {
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return &OpenError{
			Cause:  "the NVIDIA kernel module is not loaded",
			Remedy: "Run `modprobe nvidia` as root, and check nvidia-smi.",
		}
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return &OpenError{
			Cause:     "the NVIDIA library and kernel module have different versions, as after a driver upgrade",
			Remedy:    "Reload the module or reboot, then restart the collector.",
			CLIRemedy: "Reload the module or reboot.",
		}
	case nvml.ERROR_NO_PERMISSION:
		return &OpenError{
			Cause:  "this user may not open /dev/nvidiactl",
			Remedy: "Add the user to the group that owns it, often video.",
		}
	case nvml.ERROR_OPERATING_SYSTEM:
		return &OpenError{
			Cause:  "a device cgroup blocks the GPUs",
			Remedy: "Start the container with --gpus all, or run outside the job.",
		}
	default:
		return &OpenError{Cause: fmt.Sprintf("the NVIDIA driver fails with NVML error %d", int32(ret)), Remedy: checkDriver}
	}
}
