package doctor

import (
	"context"
	"os"
	"slices"

	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/device"
)

const startService = "Have an administrator run `systemctl enable --now gpuproc`. While that service serves " + feed.DefaultService +
	", `gpuproc top` takes the rest from it with no flag; for another address, set " + feed.ServiceVariable + ". Or run as root."

// consultService settles the checks of what this user cannot read, which top takes from the host's service.
func consultService(endpoint *feed.Endpoint, service *live.Snapshot, permissions, scheduler *Check) {
	switch {
	case service == nil && endpoint == nil && os.Geteuid() == 0:
		permissions.Remedy = "Give this command the capabilities CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH."
	case service == nil:
		permissions.Remedy = startService
	case lacksIO(service):
		permissions.Detail += " The service at " + endpoint.URL.Host + " gives `gpuproc top` their jobs as far as it knows them, but no IO."
		permissions.Remedy = "Have the service run with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, as the packaged one does, " +
			"and with process.io on."
	default:
		permissions.Status, permissions.Remedy = OK, ""
		permissions.Detail = "This user cannot read other users' processes in full. `gpuproc top` takes their jobs and IO from the service at " +
			endpoint.URL.Host + "."
	}
	if service != nil && scheduler.Status == Limited {
		scheduler.Detail += " `gpuproc top` also shows the holders that the service knows."
	}
}

// askService returns the service's snapshot of these GPUs, or nil.
func askService(ctx context.Context, endpoint *feed.Endpoint, readings []device.Reading) (found *live.Snapshot) {
	if endpoint == nil {
		return nil
	}
	state := live.NewState()
	// A service that does not answer is the same as none.
	_ = endpoint.Run(ctx, zap.NewNop(), func(batch pmetric.Metrics) error {
		for _, s := range state.Apply(batch) {
			if slices.ContainsFunc(readings, func(r device.Reading) bool { return s.GPU(r.ID) != nil }) {
				found = s
			}
		}
		return nil
	})
	return found
}

func lacksIO(s *live.Snapshot) bool {
	return slices.ContainsFunc(s.Processes, func(p live.Process) bool { return p.User != "" && !p.IOTotal[0].OK })
}
