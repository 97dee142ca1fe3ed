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
	"strings"
	"syscall"
	"time"

	"github.com/gpuproc/gpuproc/internal/testing/gpucheck"
	"github.com/gpuproc/gpuproc/internal/testing/gpucheck/probe"
)

func main() {
	err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "gpucheck:", err)
		os.Exit(1)
	}
}

func run() error {
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == gpucheck.WorkerFlag:
		return gpucheck.Work(args[1], os.Stdin, os.Stdout)
	case len(args) == 3 && args[0] == gpucheck.ProbeFlag:
		length, err := time.ParseDuration(args[2])
		if err != nil {
			return err
		}
		return probe.Run(args[1], length, os.Stdout)
	default:
		return check()
	}
}

func check() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var o gpucheck.Options
	flag.StringVar(&o.Collector, "collector", filepath.Join(filepath.Dir(self), "otelcol-gpu"), "path of otelcol-gpu")
	flag.StringVar(&o.Out, "out", cmp.Or(os.Getenv("OUT"), "gpu-check-results"), "directory for the results")
	flag.StringVar(&o.GPU, "gpu", "0", "index or UUID of an idle GPU")
	flag.DurationVar(&o.Length, "length", 8*time.Second, "how long each load runs")
	flag.IntVar(&o.Pairs, "pairs", 5, "how often a load is timed with and without the collector")
	only := flag.String("only", "", "steps to run after the survey, separated by commas: "+strings.Join(gpucheck.Steps(), ","))
	flag.Parse()
	o.Only = strings.Fields(strings.ReplaceAll(*only, ",", " "))
	err = o.Validate()
	if err != nil {
		return err
	}
	err = os.MkdirAll(o.Out, 0o755)
	if err != nil {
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
