package promquery

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// SplitHosts is SplitList for the hosts that have a selector's series in a time range. ask gets a matcher of the hosts
// in each part, and last one of all other hosts.
func (c *Client) SplitHosts(ctx context.Context, selector string, from, to time.Time, ask func(hosts string) error) error {
	series, err := c.Series(ctx, []string{selector}, from, to)
	if err != nil {
		return err
	}
	instances := map[string]bool{}
	for _, labels := range series {
		instances[string(labels[Instance])] = true
	}
	known := slices.Sorted(maps.Keys(instances))
	err = SplitList(known, func(some []string) error { return ask(OneOf(Instance, some...)) })
	if err != nil {
		return err
	}
	return ask(strings.Replace(OneOf(Instance, known...), "=~", "!~", 1))
}

// CountSeries returns how many series of some metrics the hosts have at a time.
func (c *Client) CountSeries(ctx context.Context, metrics []*schema.Metric, hosts Hosts, at time.Time) (float64, error) {
	names := make([]string, len(metrics))
	for i, m := range metrics {
		names[i] = NameOf(m)
	}
	all := Selector("", OneOf(model.MetricNameLabel, names...), hosts.Matcher(LongestQuery/2))
	answer, err := c.Instant(ctx, "count(last_over_time("+all+"[5m]))", at)
	if err != nil || len(answer) == 0 {
		return 0, err
	}
	return float64(answer[0].Value), nil
}

// Places returns the labels of the hosts that have samples of any of some selectors in a short time range.
func (c *Client) Places(ctx context.Context, selectors []string, from, to time.Time) (places []model.LabelSet, err error) {
	parts := make([]string, len(selectors))
	for i, selector := range selectors {
		parts[i] = By("group", nil, "last_over_time("+selector+"["+Duration(to.Sub(from).Truncate(time.Second))+"])")
	}
	answer, err := c.Instant(ctx, strings.Join(parts, " or "), to)
	for _, s := range answer {
		places = append(places, model.LabelSet(s.Metric))
	}
	return places, err
}
