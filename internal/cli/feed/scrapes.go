package feed

import (
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// clockMetric adds up, over a GPU's classes, to the time that has passed at its collector.
var clockMetric = schema.GPUWorkloadTime

// longestAge is the most by which a scraped value can be older than its scrape, at any usual collection interval.
const longestAge = time.Minute

// scrapes turns scrapes back into a collector's collections. A metrics endpoint
// serves its latest collection until the next, with no time. Taken as it is, a
// counter would seem to rest and then to leap, and a series would never end.
type scrapes struct {
	hosts map[string]*scrapedHost
	// lag is the most by which a collection was older than the first scrape that had it, beyond the least such age.
	lag time.Duration
}

// scrapedHost describes a host's latest collection, but for its engines, which are collected apart.
type scrapedHost struct {
	at          time.Time
	fingerprint uint64
	// elapsed holds the sum of clockMetric for each GPU.
	elapsed map[string]float64
	gauges  map[string]*promSeries
}

// batch returns the batch of one host's samples of one time. ok is false if they only repeat the last.
func (s *scrapes) batch(host string, scraped time.Time, samples []promSample) (batch pmetric.Metrics, ok bool) {
	now, last := summarize(samples), s.hosts[host]
	now.at = scraped
	b := newBatchBuilder(host)
	if len(now.gauges) > 0 {
		if last != nil {
			if now.fingerprint == last.fingerprint {
				return batch, false
			}
			now.at = last.collectionTime(now)
			s.lag = max(s.lag, scraped.Sub(now.at))
			last.endMissing(now, b)
		}
		if s.hosts == nil {
			s.hosts = map[string]*scrapedHost{}
		}
		s.hosts[host] = now
	}

	var histograms []promSample
	for _, sample := range samples {
		switch {
		case sample.metric.Kind == schema.Histogram:
			histograms = append(histograms, sample)
		case sample.ofEngine():
			b.point(sample.promSeries, scraped).SetDoubleValue(sample.value)
		default:
			b.point(sample.promSeries, now.at).SetDoubleValue(sample.value)
		}
	}
	b.histograms(histograms, scraped)
	return b.batch, true
}

func summarize(samples []promSample) *scrapedHost {
	h := &scrapedHost{elapsed: map[string]float64{}, gauges: map[string]*promSeries{}}
	for _, sample := range samples {
		if sample.ofEngine() {
			continue
		}
		h.fingerprint += math.Float64bits(sample.value)
		switch kind := sample.metric.Kind; {
		case sample.metric == clockMetric:
			h.elapsed[sample.labels.Get(schema.AttrHWID)] += sample.value
		case kind == schema.Gauge, kind == schema.UpDown:
			h.gauges[sample.key()] = sample.promSeries
		}
	}
	return h
}

// collectionTime returns when the next collection was taken, going by the collector's own clock where that fits its scrape.
func (h *scrapedHost) collectionTime(next *scrapedHost) time.Time {
	var seconds float64
	for gpu, elapsed := range next.elapsed {
		if before, ok := h.elapsed[gpu]; ok {
			seconds = max(seconds, elapsed-before)
		}
	}
	at := h.at.Add(time.Duration(seconds * float64(time.Second)))
	if seconds == 0 || at.After(next.at) || next.at.Sub(at) > longestAge {
		return next.at
	}
	return at
}

// endMissing writes a staleness marker for each gauge that the next collection lacks.
func (h *scrapedHost) endMissing(next *scrapedHost, b *batchBuilder) {
	for key, s := range h.gauges {
		if next.gauges[key] == nil {
			b.stalenessMarker(s, next.at)
		}
	}
}
