package replay

import (
	"bytes"
	"errors"
	"slices"

	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// recording reads the lines of one of our recordings.
type recording struct {
	*Reader
	decoder decoder
}

func newRecording(r *Reader) *recording {
	return &recording{Reader: r, decoder: decoder{lent: r.Lent, wanted: func(name string) bool { return isWanted(name, &r.Disabled) }}}
}

// checkSize refuses a line that would take far more memory than a real one of the longest length, whose objects average over 30 bytes.
func checkSize(line []byte) error {
	if len(line) < 100_000 {
		return nil
	}
	if objects := bytes.Count(line, []byte("{")); objects > 50_000 && len(line) < 16*objects {
		return errors.New("it has more than the limit of 50,000 objects that are next to empty, which no collector writes")
	}
	if bytes.Count(line, []byte(",")) > 1_000_000 {
		return errors.New("it has more than the limit of 1,000,000 JSON values; record smaller batches")
	}
	return nil
}

// read reads one line. A collector that is killed leaves half a line, which a later one appends to, so a bad line can stand anywhere.
func (r *recording) read() (Frame, error) {
	for {
		line, err := r.lines.next()
		if err != nil {
			return Frame{}, err
		}
		err = checkSize(line)
		if err != nil {
			return Frame{}, err
		}
		batch, err := r.decoder.decode(line)
		switch {
		case err != nil && r.lines.unended:
			r.skipCutOff()
			continue
		case err != nil:
			r.skip(r.lines.number, err.Error())
			continue
		}
		latest := r.decoder.latest
		for p := range series.Timed(batch) {
			latest = max(latest, p.Timestamp())
		}
		if latest != 0 {
			r.gotRow()
			r.strip(batch)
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

// isWanted is false for what gpuclassify had added, and for the metrics that are switched off.
func isWanted(name string, disabled *schema.Mask) bool {
	known := schema.Lookup(name)
	return known == nil || (known.Component != schema.GPUHealth.Component && (!disabled[known.Index] || known.Optional))
}

// strip takes out of a batch the metrics that are not wanted, the GPUs that are not selected, and the values that no GPU can have.
func (r *recording) strip(batch pmetric.Metrics) {
	batch.ResourceMetrics().RemoveIf(func(rm pmetric.ResourceMetrics) bool {
		rm.ScopeMetrics().RemoveIf(func(sm pmetric.ScopeMetrics) bool {
			sm.Metrics().RemoveIf(func(m pmetric.Metric) bool {
				points, ok := series.Points(m)
				if !ok {
					return false
				}
				if !isWanted(m.Name(), &r.Disabled) {
					return true
				}
				removeClassAttributes(points)
				fields := gpu.FieldsOf(m.Name())
				points.RemoveIf(func(p pmetric.NumberDataPoint) bool {
					if v := series.Value(p); v.OK && len(fields) > 0 && !r.isPossible(fields[0], v.Value, 0, r.lines.number) {
						return true
					}
					if len(r.GPUs) == 0 {
						return false
					}
					d := series.DeviceOf(p.Attributes())
					return d.ID != "" && !r.GPUs.Has(&d)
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
