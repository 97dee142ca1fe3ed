package gpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/promquery"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

const (
	// silentAfter is the age from which a reading is not the present, as in the alert GpuprocSilent.
	silentAfter = 2 * time.Minute
	// remembered is how long a GPU that has gone is listed, and pastStep how well its times are known.
	remembered, pastStep = 24 * time.Hour, 5 * time.Minute
)

// failed is the health of a GPU whose status says so, also where no processor has judged it.
var failed = classify.Health{Level: classify.LevelCrit, Reason: "gpu_lost"}

// FromPrometheus reads the cluster's GPUs, or unless host is empty those of one host.
func FromPrometheus(ctx context.Context, client *promquery.Client, host string, now time.Time) (*inventory.Inventory, error) {
	inv := &inventory.Inventory{Reporting: map[string]bool{}}
	read := func(hosts string) error {
		c := cluster{hosts: hosts, now: now, gpus: map[[2]string]*inventory.GPU{}, reporting: map[string]bool{}}
		for _, q := range c.queries() {
			vector, err := client.Instant(ctx, q.text, now)
			if err != nil {
				return err
			}
			for _, s := range vector {
				q.take(s.Metric, float64(s.Value))
			}
		}
		for _, g := range c.gpus {
			inv.GPUs = append(inv.GPUs, *g)
		}
		maps.Copy(inv.Reporting, c.reporting)
		return nil
	}

	var err error
	if host == "" {
		err = read("")
	} else {
		err = cmp.Or(read(promquery.Equal(promquery.ExportedInstance, host)),
			read(promquery.Equal(promquery.Instance, host)+","+promquery.Equal(promquery.ExportedInstance, "")))
	}
	if host == "" && errors.Is(err, promquery.ErrTooLarge) {
		firstGPUs := promquery.Selector(feed.NameOf(schema.HWGPUMemoryLimit), promquery.Equal(feed.LabelOf(schema.AttrGPUIndex), "0"))
		err = client.SplitHosts(ctx, firstGPUs, now.Add(-remembered), now, read)
	}
	if err == nil && len(inv.GPUs) == 0 {
		err = fmt.Errorf("%s has no GPU in the last day; check --host, and that the collectors' metrics reach it", client.Name())
	}
	return inv, err
}

// cluster gathers the answers about some hosts.
type cluster struct {
	hosts     string
	now       time.Time
	gpus      map[[2]string]*inventory.GPU
	reporting map[string]bool
}

type query struct {
	text string
	take func(labels model.Metric, value float64)
}

func value(labels model.Metric, attribute string) string {
	return string(labels[model.LabelName(feed.LabelOf(attribute))])
}

// of returns the GPU that a series describes. It has gone until a current reading says otherwise.
func (c *cluster) of(labels model.Metric) *inventory.GPU {
	key := [2]string{promquery.Host(labels), value(labels, schema.AttrHWID)}
	g := c.gpus[key]
	if g == nil {
		g = &inventory.GPU{Host: key[0], Device: gpu.Device{ID: key[1], Index: -1}, Gone: true}
		c.gpus[key] = g
	}
	if index, err := strconv.Atoi(value(labels, schema.AttrGPUIndex)); err == nil && g.Gone {
		g.Index, g.Model, g.Parent = index, value(labels, schema.AttrHWModel), value(labels, schema.AttrHWParent)
	}
	return g
}

func (c *cluster) queries() []query {
	selector := func(m *schema.Metric, attributeAndValue ...string) string {
		if len(attributeAndValue) == 0 {
			return promquery.Selector(feed.NameOf(m), c.hosts)
		}
		return promquery.Selector(feed.NameOf(m), c.hosts, promquery.Equal(feed.LabelOf(attributeAndValue[0]), attributeAndValue[1]))
	}
	// A lost GPU has only its status, and a MIG instance may have none.
	status, size := selector(schema.HWStatus, schema.AttrHWState, "failed"), selector(schema.HWGPUMemoryLimit)
	past := fmt.Sprintf("(count_over_time(%[1]s[%[2]s]) ^ 0 * time())[%[3]s:%[2]s]",
		status, promquery.Duration(pastStep), promquery.Duration(remembered))
	heartbeat := selector(schema.SystemMemoryUsage, schema.AttrSystemMemoryState, "used")
	// current is for the readings of the present, which a GPU that has gone does not keep.
	current := func(take func(g *inventory.GPU, labels model.Metric, v float64)) func(model.Metric, float64) {
		return func(labels model.Metric, v float64) {
			if g := c.gpus[[2]string{promquery.Host(labels), value(labels, schema.AttrHWID)}]; g != nil && !g.Gone {
				take(g, labels, v)
			}
		}
	}
	return []query{
		{"min_over_time(" + past + ")", func(labels model.Metric, at float64) {
			if g, first := c.of(labels), time.Unix(int64(at), 0); g.FirstSeen.IsZero() || first.Before(g.FirstSeen) {
				g.FirstSeen = first
			}
		}},
		{"max_over_time(" + past + ")", func(labels model.Metric, at float64) { c.saw(c.of(labels), at-pastStep.Seconds()) }},
		{"timestamp(" + status + ") or timestamp(" + size + ")", func(labels model.Metric, at float64) {
			g := c.of(labels)
			c.saw(g, at)
			if c.isCurrent(at) {
				g.Gone, g.FirstSeen, c.reporting[g.Host] = false, cmp.Or(g.FirstSeen, c.now), true
			}
		}},
		{"timestamp(" + heartbeat + ")", func(labels model.Metric, at float64) {
			host := promquery.Host(labels)
			c.reporting[host] = c.reporting[host] || c.isCurrent(at)
		}},
		{selector(schema.GPUHealth), current(func(g *inventory.GPU, labels model.Metric, _ float64) {
			level, reason := value(labels, schema.AttrGPUHealthLevel), value(labels, schema.AttrGPUHealthReason)
			g.Health = inventory.Worse(g.Health, classify.Health{Level: level, Reason: reason})
		})},
		{status + " > 0", current(func(g *inventory.GPU, _ model.Metric, _ float64) { g.Health = inventory.Worse(g.Health, failed) })},
		{selector(schema.GPUAllocation) + " > 0", current(func(g *inventory.GPU, labels model.Metric, _ float64) {
			g.Holders = append(g.Holders, gpu.HolderOf(func(attribute string) string { return value(labels, attribute) }))
		})},
		{selector(schema.ProcessGPUMemoryUsage), current(func(g *inventory.GPU, labels model.Metric, bytes float64) {
			user := cmp.Or(value(labels, schema.AttrProcessOwner), "PID "+value(labels, schema.AttrProcessPID))
			addProcess(g, value(labels, schema.AttrProcessExecutableName), user, bytes)
		})},
		{size, current(func(g *inventory.GPU, _ model.Metric, v float64) { g.MemoryLimit = opt.Some(v) })},
		{selector(schema.HWGPUMemoryUsage), current(func(g *inventory.GPU, _ model.Metric, v float64) { g.MemoryUsed = opt.Some(v) })},
		{
			selector(schema.HWGPUUtilization, schema.AttrHWGPUTask, "general"),
			current(func(g *inventory.GPU, _ model.Metric, v float64) { g.Utilization = opt.Some(v) }),
		},
	}
}

func (c *cluster) isCurrent(at float64) bool {
	return float64(c.now.Unix())-at <= silentAfter.Seconds()
}

func (*cluster) saw(g *inventory.GPU, at float64) {
	if seen := time.Unix(int64(at), 0); seen.After(g.LastSeen) {
		g.LastSeen = seen
	}
}
