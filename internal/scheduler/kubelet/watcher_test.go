package kubelet

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

func uid(n int) string { return fmt.Sprintf("%08d-0000-4000-8000-000000000000", n) }

// node is a host's files and a watcher of them.
type node struct {
	*Watcher
	t    *testing.T
	logs *observer.ObservedLogs
}

func newNode(t *testing.T) *node {
	// The path of a socket must be short, and t.TempDir has the test's name in it.
	root, err := os.MkdirTemp("", "node")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(root)) })
	core, logs := observer.New(zap.InfoLevel)
	return &node{Watcher: NewWatcher(root, notice.NewBoard(zap.New(core))), t: t, logs: logs}
}

func (n *node) mkdir(dirs ...string) {
	for _, dir := range dirs {
		require.NoError(n.t, os.MkdirAll(filepath.Join(n.root, dir), 0o755))
	}
}

func cgroup(pod int) string { return "sys/fs/cgroup/kubepods/burstable/pod" + uid(pod) }

func (n *node) writeCheckpoint(devices map[int]string) {
	entries := []string{fmt.Sprintf(`{"PodUID":%q,"ResourceName":"nvidia.com/hostdev","DeviceIDs":{"0":["0000:3b:00.2"]}}`, uid(1))}
	for pod, id := range devices {
		entries = append(entries, fmt.Sprintf(`{"PodUID":%q,"ResourceName":"nvidia.com/gpu","DeviceIDs":{"-1":[%q]}}`, uid(pod), id))
	}
	n.mkdir(filepath.Dir(Checkpoint))
	content := `{"Data":{"PodDeviceEntries":[` + strings.Join(entries, ",") + `]}}`
	require.NoError(n.t, os.WriteFile(filepath.Join(n.root, Checkpoint), []byte(content), 0o600))
}

type lister struct {
	api.UnimplementedPodResourcesListerServer
	pods []*api.PodResources
}

func (l *lister) List(context.Context, *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	return &api.ListPodResourcesResponse{PodResources: l.pods}, nil
}

func (n *node) serve(pods ...*api.PodResources) (stop func()) {
	n.mkdir(filepath.Dir(Socket))
	listener, err := net.Listen("unix", filepath.Join(n.root, Socket))
	require.NoError(n.t, err)
	server := grpc.NewServer()
	api.RegisterPodResourcesListerServer(server, &lister{pods: pods})
	go func() { _ = server.Serve(listener) }()
	n.t.Cleanup(server.Stop)
	return server.Stop
}

func withDevice(name, id string) *api.PodResources {
	devices := []*api.ContainerDevices{{ResourceName: "nvidia.com/gpu", DeviceIds: []string{id}}}
	return &api.PodResources{Name: name, Namespace: "ml", Containers: []*api.ContainerResources{{Devices: devices}}}
}

func withClaim(name, device string) *api.PodResources {
	claims := []*api.DynamicResource{{ClaimResources: []*api.ClaimResource{
		{DriverName: "gpu.nvidia.com", DeviceName: device}, {DriverName: "compute-domain.nvidia.com", DeviceName: "channel-0"},
	}}}
	return &api.PodResources{Name: name, Namespace: "ml", Containers: []*api.ContainerResources{{DynamicResources: claims}}}
}

func pod(uid, name string, devices ...string) Pod {
	return Pod{Holder: gpu.Holder{PodUID: uid, PodName: name, Namespace: "ml"}, Devices: devices}
}

func TestPodsHaveNamesAndUIDsThroughARestartOfTheKubelet(t *testing.T) {
	n := newNode(t)
	n.writeCheckpoint(map[int]string{1: "GPU-a::0", 4: "GPU-b"})
	// Pod 2 had the name of pod 3, and pod 4 has ended.
	n.mkdir(cgroup(1), cgroup(3), podLogs+"/ml_web-0_"+uid(2), podLogs+"/ml_web-0_"+uid(3))
	stop := n.serve(withDevice("train", "GPU-a::0"), withClaim("web-0", "gpu-1"), withDevice("done", "GPU-b"))
	want := []Pod{pod(uid(1), "train", "GPU-a::0"), pod(uid(3), "web-0", "gpu-1")}
	assert.ElementsMatch(t, want, n.Update(t.Context(), time.Now()))
	assert.Empty(t, n.logs.All())

	stop()
	assert.ElementsMatch(t, want, n.Update(t.Context(), time.Now()))
	assert.Equal(t, 1, n.logs.FilterMessageSnippet("PodResources API cannot be reached").Len())
	require.NoError(t, os.Remove(filepath.Join(n.root, cgroup(3))))
	assert.Equal(t, want[:1], n.Update(t.Context(), time.Now()))
}

