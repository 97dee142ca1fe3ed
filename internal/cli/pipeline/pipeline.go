// Package pipeline runs the collector's components inside the CLI, from the
// same factories, so that every view shows what a collector would send.
package pipeline

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/collector/receiver"
	nometrics "go.opentelemetry.io/otel/metric/noop"
	notraces "go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device/faults"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor"
	"github.com/gpuproc/gpuproc/receiver/gpuprocreceiver"
	"github.com/gpuproc/gpuproc/receiver/inferencereceiver"
)

// Config holds the components' settings.
type Config struct {
	Receiver   *gpuprocreceiver.Config
	Classifier *gpuclassifyprocessor.Config
	// Engines runs only if it has something to look for, and never in a replay.
	Engines *inferencereceiver.Config
}

// NewConfig returns the defaults. Views need no annotations, and miss no batch, so nothing lingers.
func NewConfig() Config {
	c := Config{
		Receiver:   gpuprocreceiver.NewFactory().CreateDefaultConfig().(*gpuprocreceiver.Config),
		Classifier: gpuclassifyprocessor.NewFactory().CreateDefaultConfig().(*gpuclassifyprocessor.Config),
		Engines:    inferencereceiver.NewFactory().CreateDefaultConfig().(*inferencereceiver.Config),
	}
	c.Classifier.Annotate, c.Engines.CollectionInterval = nil, time.Second
	c.Receiver.Linger, c.Classifier.Linger, c.Engines.Linger = 0, 0, 0
	c.Classifier.SparseClasses = false // so that a class's first seconds come with their own collection
	c.Receiver.StateDirectory, c.Receiver.StateReadOnly = faults.ServiceDirectory(), true
	return c
}

// PresentOnly switches off the counters and peaks that no live view shows, and switches on what their verdicts need.
func (c Config) PresentOnly() {
	off := func(metrics ...*schema.Metric) map[string]schema.Switch {
		switches := map[string]schema.Switch{}
		for _, m := range metrics {
			switches[m.Name] = schema.Switch{Enabled: new(false)}
		}
		return switches
	}
	c.Receiver.Metrics = off(
		schema.ProcessGPUEnergy, schema.ProcessGPUMemoryPeak, schema.HWGPUIO, schema.GPUAllocationEnergy,
		schema.ProcessTreeCPUTime, schema.ProcessTreeIO, schema.ProcessTreeDiskIO,
	)
	for _, m := range []*schema.Metric{schema.ProcessCPULimit, schema.ProcessIOWaitTime, schema.ProcessWaitTime} {
		c.Receiver.Metrics[m.Name] = schema.Switch{Enabled: new(true)}
	}
	c.Classifier.Metrics = off(schema.GPUWorkloadTime, schema.GPUAllocationTime)
}

// Pipeline is a running pipeline.
type Pipeline struct {
	controls
	engines scraper
	started []component.Component
}

// scraper is what the inference receiver offers the CLI.
type scraper interface{ ScrapeNow() }

// ScrapeEngines asks for a scrape of every engine out of turn.
func (p *Pipeline) ScrapeEngines() {
	if p.engines != nil {
		p.engines.ScrapeNow()
	}
}

// controls are what the gpuproc receiver offers the CLI beside the Collector's interfaces.
type controls interface {
	// Ended gives the outcome of a replay when it is over.
	Ended() <-chan error
	// Follow tracks a process and its descendants.
	Follow(pid int)
	// SchedulersAsked reports whether SLURM and the kubelet have been asked.
	SchedulersAsked() bool
}

// Host is a collector without extensions.
type Host struct{}

// GetExtensions implements component.Host.
func (Host) GetExtensions() map[component.ID]component.Component { return nil }

// Telemetry returns settings that only log.
func Telemetry(log *zap.Logger) component.TelemetrySettings {
	return component.TelemetrySettings{
		Logger: log, TracerProvider: notraces.NewTracerProvider(), MeterProvider: nometrics.NewMeterProvider(),
	}
}

func receiverSettings(f receiver.Factory, log *zap.Logger) receiver.Settings {
	return receiver.Settings{ID: component.NewID(f.Type()), TelemetrySettings: Telemetry(log)}
}

// Start starts a pipeline that ends in next.
func Start(ctx context.Context, cfg Config, log *zap.Logger, next consumer.Metrics) (*Pipeline, error) {
	err := errors.Join(cfg.Receiver.Validate(), cfg.Classifier.Validate(), cfg.Engines.Validate())
	if err != nil {
		return nil, err
	}
	classifiers, receivers := gpuclassifyprocessor.NewFactory(), gpuprocreceiver.NewFactory()
	settings := processor.Settings{ID: component.NewID(classifiers.Type()), TelemetrySettings: Telemetry(log)}
	classifier, err := classifiers.CreateMetrics(ctx, settings, cfg.Classifier, next)
	if err != nil {
		return nil, err
	}
	source, err := receivers.CreateMetrics(ctx, receiverSettings(receivers, log), cfg.Receiver, classifier)
	if err != nil {
		return nil, err
	}
	components := []component.Component{classifier, source}
	if (cfg.Engines.Discover || len(cfg.Engines.Endpoints) > 0) && cfg.Receiver.Backend != gpuprocreceiver.BackendReplay {
		factory := inferencereceiver.NewFactory()
		engines, err := factory.CreateMetrics(ctx, receiverSettings(factory, log), cfg.Engines, next)
		if err != nil {
			return nil, err
		}
		components = append(components, engines)
	}
	p := &Pipeline{controls: source.(controls)}
	p.engines, _ = components[len(components)-1].(scraper)
	for _, c := range components {
		err := c.Start(ctx, Host{})
		if err != nil {
			return nil, errors.Join(err, p.Stop())
		}
		p.started = append(p.started, c)
	}
	return p, nil
}

// Stop stops the components, sources first.
func (p *Pipeline) Stop() (err error) {
	for _, c := range slices.Backward(p.started) {
		err = errors.Join(err, c.Shutdown(context.Background()))
	}
	p.started = nil
	return err
}
