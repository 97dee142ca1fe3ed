package live

import (
	"cmp"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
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
		return e.PID == 0 || !slices.ContainsFunc(s.Processes, func(p Process) bool { return (p.ServerPID == e.PID || p.PID == e.PID) && p.On(id) != nil })
	})
}

const (
	maxEngines = 256
	// engineSpan evens out engines that count a request's tokens only at its end.
	engineSpan = 3 * time.Second
)

type engineKey struct {
	model, address string
	pid            int
}

type engineState struct {
	name, state                       string
	heard                             pcommon.Timestamp
	status, running, waiting, kvCache cell
	output, firstTokens, firstSeconds rate
}

func (m *Model) engine(p *point) *engineState {
	key := engineKey{p.text(schema.AttrGenAIRequestModel), p.text(schema.AttrServerAddress) + ":" + p.text(schema.AttrServerPort), max(series.Number(p.Map, schema.AttrInferenceServerPID), 0)}
	e := entry(m.engines, key, p, maxEngines)
	if e != nil && p.value.OK {
		e.name, e.heard = p.text(schema.AttrInferenceEngine), p.at
	}
	return e
}

func (m *Model) takeEngine(metric *schema.Metric, p *point) {
	switch e := m.engine(p); {
	case e == nil:
	case metric == schema.InferenceStatus && e.status.take(p):
		e.state = p.text(schema.AttrInferenceState)
	case metric == schema.InferenceRequestsRunning:
		e.running.take(p)
	case metric == schema.InferenceRequestsWaiting:
		e.waiting.take(p)
	case metric == schema.InferenceKVCacheUtilization:
		e.kvCache.take(p)
	case metric == schema.InferenceTokens && p.raw(schema.AttrGenAITokenType) == "output":
		e.output.take(p, engineSpan)
	}
}

func (m *Model) takeFirstTokens(points pmetric.HistogramDataPointSlice) {
	for _, h := range points.All() {
		p := point{h.Attributes(), opt.Float{Value: float64(h.Count()), OK: !h.Flags().NoRecordedValue()}, h.Timestamp(), h.StartTimestamp()}
		if e := m.engine(&p); e != nil {
			e.firstTokens.take(&p, engineSpan)
			p.value.Value = h.Sum()
			e.firstSeconds.take(&p, engineSpan)
		}
	}
}

// engineSilence lies above any usual scrape interval.
const engineSilence = 2 * time.Minute

func (m *Model) engineList() (list []Engine) {
	for key, e := range m.engines {
		reading := e.running.OK || e.waiting.OK
		if (!e.status.OK && !reading) || (m.at > e.heard && time.Duration(m.at-e.heard) > engineSilence) {
			delete(m.engines, key)
			continue
		}
		engine := Engine{Name: e.name, Model: key.model, Address: key.address, PID: key.pid, State: "up"}
		if e.status.OK {
			engine.State = e.state
		}
		if engine.State == "up" { // totals linger
			engine.OutputRate, engine.FirstToken = e.output.Float, e.firstSeconds.Over(e.firstTokens.Float)
			engine.Running, engine.Waiting, engine.KVCache = e.running.Float, e.waiting.Float, e.kvCache.Float
		}
		list = append(list, engine)
	}
	slices.SortFunc(list, func(a, b Engine) int {
		return cmp.Or(a.PID-b.PID, cmp.Compare(a.Address, b.Address), cmp.Compare(a.Model, b.Model))
	})
	return list
}
