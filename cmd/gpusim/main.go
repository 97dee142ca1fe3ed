// Command gpusim runs a command on a simulated GPU host.
//
//	gpusim SCENARIO COMMAND [ARG...]
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: gpusim SCENARIO COMMAND [ARG...]\n"+
			"Runs COMMAND on the simulated GPUs of a scenario file, such as testdata/scenarios/demo.yaml.")
		os.Exit(2)
	}
	err := run(os.Args[1], os.Args[2:])
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "gpusim:", err)
		os.Exit(1)
	}
}

func run(path string, command []string) (err error) {
	scenario, err := sim.LoadScenario(path)
	if err != nil {
		return err
	}
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	host, err := scenario.Start()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.Close()) }()
	if len(scenario.GPUs) > 0 {
		stopCUDA, err := host.ServeCUDA()
		if err != nil {
			return err
		}
		defer func() { _ = stopCUDA() }()
	}
	fmt.Fprintf(os.Stderr, "gpusim: the %d GPUs of %s are simulated; their jobs are real processes.\n", len(scenario.GPUs), path)

	ctx, end := context.WithCancel(signalled)
	played := make(chan error, 1)
	go func() {
		played <- scenario.Play(ctx, host)
		end()
	}()
	// The command inherits the environment, and is looked up on its PATH.
	cmd := exec.CommandContext(ctx, "env", append(host.Env(), command...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	err = cmd.Run()
	end()
	if signalled.Err() != nil {
		err = nil
	}
	return errors.Join(<-played, err)
}
