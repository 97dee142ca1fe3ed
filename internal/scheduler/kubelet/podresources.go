package kubelet

import (
	"context"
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
func listPods(ctx context.Context, socket string) (map[podName][]string, error) {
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
	pods := map[podName][]string{}
	for _, pod := range reply.GetPodResources() {
		name := podName{namespace: pod.GetNamespace(), name: pod.GetName()}
		for _, container := range pod.GetContainers() {
			if gpus := gpusOf(container); len(gpus) > 0 {
				pods[name] = append(pods[name], gpus...)
			}
		}
	}
	return pods, nil
}

func gpusOf(container *podresources.ContainerResources) (gpus []string) {
	for _, devices := range container.GetDevices() {
		gpus = appendGPUs(gpus, devices.GetResourceName(), devices.GetDeviceIds())
	}
	for _, claim := range container.GetDynamicResources() {
		for _, resource := range claim.GetClaimResources() {
			if resource.GetDriverName() == nvidia.DRADriver {
				gpus = append(gpus, resource.GetDeviceName())
			}
		}
	}
	return gpus
}
