package replay

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// readBatch reads one line of a recording. A collector that is killed leaves
// half a line, which a later one appends to, so a bad line can stand anywhere.
func (r *Reader) readBatch() (Frame, error) {
	for {
		line, err := r.lines.next()
		if err != nil {
			return Frame{}, err
		}
		batch, err := new(pmetric.JSONUnmarshaler).UnmarshalMetrics(line)
		if err != nil {
			r.skip("it is not one whole batch of OTLP JSON")
			continue
		}
		var latest pcommon.Timestamp
		for p := range series.Timed(batch) {
			latest = max(latest, p.Timestamp())
		}
		if latest != 0 {
			return Frame{At: latest.AsTime(), Batch: &batch}, nil
		}
	}
}

// Strip takes out of a recorded batch what gpuclassify had added, the GPUs
// that are not selected and the metrics that are switched off.
func Strip(batch pmetric.Metrics, selected gpu.Selection, disabled *schema.Mask) {
	batch.ResourceMetrics().RemoveIf(func(rm pmetric.ResourceMetrics) bool {
		rm.ScopeMetrics().RemoveIf(func(sm pmetric.ScopeMetrics) bool {
			sm.Metrics().RemoveIf(func(m pmetric.Metric) bool {
				points, ok := series.Points(m)
				if known := schema.Lookup(m.Name()); !ok || (known != nil && (known.Component == schema.GPUHealth.Component || (disabled[known.Index] && !known.Optional))) {
					return ok
				}
				unstamp(points)
				points.RemoveIf(func(p pmetric.NumberDataPoint) bool {
					if len(selected) == 0 {
						return false
					}
					d := series.DeviceOf(p.Attributes())
					return d.ID != "" && !selected.Has(&d)
				})
				return points.Len() == 0
			})
			return sm.Metrics().Len() == 0
		})
		return rm.ScopeMetrics().Len() == 0
	})
}

// unstamp also drops the end markers that only a change of stamps had caused.
func unstamp(points pmetric.NumberDataPointSlice) {
	var live []pmetric.NumberDataPoint
	for _, p := range points.All() {
		stamped := p.Attributes().Remove(schema.AttrGPUWorkloadClass)
		if stamped {
			p.Attributes().Remove(schema.AttrGPUWorkloadBottleneck)
			p.Attributes().Remove(schema.AttrGPURealUtilizationBand)
		}
		if stamped && !p.Flags().NoRecordedValue() {
			live = append(live, p)
		}
	}
	points.RemoveIf(func(marker pmetric.NumberDataPoint) bool {
		return marker.Flags().NoRecordedValue() && slices.ContainsFunc(live, func(p pmetric.NumberDataPoint) bool {
			return p.Timestamp() == marker.Timestamp() && p.Attributes().Equal(marker.Attributes())
		})
	})
}
