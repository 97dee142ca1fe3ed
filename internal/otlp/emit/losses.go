package emit

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/loss"
)

var processStart = time.Now()

// SetLosses gives gpuproc.dropped its values, for those of the causes that have occurred.
func SetLosses(group *series.Group, causes ...loss.Cause) {
	for _, cause := range causes {
		if n := loss.Count(cause); n > 0 {
			labels := series.NewLabels(series.Str(schema.AttrGpuprocDropCause, string(cause)))
			group.SetCounter(schema.GpuprocDropped, labels, series.Cumulative{Value: float64(n), Start: processStart})
		}
	}
}
