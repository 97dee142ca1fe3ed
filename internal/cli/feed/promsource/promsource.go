// Package promsource reads a run's raw samples from a Prometheus, or from
// whatever has its query API.
package promsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"github.com/prometheus/otlptranslator"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/analysis/report/curves"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

const (
	// margin brings the scrapes on both sides of the run's edges.
	margin = 2 * time.Minute
	// chunk keeps each answer small.
	chunk    = 5 * time.Minute
	timeout  = 30 * time.Second
	maxHosts = 32
	maxRange = 7 * 24 * time.Hour
)

// ErrUnreachable says that a query has failed.
var ErrUnreachable = errors.New("cannot be read")

// nameOf spells a metric as the Prometheus exporter and Prometheus's own OTLP receiver do.
func nameOf(m *schema.Metric) string {
	kinds := map[schema.Kind]otlptranslator.MetricType{
		schema.Gauge: otlptranslator.MetricTypeGauge, schema.UpDown: otlptranslator.MetricTypeNonMonotonicCounter,
		schema.Counter: otlptranslator.MetricTypeMonotonicCounter, schema.Histogram: otlptranslator.MetricTypeHistogram,
	}
	namer := otlptranslator.MetricNamer{WithMetricSuffixes: true}
	name, _ := namer.Build(otlptranslator.Metric{Name: m.Name, Unit: m.Unit, Type: kinds[m.Kind]}) // our names are valid
	return name
}

func labelOf(attribute string) model.LabelName {
	return model.LabelName(strings.ReplaceAll(attribute, ".", "_"))
}

var metricsByName = func() map[string]*schema.Metric {
	byName := map[string]*schema.Metric{}
	for _, m := range curves.Wanted {
		if m.Kind == schema.Histogram {
			byName[nameOf(m)+"_bucket"], byName[nameOf(m)+"_sum"] = m, m
		} else {
			byName[nameOf(m)] = m
		}
	}
	return byName
}()

// A scrape without honor_labels moves our instance label aside.
const exportedInstance = "exported_instance"

func hostOf(labels model.LabelSet) string {
	return string(cmp.Or(labels[exportedInstance], labels[model.InstanceLabel]))
}

// Read adds the samples of the hosts that the options can mean.
func Read(ctx context.Context, url string, o *report.Options, data *curves.Data) error {
	if o.To.Sub(o.From) > maxRange {
		return errors.New("the time range is longer than the limit of 7 days; shorten it")
	}
	client, err := api.NewClient(api.Config{Address: url})
	if err != nil {
		return errors.New("--prometheus is no URL; use one such as http://localhost:9090")
	}
	server := v1.NewAPI(client)
	hosts, err := findHosts(ctx, server, o)
	if err != nil {
		return err
	}
	selector := fmt.Sprintf("{__name__=~%q,%s}", strings.Join(slices.Sorted(maps.Keys(metricsByName)), "|"), hosts)
	for from, end := o.From.Add(-margin), o.To.Add(margin); from.Before(end); from = from.Add(chunk) {
		limited, cancel := context.WithTimeout(ctx, timeout)
		answer, _, _, err := server.Query(limited, fmt.Sprintf("%s[%s]", selector, model.Duration(chunk)), from.Add(chunk))
		if cancel(); err != nil {
			return fmt.Errorf("%w: %w", ErrUnreachable, err)
		}
		matrix, _ := answer.(model.Matrix)
		for _, stream := range matrix {
			add(data, stream)
		}
	}
	return nil
}

// findHosts returns a matcher of the hosts, so that a fleet's other series are never fetched.
func findHosts(ctx context.Context, server v1.API, o *report.Options) (matcher string, err error) {
	engines, processes, held := nameOf(schema.InferenceTokens), nameOf(schema.ProcessGPUMemoryUsage), nameOf(schema.GPUAllocation)
	var conditions []string
	switch pod := o.Pod[strings.LastIndexByte(o.Pod, '/')+1:]; {
	case o.Host != "":
		conditions = []string{fmt.Sprintf("instance=%q", o.Host), fmt.Sprintf("%s=%q", exportedInstance, o.Host)}
	case o.Job != "":
		conditions = []string{fmt.Sprintf("%s=%q", labelOf(schema.AttrHPCJobID), o.Job)}
	case pod != "":
		conditions = []string{fmt.Sprintf("%s=%q", labelOf(schema.AttrK8sPodName), pod), fmt.Sprintf("%s=~%q", labelOf(schema.AttrK8sPodUID), regexp.QuoteMeta(pod)+".*")}
	case o.Port != "":
		conditions = []string{fmt.Sprintf("%s=%q", labelOf(schema.AttrServerPort), o.Port)}
	default:
		conditions = []string{""}
	}
	for i, condition := range conditions {
		conditions[i] = fmt.Sprintf(`{__name__=~"%s|%s|%s|%s",%s}`, engines, processes, held, nameOf(schema.HWPower), condition)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	found, _, _, err := server.Series(ctx, conditions, o.From, o.To)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	hosts, label := map[string]bool{}, model.InstanceLabel
	for _, labels := range found {
		if hosts[regexp.QuoteMeta(hostOf(labels))] = true; labels[exportedInstance] != "" {
			label = exportedInstance
		}
	}
	switch {
	case len(hosts) == 0:
		return "", errors.New("no gpuproc series fits in that time; check the time range and the choice of engine or job, and that the collector's metrics reach this Prometheus")
	case len(hosts) > maxHosts:
		return "", fmt.Errorf("%d hosts fit, and the limit is %d; choose with --host, --job or --pod", len(hosts), maxHosts)
	}
	return label + "=~" + strconv.Quote(strings.Join(slices.Sorted(maps.Keys(hosts)), "|")), nil
}

func add(data *curves.Data, stream *model.SampleStream) {
	name := string(stream.Metric[model.MetricNameLabel])
	sample := curves.Sample{Metric: metricsByName[name], Host: hostOf(model.LabelSet(stream.Metric)), Attributes: pcommon.NewMap()}
	if sample.Metric == nil {
		return
	}
	if bound, err := strconv.ParseFloat(string(stream.Metric[model.BucketLabel]), 64); err == nil {
		sample.Part = strconv.FormatFloat(bound, 'g', -1, 64)
	} else if sample.Metric.Kind == schema.Histogram {
		sample.Part = curves.SumPart
	}
	for _, attribute := range schema.Attributes {
		if value, ok := stream.Metric[labelOf(attribute)]; ok {
			sample.Attributes.PutStr(attribute, string(value))
		}
	}
	for _, pair := range stream.Values {
		if sample.At, sample.Value = float64(pair.Timestamp)/1e3, float64(pair.Value); !math.IsNaN(sample.Value) && !math.IsInf(sample.Value, 0) {
			data.Add(sample)
		}
	}
}
