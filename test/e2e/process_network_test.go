package e2e

import (
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// holdConnection starts a command on GPU 0 that holds the client's end of a TCP connection.
func holdConnection(t *testing.T, host *testkit.Host, command ...string) (pid string, client, server net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	client, err = net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	server, err = listener.Accept()
	require.NoError(t, err)
	socket, err := client.(*net.TCPConn).File()
	require.NoError(t, err)
	defer socket.Close()
	device, err := os.Open(host.Dir + "/dev/nvidiactl")
	require.NoError(t, err)
	defer device.Close()

	cmd := exec.Command(command[0], command[1:]...)
	cmd.ExtraFiles = []*os.File{socket, device}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _, _, _ = cmd.Process.Kill(), cmd.Wait(), client.Close(), server.Close() })
	host.Change(func(w *sim.World) { w.GPUs[0].Place(sim.Process{PID: cmd.Process.Pid, Memory: sim.GiB}) })
	return strconv.Itoa(cmd.Process.Pid), client, server
}

func TestARanksTCPBytes(t *testing.T) {
	t.Parallel()
	const size = 50 << 20
	host := testkit.NewHost(t, "h100")
	pid, client, server := holdConnection(t, host, "env", "RANK=12", "SLURM_PROCID=1", "sleep", "600")
	c := host.Collect()
	go func() { _, _ = server.Write(make([]byte, size)) }()
	_, err := io.CopyN(io.Discard, client, size)
	require.NoError(t, err)

	received := func(b flat.Points) float64 {
		return b.Named("process.network.io", "process.pid", pid, "process.rank", "12", "network.io.direction", "receive").Sum()
	}
	assert.InEpsilon(t, size, received(c.Until("the transfer", func(b flat.Points) bool { return received(b) >= 0.95*size })), 0.05)
}
