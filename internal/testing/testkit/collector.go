package testkit

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// Collector is bin/otelcol-gpu sending to a sink.
type Collector struct {
	*Process
	*Sink
}

const collectorConfig = `yaml:
receivers: {gpuproc: {collection_interval: 200ms}}
processors: {gpuclassify: {}}
exporters: {otlp_grpc: {endpoint: %q, tls: {insecure: true}, compression: none, sending_queue: {num_consumers: 1}}}
service:
  telemetry: {metrics: {level: none}, logs: {sampling: {enabled: false}}}
  pipelines: {metrics: {receivers: [gpuproc], processors: [gpuclassify], exporters: [otlp_grpc]}}`

// CollectorCommand returns the command of a collector that sends to sink every
// 200 ms. settings are YAML that is merged over that, such as "receivers::gpuproc::linger: 1s".
func CollectorCommand(host *Host, sink *Sink, settings ...string) *exec.Cmd {
	return collector(sink.t, host, []string{fmt.Sprintf(collectorConfig, sink.Listen("grpc"))}, settings)
}

func collector(t testing.TB, host *Host, configs, settings []string) *exec.Cmd {
	t.Helper()
	var args []string
	for _, config := range configs {
		args = append(args, "--config", config)
	}
	for _, setting := range settings {
		args = append(args, "--config", "yaml:"+setting)
	}
	return Command(host, Binary(t, "otelcol-gpu"), args...)
}

// Collect starts a collector on the host.
func (h *Host) Collect(settings ...string) *Collector {
	h.t.Helper()
	sink := NewSink(h.t)
	return &Collector{Start(h.t, CollectorCommand(h, sink, settings...)), sink}
}

// ShippedCommand returns the command of a collector with one of the ready configurations, at 200 ms.
// The names of additions may follow its name, after spaces.
func ShippedCommand(t testing.TB, host *Host, config string, env []string, settings ...string) *exec.Cmd {
	t.Helper()
	var paths []string
	for name := range strings.FieldsSeq(config) {
		paths = append(paths, Path("configs/"+name))
	}
	cmd := collector(t, host, paths, settings)
	cmd.Env = append(append(cmd.Env, "GPUPROC_INTERVAL=200ms", "STATE_DIRECTORY="+t.TempDir()), env...)
	return cmd
}

// Shipped starts that command.
func Shipped(t testing.TB, host *Host, config string, env []string, settings ...string) *Process {
	t.Helper()
	return Start(t, ShippedCommand(t, host, config, env, settings...))
}
