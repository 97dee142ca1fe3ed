//go:build dist

package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

const (
	clusterDir = "/run/cluster"
	// The node has the address of the `kubernetes` service, so pods reach the API server without kube-proxy.
	// It exists only in the test's network namespace, which has no way out.
	nodeAddress = "192.0.2.1"
)

// startKubernetes starts a cluster of one node, whose `nvidia` runtime mounts the host's simulated driver.
func startKubernetes(t *testing.T, host *testkit.Host) {
	t.Helper()
	testkit.WriteFiles(t, clusterDir, map[string]string{
		"tokens.csv": "secret,admin,admin,system:masters\n",
		"kubeconfig": `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: {token: secret}}],
  clusters: [{name: c, cluster: {server: "https://` + nodeAddress + `", certificate-authority: certificates/apiserver.crt}}]}`,
		"cni/10-pods.conflist": `{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp",
			"ipam": {"type": "host-local", "subnet": "198.51.100.0/24", "routes": [{"dst": "` + nodeAddress + `/32"}]}}]}`,
		"nvidia.json": runtimeSpec(t, host.Library),
	})
	t.Setenv("KUBECONFIG", clusterDir+"/kubeconfig")
	run(t, `ip link add node type veth peer name peer; ip address add "$3/32" dev node; ip link set node up; ip link set peer up
		ip route add default dev node
		ln -s "$2/debian/usr/lib/cni" "$1/cni-plugins"
		openssl genrsa -out "$1/accounts.key" 2048`, clusterDir, tools, nodeAddress)
	start := func(command string) {
		words := strings.Fields(strings.NewReplacer("DIR", clusterDir, "NODE", nodeAddress).Replace(command))
		server := testkit.Start(t, exec.Command(words[0], words[1:]...))
		// An orderly stop takes long, and nothing here is kept.
		t.Cleanup(func() { _ = server.Cmd.Process.Kill() })
	}
	start(`etcd --data-dir=DIR/etcd --unsafe-no-fsync --log-level=error`)
	start(`containerd --config=testdata/containerd.toml --log-level=warn`)
	start(`kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=NODE --secure-port=443 --cert-dir=DIR/certificates
		--service-cluster-ip-range=NODE/24 --token-auth-file=DIR/tokens.csv --authorization-mode=RBAC --allow-privileged
		--service-account-issuer=https://NODE --service-account-key-file=DIR/accounts.key
		--service-account-signing-key-file=DIR/accounts.key --kubelet-preferred-address-types=InternalIP`)
	awaitOutput(t, "ctr version")
	importImages(t, host)
	awaitOutput(t, "kubectl get --raw /readyz")
	start(`kube-controller-manager --kubeconfig=DIR/kubeconfig --leader-elect=false --secure-port=0
		--service-account-private-key-file=DIR/accounts.key --root-ca-file=DIR/certificates/apiserver.crt
		--flex-volume-plugin-dir=DIR/volume-plugins --node-monitor-grace-period=10m`)
	start(`kube-scheduler --kubeconfig=DIR/kubeconfig --leader-elect=false --secure-port=0`)
	start(`kubelet --kubeconfig=DIR/kubeconfig --config=testdata/kubelet.yaml --node-ip=NODE`)
	awaitOutput(t, "kubectl wait --for=condition=Ready node/node7")
	t.Cleanup(func() {
		if t.Failed() {
			out, _ := try("kubectl get pods -A -o wide; kubectl get events -A | tail -30; kubectl logs --tail=30 daemonset/gpuproc")
			t.Log(out)
		}
	})
}

// runtimeSpec returns a plain container's specification, with the driver's library where the loader looks.
func runtimeSpec(t *testing.T, library string) string {
	t.Helper()
	var spec map[string]any
	require.NoError(t, json.Unmarshal([]byte(readFile(t, "testdata/container.json")), &spec))
	mount := map[string]any{"source": library, "destination": "/usr/lib/libnvidia-ml.so.1", "type": "bind", "options": []string{"bind", "ro"}}
	spec["mounts"] = append(spec["mounts"].([]any), mount)
	encoded, err := json.Marshal(spec)
	require.NoError(t, err)
	return string(encoded)
}

