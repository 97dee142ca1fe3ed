package promquery

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"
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
