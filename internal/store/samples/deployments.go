package samples

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/inference/launch"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// restOfDeployments returns series of the other hosts on which the engines that were found may run.
// If that fails, the report finds too few GPUs and says so.
func (r *Reader) restOfDeployments(ctx context.Context, found []model.LabelSet, from, to time.Time) []model.LabelSet {
	var selectors []string
	for _, labels := range found {
		get := func(attribute string) string { return string(labels[model.LabelName(promquery.LabelOf(attribute))]) }
		of := func(m *schema.Metric, attribute string) string {
			return fmt.Sprintf("%s{%s=%q}", promquery.NameOf(m), promquery.LabelOf(attribute), get(attribute))
		}
		onRay, scope := get(schema.AttrInferenceExecutor) == launch.Ray, get(schema.AttrInferenceDeploymentScope)
		spreads := onRay || (scope != "" && scope != launch.ScopeServer)
		switch {
		case spreads && get(schema.AttrHPCJobID) != "":
			selectors = append(selectors, of(schema.ProcessGPUMemoryUsage, schema.AttrHPCJobID))
		case onRay:
			selectors = append(selectors, fmt.Sprintf(`%s{%s=~"ray::.*",%s!=""}`,
				promquery.NameOf(schema.ProcessGPUMemoryUsage), promquery.LabelOf(schema.AttrProcessTitle),
				promquery.LabelOf(schema.AttrInferenceEngine)))
		}
		if spreads {
			selectors = append(selectors, of(schema.InferenceServerInfo, schema.AttrInferenceDeployment))
		}
	}
	if len(selectors) == 0 {
		return nil
	}
	slices.Sort(selectors)
	rest, _ := r.Client.Series(ctx, slices.Compact(selectors), from, to)
	return rest
}
