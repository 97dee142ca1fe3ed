package live

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

func TestABarrierSoonAfterTheWatchBeganIsNoHang(t *testing.T) {
	const rank = "hpc.scheduler=slurm hpc.job.id=7 process.title=train.py process.rank="
	causeAfter := func(seconds float64) string {
		last, _ := watch(NewState(), seconds, func(second float64) map[string]float64 {
			return both(after(second, 30, training, waiting).on(0, 9, rank+"0"), after(second, 30, training, resting).on(1, 9, rank+"1"))
		})
		require.Len(t, last.Jobs, 1)
		return last.Jobs[0].Verdict.Cause
	}
	assert.NotEqual(t, judge.CauseHang, causeAfter(120))
	assert.Equal(t, judge.CauseHang, causeAfter(400))
}

func TestAServersVerdictsNeedNoNewCollectionAndAreNotGivenToItsPast(t *testing.T) {
	var given []*Job
	state := NewState()
	state.Jobs = func() []*Job { return given }
	last, _ := watch(state, 20, func(float64) map[string]float64 { return training.on(0, 9, "hpc.job.id=7") })
	judgedAt := func(at time.Time) []*Snapshot {
		given = []*Job{{Holder: gpu.Holder{Job: "7"}, GPUs: map[string][]string{last.Host: {"GPU-0"}}, To: at}}
		return state.Apply(pmetric.NewMetrics())
	}
	assert.Empty(t, judgedAt(last.At.Add(10*time.Minute)))
	renewed := judgedAt(last.At.Add(time.Minute))
	require.Len(t, renewed, 1)
	assert.Equal(t, given, renewed[0].Jobs)
	assert.False(t, renewed[0].Collected, "it is no second reading")
	assert.Empty(t, state.Apply(pmetric.NewMetrics()))
}

func TestALiveJobWithoutDataIsNotToldToChooseATime(t *testing.T) {
	last, _ := watch(NewState(), 300, func(second float64) map[string]float64 {
		values := training.on(0, 9, "hpc.job.id=7")
		maps.DeleteFunc(values, func(series string, _ float64) bool { return second > 30 && !strings.Contains(series, "memory") })
		return values
	})
	require.Len(t, last.Jobs, 1)
	assert.Equal(t, judge.CauseUnknown, last.Jobs[0].Verdict.Cause)
	assert.NotContains(t, last.Jobs[0].Verdict.Advice, "--from")
}
