package kubelet

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/host/identity"
)

// The kubelet's files, relative to the host's root.
const (
	// Checkpoint is where the kubelet writes down which pod got which device from a device plugin.
	Checkpoint = "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
	// Socket serves the PodResources API.
	Socket = "var/lib/kubelet/pod-resources/kubelet.sock"
	// podLogs has a directory NAMESPACE_NAME_UID per pod. Only those names are read.
	podLogs = "var/log/pods"
)

// podName names a pod. A later pod can have the same name.
type podName struct{ namespace, name string }

// checkpoint reads the kubelet's checkpoint whenever it has changed.
type checkpoint struct {
	path string
	read fs.FileInfo
	// devices holds the GPUs' ids by pod UID. The kubelet keeps an ended pod's until it next allocates.
	devices map[string][]string
}

func (c *checkpoint) refresh() error {
	info, err := os.Stat(c.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		c.read, c.devices = nil, nil
		return nil
	case err != nil:
		return err
	case c.read != nil && os.SameFile(info, c.read) && info.ModTime().Equal(c.read.ModTime()) && info.Size() == c.read.Size():
		return nil
	}
	data, err := os.ReadFile(c.path)
	if err != nil {
		return err
	}
	var content struct {
		Data struct {
			PodDeviceEntries []struct {
				PodUID, ResourceName string
				DeviceIDs            map[string][]string // by NUMA node
			}
		}
	}
	err = json.Unmarshal(data, &content)
	if err != nil {
		return err
	}
	c.read, c.devices = info, map[string][]string{}
	for _, entry := range content.Data.PodDeviceEntries {
		for _, ids := range entry.DeviceIDs {
			c.devices[entry.PodUID] = appendGPUs(c.devices[entry.PodUID], entry.ResourceName, ids)
		}
	}
	return nil
}

// appendGPUs appends those of a resource's device ids that are GPUs.
func appendGPUs(gpus []string, resource string, ids []string) []string {
	for _, id := range ids {
		if nvidia.IsGPUResource(resource, id) {
			gpus = append(gpus, id)
		}
	}
	return gpus
}

// podsWithCgroup returns the UIDs of the pods that have started and not yet ended.
func podsWithCgroup(root string) map[string]bool {
	pods := map[string]bool{}
	// These are cgroup v2, kind's nested kubelet and cgroup v1, each for guaranteed pods and for the other classes.
	for _, top := range []string{"kubepods*", "kubelet.slice/*kubepods*", "memory/kubepods*"} {
		for _, pod := range []string{"*pod*", "*b*/*pod*"} {
			dirs, _ := filepath.Glob(filepath.Join(root, "sys/fs/cgroup", top, pod))
			for _, dir := range dirs {
				pods[identity.ParseCgroup(strings.TrimPrefix(dir, root)).PodUID] = true
			}
		}
	}
	delete(pods, "")
	return pods
}

// loggedPods returns the names of the pods that have a log directory, by UID.
func loggedPods(root string) map[string]podName {
	names := map[string]podName{}
	dirs, _ := os.ReadDir(filepath.Join(root, podLogs))
	for _, dir := range dirs {
		if parts := strings.Split(dir.Name(), "_"); len(parts) == 3 {
			names[parts[2]] = podName{namespace: parts[0], name: parts[1]}
		}
	}
	return names
}
