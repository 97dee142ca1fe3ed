package series

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

func TestALentBatchHasThePointsOfAnyOther(t *testing.T) {
	pointsOf := func(batch pmetric.Metrics) (all []string) {
		for rm, m := range Metrics(batch) {
			points, _ := Points(m)
			for _, p := range points.All() {
				all = append(all, fmt.Sprint(rm.Resource().Attributes().AsRaw(), m.Name(), p.Attributes().AsRaw(),
					p.StartTimestamp(), p.Timestamp(), p.Flags(), Value(p)))
			}
		}
		return all
	}
	random, now := rand.New(rand.NewPCG(1, 2)), time.Unix(1000, 0)
	usual, lent := NewRegistry(&Scope{}, 0), NewRegistry(&Scope{Lent: true}, 0)
	for range 500 {
		now = now.Add(time.Duration(random.IntN(20)-1) * time.Second)
		for thing := range 4 {
			what, value := random.IntN(8), float64(random.IntN(3))
			for _, r := range []*Registry{usual, lent} {
				group := r.Group(HostResource(fmt.Sprint(thing%2)), NewLabels(Int("thing", thing)))
				switch what {
				case 0:
				case 1:
					group.Hold()
				default:
					group.Set(schema.HWPower, Labels{}, opt.Float{Value: value, OK: what > 2})
					group.Add(schema.HWEnergy, Labels{}, value, now.Add(-time.Second))
				}
			}
		}
		require.ElementsMatch(t, pointsOf(usual.Flush(now)), pointsOf(lent.Flush(now)))
	}
}
