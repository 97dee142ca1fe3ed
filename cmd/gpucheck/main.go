// Command gpucheck checks the collector against a real GPU. See docs/hardware-check.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gpuproc/gpuproc/internal/testing/gpucheck"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "gpucheck:", err)
		os.Exit(1)
	}
}

func run() error {
	if len(os.Args) == 2 && os.Args[1] == gpucheck.WorkerFlag {
		return gpucheck.Work(os.Stdin, os.Stdout)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var o gpucheck.Options
	flag.StringVar(&o.Collector, "collector", filepath.Join(filepath.Dir(self), "otelcol-gpu"), "path of otelcol-gpu")
	flag.StringVar(&o.Out, "out", cmp.Or(os.Getenv("OUT"), "gpu-check-results"), "directory for the report, the recording and the log")
	flag.StringVar(&o.GPU, "gpu", "0", "index or UUID of an idle GPU")
	flag.DurationVar(&o.Length, "length", 8*time.Second, "how long each load runs")
	flag.IntVar(&o.Pairs, "pairs", 5, "how often the matmul is timed with and without the collector")
	flag.Parse()
	if o.Length < 2*time.Second || o.Pairs < 1 {
		return errors.New("--length must be at least 2s, and --pairs at least 1")
	}
	if err := os.MkdirAll(o.Out, 0o755); err != nil {
		return err
	}
	report, err := os.Create(filepath.Join(o.Out, "report.txt"))
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return errors.Join(gpucheck.Run(ctx, o, io.MultiWriter(os.Stdout, report)), report.Close())
}