// importImages builds the chart's image from the last stage of the Dockerfile, with this machine's C library in the
// place of the base image. No image builder or registry is needed for that.
func importImages(t *testing.T, host *testkit.Host) {
	t.Helper()
	root := t.TempDir()
	run(t, `install -D "$2/debian/bin/busybox" "$1/sleep"; ln "$1/sleep" "$1/sh"`, root, tools)
	importImage(t, "localhost/sleep:1", root, map[string]any{"Entrypoint": []string{"/sleep", "100000"}})

	dockerfile := readFile(t, testkit.Path("Dockerfile"))
	lastStage := dockerfile[strings.LastIndex(dockerfile, "\nFROM "):]
	root = t.TempDir()
	for _, copied := range regexp.MustCompile(`(?m)^COPY (?:--from=build )?(\S+) (\S+)$`).FindAllStringSubmatch(lastStage, -1) {
		run(t, `mkdir -p "$(dirname "$2.")"; cp -rL "$1" "$2"`, strings.TrimPrefix(copied[1], "/src/"), root+copied[2])
	}
	run(t, `cp -L --parents $(ldd "$1"/usr/bin/* "$2" | grep -o '\s/lib[^ ]*' | sort -u) "$1"`, root, host.Library)
	var entrypoint []string
	require.NoError(t, json.Unmarshal([]byte(regexp.MustCompile(`ENTRYPOINT (.*)`).FindStringSubmatch(lastStage)[1]), &entrypoint))
	// The simulated library finds its GPUs in a file of the node's, as the real one does in /dev.
	env := []string{"PATH=/usr/bin", sim.StateVariable + "=/proc/1/root" + host.StateFile()}
	importImage(t, "localhost/gpuproc:1", root, map[string]any{"Entrypoint": entrypoint, "Env": env})
}

func importImage(t *testing.T, name, root string, config map[string]any) {
	t.Helper()
	dir := t.TempDir()
	run(t, `chmod 755 "$1"; tar -C "$1" -cf "$2/layer.tar" .`, root, dir)
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(readFile(t, dir+"/layer.tar"))))
	image, err := json.Marshal(map[string]any{
		"os": "linux", "architecture": runtime.GOARCH, "config": config,
		"rootfs": map[string]any{"type": "layers", "diff_ids": []string{digest}},
	})
	require.NoError(t, err)
	testkit.WriteFiles(t, dir, map[string]string{
		"config.json":   string(image),
		"manifest.json": fmt.Sprintf(`[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, name),
	})
	run(t, `tar -C "$1" -c manifest.json config.json layer.tar | ctr --namespace k8s.io images import -`, dir)
}

// devicePlugin offers devices to the kubelet by their ids, as NVIDIA's plugin does.
type devicePlugin struct {
	plugin.UnimplementedDevicePluginServer
	ids []string
}

func (*devicePlugin) GetDevicePluginOptions(context.Context, *plugin.Empty) (*plugin.DevicePluginOptions, error) {
	return &plugin.DevicePluginOptions{}, nil
}

func (p *devicePlugin) ListAndWatch(_ *plugin.Empty, stream plugin.DevicePlugin_ListAndWatchServer) error {
	list := &plugin.ListAndWatchResponse{}
	for _, id := range p.ids {
		list.Devices = append(list.Devices, &plugin.Device{ID: id, Health: plugin.Healthy})
	}
	err := stream.Send(list)
	if err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (*devicePlugin) Allocate(context.Context, *plugin.AllocateRequest) (*plugin.AllocateResponse, error) {
	return &plugin.AllocateResponse{ContainerResponses: []*plugin.ContainerAllocateResponse{{}}}, nil
}

func offerDevices(t *testing.T, resource string, ids ...string) {
	t.Helper()
	socket := filepath.Base(resource) + ".sock"
	await(t, func() error { _, err := os.Stat(plugin.KubeletSocket); return err })
	listener, err := net.Listen("unix", plugin.DevicePluginPath+socket)
	require.NoError(t, err)
	server := grpc.NewServer()
	plugin.RegisterDevicePluginServer(server, &devicePlugin{ids: ids})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	kubelet, err := grpc.NewClient("unix://"+plugin.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer kubelet.Close()
	request := &plugin.RegisterRequest{Version: plugin.Version, Endpoint: socket, ResourceName: resource}
	_, err = plugin.NewRegistrationClient(kubelet).Register(t.Context(), request, grpc.WaitForReady(true))
	require.NoError(t, err)
}
