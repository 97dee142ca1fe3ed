package clustersim

import (
	"context"
	"math"
	"slices"
	"strconv"
)

// The collector's defaults, in seconds.
const collectEvery, linger = 10, 60

// Write sends the samples of a part of the history to a remote write endpoint, and returns how many they were.
// It sends series after series, so a Prometheus needs PrometheusFlags. Parts must be written in order.
func (h *History) Write(ctx context.Context, url string, part Span) (samples int, err error) {
	out := &remoteWriter{ctx: ctx, url: url}
	for i := 0; i < len(h.Hosts) && out.err == nil; i++ {
		c := collector{History: h, index: i, host: &h.Hosts[i], part: part.Within(h.Span), out: out}
		c.writeHost()
	}
	out.flush()
	return out.samples, out.err
}

// PrometheusFlags let a Prometheus take a history of up to 100 days.
var PrometheusFlags = []string{
	"--web.enable-remote-write-receiver", "--storage.tsdb.retention.time=10y",
	"--storage.tsdb.min-block-duration=200d", "--storage.tsdb.max-block-duration=200d",
}

// collector samples curves as one host's collector and the server do.
type collector struct {
	*History
	index int
	host  *Host
	part  Span
	out   *remoteWriter
	// samples is reused from series to series.
	samples []sample
}

// startedAt returns when the collector that ran at a time had started.
func (c *collector) startedAt(at int64) int64 {
	started := c.From
	for _, stop := range c.host.Stops {
		if stop.From < at {
			started = stop.To
		}
	}
	return started
}

func (c *collector) gauge(name string, l labels, life Span, value curve) {
	c.sample(name, l, life, value)
}

// kernelCounter writes a counter that outlasts the collector.
func (c *collector) kernelCounter(name string, l labels, life Span, total curve) {
	c.sample(name, l, Span{life.From, life.To + linger}, total)
}

// counter writes a counter that the collector keeps. A sparse one is absent while it is 0.
func (c *collector) counter(name string, l labels, life Span, sparse bool, total curve) {
	c.sample(name, l, Span{life.From, life.To + linger}, func(at int64) float64 {
		started := c.startedAt(at)
		value := total(at) - total(started)
		if started >= life.To || (sparse && value == 0) {
			return math.NaN()
		}
		return value
	})
}

// sample writes a series under each of the labels that the server gives the host.
func (c *collector) sample(name string, l labels, life Span, value curve) {
	l = l.with("__name__", name, "job", "gpuproc", "instance", c.host.Name)
	if c.host.ClusterSince > 0 {
		c.out.add(l, c.scrape(life.Within(Span{c.From, c.host.ClusterSince}), value))
		life.From = max(life.From, c.host.ClusterSince)
	}
	l = l.with("cluster", c.host.Cluster)
	if len(c.host.Relabels) == 0 {
		c.out.add(l, c.scrape(life, value))
		return
	}
	edges := slices.Concat([]int64{c.From}, c.host.Relabels, []int64{c.To})
	for i := range len(edges) - 1 {
		c.out.add(l.with("pod", "gpuproc-"+strconv.Itoa(i)), c.scrape(life.Within(Span{edges[i], edges[i+1]}), value))
	}
}

// scrape returns the samples that the server stores. Each holds the last collection before it.
func (c *collector) scrape(life Span, value curve) []sample {
	c.samples = c.samples[:0]
	during := Span{life.From, life.To + c.Interval + collectEvery}.Within(c.part)
	if during.Seconds() == 0 {
		return nil
	}
	// Hosts are scraped at different offsets. The scrape before the first tells whether a staleness marker is due.
	offset, present := int64(c.index)*7%c.Interval, false
	for at := during.From - (during.From-offset)%c.Interval; at <= during.To; at += c.Interval {
		collected, v := at-at%collectEvery, math.NaN()
		lost := c.startedAt(at) >= collected || slices.ContainsFunc(c.host.Gaps, func(gap Span) bool { return gap.has(at) })
		if !lost && life.has(collected) {
			v = value(collected)
		}
		switch {
		case at <= during.From:
		case !math.IsNaN(v):
			c.samples = append(c.samples, sample{at + c.host.Clock, v})
		case present && !c.Unmarked && (!lost || !c.Pushed):
			c.samples = append(c.samples, sample{at + c.host.Clock, stalenessMarker})
		}
		present = !math.IsNaN(v)
	}
	return c.samples
}
