package gpuclassifyprocessor

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

func TestAPodsCountersKeepItsWorkloadAndFirstLabels(t *testing.T) {
	b := newBench(t, nil)
	var out flat.Points
	for second, team := range []string{"", "vision", "vision", "speech", "speech"} {
		batch := batchOf(append(busy("h", second),
			fmt.Sprintf("h %d gpu.allocation hw.id=GPU-1 k8s.pod.uid=p 1", second),
			fmt.Sprintf("h %d gpu.allocation.energy hw.id=GPU-1 k8s.pod.uid=p gpu.attribution=exclusive 700", second))...)
		for i := 4; i < 6; i++ {
			resource := batch.ResourceMetrics().At(i).Resource().Attributes()
			resource.PutStr("k8s.pod.uid", "p")
			if team != "" {
				resource.PutStr("k8s.deployment.name", "serve")
				resource.PutStr("team", team)
			}
		}
		processed, err := b.c.process(t.Context(), batch)
		require.NoError(t, err)
		out = flat.Of(processed)
	}
	pod := []string{"hw.id", "GPU-1", "k8s.pod.uid", "p", "k8s.deployment.name", "serve", "team", "vision"}
	assert.Equal(t, 4.0, out.Named("gpu.allocation.time", pod...).Sum())
	assert.Equal(t, 4.0, out.Named("gpu.allocation.time").Sum())
	assert.Equal(t, 1.0, out.Named("gpu.allocation", pod...).Sum())
	assert.Equal(t, 700.0, out.Named("gpu.allocation.energy", append(pod, "gpu.attribution", "exclusive")...).Sum())
}
