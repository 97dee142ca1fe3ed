package gpucheck

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/testing/gpucheck/probe"
)

// The steps in this file repeat the matmul under the other conditions in which people run the collector.

func (c *check) checkShortestInterval(ctx context.Context) error {
	o, err := c.measure(ctx, trial{loads: []string{"matmul"}, interval: 100 * time.Millisecond})
	if err != nil {
		return err
	}
	c.compareWithSMI(o)
	c.expectMatmulClass(o)
	if c.hasGPM {
		collections := len(o.steady.Named(schema.GPUWorkloadState.Name))
		profiled := len(o.steady.Named(schema.GPUActivity.Name, schema.AttrGPUUnit, "sm"))
		c.expect(profiled > 0 && profiled >= collections*9/10, "collections with profiling counters", "%d of %d", profiled, collections)
	}
	return nil
}

// checkDefaultInterval starts the load first, so that the collector's first interval is a steady one.
func (c *check) checkDefaultInterval(ctx context.Context) error {
	w, err := c.startWorker(ctx, "matmul")
	if err != nil {
		return err
	}
	defer w.stop()
	pause(ctx, c.Length/2)
	r, err := c.startCollector(ctx, defaultInterval, nil)
	if err != nil {
		return err
	}
	defer r.discard()
	awaitErr := r.await(ctx, 2)
	o := &outcome{smi: c.querySMI(ctx)}
	_, loadErr := w.rate()
	all, err := c.keep(r)
	err = errors.Join(awaitErr, loadErr, err)
	if err != nil {
		return err
	}
	o.steady = all.Live()
	c.compareWithSMI(o)
	// The first collection may lack the values that need two samples, so the last one is judged.
	states := o.steady.Named(schema.GPUWorkloadState.Name)
	for len(states) > 0 && len(o.steady) > 0 && o.steady[0].At.Before(states[len(states)-1].At) {
		o.steady = o.steady[1:]
	}
	c.expectMatmulClass(o)
	c.compare("the process's utilization, %", o.processUtilization(w), reference{value: o.utilization(), from: "the GPU's", slack: 15})
	return nil
}

// nobody is the conventional id of the user and the group without rights.
const nobody = 65534

func (c *check) checkUnprivileged(ctx context.Context) error {
	if os.Geteuid() != 0 {
		c.note("user", "every step runs without root. Run the check as root to compare, and to try a PID namespace")
		return nil
	}
	namespaceErr := c.notePIDNamespace(ctx)
	as := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	o, err := c.measure(ctx, trial{loads: []string{"matmul"}, interval: interval, as: as, probed: true})
	if err != nil {
		return errors.Join(namespaceErr, err)
	}
	c.compareWithSMI(o)
	c.expectMatmulClass(o)
	c.expectLifecycle(o, o.workers[0])
	c.note("GPM samples without root", "return codes %s", o.answers.Of(probe.GPMSample, "").Codes())
	c.noteProcessLists("process lists without root", o.answers, o.workers)
	return namespaceErr
}

// notePIDNamespace shows what a collector in a container is told about a process outside it.
func (c *check) notePIDNamespace(ctx context.Context) error {
	w, err := c.startWorker(ctx, "matmul")
	if err != nil {
		return err
	}
	defer w.stop()
	step := c.step
	c.step = "namespace"
	answers := c.probe(ctx, c.Length/4, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID})
	c.step = step
	if len(answers) > 0 {
		c.noteProcessLists("process lists in another PID namespace", answers, []*worker{w})
	}
	return nil
}

// checkBesideDCGM reads the same profiling counters through DCGM while the collector runs.
func (c *check) checkBesideDCGM(ctx context.Context) error {
	_, err := exec.LookPath("dcgmi")
	if err != nil {
		c.skip("the whole step", "dcgmi is not on the PATH")
		return nil
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	dmon := exec.CommandContext(watching, "dcgmi", "dmon", "-e", "1001,1002,1004,1005", "-d", "200")
	dmon.Stdout, dmon.Stderr = c.tools, c.tools
	fmt.Fprintf(c.tools, "== %s: %s\n", c.step, dmon)
	err = dmon.Start()
	if err != nil {
		return err
	}
	ranThroughout := make(chan bool, 1)
	go func() {
		_ = dmon.Wait() // It ends by our signal.
		ranThroughout <- watching.Err() != nil
	}()
	o, err := c.measure(ctx, trial{loads: []string{"matmul"}, interval: interval})
	stop()
	if !<-ranThroughout {
		c.skip("the whole step", "dcgmi dmon stopped; see "+toolsFile)
	} else if err == nil {
		c.expectMatmulClass(o)
		c.note("DCGM's own values", "are in %s", toolsFile)
	}
	return err
}
