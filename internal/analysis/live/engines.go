package live

import (
	"cmp"
	"slices"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/inference/engine"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
)

// Engine is one model of an inference engine.
type Engine struct {
	Name, Model, Address, State string
	// PID is 0 for an engine on another host.
	PID int
	// OutputRate is tokens per second, and FirstToken the mean seconds to it, over the last few seconds.
	OutputRate, Running, Waiting, KVCache, FirstToken opt.Float
}

// EnginesOn returns the engines that have a process on a GPU.
func (s *Snapshot) EnginesOn(id string) []Engine {
	return slices.DeleteFunc(slices.Clone(s.Engines), func(e Engine) bool {
		serves := func(p Process) bool { return (p.ServerPID == e.PID || p.PID == e.PID) && p.On(id) != nil }
		return e.PID == 0 || !slices.ContainsFunc(s.Processes, serves)
	})
}

var engineMetrics = []*schema.Metric{
	schema.InferenceStatus, schema.InferenceTokens, schema.InferenceRequestsRunning, schema.InferenceRequestsWaiting,
	schema.InferenceKVCacheUtilization, schema.GenAIServerTimeToFirstToken, schema.InferenceServerInfo, schema.InferenceBatches,
	schema.GenAIServerRequestDuration,
}

// engineSpan, in seconds, evens out engines that count a request's tokens only at its end.
const engineSpan = 3

// engineBuilder gathers the engines of a snapshot.
type engineBuilder struct {
	byKey map[engineKey]*engineDraft
	// launchers holds the test or script that started each server, by its PID.
	launchers map[int]string
}

type engineKey struct{ model, address string }

type engineDraft struct {
	Engine
	// newest is the latest reading of a gauge, and status the latest state.
	newest, status, output    *cell
	firstTokens, firstSeconds opt.Float
	batchRate                 opt.Float
	// These are means over the span of the rates. ended is the latency of the requests that have ended, per second.
	meanRunning, meanWaiting, ended opt.Float
	// answers counts the requests that have ended.
	answers opt.Float
}

func (b *engineBuilder) add(c *cell) {
	if c.Metric == schema.InferenceServerInfo {
		if b.launchers == nil {
			b.launchers = map[int]string{}
		}
		b.launchers[c.Number(schema.AttrInferenceServerPID)] = c.Get(schema.AttrInferenceLauncher)
		return
	}
	key := engineKey{c.Get(schema.AttrGenAIRequestModel), c.Get(schema.AttrServerAddress) + ":" + c.Get(schema.AttrServerPort)}
	e := b.byKey[key]
	if e == nil {
		if b.byKey == nil {
			b.byKey = map[engineKey]*engineDraft{}
		}
		e = &engineDraft{}
		b.byKey[key] = e
	}
	if !c.IsCounter() {
		e.newest = later(e.newest, c)
	}
	switch {
	case c.Metric == schema.InferenceStatus:
		e.status = later(e.status, c)
	case c.Metric == schema.InferenceRequestsRunning:
		e.Running, e.meanRunning = c.value, c.rate.Float
	case c.Metric == schema.InferenceRequestsWaiting:
		e.Waiting, e.meanWaiting = c.value, c.rate.Float
	case c.Metric == schema.InferenceKVCacheUtilization:
		e.KVCache = c.value
	case c.Metric == schema.InferenceTokens && c.Get(schema.AttrGenAITokenType) == "output":
		e.output = later(e.output, c)
	case c.Metric == schema.InferenceBatches:
		e.batchRate = c.rate.Float
	case c.Metric == schema.GenAIServerRequestDuration && c.Part == reader.SumPart:
		e.ended = e.ended.Sum(c.rate.Float)
	case c.Metric == schema.GenAIServerRequestDuration && c.Part == reader.CountPart:
		e.answers = e.answers.Sum(c.value)
	case c.Part == reader.CountPart:
		e.firstTokens = c.rate.Float
	case c.Part == reader.SumPart:
		e.firstSeconds = c.rate.Float
	}
}

