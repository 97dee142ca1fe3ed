package gpucheck

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// timeCalls reads the GPU as the receiver does. Its calls differ from the probe's, which asks for one value at a time.
func (c *check) timeCalls(ctx context.Context) error {
	w, err := c.startWorker(ctx, "matmul")
	if err != nil {
		return err
	}
	defer w.stop()
	var mu sync.Mutex
	times, failures := map[string][]time.Duration{}, map[string]int{}
	source := c.newSource(func(symbol string, took time.Duration, ok bool) {
		mu.Lock()
		defer mu.Unlock()
		times[symbol] = append(times[symbol], took)
		if !ok {
			failures[symbol]++
		}
	})
	reading, stop := context.WithTimeout(ctx, c.Length)
	defer stop()
	pace.Every(reading, interval, func(now time.Time) { source.Read(reading, device.Round{Now: now, Full: true}) })
	source.Close(ctx)

	mu.Lock()
	defer mu.Unlock()
	for _, symbol := range slices.Sorted(maps.Keys(times)) {
		c.note(symbol, "%s; %d failed", describeDurations(times[symbol]), failures[symbol])
	}
	_, err = w.rate()
	return err
}

// timeSlowdown times kernel launches, and also allocations, which need the driver's lock that our calls hold.
func (c *check) timeSlowdown(ctx context.Context) error {
	for _, load := range []struct{ name, what string }{{"matmul", "the matmul"}, {"churn", "allocating and freeing"}} {
		slowdowns, err := c.slowdowns(ctx, load.name)
		if err != nil {
			c.fail("slowdown of "+load.what, err.Error())
			continue
		}
		c.note("slowdown of "+load.what, "median %.2f%%, from %.2f%% to %.2f%% over %d pairs",
			median(slowdowns).Value, slices.Min(slowdowns), slices.Max(slowdowns), len(slowdowns))
	}
	return nil
}

// slowdowns alternates the order within the pairs, so that the card's warming up cancels out.
func (c *check) slowdowns(ctx context.Context, load string) (percents []float64, err error) {
	w, err := c.startWorker(ctx, load)
	if err != nil {
		return nil, err
	}
	defer w.stop()
	for pair := range c.Pairs {
		rates := map[bool]float64{}
		for _, watched := range []bool{pair%2 == 0, pair%2 != 0} {
			rates[watched], err = c.timeLoad(ctx, w, watched)
			if err != nil {
				return nil, err
			}
		}
		percents = append(percents, 100*(1-rates[true]/rates[false]))
	}
	return percents, nil
}

func (c *check) timeLoad(ctx context.Context, w *worker, watched bool) (float64, error) {
	if watched {
		r, err := c.startCollector(ctx, interval, nil)
		if err != nil {
			return 0, err
		}
		defer r.discard()
	}
	_, err := w.rate()
	if err != nil {
		return 0, err
	}
	pause(ctx, c.Length/4)
	return w.rate()
}
