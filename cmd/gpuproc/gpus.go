package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/gpus"
	"github.com/gpuproc/gpuproc/internal/cli/listing"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/visible"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/store/fleet"
	"github.com/gpuproc/gpuproc/internal/store/samples"
)

type gpusFlags struct {
	sourceFlags
	remoteFlags
	listingFlags
	host            string
	free, unhealthy bool
	pick            int
}

func gpusCommand() *cobra.Command {
	var f gpusFlags
	cmd := &cobra.Command{
		Use:   "gpus",
		Short: "List which GPUs can be used and which need attention, on this host or the cluster",
		Example: "  gpuproc gpus --free\n  gpuproc gpus --unhealthy --prometheus http://prometheus:9090\n" +
			"  picked=$(gpuproc gpus --pick 2) && CUDA_VISIBLE_DEVICES=$picked python3 train.py",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.sourceFlags.register(cmd)
	f.remoteFlags.register(cmd)
	f.listingFlags.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.host, "host", "", "of a source with several hosts, list the one of this `name`, or CLUSTER/NAME")
	flags.BoolVar(&f.free, "free", false, "list the GPUs that can be used")
	flags.BoolVar(&f.unhealthy, "unhealthy", false, "list the GPUs that are broken, degraded, drained, missing or silent")
	flags.IntVar(&f.pick, "pick", 0, "print this `number` of free GPUs for CUDA_VISIBLE_DEVICES, or exit with 1")
	cmd.MarkFlagsMutuallyExclusive("pick", "unhealthy")
	cmd.MarkFlagsMutuallyExclusive("pick", "csv", "json")
	// A file is read to its end at once.
	flags.Lookup("speed").Hidden, flags.Lookup("loop").Hidden = true, true
	return cmd
}

func (f *gpusFlags) run(cmd *cobra.Command) error {
	picking := cmd.Flags().Changed("pick")
	err := inRange("pick", f.pick, 1, 1024, " GPUs")
	if picking && err != nil {
		return err
	}
	err = f.refuse(cmd, "backend", "source", "replay", "step", "columns")
	if err != nil {
		return err
	}
	inv, warnings, err := f.read(cmd)
	if err != nil {
		return err
	}
	if len(warnings) > 0 {
		inv.Doubt = "the server's answer may lack its holder"
	}
	// A file is no present.
	if f.given() || f.replay+f.source == "" || strings.Contains(f.source, "://") {
		if err := gpus.AskSlurm(cmd.Context(), inv, f.given()); err != nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "gpuproc: A free GPU may be on a drained node: %s.\n", text.Clean(err.Error()))
		}
	}
	inv.Judge()
	// CUDA may skip a GPU that is critical.
	troubled := slices.ContainsFunc(inv.GPUs, func(g inventory.GPU) bool { return g.State == inventory.Broken || g.Gone })
	err = f.narrow(inv)
	if err != nil {
		return err
	}
	if picking {
		return f.printPicked(cmd, inv, troubled)
	}
	wanted := func(s inventory.State) bool {
		return !f.free && !f.unhealthy || f.free && s == inventory.Free || f.unhealthy && s.NeedsAttention()
	}
	return writeListing(f.listingFlags, listing.GPUs(inv, wanted, warnings), cmd.OutOrStdout())
}

func (f *gpusFlags) read(cmd *cobra.Command) (inv *inventory.Inventory, warnings []string, err error) {
	ctx := cmd.Context()
	switch {
	case f.prometheus != "":
		client, err := f.queryClient()
		if err != nil {
			return nil, nil, err
		}
		inv, err = fleet.Read(ctx, client, f.host, time.Now())
		return inv, client.TakeWarnings(), err
	case f.connect != "":
		source, err := f.liveFeed(live.Metrics, samples.Selector{}, 0)
		if err != nil {
			return nil, nil, err
		}
		inv, err = gpus.FromFeed(ctx, source, stderrLog())
		return inv, nil, err
	}

	f.speed, f.loop = 0, false
	cfg, _, err := f.config(ctx, 150*time.Millisecond)
	if err != nil {
		return nil, nil, err
	}
	cfg.PresentOnly()
	cfg.Engines.Discover = false
	local := &feed.Local{Config: cfg}
	if !local.Live() {
		if f.pick > 0 {
			return nil, nil, errors.New("a file cannot say which GPUs are free now; leave out --pick to list them, or the file to pick here")
		}
		inv, err = gpus.FromFeed(ctx, local, stderrLog())
		return inv, nil, err
	}
	service, err := feed.Service(live.Metrics, 0)
	if err == nil {
		inv, err = gpus.FromThisHost(ctx, local, service, printWarning)
	}
	return inv, nil, err
}

// narrow applies --host, and --gpus where the source has not.
func (f *gpusFlags) narrow(inv *inventory.Inventory) error {
	inv.GPUs = slices.DeleteFunc(inv.GPUs, func(g inventory.GPU) bool { return f.host != "" && g.Host != f.host && g.Place() != f.host })
	if f.given() && f.gpus != "" && !strings.EqualFold(f.gpus, "all") {
		chosen, err := visible.Parse(f.gpus)
		if err != nil {
			return fmt.Errorf("--gpus: %w", err)
		}
		inv.GPUs = slices.DeleteFunc(inv.GPUs, func(g inventory.GPU) bool { return !chosen.Has(&g.Device) })
	}
	if len(inv.GPUs) == 0 {
		return errors.New("no GPU fits; check --host and --gpus")
	}
	return nil
}

func (f *gpusFlags) printPicked(cmd *cobra.Command, inv *inventory.Inventory, troubled bool) error {
	picked, err := inv.Pick(f.pick, os.Getenv("SLURM_JOB_ID"))
	if err != nil {
		return err
	}
	var shown []gpu.Device
	if !troubled {
		shown = visible.ThisHost(cmd.Context()).Devices()
	}
	entries, err := inventory.ForCUDA(picked, shown)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(entries, ","))
	return err
}