func (b *engineBuilder) list() (list []Engine) {
	for key, draft := range b.byKey {
		// The counters of an engine linger after it has stopped.
		if draft.newest == nil {
			continue
		}
		e := draft.Engine
		e.State, e.FirstToken = "up", draft.firstSeconds.Over(draft.firstTokens)
		e.OutputRate = draft.outputRate()
		if draft.status != nil && draft.status.Get(schema.AttrInferenceState) != "up" {
			e = Engine{State: draft.status.Get(schema.AttrInferenceState)}
		}
		e.Name, e.Model, e.Address = draft.newest.Get(schema.AttrInferenceEngine), key.model, key.address
		e.PID = max(draft.newest.Number(schema.AttrInferenceServerPID), 0)
		list = append(list, e)
	}
	slices.SortFunc(list, func(a, b Engine) int {
		return cmp.Or(a.PID-b.PID, cmp.Compare(a.Address, b.Address), cmp.Compare(a.Model, b.Model))
	})
	return list
}

// startAtLoad lets a rate begin anew after the scrape in which a load has begun, so that the rest before it does not dilute it.
func (c *cell) startAtLoad(sample *reader.Sample) {
	switch interval := sample.At - sample.From; {
	case sample.Value == 0:
		c.rested = engineSpan
	case sample.Rise.Value == 0:
		c.rested += interval
	default:
		if c.rested >= engineSpan && interval < engineSpan {
			c.rate = rate{span: c.rate.span}
		}
		c.rested = 0
	}
}

// stall watches a token counter for the standstills and jumps of an engine that counts a request only at its end.
type stall struct {
	value float64
	// since is when the counter last moved or the engine was last idle, and seen when it was last read.
	since, seen float64
	// until is when the last jump has left the rate.
	until float64
	// answers is the count of ended requests, and asMade says that the counter has moved without it.
	answers opt.Float
	asMade  bool
}

// countsAllRequests reports whether the tokens of the span are those of as many requests as ran in it. Where a long request runs
// beside short ones, they are first of fewer, and at its end of more.
// Each running request adds a second of latency a second, and a token a batch.
func (d *engineDraft) countsAllRequests() bool {
	counted, running := d.ended.Or(d.output.rate.Over(d.batchRate)), d.meanRunning.Value
	if !counted.OK || !d.meanRunning.OK || d.output.rate.Value == 0 {
		return true
	}
	slack := max(0.15*running, 0.75)
	// A batch can make several tokens for one request, and that request's end is seen as a jump.
	speculates := !d.ended.OK && running <= 1
	return counted.Value >= running-slack && (counted.Value <= running+d.meanWaiting.Value+slack || speculates)
}

// outputRate is absent while a long request keeps the counter still, and after the jump at that request's end.
// It is also absent while the engine runs far more batches than it counts tokens, or other requests than those that it counts.
func (d *engineDraft) outputRate() opt.Float {
	c := d.output
	if c == nil {
		return opt.Float{}
	}
	if !engine.CountsAtEnd(c.Get(schema.AttrInferenceEngine)) {
		return c.rate.Float
	}
	const longest = engineSpan / 3.0
	s, moved, idle := &c.stall, c.value.Value != c.stall.value, d.Running.OK && d.Running.Value == 0
	if standstill := s.seen - s.since; moved && standstill >= longest {
		s.until = c.at + max(2*engineSpan+c.Step(), standstill)
	}
	if moved && s.answers.OK && s.answers == d.answers && c.Get(schema.AttrInferenceEngine) == identity.SGLang {
		s.asMade = true
	}
	if moved || idle || s.since == 0 {
		s.value, s.since = c.value.Value, c.at
	}
	s.seen, s.answers = c.at, d.answers
	// Each batch makes a token or more, but for the few that read a prompt.
	const uncounted = 1.5
	switch {
	case d.batchRate.AtLeast(uncounted*c.rate.Value + 1):
		return opt.Float{}
	case c.at < s.until && idle && !moved:
		return opt.Some(0)
	case c.at < s.until, c.rate.Value > 0 && c.rate.older.seconds < engineSpan-1, !idle && (c.at-s.since >= longest || c.rate.Value == 0):
		return opt.Float{}
	case !s.asMade && !d.countsAllRequests():
		return opt.Float{}
	default:
		return c.rate.Float
	}
}
