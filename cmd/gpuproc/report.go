package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/report/launch"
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
	stages, failIf                      []string
	pids                                []uint
	profile                             string
	payloads, full, stacks, guests      bool
	// relay is set when a command is watched.
	relay *launch.Relay
}

func reportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report [flags] [-- COMMAND]",
		Short: "Say how a run went, what limited it, and what a token cost",
		Example: `  gpuproc report -- python train.py
  gpuproc report --endpoint localhost:8000 --html run.html -- inference-perf --config load.yaml
  gpuproc report --job 4242 --duration 60s --price 2.50
  gpuproc report --prometheus http://localhost:9090 --from -15m --stage warm=0s..1m
  gpuproc report --recording run.jsonl --compare old.json --fail-if 'joules_per_step>+10%'`,
		RunE: f.run,
	}
	f.weightFlags.register(cmd)
	f.engineFlags.register(cmd)
	f.logFlags.register(cmd)
	f.remoteFlags.register(cmd)
	cmd.PreRun = func(cmd *cobra.Command, _ []string) {
		if f.from != "" || f.to != "" { // without a time, this host is watched
			f.useEnvironment(cmd)
		}
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&f.recording, "recording", "", "read the run from a `file`; with --prometheus, only if that fails")
	flags.StringVar(&f.from, "from", "", "the run's first `time`: RFC 3339, seconds since 1970, or such as -10m")
	flags.StringVar(&f.to, "to", "", "the run's last `time` (default: now, or the recording's end)")
	flags.DurationVar(&f.duration, "duration", 0, "the run's length; without another source, watch this host for so long")
	flags.StringArrayVar(&f.stages, "stage", nil, "add values for `NAME=START..END`: two times, or distances from the start such as 30s..2m")
	flags.StringVar(&f.options.Pod, "pod", "", "choose the engine or job by its pod's `name` or UID")
	flags.StringVar(&f.options.Job, "job", "", "choose it by its job's `id`")
	flags.StringVar(&f.options.Host, "host", "", "choose it by its host's `name`")
	flags.UintSliceVar(&f.pids, "pid", nil, "choose it by these `PIDs`, with their children; without another source, watch until they end")
	flags.Lookup("pid").DefValue = ""
	flags.StringVar(&f.gpus, "gpus", "", "choose it by a `list` of GPUs, and count those")
	flags.StringVar(&f.requests, "requests", "", "show the results of inference-perf or vllm bench serve too: a `file`, directory or pattern")
	flags.BoolVar(&f.payloads, "payloads", false, "read NeMo-RL's payload lines from the command's output, which becomes a pipe")
	flags.BoolVar(&f.stacks, "stacks", true, "sample the Python stacks of a job that is watched on this host")
	flags.StringVar(&f.record, "record", "", "keep what is watched in a new `file`, for --recording")
	flags.StringVar(&f.json, "json", "", "write the report to a `file` as JSON; - is standard output")
	flags.StringVar(&f.html, "html", "", "write the report to a `file` as one page")
	flags.StringVar(&f.profile, "profile", "", "write the Python stacks, weighted by lost GPU time, to a `file` for pprof or speedscope")
	flags.BoolVar(&f.full, "full", false, "print all tables, in place of one screen")
	flags.StringVar(&f.compare, "compare", "", "show what has changed since the report in this JSON `file`")
	flags.Float64Var(&f.options.Price, "price", 0, "`money` per GPU-hour, which gives the run's cost")
	flags.StringArrayVar(&f.failIf, "fail-if", nil, "exit with 3 if a `rule` holds: "+
		"'[STAGE:]KEY>VALUE', 'cause!=gpu', or with --compare 'KEY>+10%'")
	flags.BoolVar(&f.guests, "guests", false, "watch for the Python package, which gives its socket as standard input")
	flags.Lookup("guests").Hidden = true
	return cmd
}

// statusGateFailed is the exit status when a rule of --fail-if holds.
const statusGateFailed = 3

