package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// pass gathers the server's answers at one time.
type pass struct {
	*cluster
	at time.Time
	// only narrows the cluster's hosts.
	only string

	gpus      map[gpuKey]*inventory.GPU
	reporting map[promquery.Place]bool
}

type gpuKey struct {
	promquery.Place
	id string
}

func value(labels model.Metric, attribute string) string {
	return string(labels[model.LabelName(promquery.LabelOf(attribute))])
}

func is(attribute, value string) string { return promquery.Equal(promquery.LabelOf(attribute), value) }

func timeOf(seconds model.SampleValue) time.Time { return time.UnixMilli(int64(seconds * 1000)) }

// stepsWith returns a subquery of the ends of the steps in which a selector has samples.
// It is no power of 0, which in VictoriaMetrics would give a value to the empty steps too.
func stepsWith(selector string, window time.Duration) string {
	return fmt.Sprintf("(count_over_time(%[1]s[%[2]s]) * 0 + time())[%[3]s:%[2]s]",
		selector, promquery.Duration(pastStep), promquery.Duration(window))
}

func (p *pass) selector(m *schema.Metric, matchers ...string) string {
	return promquery.Selector(promquery.NameOf(m), append(matchers, p.hosts, p.only)...)
}

func (p *pass) keyOf(labels model.Metric) gpuKey {
	return gpuKey{p.clusters.Of(labels), value(labels, schema.AttrHWID)}
}

// addTo reads the hosts, and adds those that are wanted to an inventory.
func (p *pass) addTo(ctx context.Context, inv *inventory.Inventory, wanted func(promquery.Place) bool) error {
	p.gpus, p.reporting = map[gpuKey]*inventory.GPU{}, map[promquery.Place]bool{}
	err := p.read(ctx)
	if err != nil {
		return err
	}
	for key, g := range p.gpus {
		if !wanted(key.Place) {
			continue
		}
		pulse := p.pulses[key.Place]
		g.Ahead = max(pulse.latest.Sub(p.now), 0)
		stopped := g.LastSeen.Before(pulse.endedBefore())
		switch {
		case g.Host == "":
			g.Doubt = inventory.Unnamed
		case g.Gone && p.missedAScrape(key.Place, g):
			g.Gone, g.LastSeen, g.Doubt = false, pulse.latest, "its host's latest scrape has failed"
		case stopped && g.Instance():
			g.Gone = true
		case stopped:
			g.Doubt = "its readings have stopped"
		case g.Ahead > silentAfter:
			g.Doubt = "its host's clock is ahead" // Its latest sample may be as old as that.
		}
		inv.GPUs = append(inv.GPUs, *g)
		inv.Reporting[g.Place()] = p.reporting[key.Place] && g.Host != ""
	}
	return nil
}

func (p *pass) read(ctx context.Context) error {
	err := p.findGPUs(ctx)
	if err != nil {
		return err
	}
	err = p.readUnreadable(ctx)
	if err != nil || len(p.gpus) == 0 {
		return err
	}
	return p.readPresent(ctx)
}

// of returns the GPU that a series describes. It has gone until a current reading says otherwise.
func (p *pass) of(labels model.Metric) *inventory.GPU {
	key := p.keyOf(labels)
	g := p.gpus[key]
	if g == nil {
		g = &inventory.GPU{Cluster: key.Cluster, Host: key.Host, Device: gpu.Device{ID: key.id, Index: -1}, Gone: true}
		p.gpus[key] = g
	}
	if index, err := strconv.Atoi(value(labels, schema.AttrGPUIndex)); err == nil && g.Gone {
		g.Index, g.Model, g.Parent = index, value(labels, schema.AttrHWModel), value(labels, schema.AttrHWParent)
	}
	return g
}

// isCurrent reports whether a sample is recent: by our clock, or by its host's if that is ahead.
func (p *pass) isCurrent(place promquery.Place, at time.Time) bool {
	return max(p.now.Sub(at), p.pulses[place].latest.Sub(at)) <= silentAfter
}

// missedAScrape reports whether a GPU has no readings only because a failed scrape has ended all series of its host at once.
func (p *pass) missedAScrape(place promquery.Place, g *inventory.GPU) bool {
	latest := p.pulses[place].latest
	return !p.reporting[place] && p.isCurrent(place, latest) && latest.Sub(g.LastSeen) <= pastStep+promquery.Lateness
}

