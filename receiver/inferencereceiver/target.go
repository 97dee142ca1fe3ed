package inferencereceiver

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/inference/discover"
	"github.com/gpuproc/gpuproc/internal/inference/engine"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// target turns one engine's scrapes into series.
type target struct {
	*scraper
	results chan result
	busy    bool

	last  result
	state string
	// engine and model are what the last page said, which was read at pageAt.
	engine, model string
	pageAt        time.Time
	pagePID       int
	pageStarted   opt.Float
	totals        map[totalKey]*engine.Total
	// groups are those of the last round, by model.
	groups map[string]groupKey
}

type totalKey struct {
	metric        *schema.Metric
	model, labels string
}

type groupKey struct{ resource, labels series.Labels }

func newTarget(s *scraper) *target { return &target{scraper: s, results: make(chan result, 1)} }

// The values of inference.state.
const (
	up        = "up"
	loading   = "loading"
	down      = "down"
	noMetrics = "no_metrics"
)

// judge returns the state that a scrape shows, and what to do about it.
func (t *target) judge(r *result) (state, remedy string) {
	status, answered := errors.AsType[promtext.StatusError](r.err)
	_, unreached := errors.AsType[net.Error](r.err)
	switch {
	case r.err == nil:
		return up, ""
	case status == http.StatusServiceUnavailable, r.info.Engine != "" && t.pageAt.IsZero() && (unreached || errors.Is(r.err, discover.ErrNotListening)):
		return loading, ""
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return noMetrics, " List it under endpoints, with its key in client.headers."
	case unreached, errors.Is(r.err, discover.ErrNotListening), status >= 500 && status != http.StatusNotImplemented:
		return down, " It is tried again."
	case answered, errors.Is(r.err, engine.ErrUnknown):
		return noMetrics, " SGLang needs --enable-metrics, llama.cpp --metrics, and TensorRT-LLM return_perf_metrics and the path /prometheus/metrics."
	default:
		return noMetrics, ""
	}
}

// write sets the series of the scrape that has come, or holds them if none has.
func (t *target) write(r *engineReceiver, now time.Time, shadowed bool) {
	if len(t.results) == 0 || shadowed {
		if len(t.results) > 0 {
			t.busy, t.last = false, <-t.results
		}
		for _, key := range t.groups {
			if group := r.registry.Group(key.resource, key.labels); shadowed {
				group.Retire() // the counters go on under the listed address
			} else {
				group.Hold()
			}
		}
		return
	}
	result := <-t.results
	result.at = now
	if result.pid != t.last.pid && result.pid != 0 && t.last.pid == 0 {
		for _, key := range t.groups {
			r.registry.Group(key.resource, key.labels).Retire() // the same counters go on with a PID
		}
	}
	before := t.last
	t.busy, t.last, t.groups = false, result, map[string]groupKey{}
	state, remedy := t.judge(&result)
	if result.page != nil {
		t.writePage(r, now, &before)
	}
	t.group(r, t.model).Set(schema.InferenceStatus, series.NewLabels(series.Str(schema.AttrInferenceState, state)), opt.Some(1))
	if state != t.state {
		t.state = state
		t.announce(r.Telemetry.Logger, remedy)
	}
}

func (t *target) announce(log *zap.Logger, remedy string) {
	name := "The engine at " + net.JoinHostPort(t.last.host, strconv.Itoa(t.last.port))
	if t.last.pid != 0 {
		name = fmt.Sprintf("The engine with PID %d on port %d", t.last.pid, t.last.port)
	}
	switch t.state {
	case up, loading:
		log.Info(name + " is " + t.state + ".")
	case down:
		log.Warn(name+" is down."+remedy, zap.String("error", text.MaskSecrets(t.last.err.Error())))
	default:
		log.Warn(name+" gives no metrics."+remedy, zap.String("error", text.MaskSecrets(t.last.err.Error())))
	}
}

func (t *target) group(r *engineReceiver, model string) *series.Group {
	key, known := t.groups[model]
	if !known {
		info := &t.last.info
		pod := []series.Label{series.Str(schema.AttrContainerID, info.Container), series.Str(schema.AttrK8sPodUID, info.PodUID)}
		key = groupKey{r.Resource.With(pod...), series.NewLabels(
			series.Str(schema.AttrInferenceEngine, cmp.Or(t.engine, info.Engine)),
			series.Int(schema.AttrInferenceServerPID, cmp.Or(t.last.pid, -1)),
			series.Str(schema.AttrGenAIRequestModel, cmp.Or(model, info.Model)),
			series.Str(schema.AttrServerAddress, t.last.host),
			series.Int(schema.AttrServerPort, t.last.port),
		).With(pod...)}
		t.groups[model] = key
	}
	return r.registry.Group(key.resource, key.labels)
}

func (t *target) writePage(r *engineReceiver, now time.Time, before *result) {
	page, started := t.last.page, t.last.started
	if page.Dropped > 0 {
		r.Notices.Report(notice.Notice{
			Key: "engine.too_many_series", Problem: "An engine has more than 1024 series, so the rest are left out.",
		})
	}
	if started.IsZero() && page.Started.OK && page.Started.Value < float64(now.Unix()) {
		started = time.UnixMilli(int64(page.Started.Value * 1000))
	}
	// A restarted engine can have passed its old totals by the time we look.
	if page.Started != t.pageStarted || (t.pagePID != 0 && t.last.pid != t.pagePID) {
		t.totals = nil
	}
	t.engine, t.model = page.Engine, page.Figures[0].Model
	conventions := series.NewLabels(series.Str(schema.AttrGenAIProviderName, t.engine), series.Str(schema.AttrGenAIOperationName, "inference"))
	totals := make(map[totalKey]*engine.Total, len(page.Figures))
	for _, f := range page.Figures {
		group, labels := t.group(r, f.Model), f.Labels
		if f.Metric.Kind == schema.Gauge {
			group.Set(f.Metric, labels, f.Reading())
			continue
		}
		if strings.HasPrefix(f.Metric.Name, "gen_ai.") {
			labels = labels.Join(conventions)
		}
		key := totalKey{f.Metric, f.Model, labels.Key()}
		total, known := t.totals[key]
		// Some engines show a family only from its first count on. It was 0 at the last page, or while the engine loaded.
		late := !known && ((t.totals != nil && before.page != nil) || (t.pageAt.IsZero() && before.starting()))
		switch {
		case late:
			total = &engine.Total{Start: before.at.Add(time.Millisecond)}
		case !known:
			total = &engine.Total{Start: cmp.Or(started, now)}
		}
		totals[key] = total
		total.Take(f, t.pageAt)
		total.Write(group, labels, late)
	}
	t.totals, t.pageAt, t.pagePID, t.pageStarted = totals, now, t.last.pid, page.Started
}
