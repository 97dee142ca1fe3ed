//go:build dist

package cluster

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// awaitSeries waits until the values of a metric's series with some labels are the wanted ones, in any order.
func awaitSeries(t *testing.T, scrape func() string, want []string, metric string, labels ...string) {
	t.Helper()
	await(t, func() error {
		var all, got []string
		for line := range strings.Lines(scrape()) {
			if !strings.HasPrefix(line, metric+"{") {
				continue
			}
			all = append(all, line)
			if !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
				got = append(got, strings.TrimSpace(line[strings.LastIndex(line, " "):]))
			}
		}
		slices.Sort(got)
		if !slices.EqualFunc(got, want, func(value, wanted string) bool { return value == wanted || wanted == positive && value != "0" }) {
			return fmt.Errorf("want %q with %s, among:\n%s", want, labels, all)
		}
		return nil
	})
}

// positive stands for any value but 0.
const positive = "positive"

// installChart installs the chart anew with one of its values files, and waits until the old pod has gone.
func installChart(t *testing.T, values string, flags ...string) {
	t.Helper()
	run(t, `helm uninstall gpuproc --ignore-not-found; kubectl wait --for=delete --timeout=4m pod --all`)
	run(t, `helm install gpuproc deploy/helm/gpuproc --set image.repository=localhost/gpuproc,image.tag=1,image.pullPolicy=Never \
		--set collectionInterval=1s --set 'extractPodLabels={team}' "$@"`, append(flags, "--values=deploy/helm/gpuproc/"+values)...)
}

// awaitCollector waits until the chart's pod is ready, and returns a function that scrapes it.
func awaitCollector(t *testing.T) (scrape func() string) {
	t.Helper()
	awaitOutput(t, "kubectl wait --for=condition=Ready pod --all")
	address := run(t, "kubectl get pod -o jsonpath='{.items[0].status.podIP}'")
	return func() string { return testkit.Get("http://" + address + ":9464/metrics") }
}

// pidOf returns the PID of the pod that sleeps for some seconds.
func pidOf(t *testing.T, seconds string) int {
	t.Helper()
	path := awaitOutput(t, `grep -lasP "^/sleep\x00$1\x00" /proc/[0-9]*/cmdline || true`, seconds)
	pid, err := strconv.Atoi(strings.Split(path, "/")[2])
	require.NoError(t, err)
	return pid
}

func TestTheChartOnKubernetes(t *testing.T) {
	if !isolate(t) {
		return
	}
	host := testkit.NewHost(t, "h100", "h100")
	startKubernetes(t, host)
	offerDevices(t, "nvidia.com/gpu", testkit.UUID(0))
	offerDevices(t, "nvidia.com/gpu.shared", testkit.UUID(1)+"::0", testkit.UUID(1)+"::1")
	run(t, "kubectl label node node7 nvidia.com/gpu.present=true nvidia.com/gpu.deploy.client=true")
	run(t, "kubectl apply -f test/cluster/testdata/workloads.yaml")
	installChart(t, "values-gpu-operator.yaml")
	scrape := awaitCollector(t)
	chat := []string{
		`instance="node7"`, `gpu_index="0"`, `k8s_namespace_name="ml"`, `k8s_pod_name="chat-`, `k8s_pod_uid="`,
		`k8s_deployment_name="chat"`, `k8s_workload_name="chat"`, `k8s_pod_label_team="nlp"`,
	}
	step := func(name string, test func(t *testing.T)) { require.True(t, t.Run(name, test)) }

	step("a working pod has its names, workload and labels", func(t *testing.T) {
		process := sim.Process{PID: pidOf(t, "7777"), Memory: 4096, Load: sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40}}
		host.Change(func(w *sim.World) { w.GPUs[0].Place(process) })
		awaitSeries(t, scrape, []string{"1"}, "gpu_allocation", chat...)
		awaitSeries(t, scrape, []string{"4096"}, "process_gpu_memory_usage_bytes", chat...)
		awaitSeries(t, scrape, []string{positive}, "process_tree_io_bytes_total", `k8s_workload_name="chat"`, `"read"`)
		awaitSeries(t, scrape, []string{positive}, "gpu_allocation_time_seconds_total", append(chat, `"tensor_heavy_compute"`)...)
	})
	step("idle pods split a time-sliced GPU", func(t *testing.T) {
		awaitSeries(t, scrape, []string{"0.5", "0.5"}, "gpu_allocation", `gpu_index="1"`)
		awaitSeries(t, scrape, []string{"0.5"}, "gpu_allocation", `k8s_job_name="tune"`, `k8s_workload_name="tune"`)
		awaitSeries(t, scrape, []string{positive}, "gpu_allocation_time_seconds_total",
			`k8s_pod_name="notebook-0"`, `k8s_workload_name="notebook"`, `gpu_workload_class="idle"`)
	})
	step("a pod that has ended holds nothing", func(t *testing.T) {
		require.NoError(t, syscall.Kill(pidOf(t, "8888"), syscall.SIGKILL))
		awaitSeries(t, scrape, []string{"1"}, "gpu_allocation", `gpu_index="1"`)
	})
	step("doctor finds the kubelet", func(t *testing.T) {
		assert.Regexp(t, `(?mi)^.*ok.*Kubernetes: the kubelet`, run(t, "kubectl exec daemonset/gpuproc -- gpuproc doctor"))
	})
	step("the pod leaves with the Operator's label, and comes back with it", func(t *testing.T) {
		run(t, "kubectl label --overwrite node node7 nvidia.com/gpu.deploy.client=paused-for-driver-upgrade")
		run(t, "kubectl wait --for=delete --timeout=4m pod --all")
		assert.Empty(t, run(t, "grep -ls libnvidia-ml /proc/[0-9]*/maps || true"), "processes that hold the driver")
		run(t, "kubectl label --overwrite node node7 nvidia.com/gpu.deploy.client=true")
		awaitSeries(t, awaitCollector(t), []string{"1"}, "gpu_allocation", chat...)
	})

	// The other platforms have no runtime class.
	run(t, "kubectl delete runtimeclass nvidia")
	step("NRI", func(t *testing.T) {
		installChart(t, "values-gpu-operator-nri.yaml", "--set=mig.enabled=true")
		awaitCollector(t)
	})
	run(t, "kubectl label node node7 nvidia.com/gpu.present- nvidia.com/gpu.deploy.client-")
	step("EKS", func(t *testing.T) {
		run(t, "kubectl label node node7 karpenter.k8s.aws/instance-gpu-manufacturer=nvidia")
		installChart(t, "values-eks.yaml")
		awaitCollector(t)
	})
	step("GKE", func(t *testing.T) {
		run(t, `install -D "$1" /home/kubernetes/bin/nvidia/lib64/libnvidia-ml.so.1`, host.Library)
		run(t, "kubectl label node node7 cloud.google.com/gke-accelerator=nvidia-h100-80gb")
		installChart(t, "values-gke.yaml")
		awaitSeries(t, awaitCollector(t), []string{"1"}, "gpu_allocation", chat...)
	})
}
