package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// holderAttributes are all that gpu.HolderOf reads.
var holderAttributes = func() (attributes []string) {
	gpu.HolderOf(func(attribute string) string {
		attributes = append(attributes, attribute)
		return ""
	})
	return attributes
}()

// Lists of labels, for `by` and `on`.
var (
	counterLabels = labelList(schema.AttrGPUWorkloadClass, schema.AttrGPUAttribution)
	gpuLabels     = promquery.PlaceLabels + ", " + labelList(schema.AttrHWID)
	modelLabels   = labelList(schema.AttrHWModel, schema.AttrHWParent)
	holdingLabels = gpuLabels + ", " + modelLabels + ", " + labelList(holderAttributes...)
)

// Matchers of metrics.
var (
	counters            = named(schema.GPUAllocationTime, schema.GPUAllocationEnergy)
	allocations         = named(schema.GPUAllocation)
	energy              = named(schema.GPUAllocationEnergy)
	power               = named(schema.HWPower)
	schedulerUnreadable = named(schema.GpuprocUnreadable) + "," +
		promquery.Equal(promquery.LabelOf(schema.AttrGpuprocSource), string(notice.Scheduler))
	// idleOrClassless leaves one of a holding's counters of time.
	idleOrClassless = orNone(schema.AttrGPUWorkloadClass, classify.Idle.String())
	heartbeat       = promquery.Heartbeat
)

func named(metrics ...*schema.Metric) string {
	if len(metrics) == 1 {
		return promquery.Equal(model.MetricNameLabel, promquery.NameOf(metrics[0]))
	}
	names := make([]string, len(metrics))
	for i, m := range metrics {
		names[i] = promquery.NameOf(m)
	}
	return promquery.OneOf(model.MetricNameLabel, names...)
}

// orNone returns a matcher of the series that have a value for an attribute, or lack that attribute.
func orNone(attribute, value string) string {
	return promquery.OneOf(promquery.LabelOf(attribute), value, "")
}

func labelList(attributes ...string) string { return promquery.LabelOf(strings.Join(attributes, ", ")) }

// over returns a function of a selector's samples in a window.
func over(function, selector string, window time.Duration) string {
	return function + "(" + selector + "[" + promquery.Duration(window) + "])"
}

// ago returns the modifier that moves a window back.
func ago(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return " offset " + promquery.Duration(d)
}

// partLabel tells apart the answers to several expressions that are asked in one query.
const partLabel = "gpuproc_part"

func asPart(name, expression string) string {
	return fmt.Sprintf(`label_replace(%s,"%s","%s","","")`, expression, partLabel, name)
}

func value(labels model.Metric, attribute string) string {
	return string(labels[model.LabelName(promquery.LabelOf(attribute))])
}

// anyOf returns matchers of the values that some series have for each attribute.
func anyOf(series []model.Metric, attributes ...string) string {
	var matchers []string
	for _, attribute := range attributes {
		values := make([]string, len(series))
		for i, labels := range series {
			values[i] = value(labels, attribute)
		}
		matchers = append(matchers, promquery.OneOf(promquery.LabelOf(attribute), values...))
	}
	return strings.Join(matchers, ",")
}

// onHostsOf returns matchers of the hosts of some series.
func onHostsOf(series []model.Metric) string {
	return anyOf(series, promquery.Instance, promquery.ExportedInstance)
}

func (r *reader) holdingOf(labels model.Metric) accounting.Holding {
	holder := gpu.HolderOf(func(attribute string) string { return value(labels, attribute) })
	holder.Cluster = r.clusters.Of(labels).Cluster
	return accounting.Holding{Holder: holder, Host: r.clusters.HostName(labels), GPU: value(labels, schema.AttrHWID)}
}

// counterOf returns which counter a series is, if it is one.
func counterOf(labels model.Metric) (counter accounting.Counter, ok bool) {
	class, attribution := value(labels, schema.AttrGPUWorkloadClass), value(labels, schema.AttrGPUAttribution)
	switch attribution {
	case "":
		return accounting.Counter(classify.ClassNamed(class)), class != ""
	case "exclusive":
		return accounting.ExclusiveEnergy, true
	default:
		return accounting.EstimatedEnergy, true
	}
}

// keyLabels returns the labels by which the request's ledger is kept.
func (r *reader) keyLabels() string {
	if r.Jobs {
		return gpuLabels + ", " + modelLabels + ", " + labelList(r.keyAttributes()...)
	}
	return promquery.PlaceLabels + ", " + modelLabels + ", " + labelList(r.keyAttributes()...)
}

func (r *Request) keyAttributes() []string {
	if r.Jobs {
		return slices.Concat(accounting.JobAttributes, accounting.TaskAttributes, []string{
			schema.AttrHPCScheduler, schema.AttrHPCJobName, schema.AttrHPCJobAccount, schema.AttrHPCJobPartition,
		})
	}
	attributes := slices.Concat(r.By, []string{schema.AttrProcessOwner, schema.AttrHPCScheduler})
	if r.Peaks {
		attributes = append(attributes, schema.AttrHPCJobID, schema.AttrK8sPodUID)
	}
	return slices.Compact(slices.Sorted(slices.Values(attributes)))
}

// keyOf returns the ledger's key for a series, which may have further labels.
func (r *reader) keyOf(labels model.Metric) accounting.Holding {
	attributes := r.keyAttributes()
	key := accounting.Holding{Holder: gpu.HolderOf(func(attribute string) string {
		if slices.Contains(attributes, attribute) {
			return value(labels, attribute)
		}
		return ""
	})}
	key.Cluster, key.Host, key.Model, key.Part = r.clusters.Of(labels).Cluster, r.clusters.HostName(labels), modelOf(labels), r.part
	if r.Jobs {
		key.GPU = value(labels, schema.AttrHWID)
	}
	return key
}

// stepFor returns whole minutes that cut a period into no more steps than a week has at five minutes.
func stepFor(period accounting.Span) time.Duration {
	const steps = 7 * 24 * 12
	return cmp.Or((period.Length()/steps + time.Minute - 1).Truncate(time.Minute), time.Minute)
}

// fell returns the counters that were reset in a window, which is where increase() has made up for more than delta() has.
// resets() cannot tell: Thanos takes the resets out of a series before it.
func fell(selector string, window time.Duration) string {
	const rounding = 0.5
	return fmt.Sprintf("(%s - %s > %g)", over("increase", selector, window), over("delta", selector, window), rounding)
}

// unlessLong drops matchers that would leave no room for the rest of a query.
func unlessLong(matchers string) string {
	if len(matchers) > promquery.LongestQuery/8 {
		return ""
	}
	return matchers
}
