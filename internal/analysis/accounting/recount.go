package accounting

import (
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// Sample is a counter's value at a time.
type Sample struct {
	At    time.Time
	Value float64
}

// run is a counter from one reset to the next.
type run struct {
	first, last Sample
	// baseline is its value when the period began.
	baseline float64
}

// Recount returns how much one counter has risen since a time. It takes the samples of each series that the counter is
// stored as: there are several if the server's labels changed, or if two servers scraped it. Samples may be left out
// where the counter only rises.
func Recount(since time.Time, series ...[]Sample) (rise float64) {
	var runs []run
	for _, samples := range series {
		slices.SortStableFunc(samples, func(a, b Sample) int { return a.At.Compare(b.At) })
		for i, s := range samples {
			if i == 0 || reader.Fell(samples[i-1].Value, s.Value) {
				runs = append(runs, run{first: s})
			}
			current := &runs[len(runs)-1]
			current.last = s
			if !s.At.After(since) {
				current.baseline = s.Value
			}
		}
	}
	slices.SortStableFunc(runs, func(a, b run) int { return a.first.At.Compare(b.first.At) })

	var joined run
	for _, r := range runs {
		if r.first.At.After(joined.last.At) && reader.Fell(joined.last.Value, r.first.Value) {
			rise += joined.last.Value - joined.baseline
			joined = run{}
		}
		joined.baseline = max(joined.baseline, r.baseline)
		joined.last = Sample{At: later(joined.last.At, r.last.At), Value: max(joined.last.Value, r.last.Value)}
	}
	return rise + joined.last.Value - joined.baseline
}

// Stopped returns the GPU-seconds that a job has lost while its collector was away for too short a time to make a gap.
// seconds has the job's counted time at some of its samples, in order. A restart that loses under two intervals counts for nothing.
func Stopped(seconds []Sample) (lost float64) {
	const collection = 10
	apart := func(i int) float64 { return seconds[i].At.Sub(seconds[i-1].At).Seconds() }
	interval, share := math.Inf(1), 0.0
	for i := 1; i < len(seconds); i++ {
		if rise := seconds[i].Value - seconds[i-1].Value; rise > 0 {
			interval, share = min(interval, apart(i)), max(share, min(rise/apart(i), 1))
		}
	}
	for i := 1; i < len(seconds) && share > 0; i++ {
		away := apart(i) - seconds[i].Value/share
		if reader.Fell(seconds[i-1].Value, seconds[i].Value) && apart(i) <= (Silence+slack).Seconds() && away > 2*interval+collection {
			lost += away * share
		}
	}
	return lost
}
