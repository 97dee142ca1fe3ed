// Package gpucheck checks the collector against a real GPU under known loads, and keeps what the driver answered.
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
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Options configure a check.
type Options struct {
	// Collector is the path of otelcol-gpu, and Out the directory for results.
	Collector, Out string
	// GPU is an index or a UUID.
	GPU string
	// Length is how long each load runs.
	Length time.Duration
	// Pairs is how often a load is timed with and without the collector.
	Pairs int
	// Only names the steps to run. Empty means all.
	Only []string
}

// ErrFailed says that the check ran, and that a value was off or a step did not finish.
var ErrFailed = errors.New("some checks failed; see the lines marked FAIL")

// The files in the directory of results, beside the report.
const (
	recordingFile = "recording.jsonl"
	answersFile   = "answers.jsonl"
	logFile       = "collector.log"
	toolsFile     = "tools.txt"
)

type check struct {
	Options
	*report
	// self is the path of the check's own binary.
	self   string
	device gpu.Device
	// hasGPM says that the driver claims profiling counters for the GPU, so that their absence is a failure.
	hasGPM bool
	// step is the name of the step in hand.
	step                           string
	recording, answers, log, tools *os.File
}

type step struct {
	name, title string
	run         func(*check, context.Context) error
}

var steps = []step{
	{"survey", "every driver call once", (*check).survey},
	{"memory", "an idle process, and one that allocates", (*check).checkMemory},
	{"copy-in", "copies to the GPU", func(c *check, ctx context.Context) error { return c.checkCopy(ctx, toGPU) }},
	{"copy-out", "copies from the GPU", func(c *check, ctx context.Context) error { return c.checkCopy(ctx, fromGPU) }},
	{"matmul", "a tensor matmul", (*check).checkMatmul},
	{"stream", "a memory-bound kernel on all SMs", (*check).checkStream},
	{"shared", "two processes on the GPU", (*check).checkShared},
	{"100ms", "the shortest collection interval", (*check).checkShortestInterval},
	{"default", "the default collection interval", (*check).checkDefaultInterval},
	{"unprivileged", "another user, and another PID namespace", (*check).checkUnprivileged},
	{"dcgm", "the collector beside DCGM", (*check).checkBesideDCGM},
	{"calls", "the collector's own driver calls under the matmul", (*check).timeCalls},
	{"slowdown", "loads with and without the collector at 200 ms", (*check).timeSlowdown},
}

// Steps returns the names of the steps, in their order.
func Steps() (names []string) {
	for _, s := range steps {
		names = append(names, s.name)
	}
	return names
}

// Validate names the option that is wrong.
func (o *Options) Validate() error {
	if o.Length < 2*time.Second || o.Pairs < 1 {
		return errors.New("--length must be at least 2s, and --pairs at least 1")
	}
	for _, name := range o.Only {
		if !slices.Contains(Steps(), name) {
			return fmt.Errorf("--only: %q is no step; use %s", name, strings.Join(Steps(), ", "))
		}
	}
	_, err := exec.LookPath(o.Collector)
	if err != nil {
		return fmt.Errorf("%w; keep otelcol-gpu beside gpucheck, or give --collector", err)
	}
	return nil
}

// Run makes the check and writes its report to out, step by step. A step that fails does not stop the others.
func Run(ctx context.Context, options Options, out io.Writer) (err error) {
	c := &check{Options: options, report: newReport(out)}
	defer c.flush()
	c.self, err = os.Executable()
	if err != nil {
		return err
	}
	files := map[string]**os.File{recordingFile: &c.recording, answersFile: &c.answers, logFile: &c.log, toolsFile: &c.tools}
	for name, slot := range files {
		file, err := os.Create(filepath.Join(c.Out, name))
		if err != nil {
			return err
		}
		defer file.Close()
		*slot = file
	}
	err = c.findGPU(ctx)
	if err != nil {
		return err
	}
	for _, s := range steps {
		// Later steps need to know from the survey whether the GPU has GPM.
		wanted := len(c.Only) == 0 || slices.Contains(c.Only, s.name) || s.name == "survey"
		if wanted && ctx.Err() == nil {
			c.runStep(ctx, s)
		}
	}
	c.text("\n%d passed, %d failed, %d not checked. The results are in %s.", c.passed, c.failed, c.skipped, c.Out)
	if ctx.Err() != nil {
		return errors.New("the check was interrupted; the results so far are kept")
	}
	if c.failed > 0 {
		return ErrFailed
	}
	return nil
}

func (c *check) runStep(ctx context.Context, s step) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute+time.Duration(4*c.Pairs)*c.Length)
	defer cancel()
	c.step = s.name
	c.text("\n== %s: %s", s.name, s.title)
	if c.device.Partitioned && s.name != "survey" {
		c.skip("the whole step", "the loads need a GPU outside MIG mode")
	} else {
		err := s.run(c, ctx)
		if err != nil {
			c.fail("the step did not finish", err.Error())
		}
	}
	c.flush()
}

// pause waits, unless the check is interrupted.
func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
