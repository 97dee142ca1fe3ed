package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/top"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/visible"
	"github.com/gpuproc/gpuproc/internal/format/gpucsv"
	"github.com/gpuproc/gpuproc/internal/host/inspect"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/store/samples"
)

type topFlags struct {
	sourceFlags
	weightFlags
	engineFlags
	remoteFlags
	host, job, user   string
	poll              float64
	history           int
	focus, export     string
	once, json, local bool
}

func topCommand() *cobra.Command {
	var f topFlags
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show GPUs and their processes in the terminal, or as JSON or CSV",
		Example: "  gpuproc top\n  gpuproc top --prometheus http://prometheus:9090 --job 4242\n  gpuproc top --once --json\n" +
			"  gpuproc top --export all > run.csv\n  gpuproc top --replay run.csv --speed 10 --hpc-weights",
	}
	f.register(cmd)
	useEnvironment := cmd.PreRun
	cmd.PreRun = func(cmd *cobra.Command, args []string) {
		if !f.local {
			useEnvironment(cmd, args)
		}
	}
	return cmd
}

// addSnapshot makes the bare command print one snapshot of this host. It takes top's flags, and lists only --json in its help.
func addSnapshot(root *cobra.Command) {
	var f topFlags
	f.register(root)
	f.once, root.PreRun = true, nil
	root.Flags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = flag.Name != "json" })
}

func (f *topFlags) register(cmd *cobra.Command) {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		// The value of --export is optional and follows a space.
		if len(args) == 1 && f.export == "default" {
			f.export, args = args[0], nil
		}
		return noArguments(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }
	f.sourceFlags.register(cmd)
	f.weightFlags.register(cmd)
	f.engineFlags.register(cmd)
	f.remoteFlags.register(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&f.local, "local", false, "read this host even if $"+prometheusVariable+" is set")
	flags.StringVar(&f.host, "host", "", "of a source with several hosts, show the one of this `name`")
	flags.StringVar(&f.job, "job", "", "show the GPUs of the job, array or pod with this `ID`")
	flags.StringVar(&f.user, "user", "", "show the GPUs of the user with this `name`")
	flags.Float64Var(&f.poll, "poll", 1, "`seconds` between readings, down to 0.1")
	flags.IntVar(&f.history, "history", 120, "`samples` kept for charts")
	flags.StringVar(&f.focus, "focus-gpu", "", "start in the Focus view of this `GPU`")
	flags.BoolVar(&f.once, "once", false, "print one snapshot and exit")
	flags.BoolVar(&f.json, "json", false, "write each snapshot of each host as a line of JSON")
	flags.StringVar(&f.export, "export", "", "write CSV instead: the default `columns`, all, or COL,COL…")
	flags.Lookup("export").NoOptDefVal = "default"
	cmd.MarkFlagsMutuallyExclusive("json", "export")
	cmd.MarkFlagsMutuallyExclusive("local", "prometheus", "connect")
}

func noArguments(cmd *cobra.Command, args []string) error {
	err := cobra.NoArgs(cmd, args)
	if err == nil {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
		return fmt.Errorf("%w; did you mean `%s %s`?", err, cmd.CommandPath(), similar[0])
	}
	return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
}

func (f *topFlags) run(cmd *cobra.Command) error {
	if !(f.poll >= 0.1 && f.poll <= 3600) {
		return fmt.Errorf("--poll %g is out of range; use 0.1 to 3600 seconds", f.poll)
	}
	err := inRange("history", f.history, 2, 10000, " samples")
	if err != nil {
		return err
	}
	options := top.Options{
		Poll: time.Duration(f.poll * float64(time.Second)), History: f.history, Focus: f.focus,
		Host: f.host, Filter: live.Filter{Job: f.job, User: f.user}, Warn: printWarning,
	}
	source, err := f.chooseFeed(cmd, &options)
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	if !f.once && !f.json && f.export == "" {
		if !term.IsTerminal(os.Stdout.Fd()) {
			return errors.New("the dashboard needs a terminal; use --once, --json or --export for a pipe or a file")
		}
		return top.Run(ctx, source, options)
	}

	// With the signal caught, a closed pipe is an error, and the pipeline is stopped in order.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if f.json {
		return top.JSON(ctx, source, options, os.Stdout, f.once)
	}
	if f.export == "" {
		width, _, _ := term.GetSize(os.Stdout.Fd())
		return top.Once(ctx, source, options, os.Stdout, cmp.Or(width, 132))
	}
	columns, err := gpucsv.Select(f.export)
	if err != nil {
		return fmt.Errorf("--export: %w", err)
	}
	return top.Export(ctx, source, options, gpucsv.NewWriter(os.Stdout, columns), f.once)
}

// chooseFeed returns the source that the flags name, and notes in options which GPUs are shown.
func (f *topFlags) chooseFeed(cmd *cobra.Command, options *top.Options) (feed.Feed, error) {
	localOnly := append([]string{"backend", "source", "replay", "speed", "loop", "step", "columns", "endpoint"}, weightFlagNames...)
	err := f.refuse(cmd, localOnly...)
	if err != nil {
		return nil, err
	}
	if f.given() {
		return f.remoteFeed(options)
	}

	if cmd.Flags().Changed("poll") { // as in KempnerPulse, it is also the step of a log without times
		f.polled = options.Poll
	}
	cfg, chosenBy, err := f.config(cmd.Context(), options.Poll)
	err = errors.Join(err, f.weightFlags.apply(&cfg))
	if err != nil {
		return nil, err
	}
	options.Visible = chosenBy
	cfg.PresentOnly()
	source := &feed.Local{Config: cfg}
	if f.export == "" {
		f.engineFlags.apply(&cfg)
	}
	if (f.once || f.json || f.export != "") && !cmd.Flags().Changed("speed") {
		cfg.Receiver.Replay.Speed = 0
	}
	if f.once {
		cfg.Receiver.Replay.Loop = false
	}
	if f.once && source.Live() {
		cfg.Receiver.CollectionInterval, cfg.Engines.CollectionInterval = min(options.Poll, 500*time.Millisecond), 150*time.Millisecond
	}
	if source.Live() && f.export == "" {
		return source, f.addLocalSources(options)
	}
	return source, nil
}

// addLocalSources adds what says more about this host's processes than their metrics do.
func (f *topFlags) addLocalSources(options *top.Options) error {
	procs, err := proc.Open("/")
	if err == nil { // the receiver reports a /proc that cannot be read
		options.Inspector = inspect.New(procs)
	}
	interval := max(options.Poll, 2*time.Second)
	if f.once {
		interval = 250 * time.Millisecond
	}
	service, err := feed.Service(live.Metrics, interval)
	if service != nil {
		options.Service = service
	}
	return err
}

func (f *topFlags) remoteFeed(options *top.Options) (source feed.Feed, err error) {
	if f.gpus != "" && !strings.EqualFold(f.gpus, "all") {
		options.Visible = "--gpus"
		options.GPUs, err = visible.Parse(f.gpus)
	}
	if err != nil {
		return nil, fmt.Errorf("--gpus: %w", err)
	}
	interval := options.Poll
	if f.once {
		interval = 0
	}
	return f.liveFeed(f.liveMetrics(), samples.Selector{Host: f.host, Holder: f.job, User: f.user}, interval)
}
