// Package gpucheck checks the collector against a real GPU under known loads.
// It changes no setting of the card.
package gpucheck

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Options configure a check.
type Options struct {
	// Collector is the path of otelcol-gpu, and Out the directory for results.
	Collector, Out string
	// GPU is an index or a UUID.
	GPU string
	// Length is how long each load runs.
	Length time.Duration
	// Pairs is how often the matmul is timed with and without the collector.
	Pairs int
}

// ErrFailed says that the check ran, and that a figure was off.
var ErrFailed = errors.New("some figures are off; see the lines marked FAIL")

type check struct {
	Options
	device gpu.Device
	out    *tabwriter.Writer
	failed bool
}

// phase is one load and what was known of it beside the collector.
type phase struct {
	name     string
	from, to time.Time
	rate     float64
	// smi holds memory in MiB, utilization in percent, watts and °C.
	smi [4]opt.Float
}

// Run makes the check and writes its report to out.
func Run(ctx context.Context, options Options, out io.Writer) error {
	c := &check{Options: options, out: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	defer c.out.Flush()
	if err := c.findGPU(ctx); err != nil {
		return err
	}
	w, err := startWorker(ctx, c.device.ID)
	if err != nil {
		return err
	}
	defer w.stop()

	recording := filepath.Join(c.Out, "recording.jsonl")
	phases, err := c.record(ctx, w, recording)
	if err != nil {
		return err
	}
	if err := c.compare(phases, recording, w.cmd.Process.Pid); err != nil {
		return err
	}
	if err := errors.Join(c.timeCalls(ctx, w), c.timeSlowdown(ctx, w)); err != nil {
		return err
	}
	fmt.Fprintf(c.out, "\nThe recording is %s.\n", recording)
	if c.failed {
		return ErrFailed
	}
	return nil
}

func (c *check) record(ctx context.Context, w *worker, path string) (phases []phase, err error) {
	stop, err := c.startCollector(ctx, fmt.Sprintf("file: {path: %q}", path))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stop()) }()
	for _, name := range []string{"idle", "allocate", "copy", "matmul", "stream"} {
		load := name
		if name == "allocate" {
			if _, err := w.run(name, 0); err != nil {
				return nil, err
			}
			load = "idle"
		}
		// The driver's figures are means over up to a second, so the first half only settles.
		if _, err := w.run(load, c.Length/2); err != nil {
			return nil, err
		}
		smi := make(chan [4]opt.Float, 1)
		go func() { smi <- querySMI(ctx, c.device.ID) }()
		p := phase{name: name, from: time.Now()}
		if p.rate, err = w.run(load, c.Length/2); err != nil {
			return nil, err
		}
		p.to, p.smi = time.Now(), <-smi
		phases = append(phases, p)
	}
	return phases, nil
}

func querySMI(ctx context.Context, uuid string) (values [4]opt.Float) {
	out, _ := exec.CommandContext(ctx, "nvidia-smi", "--id="+uuid, "--format=csv,noheader,nounits",
		"--query-gpu=memory.used,utilization.gpu,power.draw,temperature.gpu").Output()
	for i, cell := range strings.SplitN(string(out), ",", len(values)) {
		v, err := strconv.ParseFloat(strings.TrimSpace(cell), 64)
		values[i] = opt.Float{Value: v, OK: err == nil}
	}
	return values
}

const collectorConfig = `yaml:
receivers: {gpuproc: {collection_interval: 200ms, gpus: [%q]}}
processors: {gpuclassify: {}}
exporters: {%s}
service:
  telemetry: {metrics: {level: none}}
  pipelines: {metrics: {receivers: [gpuproc], processors: [gpuclassify], exporters: [%s]}}`

func (c *check) startCollector(ctx context.Context, exporter string) (stop func() error, err error) {
	log, err := os.OpenFile(filepath.Join(c.Out, "collector.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	name, _, _ := strings.Cut(exporter, ":")
	cmd := exec.CommandContext(ctx, c.Collector, "--config", fmt.Sprintf(collectorConfig, c.device.ID, exporter, name))
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("%w; keep otelcol-gpu beside gpucheck, or give --collector", err)
	}
	return func() error {
		if err := errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil {
			return fmt.Errorf("the collector failed: %w; see %s", err, log.Name())
		}
		return nil
	}, nil
}

// timeSlowdown alternates runs with and without the collector, so that the
// card's warming up cancels out.
func (c *check) timeSlowdown(ctx context.Context, w *worker) error {
	var slowdowns []float64
	for pair := range c.Pairs {
		var rates [2]float64
		for _, with := range []int{pair % 2, 1 - pair%2} {
			stop := func() error { return nil }
			var err error
			if with == 1 {
				if stop, err = c.startCollector(ctx, "nop: {}"); err != nil {
					return err
				}
			}
			if _, err = w.run("matmul", time.Second); err == nil {
				rates[with], err = w.run("matmul", c.Length/2)
			}
			if err := errors.Join(err, stop()); err != nil {
				return err
			}
		}
		slowdowns = append(slowdowns, 100*(1-rates[1]/rates[0]))
	}
	slices.Sort(slowdowns)
	fmt.Fprintf(c.out, "\nMatmul slowdown with the collector at 200 ms: median %.2f%%, from %.2f%% to %.2f%% over %d pairs.\n",
		slowdowns[len(slowdowns)/2], slowdowns[0], slowdowns[len(slowdowns)-1], len(slowdowns))
	return nil
}
