package live

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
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
