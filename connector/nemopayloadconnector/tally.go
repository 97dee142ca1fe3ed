package nemopayloadconnector

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/inference/payload"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// The values of nemo.payload.outcome.
const (
	counted      = "counted"
	malformed    = "malformed"
	deduplicated = "deduplicated"
	overLimit    = "over_limit"
)

// maxKeys bounds the series of one log. NeMo-RL has 15 boundaries of about ten keys.
const maxKeys = 1024

// tally is what one log has said.
type tally struct {
	resource, labels series.Labels
	heard            time.Time
	totals           map[key]*total
}

type key struct {
	metric                *schema.Metric
	boundary, field, kind string
}

type total struct {
	value float64
	since time.Time
}

func newTally(resource, labels series.Labels) *tally {
	return &tally{resource: resource, labels: labels, totals: map[key]*total{}}
}

func keyOf(e payload.Entry) key {
	switch {
	case e.Bytes && e.Kind == "serialized_max_shard":
		return key{metric: schema.NemoPayloadMaxShardSize, boundary: e.Boundary}
	case e.Bytes:
		return key{schema.NemoPayloadSize, e.Boundary, "", e.Kind}
	case e.Field != "":
		return key{schema.NemoPayloadFieldItems, e.Boundary, e.Field, e.Kind}
	case e.Kind == "shards":
		return key{metric: schema.NemoPayloadMaxShards, boundary: e.Boundary}
	default:
		return key{schema.NemoPayloadItems, e.Boundary, "", e.Kind}
	}
}

func (t *tally) merge(k key, value float64) {
	t.heard = time.Now()
	if t.totals[k] == nil {
		t.totals[k] = &total{since: t.heard}
	}
	if sum := t.totals[k]; k.metric.Kind == schema.Counter {
		sum.value += value
	} else {
		sum.value = max(sum.value, value)
	}
}

func (t *tally) count(outcome string, n int) {
	t.merge(key{metric: schema.NemoPayloadLines, kind: outcome}, float64(n))
}

var (
	linesDeduplicated = notice.Notice{
		Key: "payload.deduplicated", Problem: "Ray has dropped payload lines as duplicates, so the counters are too low.",
		Remedy: "Run the job with RAY_DEDUP_LOGS=0.",
	}
	lineMalformed = notice.Notice{
		Key:     "payload.malformed",
		Problem: "A payload line is cut short or mixed with other output, so it is left out. nemo.payload.lines counts such lines.",
	}
	tooManyKeys = notice.Notice{
		Key:     "payload.too_many_keys",
		Problem: "A log has more than 1024 different payload keys, so lines with further ones count as over_limit.",
	}
)

// addLine merges a line whole or not at all.
func (t *tally) addLine(text string, notices *notice.Board) {
	line, err := payload.Parse(text)
	if line.Dropped > 0 {
		t.count(deduplicated, line.Dropped)
		notices.Report(linesDeduplicated)
	}
	keys := len(t.totals)
	for _, e := range line.Entries {
		if t.totals[keyOf(e)] == nil {
			keys++
		}
	}
	switch {
	case err != nil:
		t.count(malformed, 1)
		notices.Report(lineMalformed)
		return
	case keys > max(maxKeys, len(t.totals)):
		t.count(overLimit, 1)
		notices.Report(tooManyKeys)
		return
	}
	for _, e := range line.Entries {
		t.merge(keyOf(e), e.Value)
	}
	t.count(counted, 1)
}

func (t *tally) write(registry *series.Registry) {
	group := registry.Group(t.resource, t.labels)
	for k, sum := range t.totals {
		boundary, kind := series.NewLabels(series.Str(schema.AttrNemoPayloadBoundary, k.boundary)), schema.AttrNemoPayloadKind
		if k.metric == schema.NemoPayloadLines {
			kind = schema.AttrNemoPayloadOutcome
		}
		labels := boundary.With(series.Str(schema.AttrNemoPayloadField, k.field), series.Str(kind, k.kind))
		if k.metric.Kind != schema.Counter {
			group.Set(k.metric, labels, opt.Some(sum.value))
			continue
		}
		group.SetCounter(k.metric, labels, series.Cumulative{Value: sum.value, Start: sum.since, FromZero: true})
		of := func(metric *schema.Metric, kind string) opt.Float {
			if other := t.totals[key{metric, k.boundary, "", kind}]; other != nil {
				return opt.Some(other.value)
			}
			return opt.Float{}
		}
		if k.metric == schema.NemoPayloadSize && k.kind == "physical_media" {
			group.Set(schema.NemoPayloadPhysicalToLogical, boundary, payload.Ratio(opt.Some(sum.value), of(k.metric, "logical_media")))
		} else if k.metric == schema.NemoPayloadSize && k.kind == "serialized" {
			group.Set(schema.NemoPayloadMeanCallSize, boundary, opt.Some(sum.value).Over(of(schema.NemoPayloadItems, "calls")))
		}
	}
}
