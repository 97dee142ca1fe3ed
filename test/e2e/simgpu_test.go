package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// The first rank starts the second only after its own launch, so a launch that waited would never end.
func TestASimulatedCollectiveSpinsUntilItsPeerComes(t *testing.T) {
	t.Parallel()
	const script = `
import simgpu, subprocess, sys, time
peer = """
import simgpu
simgpu.hold(100, gpu=1)
simgpu.launch("transformer", 1)
simgpu.launch("collective", 0.1, peers=[0, 1])
simgpu.synchronize()
"""
simgpu.hold(100)
simgpu.launch("collective", 0.1, peers=[0, 1])
began = time.monotonic()
with subprocess.Popen([sys.executable, "-c", peer]):
    cpu = time.process_time()
    simgpu.synchronize()
    print(time.monotonic() - began, time.process_time() - cpu)
`
	host := testkit.NewHost(t, "h100", "h100").WithCUDA()
	var waited, spun float64
	_, err := fmt.Sscan(succeed(t, testkit.Command(host, testkit.Program(t, "python3"), "-c", script)), &waited, &spun)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, waited, 1.1)
	assert.Greater(t, spun, 0.01)
}
