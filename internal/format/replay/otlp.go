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
		if nestedTooDeep(line) {
			r.skip(r.lines.number, "its JSON is nested deeper than the limit of 64")
			continue
		}
		batch, err := new(pmetric.JSONUnmarshaler).UnmarshalMetrics(line)
		if err != nil && r.lines.unended {
			r.skipCutOff()
			continue
		}
		if err != nil {
			r.skip(r.lines.number, "it is not one whole batch of OTLP JSON")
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

// maxDepth is several times the depth of a batch. The decoder's time and memory have no bound of their own on deeper JSON.
const maxDepth = 64

func nestedTooDeep(json []byte) bool {
	depth := 0
	for i := 0; i < len(json) && depth <= maxDepth; i++ {
		switch json[i] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			for i++; i < len(json) && json[i] != '"'; i++ {
				if json[i] == '\\' {
					i++
				}
			}
		}
	}
	return depth > maxDepth
}

// Strip takes out of a recorded batch what gpuclassify had added, the GPUs
// that are not selected and the metrics that are switched off.
func Strip(batch pmetric.Metrics, selected gpu.Selection, disabled *schema.Mask) {
	batch.ResourceMetrics().RemoveIf(func(rm pmetric.ResourceMetrics) bool {
		rm.ScopeMetrics().RemoveIf(func(sm pmetric.ScopeMetrics) bool {
			sm.Metrics().RemoveIf(func(m pmetric.Metric) bool {
				points, ok := series.Points(m)
				if !ok {
					return false
				}
				known := schema.Lookup(m.Name())
				if known != nil && (known.Component == schema.GPUHealth.Component || (disabled[known.Index] && !known.Optional)) {
					return true
				}
				removeClassAttributes(points)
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

// removeClassAttributes also drops the staleness markers that only a change of those attributes had caused.
func removeClassAttributes(points pmetric.NumberDataPointSlice) {
	var live []pmetric.NumberDataPoint
	for _, p := range points.All() {
		classified := p.Attributes().Remove(schema.AttrGPUWorkloadClass)
		if classified {
			p.Attributes().Remove(schema.AttrGPUWorkloadBottleneck)
			p.Attributes().Remove(schema.AttrGPURealUtilizationBand)
		}
		if classified && !p.Flags().NoRecordedValue() {
			live = append(live, p)
		}
	}
	points.RemoveIf(func(marker pmetric.NumberDataPoint) bool {
		return marker.Flags().NoRecordedValue() && slices.ContainsFunc(live, func(p pmetric.NumberDataPoint) bool {
			return p.Timestamp() == marker.Timestamp() && p.Attributes().Equal(marker.Attributes())
		})
	})
}
