//go:build dist

package dist

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// test/cluster installs the platforms' files too. This checks what a cluster without those platforms cannot show.
func TestTheChartsValues(t *testing.T) {
	platform := func(name string) string {
		content, err := os.ReadFile(testkit.Path("deploy/helm/gpuproc/values-" + name + ".yaml"))
		require.NoError(t, err)
		return string(content)
	}
	for name, test := range map[string]struct {
		values       string
		want, absent []string
	}{
		"the Operator's DRA stack": {
			values: platform("gpu-operator-dra"),
			want:   []string{"adminAccess: true", `"claims":[{"name":"admin-gpus"}]`, "gpu.deploy.dra-validator"},
			absent: []string{"runtimeClassName"},
		},
		"defaults": {
			values: "{}",
			want:   []string{`"appArmorProfile":{"type":"Unconfined"}`, "/host/var/lib/kubelet/pod-resources"},
			absent: []string{"SYS_ADMIN", "privileged", "PrometheusRule"},
		},
		"NRI": {
			values: platform("gpu-operator-nri"),
			want:   []string{"nvidia.cdi.k8s.io/container.gpuproc: management.nvidia.com/gpu=all", "- name: gpuproc\n"},
			absent: []string{"runtimeClassName"},
		},
		"EKS":         {values: platform("eks"), want: []string{"nodeSelector: {}"}, absent: []string{"runtimeClassName", "privileged"}},
		"no selector": {values: "nodeSelector: null", want: []string{"nodeSelector: {}"}},
		"MIG": {
			values: "mig: {enabled: true}",
			want:   []string{"NVIDIA_MIG_MONITOR_DEVICES", `"add":["SYS_PTRACE","DAC_READ_SEARCH","SYS_ADMIN"]`},
		},
		"the node's dcgm-exporter": {
			values: "{dcgmExporter: {enabled: true}, kubeletPath: /data/kubelet}",
			want:   []string{"http://${env:NODE_IP}:9400/metrics", "status.hostIP", "/data/kubelet/pod-resources"},
		},
		"its own metrics": {
			values: "{prometheus: {podMonitor: true}, otlp: {endpoint: 'http://gateway:4318'}}",
			want:   []string{"- port: own-metrics", "{name: own-metrics, containerPort: 8888}"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			objects, args := render(t, test.values)
			for _, text := range test.want {
				assert.Contains(t, objects, text)
			}
			for _, text := range test.absent {
				assert.NotContains(t, objects, text)
			}
			cmd := testkit.Command(nil, testkit.Binary(t, "otelcol-gpu-k8s"), append([]string{"validate"}, args...)...)
			cmd.Env = append(cmd.Env, "NODE_NAME=n", "HOST_ROOT=/", "POD_IP=127.0.0.1", "NODE_IP=127.0.0.1", "STATE_DIRECTORY="+t.TempDir())
			out, err := cmd.CombinedOutput()
			assert.NoError(t, err, "%s", out)
		})
	}
}

func TestAppArmorIsAnAnnotationBeforeKubernetes130(t *testing.T) {
	objects := shell(t, `"$1" template test "$2" --kube-version 1.29.0`, testkit.Program(t, "helm"), testkit.Path("deploy/helm/gpuproc"))
	assert.Contains(t, objects, "container.apparmor.security.beta.kubernetes.io/gpuproc: unconfined")
	assert.NotContains(t, objects, "appArmorProfile")
}

func TestThePrometheusOperatorsObjects(t *testing.T) {
	objects, _ := render(t, "prometheus: {podMonitor: true, rules: true, dcgmRules: true, labels: {release: monitoring}}")
	var kinds []string
	for document := range strings.SplitSeq(objects, "\n---\n") {
		var object struct {
			Kind     string
			Metadata struct{ Labels map[string]string }
			Spec     map[string]any
		}
		require.NoError(t, yaml.Unmarshal([]byte(document), &object))
		if object.Metadata.Labels["release"] == "monitoring" {
			kinds = append(kinds, object.Kind)
		}
		if object.Kind == "PrometheusRule" {
			rules, err := yaml.Marshal(object.Spec)
			require.NoError(t, err)
			dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{"rules.yml": string(rules)})
			shell(t, `"$1" check rules "$2/rules.yml"`, testkit.Program(t, "promtool"), dir)
			for _, name := range []string{"class:gpu_workload_state:count", "GPUDriverMissing", "DCGM_FI_DEV_GPU_UTIL"} {
				assert.Contains(t, string(rules), name)
			}
		}
	}
	assert.ElementsMatch(t, []string{"PodMonitor", "PrometheusRule"}, kinds)
}
