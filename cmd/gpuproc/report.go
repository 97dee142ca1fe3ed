package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/report/render"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/visible"
)

type reportFlags struct {
	weightFlags
	engineFlags
	remoteFlags
	logFlags
	options                             report.Options
	recording, record, requests         string
	from, to, gpus, json, html, compare string
	duration                            time.Duration
	stages                              []string
	payloads                            bool
}

func reportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report [flags] [-- COMMAND]",
		Short: "Say how a run went, what limited it, and what a token cost",
		Example: "  gpuproc report -- python train.py\n  gpuproc report --endpoint localhost:8000 --html run.html -- inference-perf --config load.yaml\n" +
			"  gpuproc report --job 4242 --duration 60s\n  gpuproc report --prometheus http://localhost:9090 --from -15m --stage warm=0s..1m\n" +
			"  gpuproc report --recording run.jsonl --json new.json --compare old.json",
		RunE: f.run,
	}
	f.weightFlags.register(cmd)
	f.engineFlags.register(cmd)
	f.logFlags.register(cmd)
	f.remoteFlags.register(cmd)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&f.recording, "recording", "", "read the run from a `file`; with --prometheus, only if that fails")
	flags.StringVar(&f.from, "from", "", "the run's first `time`: RFC 3339, seconds since 1970, or such as -10m")
	flags.StringVar(&f.to, "to", "", "the run's last `time` (default: now, or the recording's end)")
	flags.DurationVar(&f.duration, "duration", 0, "the run's length; without another source, watch this host for so long")
	flags.StringArrayVar(&f.stages, "stage", nil, "add figures for `NAME=START..END`: two times, or distances from the start such as 30s..2m")
	flags.StringVar(&f.options.Pod, "pod", "", "choose the engine or job by its pod's `name` or UID")
	flags.StringVar(&f.options.Job, "job", "", "choose it by its job's `id`")
	flags.StringVar(&f.options.Host, "host", "", "choose it by its host's `name`")
	flags.StringVar(&f.gpus, "gpus", "", "choose it by a `list` of GPUs, and count those")
	flags.StringVar(&f.requests, "requests", "", "show inference-perf's client-side summary from this `file` too")
	flags.BoolVar(&f.payloads, "payloads", false, "read NeMo-RL's payload lines from the command's output, which becomes a pipe")
	flags.StringVar(&f.record, "record", "", "keep what is watched in a new `file`, for --recording")
	flags.StringVar(&f.json, "json", "", "write the report to a `file` as JSON")
	flags.StringVar(&f.html, "html", "", "write the report to a `file` as one page")
	flags.StringVar(&f.compare, "compare", "", "show what has changed since the report in this JSON `file`")
	return cmd
}

// run checks all that it can before a command starts, and lets the command's status win over its own.
func (f *reportFlags) run(cmd *cobra.Command, command []string) error {
	if err := errors.Join(f.parseTimes(), f.parseSelector(), writable("json", f.json), writable("html", f.html)); err != nil {
		return err
	}
	var old *report.Report
	if f.compare != "" {
		var err error
		if old, err = report.Load(f.compare); err != nil {
			return fmt.Errorf("--compare: %w", err)
		}
	}
	r, status, err := f.gather(cmd, command)
	if r != nil {
		err = errors.Join(err,
			save(f.json, func(w io.Writer) error { return render.JSON(w, r) }),
			save(f.html, func(w io.Writer) error { return render.HTML(w, r, old) }),
			render.Text(cmd.OutOrStdout(), r, old))
	}
	if status == 0 {
		return err
	} else if err != nil {
		complain(err)
	}
	return exitStatus(status)
}

func (f *reportFlags) parseTimes() (err error) {
	now, o := time.Now(), &f.options
	for flag, value := range map[string]struct {
		text string
		into *time.Time
	}{"from": {f.from, &o.From}, "to": {f.to, &o.To}} {
		if value.text != "" {
			if *value.into, err = report.ParseTime(value.text, now); err != nil {
				return fmt.Errorf("--%s: %w", flag, err)
			}
		}
	}
	switch {
	case f.duration < 0, f.duration > 0 && f.from != "" && f.to != "":
		return errors.New("--duration must be above 0, and goes with --from or --to but not both")
	case f.duration > 0 && f.from != "":
		o.To = o.From.Add(f.duration)
	case f.prometheus != "" && f.to == "":
		o.To = now
	}
	if f.duration > 0 && f.from == "" && !o.To.IsZero() {
		o.From = o.To.Add(-f.duration)
	}
	if !o.To.IsZero() && !o.To.After(o.From) {
		return errors.New("the run does not end after it starts; check --from and --to")
	}
	if len(f.stages) > 64 {
		return errors.New("there are more than 64 stages; make several reports")
	}
	for _, text := range f.stages {
		stage, err := report.ParseStage(text, now)
		if err != nil {
			return fmt.Errorf("--stage: %w", err)
		}
		o.Stages = append(o.Stages, stage)
	}
	return nil
}

func (f *reportFlags) parseSelector() (err error) {
	if f.options.GPUs, err = visible.Parse(f.gpus); err != nil {
		return fmt.Errorf("--gpus: %w", err)
	}
	if len(f.endpoints) == 0 {
		return nil
	}
	u, err := url.Parse(withScheme(f.endpoints[0]))
	if err != nil || len(f.endpoints) > 1 {
		return errors.New("--endpoint takes one engine's address, such as localhost:8000")
	}
	f.options.Address, f.options.Port = u.Hostname(), cmp.Or(u.Port(), map[bool]string{true: "443", false: "80"}[strings.EqualFold(u.Scheme, "https")])
	return nil
}

func writable(flag, path string) error {
	if path == "" {
		return nil
	}
	target := filepath.Dir(path)
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("--%s: %s is a directory; give a file's name", flag, path)
	} else if err == nil {
		target = path
	}
	if err := unix.Access(target, unix.W_OK); err != nil {
		return fmt.Errorf("--%s: %s: %w; give a file that you can write", flag, target, err)
	}
	return nil
}

func save(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return err
	}
	return os.WriteFile(path, content.Bytes(), 0o644)
}
