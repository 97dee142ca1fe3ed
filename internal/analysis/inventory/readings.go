package inventory

import (
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Lost is the health of a GPU whose status says that it has failed, also where no processor has judged it.
var Lost = classify.Health{Level: classify.LevelCrit, Reason: "gpu_lost"}

// HoldersUnreadable is the doubt about every GPU of a host whose collector says so.
const HoldersUnreadable = "the scheduler's allocations cannot all be read"

// Unidentified returns a GPU that has failed before it gave its UUID.
func Unidentified(cluster, host string, index int, at time.Time) GPU {
	device, _ := gpu.Named(strconv.Itoa(index))
	return GPU{Cluster: cluster, Host: host, Device: device, Health: Lost, LastSeen: at}
}

// AddProcess notes a process on the GPU. A service of the driver's is no user of it.
func (g *GPU) AddProcess(isService bool, user string, memory float64) {
	if isService {
		g.ServiceMemory += memory
	} else {
		g.Users = append(g.Users, user)
	}
}
