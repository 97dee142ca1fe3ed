package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/visible"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor"
	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver"
)

func stderrLog() *zap.Logger {
	return pipeline.Logger(printWarning)
}

func printWarning(w pipeline.Warning) { fmt.Fprintln(os.Stderr, "gpuproc:", w.Text) }

// sourceFlags say where readings come from, and of which GPUs.
type sourceFlags struct {
	logFlags
	backend, source, replay, gpus string
	speed                         float64
	loop, showAll                 bool
}

func (f *sourceFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.backend, "backend", "auto", "auto, nvml, dcgm, prometheus (a dcgm-exporter) or replay")
	flags.StringVar(&f.source, "source", "", "dcgm-exporter's `URL`, or a file to replay")
	flags.StringVar(&f.replay, "replay", "", "play a recording, a CSV export, or a log `file` of nvidia-smi, dcgmi or dcgm-exporter")
	flags.Float64Var(&f.speed, "speed", 1, "a replay's `multiple` of real time; 0 is as fast as possible")
	flags.BoolVar(&f.loop, "loop", false, "play the file again and again")
	flags.StringVar(&f.gpus, "gpus", "", "show this `list` of indices, ranges or UUIDs")
	flags.BoolVar(&f.showAll, "show-all", false, "ignore CUDA_VISIBLE_DEVICES and its kin")
	cmd.MarkFlagsMutuallyExclusive("source", "replay")
	f.logFlags.register(cmd)
}

// config returns a pipeline's settings, and the name of what has chosen the GPUs.
func (f *sourceFlags) config(ctx context.Context, interval time.Duration) (cfg pipeline.Config, chosenBy string, err error) {
	cfg = pipeline.NewConfig()
	r := cfg.Receiver
	r.CollectionInterval, r.Replay.Speed, r.Replay.Loop = interval, f.speed, f.loop
	cfg.Classifier.StaleAfter = max(cfg.Classifier.StaleAfter, 3*interval)
	err = f.chooseBackend(r)
	if err != nil {
		return cfg, "", err
	}
	err = f.apply(r)
	if err != nil {
		return cfg, "", err
	}
	switch {
	case f.gpus != "" && !strings.EqualFold(f.gpus, "all"):
		r.GPUs, err = visible.Parse(f.gpus)
		if err != nil {
			return cfg, "", fmt.Errorf("--gpus: %w", err)
		}
		chosenBy = "--gpus"
	case f.gpus == "" && !f.showAll:
		host := visible.ThisHost(ctx)
		if r.Backend == gpuprocreceiver.BackendReplay { // a file's GPUs are not this driver's
			host.Devices = func() []gpu.Device { return nil }
		}
		r.GPUs, chosenBy, err = host.FromEnvironment()
	}
	return cfg, chosenBy, err
}

func (f *sourceFlags) chooseBackend(r *gpuprocreceiver.Config) error {
	source, backend := cmp.Or(f.replay, f.source), strings.ToLower(f.backend)
	isURL := f.replay == "" && strings.Contains(source, "://")
	switch backend {
	case "auto", "nvml", "dcgm":
		r.Backend = backend
		if source == "" {
			return nil
		}
		if backend != "auto" {
			return fmt.Errorf("--backend %s reads this host and takes no source; leave one of them out", backend)
		}
	case "prometheus", gpuprocreceiver.BackendDCGMExporter:
		isURL = isURL || source == ""
	case "replay":
		if source == "" || isURL {
			return errors.New("--backend replay needs a file; add --source FILE")
		}
	default:
		return fmt.Errorf("--backend %q is unknown; use auto, nvml, dcgm, prometheus or replay", f.backend)
	}
	if isURL {
		r.Backend, r.DCGMExporter.Endpoint = gpuprocreceiver.BackendDCGMExporter, source
	} else {
		r.Backend, r.Replay.Path = gpuprocreceiver.BackendReplay, source
	}
	return nil
}

// weightFlags choose the score's weights.
type weightFlags struct {
	weights      string
	ai, hpc, mem bool
}

var weightFlagNames = []string{"weights", "ai-weights", "hpc-weights", "mem-weights"}

func (f *weightFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.weights, "weights", "", "the score's weights, as `SM,TENSOR,DRAM,GR`")
	flags.BoolVar(&f.ai, "ai-weights", false, "weights for AI work (the default)")
	flags.BoolVar(&f.hpc, "hpc-weights", false, "weights for HPC work")
	flags.BoolVar(&f.mem, "mem-weights", false, "weights for memory-bound work")
	cmd.MarkFlagsMutuallyExclusive(weightFlagNames...)
}

func (f *weightFlags) apply(cfg *pipeline.Config) (err error) {
	switch {
	case f.hpc:
		cfg.Classifier.Preset = "hpc"
	case f.mem:
		cfg.Classifier.Preset = "mem"
	case f.weights != "":
		var w [4]float64
		words := strings.Split(f.weights, ",")
		for i := 0; i < len(w) && len(words) == len(w) && err == nil; i++ {
			w[i], err = strconv.ParseFloat(strings.TrimSpace(words[i]), 64)
		}
		if err != nil || len(words) != len(w) {
			return fmt.Errorf("--weights %q is not four numbers; use SM,TENSOR,DRAM,GR, such as 0.35,0.35,0.2,0.1", f.weights)
		}
		cfg.Classifier.Weights = &gpuclassifyprocessor.Weights{SM: w[0], Tensor: w[1], DRAM: w[2], Graphics: w[3]}
		_, err := classify.Weights(*cfg.Classifier.Weights).Normalize()
		if err != nil {
			return fmt.Errorf("--weights: %w", err)
		}
	}
	return nil
}

// engineFlags say which inference engines are scraped.
type engineFlags struct {
	endpoints []string
	discover  bool
}

func (f *engineFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.endpoints, "endpoint", nil, "`URL` of an engine's metrics endpoint")
	cmd.Flags().BoolVar(&f.discover, "discover", true, "find inference engines among this host's processes, and read their metrics endpoints")
}

func (f *engineFlags) apply(cfg *pipeline.Config) {
	cfg.Engines.Discover = f.discover
	for _, endpoint := range f.endpoints {
		cfg.Engines.Endpoints = append(cfg.Engines.Endpoints, withScheme(endpoint))
	}
}

func withScheme(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "http://" + address
}

func inRange(flag string, value, low, high int, unit string) error {
	if value < low || value > high {
		return fmt.Errorf("--%s %d is out of range; use %d to %d%s", flag, value, low, high, unit)
	}
	return nil
}
