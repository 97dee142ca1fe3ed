package samples

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

const (
	// samplesPerAnswer keeps an answer at a few megabytes.
	samplesPerAnswer = 200_000
	// The first answer holds firstChunk of one host, and none holds less than shortestChunk.
	firstChunk, shortestChunk = 30 * time.Minute, time.Minute
)

// ReadRange is Read for a long time range and the Margin around it, in chunks, each as long as the density of the one before allows.
func (r *Reader) ReadRange(ctx context.Context, hosts *Hosts, from, to time.Time, take func(model.Matrix) error) error {
	from, to, err := r.narrow(ctx, hosts, from.Add(-Margin), to.Add(Margin))
	// Jobs that begin bring many series at once, so a chunk grows slowly and only so far.
	const growth, longestOfOneHost = 4, 48 * time.Hour
	n := time.Duration(len(hosts.names))
	for chunk := firstChunk / n; err == nil && from.Before(to); {
		chunk = max(min(chunk, longestOfOneHost/n).Truncate(time.Second), shortestChunk)
		end := from.Add(min(chunk, to.Sub(from)))
		var samples int
		samples, err = r.Read(ctx, hosts, from, end, take)
		if samples > 0 {
			chunk = time.Duration(float64(chunk) * min(samplesPerAnswer/float64(samples), growth))
		} else {
			chunk = min(chunk*growth, max(chunk, 2*firstChunk/n))
		}
		from = end
	}
	return err
}

// narrow leaves out the time before and after the hosts' data, so that a range may be far longer than what a server keeps.
func (r *Reader) narrow(ctx context.Context, hosts *Hosts, from, to time.Time) (first, last time.Time, err error) {
	const steps, worthwhile = 1000, 12 * time.Hour
	if to.Sub(from) < worthwhile {
		return from, to, nil
	}
	step := (to.Sub(from) / steps).Truncate(time.Second)
	query := fmt.Sprintf("count(last_over_time(%s[%s]))", promquery.Selector("", signsOfLife(), hosts.matcher()), promquery.Duration(step))
	answer, err := r.Client.Range(ctx, query, promquery.Align(from, step), to.Add(step), step)
	if err != nil {
		return from, to, err
	}
	if len(answer) == 0 || len(answer[0].Values) == 0 {
		return from, to, ErrNoSeries
	}
	values := answer[0].Values
	first, last = values[0].Timestamp.Time().Add(-step-Margin), values[len(values)-1].Timestamp.Time().Add(Margin)
	first, last = from.Add(max(first.Sub(from), 0)), to.Add(min(last.Sub(to), 0))
	if last.Sub(first) < to.Sub(from)/10 {
		return r.narrow(ctx, hosts, first, last)
	}
	return first, last, nil
}
