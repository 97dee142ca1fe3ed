package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver"
)

// logFlags give what a log of nvidia-smi or dcgmi may not say itself.
type logFlags struct {
	step    time.Duration
	columns string
	// polled is the value of --poll if the user gave one. It stands in for --step.
	polled time.Duration
}

func (f *logFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.DurationVar(&f.step, "step", 0, "`time` between two readings of a log without times, such as 100ms (default 1s)")
	flags.StringVar(&f.columns, "columns", "", "the --query-gpu `list` of an nvidia-smi log without a header")
}

// apply is called once the backend is chosen.
func (f *logFlags) apply(r *gpuprocreceiver.Config) error {
	switch {
	case r.Backend != gpuprocreceiver.BackendReplay && (f.step != 0 || f.columns != ""):
		return errors.New("--step and --columns describe a log file; add --replay FILE, or leave them out")
	case f.step != 0 && (f.step < time.Millisecond || f.step > 24*time.Hour):
		return fmt.Errorf("--step %s is out of range; use 1ms to 24h", f.step)
	}
	r.Replay.Step, r.Replay.Columns = cmp.Or(f.step, f.polled), f.columns
	return nil
}
