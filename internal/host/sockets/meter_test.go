package sockets

import (
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

type fixture struct {
	*Meter
	t   *testing.T
	now time.Time
}

func newFixture(t *testing.T) *fixture {
	fs, err := proc.Open("/")
	require.NoError(t, err)
	f := &fixture{Meter: NewMeter(fs, notice.NewBoard(zap.NewNop())), t: t, now: time.Now()}
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) update(accounts ...*Account) {
	f.now = f.now.Add(longestPause)
	f.Update(accounts, f.now, true)
}

func (f *fixture) connect(address string) (client, server *net.TCPConn) {
	listener, err := net.Listen("tcp", address)
	require.NoError(f.t, err)
	defer listener.Close()
	dialed, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(f.t, err)
	accepted, err := listener.Accept()
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _, _ = dialed.Close(), accepted.Close() })
	return dialed.(*net.TCPConn), accepted.(*net.TCPConn)
}

// holder starts a process that holds a connection and does nothing.
func (f *fixture) holder(conn *net.TCPConn) *Account {
	file, err := conn.File()
	require.NoError(f.t, err)
	defer file.Close()
	cmd := exec.Command("sleep", "600")
	cmd.ExtraFiles = []*os.File{file}
	require.NoError(f.t, cmd.Start())
	f.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return &Account{PID: cmd.Process.Pid}
}

const megabyte = 1_000_000

func (f *fixture) transfer(from, to net.Conn, megabytes int) {
	go func() { _, _ = from.Write(make([]byte, megabytes*megabyte)) }()
	_, err := io.CopyN(io.Discard, to, int64(megabytes*megabyte))
	require.NoError(f.t, err)
}

func TestAKnownTransferIsCountedInEachDirection(t *testing.T) {
	f := newFixture(t)
	client, server := f.connect("127.0.0.1:0")
	account := f.holder(client)
	f.transfer(client, server, 20)
	f.update(account)
	f.transfer(server, client, 30)
	f.update(account)
	assert.InEpsilon(t, 30*megabyte, account.Bytes[Received], 0.01)
	assert.InEpsilon(t, 20*megabyte, account.Bytes[Transmitted], 0.01)
}

func TestASharedSocketCountsOnceAlsoWhenItsFirstHolderEnds(t *testing.T) {
	f := newFixture(t)
	client, server := f.connect("127.0.0.1:0")
	parent, child := f.holder(client), f.holder(client)
	f.transfer(server, client, 3)
	f.update(parent, child)
	assert.False(t, child.Measured)
	f.transfer(server, client, 2)
	f.update(child)
	assert.EqualValues(t, 3*megabyte, parent.Bytes[Received])
	assert.EqualValues(t, 2*megabyte, child.Bytes[Received])
}

func TestKnownSocketsAreReadWithoutListingTheHosts(t *testing.T) {
	f := newFixture(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	client, server := f.connect("127.0.0.1:0")
	account := &Account{PID: os.Getpid()}
	f.update(account)
	listings := f.listings
	for range 20 {
		f.transfer(server, client, 1)
		f.update(account)
	}
	assert.Equal(t, listings, f.listings)
	assert.InEpsilon(t, 20*megabyte, account.Bytes[Received], 0.01)

	f.update()
	assert.Empty(t, f.sockets)
	assert.Empty(t, f.namespaces)
}

// role is set when the test runs itself as a helper.
const role = "SOCKETS_TEST_ROLE"

func TestAnotherNamespaceIsReadOnlyWithTheCapability(t *testing.T) {
	if os.Getenv(role) == "listener" {
		// The loopback interface is down in a new namespace, so this socket can only listen.
		var config net.ListenConfig
		config.SetMultipathTCP(false)
		listener, err := config.Listen(t.Context(), "tcp4", ":0")
		require.NoError(t, err)
		defer listener.Close()
		_, _ = os.Stdout.WriteString("!")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	if pid, err := strconv.Atoi(os.Getenv(role)); err == nil {
		core, logs := observer.New(zap.InfoLevel)
		f := newFixture(t)
		f.notices = notice.NewBoard(zap.New(core))
		f.update(&Account{PID: pid})
		assert.Zero(t, f.listings)
		assert.Equal(t, 1, logs.FilterMessageSnippet("CAP_SYS_ADMIN").Len())
		return
	}

	cmd := exec.Command(os.Args[0], "-test.run", t.Name())
	cmd.Env = append(os.Environ(), role+"=listener")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	testkit.Need(t, cmd.Start() == nil, "the right to make a network namespace")
	t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
	_, err = output.Read(make([]byte, 1))
	require.NoError(t, err)

	f := newFixture(t)
	f.update(&Account{PID: cmd.Process.Pid})
	assert.Equal(t, 1, f.listings)
	for _, s := range f.sockets {
		assert.Nil(t, s.namespace, "the socket was found in its namespace, and known as a listener")
	}

	without := exec.Command(testkit.Program(t, "setpriv"), "--bounding-set=-sys_admin", "--inh-caps=-sys_admin",
		os.Args[0], "-test.run", t.Name())
	without.Env = append(os.Environ(), role+"="+strconv.Itoa(cmd.Process.Pid))
	text, err := without.CombinedOutput()
	require.NoError(t, err, "%s", text)
}