func TestAPodWhoseUIDIsNotFoundIsReportedByName(t *testing.T) {
	n, now := newNode(t), time.Now()
	n.serve(withClaim("web-0", "gpu-1"))
	assert.Empty(t, n.Update(t.Context(), now))
	assert.Equal(t, []Pod{pod("", "web-0", "gpu-1")}, n.Update(t.Context(), now.Add(uidWait)))
	assert.Equal(t, 1, n.logs.FilterMessageSnippet("no k8s.pod.uid").Len())
}

func TestTheCheckpointAlone(t *testing.T) {
	n := newNode(t)
	assert.Empty(t, n.Update(t.Context(), time.Now()))
	assert.Empty(t, n.logs.All(), "a host without a kubelet")

	n.writeCheckpoint(map[int]string{1: "nvidia3", 2: "nvidia0/vgpu1", 3: "nvidia1"})
	assert.Empty(t, n.Update(t.Context(), time.Now()))
	assert.Equal(t, 1, n.logs.FilterMessageSnippet("no pod has a cgroup").Len())

	n.mkdir(cgroup(1), cgroup(2), podLogs+"/ml_train_"+uid(1))
	want := []Pod{pod(uid(1), "train", "nvidia3"), {Holder: gpu.Holder{PodUID: uid(2)}, Devices: []string{"nvidia0/vgpu1"}}}
	assert.ElementsMatch(t, want, n.Update(t.Context(), time.Now()))

	require.NoError(t, os.WriteFile(filepath.Join(n.root, Checkpoint), []byte(`{"Data":`), 0o600))
	assert.ElementsMatch(t, want, n.Update(t.Context(), time.Now()))
	assert.Equal(t, 1, n.logs.FilterMessageSnippet("checkpoint cannot be read").Len())
}

func TestAClaimWithAdminAccessHoldsNothing(t *testing.T) {
	claiming := func(pod, claim string, devices ...string) *api.PodResources {
		resources := &api.DynamicResource{ClaimName: claim}
		for _, device := range devices {
			resources.ClaimResources = append(resources.ClaimResources, &api.ClaimResource{DriverName: "gpu.nvidia.com", DeviceName: device})
		}
		container := &api.ContainerResources{Name: pod, DynamicResources: []*api.DynamicResource{resources}}
		return &api.PodResources{Name: pod, Containers: []*api.ContainerResources{container}}
	}
	assert.Equal(t, map[podName]holding{
		{name: "train"}: {devices: []string{"gpu-0", "gpu-1"}}, {name: "admin"}: {devices: []string{"gpu-2"}},
		{name: "beside"}: {devices: []string{"gpu-2"}}, {name: "slurmd"}: {devices: []string{"gpu-3"}, slurmd: true},
	}, holdingsOf([]*api.PodResources{
		claiming("nvidia-dcgm-exporter-x2x7q", "nvidia-dcgm-exporter-x2x7q-admin-gpus-k8d2f", "gpu-0", "gpu-1", "gpu-2", "gpu-3"),
		claiming("nvidia-dra-validator-abcde", "nvidia-dra-validator-abcde-validation-gpu-fghij", "gpu-0"),
		claiming("our-monitor", "all", "gpu-0", "gpu-1", "gpu-2", "gpu-3"),
		claiming("train", "train-gpus", "gpu-0", "gpu-1"),
		claiming("admin", "one-for-two", "gpu-2"), claiming("beside", "one-for-two", "gpu-2"),
		claiming("slurmd", "node", "gpu-3"),
	}))
}
