// Package engine reads the metrics of inference engines, and gives every engine and version the same names.
package engine

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// Scrape is what a metrics endpoint gave at one time.
type Scrape struct {
	Engine string
	// Started is when the server began, in seconds since 1970, if it says.
	Started opt.Float
	Series  []*Series
	// Dropped counts the series past MaxSeries.
	Dropped int

	// skipped holds the metrics of which a sample could not be read.
	skipped map[*schema.Metric]bool
	eager   bool
	models  modelNames
}

// MaxSeries bounds the series of one engine.
const MaxSeries = 1024

// Series is one of our series in one scrape.
type Series struct {
	Metric *schema.Metric
	Model  string
	Labels series.Labels

	// family is the engine's name for it, and bounds are a histogram's.
	family string
	bounds []float64
	// parts holds the engine's series that make it up, such as one per rank. A
	// histogram's part has its buckets' cumulative counts, the last being all, and then its sum.
	parts map[string][]float64
	// unreadable says that a line of its family could not be read, which may be one of its parts.
	unreadable bool
}

// Hints are what is known of an engine apart from the scrape.
type Hints struct {
	// Engine is that of the last scrape. It settles a scrape that lacks the lines which tell two engines apart.
	Engine string
	// SeveralNodes says that some of the engine's ranks run on other hosts.
	SeveralNodes bool
}

const startTime = "process_start_time_seconds"

// suffixes returns what follows a family's name on the lines that the rule reads: first the counts, and last the sum.
func (r *rule) suffixes() []string {
	switch {
	case r.count != "":
		return []string{r.count, r.sum}
	case r.metric.Kind == schema.Histogram:
		return []string{"_bucket", "_sum"}
	default:
		return []string{""}
	}
}

// canonical maps the name on a line to its name in the rules, for every line that a rule reads.
var canonical = func() map[string]string {
	names := map[string]string{startTime: startTime}
	add := func(ours string) {
		for _, prefix := range prefixes {
			if name, ok := strings.CutPrefix(ours, prefix[1]); ok {
				names[prefix[0]+name] = ours
			}
		}
	}
	for _, d := range dialects {
		for _, r := range d.rules {
			if r.addend != "" {
				add(r.addend)
			}
			for _, family := range r.families {
				for _, suffix := range r.suffixes() {
					add(family + suffix)
				}
			}
		}
	}
	return names
}()

// ErrUnknown says that a scrape has none of the families that we know.
var ErrUnknown = errors.New("the answer has no metrics of a known engine")

// Parse reads a scrape, and recognises its engine. A sample that cannot be read is left out.
func Parse(content []byte, hints Hints) (*Scrape, error) {
	raw, skippedNames := promtext.ParseLenient(content, func(name []byte) bool { return canonical[string(name)] != "" })
	samples, skipped := promtext.Page{}, map[string]bool{}
	for name := range skippedNames {
		skipped[canonical[name]] = true
	}
	for _, name := range slices.Sorted(maps.Keys(raw)) {
		if samples[canonical[name]] == nil { // the same family under a second prefix is a copy
			samples[canonical[name]] = raw[name]
		}
	}
	selectSamples(samples, hints)
	s := &Scrape{models: modelNames{}, skipped: map[*schema.Metric]bool{}}
	if start := samples[startTime]; len(start) == 1 {
		s.Started = start[0].Value()
	}
	for _, d := range dialects {
		if d.engine != hints.Engine && !d.fits(samples) {
			continue
		}
		for _, r := range d.rules {
			s.apply(&r, samples, skipped)
		}
		if len(s.Series) > 0 {
			s.Engine, s.eager = d.engine, d.eager
			s.separateDynamoQueue()
			return s, nil
		}
	}
	return nil, ErrUnknown
}

func (d *dialect) fits(samples promtext.Page) bool {
	if own := samples["vllm/num_requests_running"]; d.engine == identity.VLLMOmni && len(own) > 0 && own[0].Label("stage") != "" {
		return true
	}
	for name := range samples {
		if slices.ContainsFunc(d.signs, func(sign string) bool { return strings.HasPrefix(name, sign) }) {
			return true
		}
	}
	return len(d.signs) == 0
}

func (s *Scrape) apply(r *rule, samples promtext.Page, skipped map[string]bool) {
	suffixes := r.suffixes()
	for _, family := range r.families {
		counts, sums := family+suffixes[0], family+suffixes[len(suffixes)-1]
		lines := samples[counts]
		unreadable := skipped[counts] || skipped[sums] || skipped[r.addend] ||
			slices.ContainsFunc(slices.Concat(lines, samples[r.addend]), func(line promtext.Sample) bool { return !isPlausible(line) })
		if unreadable {
			s.skipped[r.metric] = true
		}
		if r.metric.Kind == schema.Gauge {
			lines = withoutPriorities(lines)
		}
		if len(lines) > 0 {
			known := len(s.Series)
			s.gather(r, family, lines, samples[sums])
			for _, one := range s.Series[known:] {
				one.unreadable = unreadable
				if more := samples[r.addend]; len(more) == 1 && len(lines) == 1 && isPlausible(more[0]) {
					one.parts[r.addend] = []float64{more[0].Value().Value}
				}
			}
			return
		}
	}
}

