// Package samples reads the raw samples of chosen hosts from a server, in answers of a size that it will give.
package samples

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// Margin brings the scrapes on both sides of a range's edges, and two scrapes at the start of a live feed.
const Margin = 2 * time.Minute

// Reader reads some metrics of some hosts.
type Reader struct {
	Client *promquery.Client
	// Names are the metrics', as the server spells them, and Selector says of which hosts.
	Names    []string
	Selector Selector
	// Matchers narrow the series further.
	Matchers string
	// Live says that only the last minutes are asked for.
	Live bool

	// limitsSeries says that the server has refused to give all series in one answer.
	limitsSeries bool
}

// Read hands over the samples of a time range, each host's in order, and returns how many the server sent.
func (r *Reader) Read(ctx context.Context, hosts *Hosts, from, to time.Time, take func(model.Matrix) error) (samples int, err error) {
	takeChosen := func(matrix model.Matrix) error {
		for _, result := range matrix {
			samples += len(result.Values)
		}
		return take(slices.DeleteFunc(matrix, func(s *model.SampleStream) bool { return !hosts.Has(hosts.Clusters.HostName(s.Metric)) }))
	}
	if !r.limitsSeries {
		selector := promquery.Selector("", promquery.OneOf(model.MetricNameLabel, r.Names...), hosts.matcher(), r.Matchers)
		err = r.Client.Samples(ctx, selector, from, to, takeChosen)
		r.limitsSeries = errors.Is(err, promquery.ErrTooLarge)
	}
	if r.limitsSeries {
		err = r.readBySeries(ctx, hosts, from, to, takeChosen)
	}
	return samples, err
}

// readBySeries is for a server that refuses even a moment of so many series. It asks for fewer hosts, and then for fewer metrics.
func (r *Reader) readBySeries(ctx context.Context, hosts *Hosts, from, to time.Time, take func(model.Matrix) error) error {
	return promquery.SplitList(hosts.Names, func(some []string) error {
		var whole model.Matrix
		ask := func(names []string) error {
			selector := promquery.Selector("", promquery.OneOf(model.MetricNameLabel, names...), promquery.OneOf(hosts.Label, some...), r.Matchers)
			part, err := r.Client.Window(ctx, selector, from, to)
			whole = append(whole, part...)
			return err
		}
		err := ask(r.Names)
		if len(some) == 1 && errors.Is(err, promquery.ErrTooLarge) {
			err = promquery.SplitList(r.Names, ask)
		}
		if err != nil {
			return err
		}
		return take(whole)
	})
}
