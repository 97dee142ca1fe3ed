package e2e

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// The windows and the shares are what the jobs measured themselves. Start-up outweighs such short jobs, so most are judged without it.
func TestRecordingsOfARealH100GetTheirCauses(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]struct {
		cause, from, to string
		// percent is that of the budget's part of the cause's name.
		percent float64
	}{
		"checkpoints":      {"checkpoint", "1798759728.311", "1798759739.247", 63},
		"gpt-fp32":         {"precision", "1798759542.768", "1798759552.817", 0},
		"loader-2-workers": {"data_loading", "1798759590.107", "1798759600.254", 89},
		"mlp-small-graph":  {"small_kernels", "1798760008.872", "1798760018.873", 0},
		"notebook":         {cause: "idle"},
		"stuck-kernel":     {cause: "hang"},
	} {
		args := []string{"report", "--json", "-", "--recording", testkit.Path("testdata/recordings/h100/" + name + ".jsonl.gz")}
		if want.from != "" {
			args = append(args, "--from", want.from, "--to", want.to)
		}
		var got account
		require.NoError(t, json.Unmarshal([]byte(succeed(t, gpuproc(t, nil, args...))), &got))
		assert.Equal(t, want.cause, got.verdict(), name)
		if name == "mlp-small-graph" {
			assert.NotContains(t, succeed(t, gpuproc(t, nil, args...)), "with a CUDA graph", "it has one")
		}
		if want.percent > 0 {
			assert.InDelta(t, want.percent, got.percents()[want.cause], 8, name)
		}
	}
}