// partOf names the part that a line belongs to. SGLang's tensor and pipeline
// ranks each repeat their group's value, so they are one part.
func partOf(s promtext.Sample) string { return s.Key("le", "tp_rank", "pp_rank", "moe_ep_rank") }

func isPlausible(s promtext.Sample) bool { return s.Value().Value >= 0 && s.Value().Value <= 1e18 }

func (s *Scrape) gather(r *rule, family string, lines, sums []promtext.Sample) {
	byKey, owners := map[seriesKey]*Series{}, map[string]*Series{}
	buckets := map[string]map[float64]float64{}
	for _, line := range lines {
		if !isPlausible(line) {
			continue
		}
		part, value := partOf(line), line.Value().Value
		if owners[part] == nil {
			owners[part], buckets[part] = s.ownerOf(r.series(family, line, s.models), byKey), map[float64]float64{}
		}
		switch owner := owners[part]; {
		case owner == nil:
		case r.metric.Kind != schema.Histogram:
			owner.parts[part] = []float64{slices.Max(append(owner.parts[part], value))}
		case r.count != "":
			buckets[part][math.Inf(1)] = value
		default:
			if bound, err := strconv.ParseFloat(line.Label("le"), 64); err == nil && !math.IsNaN(bound) {
				buckets[part][bound] = value
			}
		}
	}
	if r.metric.Kind == schema.Histogram {
		for _, line := range sums {
			if part := partOf(line); owners[part] != nil && isPlausible(line) {
				owners[part].addHistogram(part, buckets[part], line.Value().Value*cmp.Or(r.scale, 1))
			}
		}
	}
	s.Series = slices.DeleteFunc(s.Series, func(one *Series) bool { return len(one.parts) == 0 })
}

// ownerOf returns the known series that equals a new one, or adds the new one. It returns nil past MaxSeries.
func (s *Scrape) ownerOf(fresh *Series, byKey map[seriesKey]*Series) *Series {
	if known := byKey[fresh.key()]; known != nil {
		return known
	}
	if len(s.Series) == MaxSeries {
		s.Dropped++
		return nil
	}
	byKey[fresh.key()], s.Series = fresh, append(s.Series, fresh)
	return fresh
}

type seriesKey struct {
	metric        *schema.Metric
	model, labels string
}

func (s *Series) key() seriesKey {
	return seriesKey{metric: s.Metric, model: s.Model, labels: s.Labels.Key()}
}

// modelNames remembers the names of one scrape without their credentials, since most lines repeat one name.
type modelNames map[string]string

func (m modelNames) of(given string) string {
	name, known := m[given]
	if !known {
		name, _ = text.Label(identity.ModelName(given))
		m[given] = name
	}
	return name
}

func (r *rule) series(family string, line promtext.Sample, models modelNames) *Series {
	s := &Series{Metric: r.metric, Labels: r.fixed, family: family, parts: map[string][]float64{}}
	s.Model = models.of(cmp.Or(line.Label("model_name"), line.Label("model")))
	for _, pair := range r.by {
		value, _ := text.Label(text.MaskSecrets(line.Label(pair[0])))
		s.Labels = s.Labels.With(series.Str(pair[1], value))
	}
	return s
}

// maxBuckets lies far above TGI's 100.
const maxBuckets = 2048

// addHistogram leaves out a part that is not whole, or whose buckets are not those of the others.
func (s *Series) addHistogram(part string, buckets map[float64]float64, sum float64) {
	bounds := slices.Sorted(maps.Keys(buckets))
	n := len(bounds) - 1
	if n < 0 || n > maxBuckets || !math.IsInf(bounds[n], 1) || (len(s.parts) > 0 && !slices.Equal(s.bounds, bounds[:n])) {
		return
	}
	var values []float64
	highest := 0.0
	for _, bound := range bounds {
		highest = max(highest, buckets[bound]) // a scrape is not written at one instant
		values = append(values, highest)
	}
	s.bounds, s.parts[part] = bounds[:n], append(values, sum)
}

// gauge returns the mean of the parts for a ratio, else their sum.
func (s *Series) gauge() (value float64) {
	for _, part := range s.parts {
		value += part[0]
	}
	if s.Metric.Unit == "1" {
		return value / float64(len(s.parts))
	}
	return value
}
