package discover

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// Addresses as /proc/net/tcp writes them.
const anyAddress, loopback = "00000000", "0100007F"

// host is a made-up /proc.
type host struct {
	t    *testing.T
	root string
}

func newHost(t *testing.T) host {
	return host{t: t, root: testkit.WriteFiles(t, t.TempDir(), map[string]string{"proc/stat": "btime 1700000000\n"})}
}

func (h host) write(pid int, files map[string]string) {
	testkit.WriteFiles(h.t, fmt.Sprint(h.root, "/proc/", pid), files)
}

func (h host) link(pid int, name, target string) {
	path := fmt.Sprint(h.root, "/proc/", pid, "/", name)
	require.NoError(h.t, os.MkdirAll(filepath.Dir(path), 0o755))
	_ = os.Remove(path) // it may be new
	require.NoError(h.t, os.Symlink(target, path))
}

// run adds a process in the test's own network namespace.
func (h host) run(pid, parent int, command string) {
	h.write(pid, map[string]string{
		"stat":    fmt.Sprintf("%d (python3) S %d%s", pid, parent, strings.Repeat(" 1", 48)),
		"cmdline": strings.ReplaceAll(command, " ", "\x00") + "\x00",
	})
	h.write(parent, map[string]string{fmt.Sprint("task/", parent, "/children"): fmt.Sprint(pid, " ")})
	own, err := os.Readlink("/proc/self/ns/net")
	require.NoError(h.t, err)
	h.link(pid, "ns/net", own)
}

// listen gives a holder a listening socket, which shows in the namespace of a server.
func (h host) listen(server, holder int, address string, port int) {
	const line = "heading\n 0: %s:%04X 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 77 1 0 100 0 0 10 0\n"
	for _, pid := range []int{server, holder} {
		h.write(pid, map[string]string{"net/tcp": fmt.Sprintf(line, address, port)})
	}
	h.link(holder, "fd/3", "socket:[77]")
}

func (h host) finder() Finder {
	fs, err := proc.Open(h.root)
	require.NoError(h.t, err)
	return Finder{Describer: &identity.Describer{FS: fs, Users: identity.NewUsers(h.root), Notices: notice.NewBoard(zap.NewNop())}}
}

func (h host) engine(pid int) *Server {
	servers := h.finder().Engines(pid)
	require.Len(h.t, servers, 1)
	return servers[0]
}

func TestAnEngineHasAnAddressOnlyWhereItIsSafeToAsk(t *testing.T) {
	const serve, server, child, stranger = "vllm serve m --port 9000", 10, 11, 12
	for name, row := range map[string]struct {
		command, bound, want string
		holder, port         int
		inPod                bool
		err                  error
	}{
		"its own socket":     {command: serve, holder: server, port: 9000, bound: anyAddress, want: "127.0.0.1:9000"},
		"its child's":        {command: serve, holder: child, port: 9000, bound: loopback, want: "127.0.0.1:9000"},
		"a stranger's":       {command: serve, holder: stranger, port: 9000, bound: anyAddress, err: ErrNotListening},
		"another port":       {command: serve, holder: server, port: 29500, bound: anyAddress, err: ErrNotListening},
		"in a pod":           {command: serve, holder: server, port: 9000, bound: anyAddress, inPod: true, want: "198.51.100.7:9000"},
		"a pod's loopback":   {command: serve, holder: server, port: 9000, bound: loopback, inPod: true, err: ErrUnreachable},
		"a further node":     {command: serve + " --headless", holder: server, port: 9000, bound: anyAddress, err: ErrNoEndpoint},
		"one that may sleep": {command: "llama-server --sleep-idle-seconds 3", holder: server, port: 8080, bound: loopback, err: ErrSleeps},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.run(server, 0, row.command)
			h.run(child, server, "python3 worker.py")
			h.run(stranger, 0, "torchrun train.py")
			h.listen(server, row.holder, row.bound, row.port)
			if row.inPod {
				h.link(server, "ns/net", "net:[1]")
				h.write(server, map[string]string{"net/fib_trie": "|-- 127.0.0.1\n /32 host LOCAL\n|-- 198.51.100.7\n /32 host LOCAL\n"})
			}
			address, err := h.engine(server).Address()
			require.ErrorIs(t, err, row.err)
			if err == nil {
				assert.Equal(t, row.want, address.String())
			}
			assert.Empty(t, append(h.finder().Engines(child), h.finder().Engines(stranger)...))
		})
	}
}

func TestTheServerBehindAnAddress(t *testing.T) {
	h := newHost(t)
	h.run(10, 0, "vllm serve m")
	h.run(11, 10, "python3 api.py")
	h.listen(10, 11, loopback, 8000)
	found := h.finder().Behind(netip.MustParseAddrPort("127.0.0.1:8000"))
	require.NotNil(t, found)
	assert.Equal(t, 10, found.PID)
	assert.Nil(t, h.finder().Behind(netip.MustParseAddrPort("198.51.100.7:8000")), "that is another host")

	assert.True(t, found.Listens())
	h.link(11, "fd/3", "socket:[78]")
	assert.False(t, found.Listens())
}

func TestOptionsAreReadOnlyFromARegularFile(t *testing.T) {
	h := newHost(t)
	h.run(10, 0, "vllm serve m --config c.yaml")
	h.write(10, map[string]string{"cwd/c.yaml": "port: 9000\n"})
	assert.Equal(t, []int{9000}, h.engine(10).Ports)

	h.run(11, 0, "vllm serve m --config /c.yaml")
	h.write(11, map[string]string{"root/other": ""})
	require.NoError(t, syscall.Mkfifo(h.root+"/proc/11/root/c.yaml", 0o600))
	assert.ErrorIs(t, h.engine(11).ConfigErr, errConfig)
}

func TestTheLauncherIsTheTestOrElseTheNearestScript(t *testing.T) {
	h := newHost(t)
	h.run(8, 0, "bash all.sh")
	h.run(9, 8, "bash /opt/launch/agg.sh")
	h.run(10, 9, "vllm serve m")
	assert.Equal(t, "agg.sh", h.engine(10).Launcher)

	h.run(8, 0, "python3 -m pytest tests/test_serve.py::test_deployment")
	assert.Equal(t, "test_deployment", h.engine(10).Launcher)
}
