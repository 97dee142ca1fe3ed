package fleet

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// pulse has the times of a host's last two samples, by the clock that has stamped them.
type pulse struct{ previous, latest time.Time }

// endedBefore returns the time before which a series' last sample shows that it has ended. Pushed series get no staleness
// marker, so a server repeats them for minutes. One missed sample is not enough, since it may be on its way.
func (p pulse) endedBefore() time.Time {
	if p.latest.Sub(p.previous) < promquery.Lateness || p.previous.IsZero() {
		return p.latest.Add(-promquery.Lateness)
	}
	return p.previous.Add(-time.Second) // The points of one collection are not all stamped at once.
}

func (c *cluster) readPulses(ctx context.Context) error {
	heartbeat := promquery.Selector("", promquery.Heartbeat, c.hosts)
	matrix, err := c.client.Window(ctx, heartbeat, c.now.Add(-2*silentAfter), c.now.Add(promquery.FurthestAhead))
	for _, stream := range matrix {
		var p pulse
		for _, sample := range stream.Values {
			if !math.IsNaN(float64(sample.Value)) {
				p = pulse{previous: p.latest, latest: sample.Timestamp.Time()}
			}
		}
		if place := c.clusters.Of(stream.Metric); p.latest.After(c.pulses[place].latest) {
			c.pulses[place] = p
		}
	}
	return err
}

// moment is a time at which a query sees the latest samples of some hosts.
type moment struct {
	at    time.Time
	hosts []promquery.Place
}

// moments returns the time at which to read most hosts, and later ones for the hosts whose clocks are further ahead.
func (c *cluster) moments() (most time.Time, ahead []moment) {
	const together = time.Minute
	byLatest := func(a, b promquery.Place) int { return c.pulses[a].latest.Compare(c.pulses[b].latest) }
	moments, first := []moment{{at: c.now}}, c.now
	for _, place := range slices.SortedFunc(maps.Keys(c.pulses), byLatest) {
		latest := c.pulses[place].latest
		if latest.Sub(first) > together {
			moments, first = append(moments, moment{}), latest
		}
		if m := &moments[len(moments)-1]; latest.After(c.now) {
			m.at, m.hosts = latest.Add(time.Second), append(m.hosts, place)
		}
	}
	return moments[0].at, moments[1:]
}
