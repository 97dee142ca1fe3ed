// Package fleet reads the present of a cluster's GPUs from its server.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

const (
	// silentAfter is the age from which a reading is not the present, as in the alert GpuprocSilent.
	silentAfter = 2 * time.Minute
	// remembered is how long a GPU that has gone is listed, and pastStep how well its times are known.
	remembered, pastStep = 24 * time.Hour, 5 * time.Minute
)

// Read reads the cluster's GPUs, or unless host is empty those of the hosts of one name, which may follow "CLUSTER/".
func Read(ctx context.Context, client *promquery.Client, host string, now time.Time) (*inventory.Inventory, error) {
	heartbeat := promquery.Selector("", promquery.Heartbeat)
	clusters, err := client.Clusters(ctx, heartbeat, now.Add(-remembered), now.Add(promquery.FurthestAhead), now)
	if err != nil {
		return nil, err
	}
	inv := &inventory.Inventory{Reporting: map[string]bool{}}
	read := func(hosts string) error {
		c := cluster{client: client, clusters: clusters, hosts: hosts, now: now, pulses: map[promquery.Place]pulse{}}
		part, err := c.read(ctx)
		if err == nil {
			inv.GPUs = append(inv.GPUs, part.GPUs...)
			maps.Copy(inv.Reporting, part.Reporting)
		}
		return err
	}

	if host == "" {
		err = read("")
	} else {
		name := host[strings.LastIndex(host, "/")+1:]
		err = cmp.Or(read(promquery.Equal(promquery.ExportedInstance, name)),
			read(promquery.Equal(promquery.Instance, name)+","+promquery.Equal(promquery.ExportedInstance, "")))
	}
	if host == "" && errors.Is(err, promquery.ErrTooLarge) {
		firstGPUs := promquery.Selector(promquery.NameOf(schema.HWGPUMemoryLimit), is(schema.AttrGPUIndex, "0"))
		err = client.SplitHosts(ctx, firstGPUs, now.Add(-remembered), now, read)
	}
	if err == nil && len(inv.GPUs) == 0 {
		err = fmt.Errorf("%s has no GPU in the last day; check --host, and that the collectors' metrics reach it. "+
			"A VictoriaMetrics that they push to needs the flags in victoriametrics-relabel.yml", client.Name())
	}
	return inv, err
}

// cluster reads the hosts that fit some matchers.
type cluster struct {
	client   *promquery.Client
	clusters promquery.Clusters
	hosts    string
	now      time.Time
	pulses   map[promquery.Place]pulse
}

// read reads each host as of its latest sample.
func (c *cluster) read(ctx context.Context) (*inventory.Inventory, error) {
	err := c.readPulses(ctx)
	if err != nil {
		return nil, err
	}
	inv := &inventory.Inventory{Reporting: map[string]bool{}}
	most, ahead := c.moments()
	later := map[promquery.Place]bool{}
	for _, m := range ahead {
		var names []string
		for _, place := range m.hosts {
			later[place], names = true, append(names, place.Host)
		}
		// The name is in one of two labels, and the first is the scraped target's where the second is set.
		for _, named := range []string{
			promquery.OneOf(promquery.ExportedInstance, names...) + "," + promquery.ExportedInstance + `!=""`,
			promquery.OneOf(promquery.Instance, names...) + "," + promquery.Equal(promquery.ExportedInstance, ""),
		} {
			p := pass{cluster: c, at: m.at, only: named}
			err := p.addTo(ctx, inv, func(place promquery.Place) bool { return slices.Contains(m.hosts, place) })
			if err != nil {
				return nil, err
			}
		}
	}
	p := pass{cluster: c, at: most}
	return inv, p.addTo(ctx, inv, func(place promquery.Place) bool { return !later[place] })
}
