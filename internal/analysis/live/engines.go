package live

import (
	"cmp"
	"slices"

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
	schema.InferenceKVCacheUtilization, schema.GenAIServerTimeToFirstToken,
}

// engineSpan, in seconds, evens out engines that count a request's tokens only at its end.
const engineSpan = 3

// engineBuilder gathers the engines of a snapshot.
type engineBuilder struct{ byKey map[engineKey]*engineDraft }

type engineKey struct{ model, address string }

type engineDraft struct {
	Engine
	// newest is the latest reading of a gauge, and status the latest state.
	newest, status            *cell
	firstTokens, firstSeconds opt.Float
}

func (b *engineBuilder) add(c *cell) {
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
		e.Running = c.value
	case c.Metric == schema.InferenceRequestsWaiting:
		e.Waiting = c.value
	case c.Metric == schema.InferenceKVCacheUtilization:
		e.KVCache = c.value
	case c.Metric == schema.InferenceTokens && c.Get(schema.AttrGenAITokenType) == "output":
		e.OutputRate = c.rate.Float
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
