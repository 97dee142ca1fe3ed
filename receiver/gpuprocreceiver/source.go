package gpuprocreceiver

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"go.opentelemetry.io/collector/component"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/blend"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgmsource"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/exportersource"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/nvmlsource"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

const defaultExporter = "http://localhost:9400/metrics"

// newSource starts the live backend that the configuration names.
func (r *gpuReceiver) newSource(ctx context.Context, host component.Host) (device.Source, error) {
	cfg := r.cfg
	var client *http.Client
	if cfg.Backend == BackendDCGMExporter || (cfg.Backend == BackendAuto && cfg.DCGMExporter.Endpoint != "") {
		var err error
		client, err = cfg.DCGMExporter.ToClient(ctx, host.GetExtensions(), r.Telemetry)
		if err != nil {
			return nil, fmt.Errorf("dcgm_exporter: %s", text.MaskSecrets(err.Error()))
		}
	}
	dcgmi := func(gpus gpu.Selection) device.Source {
		return dcgmsource.New(dcgmsource.Options{
			Command: cfg.DCGM.Command, Host: cfg.DCGM.Host, GPUs: gpus, Interval: cfg.CollectionInterval,
			ProfilingOnly: cfg.Backend == BackendAuto,
		}, r.Notices)
	}
	exporter := func() device.Source {
		return exportersource.New(client, cmp.Or(cfg.DCGMExporter.Endpoint, defaultExporter), cfg.CollectionInterval, r.Notices)
	}
	driver := nvmlsource.Options{LibraryPath: cfg.NVML.LibraryPath, GPUs: cfg.GPUs, Interval: cfg.CollectionInterval}
	// An index in gpus is DCGM's, so NVML is asked for the processes of every GPU that it shows.
	processes := nvmlsource.Options{LibraryPath: cfg.NVML.LibraryPath, Interval: cfg.CollectionInterval, ProcessesOnly: true}

	switch cfg.Backend {
	case BackendDCGM:
		return &blend.Processes{Metrics: dcgmi(cfg.GPUs), Driver: nvmlsource.New(processes, r.Notices)}, nil
	case BackendDCGMExporter:
		return &blend.Processes{Metrics: exporter(), Driver: nvmlsource.New(processes, r.Notices)}, nil
	case BackendNVML:
		return nvmlsource.New(driver, r.Notices), nil
	default:
		start := func(gpus gpu.Selection) []device.Source {
			if client == nil {
				return []device.Source{dcgmi(gpus)}
			}
			return []device.Source{dcgmi(gpus), exporter()}
		}
		return &blend.Profiling{Driver: nvmlsource.New(driver, r.Notices), Selected: cfg.GPUs, Start: start}, nil
	}
}
