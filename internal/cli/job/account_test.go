package job

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

func TestTheTotalHasTheTimeBeforeTheUserWasKnown(t *testing.T) {
	a := account{ledger: accounting.NewLedger(accounting.Span{})}
	for user, seconds := range map[string]float64{"": 1800, "ada": 5400} {
		a.ledger.Of(accounting.Holding{Holder: gpu.Holder{Job: "1", User: user}}).Amounts[classify.Idle] = seconds
	}
	total, _ := a.total(accounting.OnePrice(3))
	assert.InDelta(t, 6, total.Cost.Value, 1e-9)
}
