// Package tuning fits Go's runtime to a collector that reads one host. It is a converter only so as to see the configuration.
package tuning

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"go.opentelemetry.io/collector/confmap"
)

const (
	// A collection is little work, and a thread for each of a host's hundred cores costs more in waking than it saves.
	maxProcs = 2
	// The live heap is a few MiB, so the default collects garbage several times in each scrape.
	gcPercent = 250
)

// NewFactory returns the factory that builder-config.yaml names.
func NewFactory() confmap.ConverterFactory {
	return confmap.NewConverterFactory(func(confmap.ConverterSettings) confmap.Converter { return converter{} })
}

type converter struct{}

// Convert leaves a gateway alone, and whatever the environment sets.
func (converter) Convert(_ context.Context, conf *confmap.Conf) error {
	receivers, _ := conf.Get("receivers").(map[string]any)
	for name := range receivers {
		if strings.HasPrefix(name, "otlp") {
			return nil
		}
	}
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), maxProcs))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	return nil
}