// run checks all that it can before a command starts, and lets the command's status win over its own.
func (f *reportFlags) run(cmd *cobra.Command, command []string) error {
	f.options.NoStacks = !f.stacks
	err := errors.Join(f.parseTimes(), f.parseStages(), f.parseSelector(), f.checkPrice(), f.checkOutputs(command))
	if err != nil {
		return err
	}
	old, rules, err := f.parseComparison()
	if err != nil {
		return err
	}

	surviveClosedPipes()
	r, status, err := f.gather(cmd, command)
	if r != nil {
		if old != nil {
			r.Compare(old)
		}
		failed := r.Check(rules)
		err = errors.Join(err, f.write(cmd.OutOrStdout(), r))
		for _, gate := range failed {
			complain(fmt.Errorf("--fail-if %s: %s", gate.Rule, gate.Text))
			status.Code = cmp.Or(status.Code, statusGateFailed)
		}
	}
	if f.relay != nil && f.relay.Interrupted() {
		status = launch.Status{Code: 128 + int(syscall.SIGINT), Signal: syscall.SIGINT}
	}
	if failure, ok := errors.AsType[*launch.Error](err); ok {
		status = failure.Status()
	}
	if status.Code == 0 {
		return err
	}
	if err != nil {
		complain(err)
	}
	return exitStatus(status)
}

func (f *reportFlags) checkPrice() error {
	const highest = 1e12
	if price := f.options.Price; !(price >= 0 && price < highest) {
		return fmt.Errorf("--price %g is no price; give the money per GPU-hour, such as 2.50", price)
	}
	return nil
}

// parseComparison reads --compare and --fail-if, whose rules may refer to it.
func (f *reportFlags) parseComparison() (old *report.Report, rules []report.Rule, err error) {
	if f.compare != "" {
		old, err = report.Load(f.compare)
		if err != nil {
			return nil, nil, fmt.Errorf("--compare: %w", err)
		}
	}
	for _, text := range f.failIf {
		rule, err := report.ParseRule(text, old)
		if err != nil {
			return nil, nil, fmt.Errorf("--fail-if: %w", err)
		}
		if strings.Contains(rule.Key, "cost") && f.options.Price == 0 {
			return nil, nil, fmt.Errorf("--fail-if: %s needs a price; add --price", rule.Key)
		}
		rules = append(rules, rule)
	}
	return old, rules, nil
}

func parseTimeFlag(flag, text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	t, err := report.ParseTime(text, now)
	if err != nil {
		return t, fmt.Errorf("--%s: %w", flag, err)
	}
	return t, nil
}

func (f *reportFlags) parseTimes() error {
	now, o := time.Now(), &f.options
	var fromErr, toErr error
	o.From, fromErr = parseTimeFlag("from", f.from, now)
	o.To, toErr = parseTimeFlag("to", f.to, now)
	switch {
	case fromErr != nil || toErr != nil:
		return errors.Join(fromErr, toErr)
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
	return nil
}

func (f *reportFlags) parseStages() error {
	if len(f.stages) > report.MaxStages {
		return fmt.Errorf("there are more than %d stages; make several reports", report.MaxStages)
	}
	names := map[string]bool{}
	for _, text := range f.stages {
		stage, err := report.ParseStage(text, time.Now())
		if err != nil {
			return fmt.Errorf("--stage: %w", err)
		}
		if names[stage.Name] {
			return fmt.Errorf("--stage: two stages are named %q; give each a name of its own", stage.Name)
		}
		names[stage.Name] = true
		f.options.Stages = append(f.options.Stages, stage)
	}
	return nil
}

func (f *reportFlags) parseSelector() (err error) {
	for _, pid := range f.pids {
		if pid == 0 {
			return errors.New("--pid 0 is no process; give a PID as `ps` shows it")
		}
		f.options.PIDs = append(f.options.PIDs, fmt.Sprint(pid))
	}
	f.options.GPUs, err = visible.Parse(f.gpus)
	if err != nil {
		return fmt.Errorf("--gpus: %w", err)
	}
	if len(f.endpoints) == 0 {
		return nil
	}
	u, err := url.Parse(withScheme(f.endpoints[0]))
	if err != nil || len(f.endpoints) > 1 {
		return errors.New("--endpoint takes one engine's address, such as localhost:8000")
	}
	port := "80"
	if strings.EqualFold(u.Scheme, "https") {
		port = "443"
	}
	f.options.Address, f.options.Port = u.Hostname(), cmp.Or(u.Port(), port)
	return nil
}