// findGPUs finds the GPUs of the last day, when each had readings, and the hosts that report.
func (p *pass) findGPUs(ctx context.Context) error {
	// A lost GPU has only its status, and a MIG instance may have none.
	status, size := p.selector(schema.HWStatus, is(schema.AttrHWState, "failed")), p.selector(schema.HWGPUMemoryLimit)
	heartbeat := p.selector(schema.SystemMemoryUsage, is(schema.AttrSystemMemoryState, "used"))
	saw := func(g *inventory.GPU, at time.Time) {
		if at.After(g.LastSeen) {
			g.LastSeen = at
		}
	}
	for _, q := range []struct {
		text string
		// later moves the query past the end of the subquery's current step, which has the latest samples.
		later time.Duration
		take  func(labels model.Metric, at time.Time)
	}{
		{"min_over_time(" + stepsWith(status, remembered) + ")", pastStep, func(labels model.Metric, at time.Time) {
			if g := p.of(labels); g.FirstSeen.IsZero() || at.Before(g.FirstSeen) {
				g.FirstSeen = at
			}
		}},
		{"max_over_time(" + stepsWith(status, remembered) + ")", pastStep, func(labels model.Metric, at time.Time) {
			saw(p.of(labels), at.Add(-pastStep))
		}},
		{"timestamp(" + status + ") or timestamp(" + size + ")", 0, func(labels model.Metric, at time.Time) {
			g, place := p.of(labels), p.clusters.Of(labels)
			saw(g, at)
			if p.isCurrent(place, at) {
				g.Gone, g.FirstSeen, p.reporting[place] = false, cmp.Or(g.FirstSeen, p.at), true
			}
		}},
		{"timestamp(" + heartbeat + ")", 0, func(labels model.Metric, at time.Time) {
			place := p.clusters.Of(labels)
			p.reporting[place] = p.reporting[place] || p.isCurrent(place, at)
		}},
	} {
		vector, err := p.client.Instant(ctx, q.text, p.at.Add(q.later))
		if err != nil {
			return err
		}
		for _, s := range vector {
			q.take(s.Metric, timeOf(s.Value))
		}
	}
	return nil
}

// reading is the last sample of a GPU's series.
type reading struct {
	gpu    *inventory.GPU
	labels model.Metric
	at     time.Time
	value  float64
}

// readPresent takes the readings of the GPUs that have not gone.
func (p *pass) readPresent(ctx context.Context) error {
	judgedAt := map[*inventory.GPU]time.Time{}
	for _, q := range []struct {
		selector, filter string
		take             func(reading)
	}{
		{p.selector(schema.GPUHealth), "", func(r reading) {
			health := classify.Health{Level: value(r.labels, schema.AttrGPUHealthLevel), Reason: value(r.labels, schema.AttrGPUHealthReason)}
			if r.at.Equal(judgedAt[r.gpu]) {
				health = classify.Worse(r.gpu.Health, health)
			}
			r.gpu.Health, judgedAt[r.gpu] = health, r.at
		}},
		{p.selector(schema.HWStatus, is(schema.AttrHWState, "failed")), " > 0", func(r reading) {
			r.gpu.Health = classify.Worse(r.gpu.Health, inventory.Lost)
		}},
		{p.selector(schema.GPUAllocation), " > 0", func(r reading) {
			r.gpu.Holders = append(r.gpu.Holders, gpu.HolderOf(func(attribute string) string { return value(r.labels, attribute) }))
		}},
		{p.selector(schema.ProcessGPUMemoryUsage), "", func(r reading) {
			user := cmp.Or(value(r.labels, schema.AttrProcessOwner), "PID "+value(r.labels, schema.AttrProcessPID))
			r.gpu.AddProcess(nvidia.IsService(value(r.labels, schema.AttrProcessExecutableName)), user, r.value)
		}},
		{p.selector(schema.GPUFaultXid), "", func(r reading) { r.gpu.Xid = opt.Some(r.value) }},
		{p.selector(schema.GPUFaultTime), "", func(r reading) { r.gpu.XidAt = opt.Some(r.value) }},
		{p.selector(schema.HWGPUMemoryLimit), "", func(r reading) { r.gpu.MemoryLimit = opt.Some(r.value) }},
		{p.selector(schema.HWGPUMemoryUsage), "", func(r reading) { r.gpu.MemoryUsed = opt.Some(r.value) }},
		{p.selector(schema.HWGPUUtilization, is(schema.AttrHWGPUTask, "general")), "", func(r reading) {
			r.gpu.Utilization = opt.Some(r.value)
		}},
	} {
		readings, err := p.current(ctx, q.selector, q.filter)
		if err != nil {
			return err
		}
		for _, r := range readings {
			q.take(r)
		}
	}
	return nil
}

// current returns the readings of the series that have not ended, the latest last.
func (p *pass) current(ctx context.Context, selector, filter string) (readings []reading, err error) {
	values, err := p.client.Instant(ctx, selector+filter, p.at)
	if err != nil || len(values) == 0 {
		return nil, err
	}
	stamps, err := p.client.Instant(ctx, "timestamp("+selector+")", p.at)
	times := map[model.Fingerprint]time.Time{}
	for _, s := range stamps {
		delete(s.Metric, model.MetricNameLabel)
		times[s.Metric.Fingerprint()] = timeOf(s.Value)
	}
	for _, s := range values {
		delete(s.Metric, model.MetricNameLabel)
		key := p.keyOf(s.Metric)
		g := p.gpus[key]
		if g == nil || g.Gone {
			continue
		}
		// A GPU whose readings have all stopped keeps its last ones.
		at := cmp.Or(times[s.Metric.Fingerprint()], g.LastSeen)
		if !at.Before(p.pulses[key.Place].endedBefore()) && key.Host != "" || g.LastSeen.Sub(at) <= promquery.Lateness {
			readings = append(readings, reading{gpu: g, labels: s.Metric, at: at, value: float64(s.Value)})
		}
	}
	slices.SortFunc(readings, func(a, b reading) int { return a.at.Compare(b.at) })
	return readings, err
}
