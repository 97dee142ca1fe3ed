package inferencereceiver

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/inference/discover"
	"github.com/gpuproc/gpuproc/internal/inference/engine"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// target turns the scrapes of one metrics endpoint into series.
type target struct {
	*scraper
	results chan result
	busy    bool

	last result
	// state is the value of inference.state, and announced the key of the notice that was logged for it.
	state, announced string
	// answer is what is known from the scrapes that succeeded.
	answer  answer
	tracker engine.Tracker
	// groups are those of the last round, by model.
	groups map[string]groupKey
}

type answer struct {
	at            time.Time
	engine, model string
	pid           int
	started       opt.Float
}

type groupKey struct{ resource, labels series.Labels }

func newTarget(s *scraper) *target { return &target{scraper: s, results: make(chan result, 1)} }

// write sets the series of the scrape that has come, or holds them if none has.
func (t *target) write(r *engineReceiver, now time.Time, shadowed bool) {
	if len(t.results) == 0 || shadowed {
		if len(t.results) > 0 {
			t.busy, t.last = false, <-t.results
		}
		for _, key := range t.groups {
			group := r.registry.Group(key.resource, key.labels)
			if shadowed {
				group.Retire() // the counters go on under the listed address
			} else {
				group.Hold()
			}
		}
		return
	}
	result := <-t.results
	result.at = now
	if result.server.PID != 0 && t.last.server.PID == 0 {
		for _, key := range t.groups {
			r.registry.Group(key.resource, key.labels).Retire() // the same counters go on with a PID
		}
	}
	before := t.last
	t.busy, t.last, t.groups = false, result, map[string]groupKey{}
	if errors.Is(result.err, discover.ErrNoEndpoint) {
		t.writeDeployment(r)
		return
	}
	state, trouble := t.judge(&result)
	if result.scrape != nil {
		t.writeScrape(r, &before, state == t.state)
	} else {
		t.tracker.Interrupt()
	}
	t.group(r, t.answer.model).Set(schema.InferenceStatus, series.NewLabels(series.Str(schema.AttrInferenceState, state)), opt.Some(1))
	t.writeDeployment(r)
	t.state = state
	t.announce(r.Notices, trouble)
}

func (t *target) group(r *engineReceiver, model string) *series.Group {
	key, known := t.groups[model]
	if !known {
		info := &t.last.server.Info
		pod := []series.Label{series.Str(schema.AttrContainerID, info.Container), series.Str(schema.AttrK8sPodUID, info.PodUID)}
		key = groupKey{resource: r.Resource.With(pod...), labels: series.NewLabels(
			series.Str(schema.AttrInferenceEngine, cmp.Or(t.answer.engine, info.Engine)),
			series.Int(schema.AttrInferenceServerPID, cmp.Or(t.last.server.PID, -1)),
			series.Str(schema.AttrGenAIRequestModel, cmp.Or(model, info.Model)),
			series.Str(schema.AttrServerAddress, t.last.host),
			series.Int(schema.AttrServerPort, cmp.Or(t.last.port, -1)),
		).With(pod...)}
		t.groups[model] = key
	}
	return r.registry.Group(key.resource, key.labels)
}

// writeDeployment says which deployment a server of this host belongs to, and how many GPUs it asks for.
func (t *target) writeDeployment(r *engineReceiver) {
	server := &t.last.server
	if server.PID == 0 {
		return
	}
	l := &server.Launch
	name, scope := l.Deployment(server.Info.Job, fmt.Sprintf("%s pid %d", r.Resource.Get(schema.AttrHostName), server.PID))
	name, _ = text.Label(text.MaskSecrets(name))
	group, deployment := t.group(r, t.answer.model), series.NewLabels(series.Str(schema.AttrInferenceDeployment, name))
	group.Set(schema.InferenceServerInfo, deployment.With(
		series.Str(schema.AttrInferenceDeploymentScope, scope),
		series.Str(schema.AttrHPCJobID, server.Info.Job),
		series.Str(schema.AttrInferenceRole, l.Role()),
		series.Str(schema.AttrInferenceExecutor, l.Executor()),
		series.Int(schema.AttrInferenceRank, server.Rank),
		series.Str(schema.AttrInferenceLauncher, server.Launcher),
	), opt.Some(1))
	if gpus := l.GPUs(); gpus > 0 {
		group.Set(schema.InferenceServerGpus, deployment, opt.Some(float64(gpus)))
	}
}

func (t *target) writeScrape(r *engineReceiver, before *result, sameState bool) {
	scrape, server, now := t.last.scrape, &t.last.server, t.last.at
	if scrape.Dropped > 0 {
		r.Notices.Report(notice.Notice{
			Key: "engine.too_many_series", Problem: "An engine has more than 1024 series, so the rest are left out.",
		})
	}
	// A restarted engine can have passed its old counts by the time we look.
	restarted := (scrape.Started.OK && t.answer.started.OK && scrape.Started != t.answer.started) ||
		(t.answer.pid != 0 && server.PID != 0 && server.PID != t.answer.pid)
	if t.answer.at.IsZero() || restarted {
		t.tracker = engine.Tracker{Started: server.Started}
		if server.Started.IsZero() && scrape.Started.OK && scrape.Started.Value < float64(now.Unix()) {
			t.tracker.Started = time.UnixMilli(int64(scrape.Started.Value * 1000))
		}
		if !restarted && before.starting() {
			t.tracker.EmptyAt = before.at
		}
	}
	t.answer = answer{
		at: now, engine: scrape.Engine, model: t.answer.model,
		pid: cmp.Or(server.PID, t.answer.pid), started: scrape.Started.Or(t.answer.started),
	}
	if len(scrape.Series) > 0 {
		t.answer.model = scrape.Series[0].Model
	}
	// Holding would also keep the series of the former state from ending.
	t.tracker.Write(scrape, now, func(model string) *series.Group { return t.group(r, model) }, sameState)
}
