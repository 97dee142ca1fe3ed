package fleet

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// readUnreadable adds what the collectors say that their other series leave out.
func (p *pass) readUnreadable(ctx context.Context) error {
	vector, err := p.client.Instant(ctx, "timestamp("+p.selector(schema.GpuprocUnreadable)+")", p.at)
	holdersHidden, unlisted := map[promquery.Place]bool{}, map[promquery.Place][]int{}
	for _, s := range vector {
		place, at := p.clusters.Of(s.Metric), timeOf(s.Value)
		if !p.isCurrent(place, at) || at.Before(p.pulses[place].endedBefore()) {
			continue
		}
		index, _ := strconv.Atoi(value(s.Metric, schema.AttrGPUIndex))
		switch notice.Source(value(s.Metric, schema.AttrGpuprocSource)) {
		case notice.Scheduler:
			holdersHidden[place] = true
		case notice.Driver:
			p.addUnidentified(place, index, at)
		case notice.Process:
			unlisted[place] = append(unlisted[place], index)
		}
	}
	for key, g := range p.gpus {
		g.Unlisted = slices.Contains(unlisted[key.Place], g.Index)
		if holdersHidden[key.Place] {
			g.Doubt = inventory.HoldersUnreadable
		}
	}
	return err
}

// addUnidentified adds a failed GPU, under the UUID that the server has last seen at its index if there is one.
func (p *pass) addUnidentified(place promquery.Place, index int, at time.Time) {
	var known *inventory.GPU
	for key, g := range p.gpus {
		if key.Place == place && g.Index == index && !g.Instance() && (known == nil || g.LastSeen.After(known.LastSeen)) {
			known = g
		}
	}
	if known == nil {
		known = new(inventory.Unidentified(place.Cluster, place.Host, index, at))
		p.gpus[gpuKey{place, known.ID}] = known
	} else if known.Gone {
		known.Gone, known.Health, known.LastSeen = false, inventory.Lost, at
	}
}
