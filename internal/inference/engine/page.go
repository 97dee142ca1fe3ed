// Package engine reads inference engines' metrics pages, and gives every engine
// and version the same names.
package engine

import (
	"bytes"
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

// Page is one scrape.
type Page struct {
	Engine string
	// Started is when the server began, in seconds since 1970, if the page says.
	Started opt.Float
	Figures []*Figure
	// Dropped counts the series past MaxFigures.
	Dropped int

	models modelNames
}

// MaxFigures bounds the series of one engine.
const MaxFigures = 1024

// Figure is one of our series.
type Figure struct {
	Metric *schema.Metric
	Model  string
	Labels series.Labels
	// Bounds are a histogram's.
	Bounds []float64
	// Parts holds the page's series that make it up, such as one per rank. A
	// histogram's part has its buckets' cumulative counts, the last being all, and then its sum.
	Parts map[string][]float64
}

const startTime = "process_start_time_seconds"

// canonical maps the name on a line to its name in the rules, for every line that a rule reads.
var canonical = func() map[string]string {
	m := map[string]string{startTime: startTime}
	for _, d := range dialects {
		for _, r := range d.rules {
			suffixes := []string{""}
			if r.metric.Kind == schema.Histogram {
				suffixes = []string{"_bucket", "_sum"}
			}
			for _, family := range r.families {
				for _, p := range prefixes {
					for _, suffix := range suffixes {
						if name, ok := strings.CutPrefix(family, p[1]); ok {
							m[p[0]+name+suffix] = family + suffix
						}
					}
				}
			}
		}
	}
	return m
}()

// ErrUnknown says that a page has none of the families that we know.
var ErrUnknown = errors.New("the page has no metrics of a known engine")

// Parse reads a page, and recognises its engine.
func Parse(content []byte) (*Page, error) {
	raw, err := promtext.Parse(content, func(name []byte) bool { return canonical[string(name)] != "" })
	if err != nil {
		return nil, err
	}
	samples := promtext.Page{}
	for _, name := range slices.Sorted(maps.Keys(raw)) {
		if samples[canonical[name]] == nil { // the same family under a second prefix is a copy
			samples[canonical[name]] = raw[name]
		}
	}
	page := &Page{models: modelNames{}}
	if start := samples[startTime]; len(start) == 1 {
		page.Started = start[0].Value()
	}
	for _, d := range dialects {
		if d.engine == identity.VLLMOmni && !isOmni(samples, content) {
			continue
		}
		for _, r := range d.rules {
			page.apply(&r, samples)
		}
		if page.Engine = d.engine; len(page.Figures) > 0 {
			return page, nil
		}
	}
	return nil, ErrUnknown
}

func isOmni(samples promtext.Page, content []byte) bool {
	running := samples["vllm/num_requests_running"]
	return (len(running) > 0 && running[0].Label("stage") != "") || bytes.Contains(content, []byte("\nvllm_omni")) ||
		bytes.Contains(content, []byte("\nvllm:omni_")) || samples["omni/num_requests_running"] != nil
}

func (p *Page) apply(r *rule, samples promtext.Page) {
	for _, family := range r.families {
		lines := samples[family]
		if r.metric.Kind == schema.Histogram {
			lines = samples[family+"_bucket"]
		}
		if len(lines) > 0 {
			p.gather(r, withoutSplits(lines), samples[family+"_sum"])
			return
		}
	}
}

// withoutSplits drops SGLang's series per priority where the total stands beside them.
func withoutSplits(lines []promtext.Sample) []promtext.Sample {
	split := func(s promtext.Sample) bool { return s.Label("priority") != "" }
	if totals := slices.DeleteFunc(slices.Clone(lines), split); len(totals) > 0 {
		return totals
	}
	return lines
}

// partOf names the part that a line belongs to. SGLang's tensor and pipeline
// ranks each repeat their group's figure, so they are one part.
func partOf(s promtext.Sample) string { return s.Key("le", "tp_rank", "pp_rank", "moe_ep_rank") }

func (p *Page) gather(r *rule, lines, sums []promtext.Sample) {
	type identity struct{ model, labels string }
	figures, owners := map[identity]*Figure{}, map[string]*Figure{}
	buckets := map[string]map[float64]float64{}
	for _, s := range lines {
		part, v := partOf(s), s.Value()
		if !v.OK || v.Value < 0 || v.Value > 1e18 {
			continue
		}
		f := owners[part]
		if f == nil {
			f = r.figure(s, p.models)
			if known := figures[identity{f.Model, f.Labels.Key()}]; known != nil {
				f = known
			} else if len(p.Figures) == MaxFigures {
				p.Dropped++
				continue
			} else {
				figures[identity{f.Model, f.Labels.Key()}], p.Figures = f, append(p.Figures, f)
			}
			owners[part], buckets[part] = f, map[float64]float64{}
		}
		if r.metric.Kind != schema.Histogram {
			f.Parts[part] = []float64{slices.Max(append(f.Parts[part], v.Value))}
		} else if bound, err := strconv.ParseFloat(s.Label("le"), 64); err == nil && !math.IsNaN(bound) {
			buckets[part][bound] = v.Value
		}
	}
	for _, s := range sums {
		if f := owners[partOf(s)]; f != nil && r.metric.Kind == schema.Histogram && s.Value().OK {
			f.addHistogram(partOf(s), buckets[partOf(s)], s.Value().Value)
		}
	}
	p.Figures = slices.DeleteFunc(p.Figures, func(f *Figure) bool { return len(f.Parts) == 0 })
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

func (r *rule) figure(s promtext.Sample, models modelNames) *Figure {
	f := &Figure{Metric: r.metric, Labels: r.fixed, Parts: map[string][]float64{}}
	f.Model = models.of(cmp.Or(s.Label("model_name"), s.Label("model")))
	for _, pair := range r.by {
		value, _ := text.Label(text.MaskSecrets(s.Label(pair[0])))
		f.Labels = f.Labels.With(series.Str(pair[1], value))
	}
	return f
}

// maxBuckets lies far above TGI's 100.
const maxBuckets = 2048

// addHistogram leaves out a part that is not whole, or whose buckets are not those of the others.
func (f *Figure) addHistogram(part string, buckets map[float64]float64, sum float64) {
	bounds := slices.Sorted(maps.Keys(buckets))
	n := len(bounds) - 1
	if n < 0 || n > maxBuckets || !math.IsInf(bounds[n], 1) || (len(f.Parts) > 0 && !slices.Equal(f.Bounds, bounds[:n])) {
		return
	}
	var values []float64
	highest := 0.0
	for _, bound := range bounds {
		highest = max(highest, buckets[bound]) // a page is not written at one instant
		values = append(values, highest)
	}
	f.Bounds, f.Parts[part] = bounds[:n], append(values, sum)
}
