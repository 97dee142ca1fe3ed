package replay

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

func randomBatch(random *rand.Rand) pmetric.Metrics {
	batch := pmetric.NewMetrics()
	metrics := batch.ResourceMetrics().AppendEmpty().ScopeMetrics().AppendEmpty().Metrics()
	for range 4 {
		m := metrics.AppendEmpty()
		m.SetName([]string{"a", `"gauge":{"dataPoints":[`}[random.IntN(2)])
		var points pmetric.NumberDataPointSlice
		switch random.IntN(5) {
		case 0:
			m.SetEmptyHistogram().DataPoints().AppendEmpty().SetTimestamp(5)
			continue
		case 1, 2:
			points = m.SetEmptySum().DataPoints()
		default:
			points = m.SetEmptyGauge().DataPoints()
		}
		for range 1 + random.IntN(3) {
			p := points.AppendEmpty()
			for _, key := range []string{"x", "y"}[:random.IntN(3)] {
				p.Attributes().PutStr(key, []string{"1", "2", "3", "4", "5", "6", `],"timeUnixNano":"1"}`, "],"}[random.IntN(8)])
			}
			p.SetTimestamp(pcommon.Timestamp(1 + random.Uint64()/2))
			p.SetStartTimestamp(pcommon.Timestamp(random.IntN(2)))
			switch random.IntN(4) {
			case 0:
				p.SetIntValue(-random.Int64())
			case 1:
				p.SetFlags(1)
			default:
				p.SetDoubleValue([]float64{0, 1e-9, 1e30, -2.5, random.Float64(), math.Inf(1)}[random.IntN(6)])
			}
		}
	}
	return batch
}

func TestTheDecoderAgreesWithPdata(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for _, lent := range []bool{false, true} {
		d, cutOut := decoder{lent: lent, wanted: func(string) bool { return true }}, 0
		for i := range 2000 {
			line, err := new(pmetric.JSONMarshaler).MarshalMetrics(randomBatch(random))
			require.NoError(t, err)
			if i%2 == 1 { // cut, and then appended to
				line = slices.Concat(line[:random.IntN(len(line))], line)
			}
			want, wantErr := new(pmetric.JSONUnmarshaler).UnmarshalMetrics(line)
			got, err := d.decode(line)
			require.Equal(t, wantErr == nil, err == nil, "%s", line)
			if err == nil {
				wantJSON, _ := new(pmetric.JSONMarshaler).MarshalMetrics(want)
				gotJSON, _ := new(pmetric.JSONMarshaler).MarshalMetrics(got)
				require.Equal(t, string(wantJSON), string(gotJSON))
				cutOut += len(d.points)
			}
		}
		require.Greater(t, cutOut, 1000)
	}
}
