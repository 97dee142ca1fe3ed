package nemopayloadconnector

import (
	"cmp"
	"context"
	"os"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/connector"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/gpuproc/gpuproc/connector/nemopayloadconnector/internal/metadata"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/inference/payload"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/emit"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

const maxLogs = 256

// payloadConnector emits on a clock, since a backend forgets a counter that is sent only when it changes.
type payloadConnector struct {
	cfg     *Config
	next    consumer.Metrics
	notices *notice.Board
	host    string
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	registry *series.Registry
	clock    emit.Clock
	logs     map[string]*tally
}

func newConnector(cfg *Config, set connector.Settings, next consumer.Metrics) (*payloadConnector, error) {
	disabled, err := schema.Disabled(metadata.Type.String(), cfg.Metrics)
	kernelName, _ := os.Hostname()
	return &payloadConnector{
		cfg: cfg, next: next, notices: notice.NewBoard(set.Logger), host: cmp.Or(cfg.HostName, kernelName), logs: map[string]*tally{},
		registry: series.NewRegistry(&series.Scope{Name: metadata.ScopeName, Version: set.BuildInfo.Version, Disabled: disabled}, 0),
	}, err
}

// Start implements component.Component.
func (c *payloadConnector) Start(context.Context, component.Host) error {
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.running.Go(func() { pace.Every(ctx, c.cfg.CollectionInterval, func(time.Time) { c.flush(ctx) }) })
	return nil
}

// Shutdown implements component.Component. It flushes twice, since a new counter opens with a 0.
func (c *payloadConnector) Shutdown(ctx context.Context) error {
	if c.stop != nil {
		c.stop()
		c.running.Wait()
		c.flush(ctx)
		time.Sleep(2 * time.Millisecond) // Prometheus refuses two points in one millisecond
		c.flush(ctx)
	}
	return nil
}

// Capabilities implements consumer.Logs.
func (*payloadConnector) Capabilities() consumer.Capabilities { return consumer.Capabilities{} }

// ConsumeLogs implements consumer.Logs.
func (c *payloadConnector) ConsumeLogs(_ context.Context, logs plog.Logs) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, rl := range logs.ResourceLogs().All() {
		for _, sl := range rl.ScopeLogs().All() {
			for _, record := range sl.LogRecords().All() {
				for line := range strings.Lines(record.Body().Str()) {
					if strings.Contains(line, payload.Marker) {
						c.addLine(line, record.Attributes(), rl.Resource().Attributes())
					}
				}
			}
		}
	}
	return nil
}

func (c *payloadConnector) addLine(line string, record, resource pcommon.Map) {
	get := func(key string) string {
		value, _ := text.Label(cmp.Or(series.Text(record, key), series.Text(resource, key)))
		return value
	}
	host := series.HostResource(cmp.Or(get(schema.AttrHostName), c.host))
	labels := series.NewLabels(
		series.Str(schema.AttrLogFilePath, cmp.Or(get(schema.AttrLogFilePath), get("log.file.name"))),
		series.Str(schema.AttrHPCJobID, get(schema.AttrHPCJobID)), series.Str(schema.AttrK8sPodUID, get(schema.AttrK8sPodUID)),
	)
	t := c.logs[host.Key()+labels.Key()]
	if t == nil && len(c.logs) >= maxLogs {
		c.notices.Report(notice.Notice{
			Key: "payload.too_many_logs", Problem: "More than 256 logs have payload lines, so those of the rest count as over_limit.",
			Remedy: "Shorten stale_after.", CLIRemedy: "Give fewer logs.",
		})
		c.logs[""] = cmp.Or(c.logs[""], newTally(series.HostResource(c.host), series.Labels{}))
		c.logs[""].count(overLimit, 1)
		return
	} else if t == nil {
		t = newTally(host, labels)
		c.logs[host.Key()+labels.Key()] = t
	}
	t.addLine(line, c.notices)
}

func (c *payloadConnector) flush(ctx context.Context) {
	c.mu.Lock()
	now := time.Now()
	for key, t := range c.logs {
		if now.Sub(t.heard) > c.cfg.StaleAfter {
			delete(c.logs, key)
		} else {
			t.write(c.registry)
		}
	}
	batches := c.clock.Flush(c.registry, now, c.notices)
	c.mu.Unlock()
	for _, batch := range batches {
		if batch.DataPointCount() > 0 {
			_ = emit.Send(ctx, c.next, batch, c.notices) // the next flush has the same counters
		}
	}
}
