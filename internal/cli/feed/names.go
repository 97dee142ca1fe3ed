package feed

import (
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// byPrometheusName returns metrics by the names of their series, of which a histogram has two that matter.
// It adds the metric that carries the collector's clock.
func byPrometheusName(metrics []*schema.Metric) map[string]*schema.Metric {
	byName := map[string]*schema.Metric{promquery.NameOf(clockMetric): clockMetric}
	for _, m := range metrics {
		if m.Kind == schema.Histogram {
			byName[promquery.NameOf(m)+"_bucket"], byName[promquery.NameOf(m)+"_sum"] = m, m
		} else {
			byName[promquery.NameOf(m)] = m
		}
	}
	return byName
}

var attributesByLabel = func() map[string]string {
	byLabel := map[string]string{}
	for _, attribute := range schema.Attributes {
		byLabel[promquery.LabelOf(attribute)] = attribute
	}
	return byLabel
}()
