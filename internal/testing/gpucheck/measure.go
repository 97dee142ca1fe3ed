package gpucheck

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/gpucheck/probe"
)

// interval is the collection interval of most steps.
const interval = 200 * time.Millisecond

// trial is one run of the collector under load.
type trial struct {
	loads    []string
	interval time.Duration
	// settle is the least time that the loads run before they are measured.
	settle time.Duration
	// as is nil for the user who runs the check.
	as *syscall.SysProcAttr
	// probed has the driver asked directly under the same load, after the collector has been measured.
	probed bool
}

// outcome is what a trial has shown.
type outcome struct {
	workers []*worker
	// all holds every point of the trial, and steady the live ones from when the load had settled.
	all, steady flat.Points
	// rate is the first load's repeats per second.
	rate    float64
	smi     smiValues
	answers probe.Answers
}

// measure starts the collector before the loads and stops it after them, so that it sees their start and exit.
func (c *check) measure(ctx context.Context, t trial) (*outcome, error) {
	r, err := c.startCollector(ctx, t.interval, t.as)
	if err != nil {
		return nil, err
	}
	defer r.discard()
	o := &outcome{}
	from, to, err := c.applyLoads(ctx, t, r, o)
	if err == nil {
		// Two collections may be under way, and the slowest process list is read about once a second.
		pause(ctx, time.Second)
		err = r.await(ctx, r.collections()+3)
	}
	all, keepErr := c.keep(r)
	o.all = all
	o.steady = all.Live().Where(func(p *flat.Point) bool { return p.At.After(from) && p.At.Before(to) })
	return o, errors.Join(err, keepErr)
}

// applyLoads returns the time in which the loads were steady.
func (c *check) applyLoads(ctx context.Context, t trial, r *collector, o *outcome) (from, to time.Time, err error) {
	for _, load := range t.loads {
		w, err := c.startWorker(ctx, load)
		if err != nil {
			return from, to, err
		}
		defer w.stop()
		o.workers = append(o.workers, w)
	}
	// The driver's values are means over up to a second, so the first half only settles.
	pause(ctx, max(c.Length/2, t.settle))
	_, err = o.workers[0].rate()
	if err != nil {
		return from, to, err
	}
	from = time.Now()
	before := r.collections()
	o.smi = c.querySMI(ctx)
	pause(ctx, c.Length/2-time.Since(from))
	err = r.await(ctx, before+4)
	if err != nil {
		return from, to, err
	}
	to = time.Now()
	o.rate, err = o.workers[0].rate()
	if err == nil && t.probed {
		o.answers = c.probe(ctx, c.Length/2, t.as)
	}
	for _, w := range o.workers {
		if err == nil {
			_, err = w.rate()
		}
	}
	return from, to, err
}

// ProbeFlag makes the check's own binary call probe.Run. A UUID and a duration follow it.
const ProbeFlag = "--probe"

// probe asks the driver from a process of its own, so that a call that crashes loses only the later answers.
func (c *check) probe(ctx context.Context, length time.Duration, as *syscall.SysProcAttr) (answers probe.Answers) {
	ctx, cancel := context.WithTimeout(ctx, length+time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.self, ProbeFlag, c.device.ID, length.String())
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := start(cmd, as)
	if err != nil {
		c.skip("asking the driver directly", err.Error())
		return nil
	}
	err = cmd.Wait()
	for line := range bytes.Lines(stdout.Bytes()) {
		a := probe.Answer{Step: c.step}
		if json.Unmarshal(line, &a) == nil {
			answers = append(answers, a)
			err = errors.Join(err, json.NewEncoder(c.answers).Encode(a))
		}
	}
	if err != nil {
		complaint, _, _ := strings.Cut(stderr.String(), "\n")
		c.fail("asking the driver directly", fmt.Sprintf("%s after %d answers: %s", err, len(answers), complaint))
	}
	return answers
}

// runTool returns the output of one of NVIDIA's tools, and keeps it in the results.
func (c *check) runTool(ctx context.Context, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Length+20*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	fmt.Fprintf(c.tools, "== %s: %s\n%s", c.step, cmd, out)
	if err != nil {
		fmt.Fprintln(c.tools, err)
	}
	return string(out), err
}

type smiValues struct{ mebibytes, utilization, watts, celsius opt.Float }

func (c *check) querySMI(ctx context.Context) (v smiValues) {
	out, _ := c.runTool(ctx, "nvidia-smi", "--id="+c.device.ID, "--format=csv,noheader,nounits",
		"--query-gpu=memory.used,utilization.gpu,power.draw,temperature.gpu")
	columns := []*opt.Float{&v.mebibytes, &v.utilization, &v.watts, &v.celsius}
	for i, cell := range strings.SplitN(out, ",", len(columns)) {
		number, err := strconv.ParseFloat(strings.TrimSpace(cell), 64)
		*columns[i] = opt.Float{Value: number, OK: err == nil}
	}
	return v
}
