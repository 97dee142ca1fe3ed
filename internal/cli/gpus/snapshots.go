// Package gpus reads an inventory.Inventory from this host or a collector, and adds what SLURM knows.
package gpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/cli/trouble"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// patience is how long this host's driver and schedulers get to answer.
const patience = 15 * time.Second

// FromThisHost reads this host. service, unless it is nil, adds the holders that this user cannot see and the faults
// from before this command. warn gets what the components have to say.
func FromThisHost(
	ctx context.Context, local *feed.Local, service *feed.Endpoint, warn func(pipeline.Warning),
) (*inventory.Inventory, error) {
	notices := trouble.Log{Selection: local.Config.Receiver.GPUs}
	log := notices.Logger(warn)
	// The first collection after the schedulers' answer may have been taken before it, and a holder is described in the next.
	const settled = 3
	collections, began := 0, time.Now()
	snapshots, err := read(ctx, local, log, func(s *live.Snapshot) bool {
		s = notices.Complete(s)
		if notices.Awaits(s) {
			collections = 0
		} else if s.Collected && local.SchedulersAsked() && (len(s.GPUs) > 0 || s.DriverFailed) {
			collections++
		}
		return collections == settled || time.Since(began) > patience
	})
	if err != nil {
		return nil, err
	}
	for _, s := range snapshots {
		s.HoldersUnreadable = s.HoldersUnreadable || collections < settled
	}
	if service != nil && len(snapshots) == 1 {
		served, _ := read(ctx, service, zap.NewNop(), nil) // Most hosts have no service.
		for _, theirs := range served {
			snapshots[0].Supplement(theirs)
		}
	}
	for i, s := range snapshots {
		snapshots[i] = notices.Complete(s)
	}
	inv := inventoryOf(snapshots)
	if len(inv.GPUs) == 0 {
		return nil, errors.New("this host shows no GPU; run `gpuproc doctor`. --show-all ignores the environment's choice of GPUs")
	}
	return inv, nil
}

// FromFeed reads a feed that ends by itself: one scrape of a collector, or a file as it is at its end.
func FromFeed(ctx context.Context, source feed.Feed, log *zap.Logger) (*inventory.Inventory, error) {
	snapshots, err := read(ctx, source, log, nil)
	if err != nil {
		return nil, err
	}
	inv := inventoryOf(snapshots)
	if len(inv.GPUs) == 0 {
		return nil, fmt.Errorf("%s has no GPU; run `gpuproc doctor` on its host", source.Name())
	}
	return inv, nil
}

func read(ctx context.Context, source feed.Feed, log *zap.Logger, enough func(*live.Snapshot) bool) ([]*live.Snapshot, error) {
	state := live.NewState()
	err := source.Run(ctx, log, func(batch pmetric.Metrics) error {
		changed := state.Apply(batch)
		if enough != nil && slices.ContainsFunc(changed, enough) {
			return feed.ErrEnough
		}
		return nil
	})
	return state.Hosts(), cmp.Or(err, ctx.Err())
}

func inventoryOf(snapshots []*live.Snapshot) *inventory.Inventory {
	inv := &inventory.Inventory{}
	var present time.Time
	for _, s := range snapshots {
		if s.At.After(present) {
			present = s.At
		}
	}
	for _, s := range snapshots {
		for i := range s.GPUs {
			from := &s.GPUs[i]
			g := inventory.GPU{
				Host: s.Host, Device: from.Device, LastSeen: from.At, Health: from.Health, Holders: from.Holders,
				MemoryUsed: from.Get(gpu.MemoryUsed), MemoryLimit: from.Get(gpu.MemoryLimit), Utilization: from.Busy(),
				Xid: from.Get(gpu.FaultXidCode), XidAt: from.Get(gpu.FaultXidTime),
			}
			if s.Apart(present) > 0 {
				inv.GPUs = append(inv.GPUs, inventory.GPU{Host: s.Host, Device: from.Device, LastSeen: from.At, Gone: true})
				continue
			}
			if from.Get(gpu.StatusFailed).AtLeast(1) {
				g.Health = classify.Worse(g.Health, inventory.Lost)
			}
			for _, p := range s.Processes {
				if use := p.On(g.ID); use != nil {
					g.AddProcess(nvidia.IsService(p.Executable), cmp.Or(p.User, "PID "+strconv.Itoa(p.PID)), use.Memory.Value)
				}
			}
			g.Unlisted = slices.Contains(s.Unlisted, g.Index)
			if s.HoldersUnreadable {
				g.Doubt = inventory.HoldersUnreadable
			}
			inv.GPUs = append(inv.GPUs, g)
		}
		for _, index := range s.Unidentified {
			if !slices.ContainsFunc(s.GPUs, func(g live.GPU) bool { return g.Index == index }) {
				inv.GPUs = append(inv.GPUs, inventory.Unidentified("", s.Host, index, s.At))
			}
		}
	}
	return inv
}
