package alloc

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/host/identity"
)

// Checkpoint is where the kubelet writes down which pod got which device.
const Checkpoint = "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"

// grant is one device that the kubelet gave a pod.
type grant struct{ pod, device string }

// kubelet reads the checkpoint whenever it has changed.
type kubelet struct {
	root     string
	modified time.Time
	grants   []grant
}

// live returns the grants of the pods that still have a cgroup. The kubelet
// drops an ended pod's entry only when it next allocates.
func (k *kubelet) live() ([]grant, error) {
	path := filepath.Join(k.root, Checkpoint)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if !info.ModTime().Equal(k.modified) {
		if k.grants, err = readCheckpoint(path); err != nil {
			return nil, err
		}
		k.modified = info.ModTime()
	}
	if len(k.grants) == 0 {
		return nil, nil
	}
	pods := livePods(k.root)
	var live []grant
	for _, g := range k.grants {
		if pods[g.pod] {
			live = append(live, g)
		}
	}
	return live, nil
}

func readCheckpoint(path string) (grants []grant, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var checkpoint struct {
		Data struct {
			PodDeviceEntries []struct {
				PodUID, ResourceName string
				DeviceIDs            map[string][]string // by NUMA node
			}
		}
	}
	if err := json.Unmarshal(data, &checkpoint); err != nil {
		return nil, err
	}
	for _, entry := range checkpoint.Data.PodDeviceEntries {
		if !strings.HasPrefix(entry.ResourceName, "nvidia.com/") {
			continue
		}
		for _, ids := range entry.DeviceIDs {
			for _, id := range ids {
				id, _, _ = strings.Cut(id, "::") // a time-sliced GPU is UUID::replica
				grants = append(grants, grant{entry.PodUID, id})
			}
		}
	}
	return grants, nil
}

func livePods(root string) map[string]bool {
	pods := map[string]bool{}
	// cgroup v2 or kind's nested kubelet, then v1; each for guaranteed pods and for the other classes.
	for _, top := range []string{"kubepods*", "kubelet.slice/*kubepods*", "memory/kubepods*"} {
		for _, pod := range []string{"*pod*", "*b*/*pod*"} {
			dirs, _ := filepath.Glob(filepath.Join(root, "sys/fs/cgroup", top, pod))
			for _, dir := range dirs {
				pods[identity.ParseCgroup(dir).PodUID] = true
			}
		}
	}
	return pods
}
