//go:build dist

package dist

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// render returns the chart's objects as text, and the arguments that give a collector its configuration.
func render(t *testing.T, values string) (objects string, args []string) {
	t.Helper()
	dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{"values.yaml": values})
	helm, chart := testkit.Program(t, "helm"), testkit.Path("deploy/helm/gpuproc")
	shell(t, `"$1" lint --strict "$2" -f "$3"`, helm, chart, dir+"/values.yaml")
	objects = shell(t, `"$1" template test "$2" -f "$3"`, helm, chart, dir+"/values.yaml")
	for document := range strings.SplitSeq(objects, "\n---\n") {
		var object struct{ Data map[string]string }
		require.NoError(t, yaml.Unmarshal([]byte(document), &object))
		testkit.WriteFiles(t, dir, object.Data)
	}
	return objects, []string{"--config", dir + "/config.yaml", "--config", dir + "/extra.yaml"}
}

func TestTheChartRendersValidConfigurations(t *testing.T) {
	for _, values := range []string{"{}", "{prometheus: {podMonitor: true}, otlp: {endpoint: 'http://gateway:4318', headersSecret: key}}",
		"{prometheus: {enabled: false}, discoverEngines: false, otlp: {endpoint: 'http://gateway:4318'}}"} {
		objects, args := render(t, values)
		assert.Contains(t, objects, "hostPID: true")
		assert.Contains(t, objects, "runtimeClassName: nvidia")
		assert.NotRegexp(t, `resources:.*nvidia`, objects, "no GPU is claimed")
		cmd := testkit.Command(nil, testkit.Binary(t, "otelcol-gpu-k8s"), append([]string{"validate"}, args...)...)
		cmd.Env = append(cmd.Env, "NODE_NAME=n", "HOST_ROOT=/", "POD_IP=127.0.0.1", "STATE_DIRECTORY="+t.TempDir())
		out, err := cmd.CombinedOutput()
		assert.NoError(t, err, "%s", out)
	}
}

// Only a hostPath outlasts a pod.
func TestTheChartKeepsFaultsOnTheNode(t *testing.T) {
	for values, want := range map[string]string{
		"{}": "/var/lib/gpuproc",
		"{prometheus: {enabled: false}, otlp: {endpoint: 'http://gateway:4318', queuePath: /mnt/state}}": "/mnt/state",
	} {
		objects, args := render(t, values)
		var config struct {
			Receivers struct{ Gpuproc map[string]any }
		}
		content, err := os.ReadFile(args[1])
		require.NoError(t, err)
		require.NoError(t, yaml.Unmarshal(content, &config))
		pod := podOf(t, objects)
		directory, _ := config.Receivers.Gpuproc["state_directory"].(string)
		for _, variable := range pod.Containers[0].Env {
			directory = strings.ReplaceAll(directory, "${env:"+variable.Name+"}", variable.Value)
		}
		var onNode []string
		for _, mount := range pod.Containers[0].VolumeMounts {
			for _, volume := range pod.Volumes {
				if mount.MountPath == directory && !mount.ReadOnly && volume.Name == mount.Name {
					onNode = append(onNode, volume.HostPath.Path)
				}
			}
		}
		assert.Equal(t, []string{want}, onNode, values)
	}
}

type podSpec struct {
	Containers []struct {
		Env          []struct{ Name, Value string }
		VolumeMounts []struct {
			Name      string
			MountPath string `yaml:"mountPath"`
			ReadOnly  bool   `yaml:"readOnly"`
		} `yaml:"volumeMounts"`
	}
	Volumes []struct {
		Name     string
		HostPath struct{ Path string } `yaml:"hostPath"`
	}
}

func podOf(t *testing.T, objects string) podSpec {
	t.Helper()
	var daemonSet struct {
		Spec struct{ Template struct{ Spec podSpec } }
	}
	for document := range strings.SplitSeq(objects, "\n---\n") {
		if strings.Contains(document, "\nkind: DaemonSet\n") {
			require.NoError(t, yaml.Unmarshal([]byte(document), &daemonSet))
		}
	}
	require.NotEmpty(t, daemonSet.Spec.Template.Spec.Containers)
	return daemonSet.Spec.Template.Spec
}

// The API server is a mock with one pod.
func TestTheChartsCollectorLabelsPods(t *testing.T) {
	const uid = "0a1b2c3d-1111-2222-3333-444455556666"
	pod := `{"kind":"Pod","apiVersion":"v1","metadata":{"name":"chat-0","namespace":"ml","uid":"` + uid +
		`","resourceVersion":"1"},"spec":{"nodeName":"node7"}}`
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch query := r.URL.Query(); {
		case r.URL.Path != "/api/v1/pods":
			t.Errorf("the chart's role does not cover %s", r.URL)
		case query.Has("sendInitialEvents"):
			w.WriteHeader(http.StatusUnprocessableEntity)
		case query.Has("watch"):
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		default:
			fmt.Fprintf(w, `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"1"},"items":[%s]}`, pod)
		}
	}))
	t.Cleanup(api.Close)
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	job := host.Run("python3", "serve.py").On(0, 100, sim.Load{})
	cgroups := map[*testkit.Job]string{job: "0::/kubepods/besteffort/pod" + uid + "/" + strings.Repeat("ab", 32)}
	root := testkit.HostRoot(t, cgroups, map[string]string{
		"kubeconfig": "{current-context: c, contexts: [{name: c, context: {cluster: c}}], " +
			"clusters: [{name: c, cluster: {server: '" + api.URL + "'}}]}",
	})
	_, args := render(t, fmt.Sprintf("{collectionInterval: 200ms, discoverEngines: false, prometheus: {port: %s}, "+
		"config: {processors: {k8s_attributes: {auth_type: kubeConfig}}, extensions: {health_check: {endpoint: '%s'}}}}",
		strings.TrimPrefix(address, "127.0.0.1:"), testkit.Address(t)))
	cmd := testkit.Command(host, testkit.Binary(t, "otelcol-gpu-k8s"), args...)
	cmd.Env = append(cmd.Env, "NODE_NAME=node7", "HOST_ROOT="+root, "POD_IP=127.0.0.1", "KUBECONFIG="+root+"/kubeconfig")
	testkit.Start(t, cmd)
	for _, metric := range []string{"process_gpu_memory_usage_bytes", "gpu_allocation_time_seconds_total"} {
		testkit.AwaitText(t, `(?m)^`+metric+`\{.*instance="node7".*k8s_namespace_name="ml",k8s_pod_name="chat-0"`,
			func() string { return testkit.Get("http://" + address + "/metrics") })
	}
}

// No container engine runs here, so this checks only that the Dockerfile names what exists.
func TestTheDockerfileBuildsKnownTargets(t *testing.T) {
	content, err := os.ReadFile(testkit.Path("Dockerfile"))
	require.NoError(t, err)
	_, command, found := strings.Cut(string(content), "\nRUN make ")
	require.True(t, found)
	targets, _, _ := strings.Cut(command, "\n")
	shell(t, "cd ..; make "+targets)
	for target := range strings.FieldsSeq(targets) {
		assert.Contains(t, string(content), "COPY --from=build /src/"+target+" ")
	}
}
