// Package kubelet asks the kubelet which pods hold which of this node's GPUs.
package kubelet

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// uidWait is how long a new pod may take to show its UID before it is reported by its name alone.
const uidWait = 3 * time.Second

var (
	unreadableCheckpoint = notice.Notice{
		Key: "kubelet.checkpoint",
		Problem: "The kubelet's device checkpoint cannot be read, " +
			"so a pod may count as holding a GPU only while it has a process there.",
		Remedy: "Run the collector as root or with CAP_DAC_READ_SEARCH.",
	}
	unreachableAPI = notice.Notice{
		Key: "kubelet.pod_resources",
		Problem: "The kubelet's PodResources API cannot be reached, so its checkpoint is read instead. " +
			"That lacks the GPUs of Dynamic Resource Allocation.",
		Remedy: "If pods claim GPUs that way, run the collector as root with access to /" + Socket + ".",
	}
	noUID = notice.Notice{
		Key:     "kubelet.no_uid",
		Problem: "The UID of a pod that holds a GPU cannot be found, so its allocation has no k8s.pod.uid.",
		Remedy:  "Give the collector access to the host's /" + podLogs + ", where it reads the directories' names.",
	}
	noCgroups = notice.Notice{
		Key: "kubelet.no_cgroups",
		Problem: "The kubelet's checkpoint names pods with GPUs, but no pod has a cgroup here, " +
			"so a pod counts as holding a GPU only while it has a process there.",
		Remedy: "If pods run here, give the collector access to the host's /sys/fs/cgroup.",
	}
)

// Pod is a pod that runs on this node.
type Pod struct {
	// Holder lacks the UID or the name where that cannot be found.
	Holder gpu.Holder
	// Devices are the ids of its GPUs, as the device plugin or the DRA driver spells them.
	Devices []string
	// Slurmd says that it is a SLURM node, as under Slinky.
	Slurmd bool
}

// Watcher joins what the kubelet tells in several places. The PodResources API has names and devices but no UIDs,
// and the checkpoint has UIDs and only the device plugins' devices. Only one goroutine may use a Watcher.
type Watcher struct {
	root       string
	notices    *notice.Board
	checkpoint checkpoint
	// listed holds the pods of the API's last answer by UID, for when the kubelet restarts.
	listed map[string]Pod
	// withoutUID says since when each pod has been listed without a UID.
	withoutUID map[podName]time.Time
	incomplete bool
}

// NewWatcher returns a watcher of the host whose / is mounted at root.
func NewWatcher(root string, notices *notice.Board) *Watcher {
	root = cmp.Or(root, "/")
	return &Watcher{root: root, notices: notices, checkpoint: checkpoint{path: filepath.Join(root, Checkpoint)}}
}

// Incomplete reports whether the last update may lack a pod that holds a GPU, because the kubelet has failed to tell.
func (w *Watcher) Incomplete() bool { return w.incomplete }

// Update returns the pods that hold GPUs, and the other running pods whose names are known.
func (w *Watcher) Update(ctx context.Context, now time.Time) []Pod {
	socket := filepath.Join(w.root, Socket)
	var answer map[podName]holding
	_, apiErr := os.Stat(socket)
	if apiErr == nil {
		answer, apiErr = listPods(ctx, socket)
	}
	// The checkpoint is read second, so that it is at least as new as the answer.
	checkpointErr := w.checkpoint.refresh()
	if checkpointErr != nil {
		w.notices.ReportFailure(notice.Scheduler, unreadableCheckpoint, zap.Error(checkpointErr))
	} else {
		w.notices.Resolve(unreadableCheckpoint.Key)
	}
	w.incomplete = apiErr != nil && checkpointErr != nil
	noKubelet := errors.Is(apiErr, fs.ErrNotExist) && w.checkpoint.read == nil && len(w.listed) == 0
	if noKubelet || ctx.Err() != nil {
		return nil
	}

	running, names := podsWithCgroup(w.root), loggedPods(w.root)
	pods := map[string]Pod{}
	for uid, name := range names {
		if running[uid] {
			pods[uid] = newPod(uid, name, holding{})
		}
	}
	if apiErr != nil {
		w.notices.Inform(unreachableAPI, zap.Error(apiErr))
		w.addFromCheckpoint(pods, running)
		return slices.Collect(maps.Values(pods))
	}
	w.notices.Resolve(unreachableAPI.Key)
	nameOnly := w.identify(answer, running, names, now)
	maps.Copy(pods, w.listed)
	return slices.AppendSeq(nameOnly, maps.Values(pods))
}

func (w *Watcher) addFromCheckpoint(pods map[string]Pod, running map[string]bool) {
	maps.DeleteFunc(w.listed, func(uid string, _ Pod) bool { return !running[uid] })
	for uid, devices := range w.checkpoint.devices {
		switch {
		case len(devices) == 0:
		case running[uid]:
			pod := pods[uid]
			pod.Holder.PodUID, pod.Devices = uid, devices
			pods[uid] = pod
		case len(running) == 0:
			w.notices.Report(noCgroups)
			w.incomplete = true
		}
	}
	maps.Copy(pods, w.listed)
}

// identify finds the UIDs of the pods in the API's answer, and returns the pods that have none.
func (w *Watcher) identify(answer map[podName]holding, running map[string]bool, names map[string]podName, now time.Time) []Pod {
	uidsByDevice, uidsByName := map[string][]string{}, map[podName][]string{}
	for uid, devices := range w.checkpoint.devices {
		for _, id := range devices {
			uidsByDevice[id] = append(uidsByDevice[id], uid)
		}
	}
	for uid, name := range names {
		uidsByName[name] = append(uidsByName[name], uid)
	}
	var nameOnly []Pod
	listed, withoutUID := map[string]Pod{}, map[podName]time.Time{}
	for name, held := range answer {
		uids := uidsByName[name]
		for _, id := range held.devices {
			uids = slices.Concat(uidsByDevice[id], uids)
		}
		// An earlier pod can have had the name or the device. Where no cgroup is visible, the checkpoint's pod is the likeliest.
		at := slices.IndexFunc(uids, func(uid string) bool {
			logged, hasName := names[uid]
			return (running[uid] || len(running) == 0) && (!hasName || logged == name)
		})
		switch {
		case at >= 0:
			listed[uids[at]] = newPod(uids[at], name, held)
		case len(uids) > 0: // The pod has not started, or has ended. Kubelets before 1.34 list those too.
		default:
			withoutUID[name] = cmp.Or(w.withoutUID[name], now)
			if now.Sub(withoutUID[name]) >= uidWait {
				w.notices.Report(noUID)
				nameOnly = append(nameOnly, newPod("", name, held))
			}
		}
	}
	w.listed, w.withoutUID = listed, withoutUID
	return nameOnly
}

func newPod(uid string, name podName, held holding) Pod {
	pod := Pod{Holder: gpu.Holder{PodUID: uid}, Devices: held.devices, Slurmd: held.slurmd}
	pod.Holder.PodName, _ = text.Label(name.name)
	pod.Holder.Namespace, _ = text.Label(name.namespace)
	return pod
}
