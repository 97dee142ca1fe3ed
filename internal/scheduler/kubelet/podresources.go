package kubelet

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/gpuproc/gpuproc/internal/device/nvidia"
)

const (
	requestTimeout = 3 * time.Second
	// maxReply is the size that Kubernetes' own clients of this API allow.
	maxReply = 16 << 20
)

// listPods asks the PodResources API for the ids of each pod's GPUs. It connects anew
// each time, which is cheap on a Unix socket and finds a restarted kubelet at once.
func listPods(ctx context.Context, socket string) (map[podName]holding, error) {
	conn, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	client := podresources.NewPodResourcesListerClient(conn)
	reply, err := client.List(ctx, &podresources.ListPodResourcesRequest{}, grpc.MaxCallRecvMsgSize(maxReply))
	if err != nil {
		return nil, err
	}
	return holdingsOf(reply.GetPodResources()), nil
}

// holding is a pod's GPUs.
type holding struct {
	devices []string
	// slurmd says that the pod is a SLURM node, which hands its GPUs on to jobs.
	slurmd bool
}

// claim is a resource claim's GPUs, and the pods that use it.
type claim struct {
	pods    []podName
	devices []string
	// shared says that other claims may have the same devices.
	shared bool
}

func holdingsOf(pods []*podresources.PodResources) map[podName]holding {
	holdings, claims := map[podName]holding{}, map[podName]*claim{}
	for _, pod := range pods {
		name := podName{namespace: pod.GetNamespace(), name: pod.GetName()}
		var h holding
		for _, container := range pod.GetContainers() {
			h.slurmd = h.slurmd || container.GetName() == "slurmd"
			for _, devices := range container.GetDevices() {
				h.devices = appendGPUs(h.devices, devices.GetResourceName(), devices.GetDeviceIds())
			}
			for _, resources := range container.GetDynamicResources() {
				key := podName{name.namespace, cmp.Or(resources.GetClaimName(), name.name)}
				claims[key] = cmp.Or(claims[key], &claim{})
				claims[key].add(name, resources)
			}
		}
		holdings[name] = h
	}
	for key, c := range claims {
		if c.onlyWatches(key.name, claims) {
			continue
		}
		for _, pod := range c.pods {
			holdings[pod] = holding{append(holdings[pod].devices, c.devices...), holdings[pod].slurmd}
		}
	}
	maps.DeleteFunc(holdings, func(_ podName, h holding) bool { return len(h.devices) == 0 })
	return holdings
}

func (c *claim) add(pod podName, resources *podresources.DynamicResource) {
	if !slices.Contains(c.pods, pod) {
		c.pods = append(c.pods, pod)
	}
	for _, resource := range resources.GetClaimResources() {
		if resource.GetDriverName() == nvidia.DRADriver && !slices.Contains(c.devices, resource.GetDeviceName()) {
			c.devices, c.shared = append(c.devices, resource.GetDeviceName()), c.shared || resource.GetShareId() != ""
		}
	}
}

// The GPU Operator's monitors and validator have admin access, and so has our chart.
var (
	monitorClaim = regexp.MustCompile(`(^|-)admin-gpus(-|$)`)
	monitorPod   = regexp.MustCompile(`^nvidia-(dcgm|dra-validator)|dcgm-exporter`)
)

// onlyWatches reports whether a claim has admin access, which allocates nothing. The API does not say so. It shows in the names of
// the usual monitors, and in having another claim's devices and more, since the scheduler gives a device to one ordinary claim.
func (c *claim) onlyWatches(name string, all map[podName]*claim) bool {
	if monitorClaim.MatchString(name) || monitorPod.MatchString(c.pods[0].name) {
		return true
	}
	has := func(device string) bool { return slices.Contains(c.devices, device) }
	for otherName, other := range all {
		isMonitor := monitorClaim.MatchString(otherName.name) || monitorPod.MatchString(other.pods[0].name)
		if !c.shared && !isMonitor && len(other.devices) < len(c.devices) && slices.ContainsFunc(other.devices, has) {
			return true
		}
	}
	return false
}
