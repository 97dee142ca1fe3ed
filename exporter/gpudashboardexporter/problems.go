package gpudashboardexporter

import (
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// gpuProblems says what the metrics alone show of GPUs that cannot be read. settled says that the host has had time to find them.
func gpuProblems(s *live.Snapshot, settled bool) []string {
	const remedy = " The collector's log, or gpuproc doctor on that host, says why."
	switch missing := missingIndices(s); {
	case len(s.GPUs) == 0 && s.DriverFailed:
		return []string{"No GPU can be read, because calls to the driver fail." + remedy}
	case len(s.GPUs) == 0 && settled:
		return []string{"This host reports no GPU."}
	case s.DriverFailed && len(missing) > 0:
		return []string{"Calls to the driver have failed, and nothing is known of GPU " + strings.Join(missing, ", ") + "." + remedy}
	case s.DriverFailed:
		return []string{"A call to the driver has failed since the collector started, so a GPU or a value may be missing." + remedy}
	default:
		return nil
	}
}

// missingIndices returns the indices below the highest that no GPU has.
func missingIndices(s *live.Snapshot) (missing []string) {
	next := 0
	for i := range s.GPUs {
		for index := min(s.GPUs[i].Index, gpu.MaxDevices); next <= index; next++ {
			if next < index {
				missing = append(missing, strconv.Itoa(next))
			}
		}
	}
	return missing
}

func hostProblems(s *live.Snapshot, settled bool) (problems []string) {
	if s.HoldersUnreadable && settled {
		problems = append(problems, "Holders are not known: the scheduler does not tell all of its allocations, so a GPU that looks free may be held. "+
			"gpuproc doctor on that host says why.")
	}
	if s.System.MemoryUsed.Over(s.System.MemoryTotal).AtLeast(0.95) {
		problems = append(problems, "The host's memory is 95% full or more, so the kernel may soon end a process.")
	}
	return problems
}
