package bench

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// The collector watches one node of a real slurmctld that has 1,000 nodes and 444 jobs. The node's jobs have no cgroup and
// no process on a GPU, which is the dearest case. With a poll_interval of 1s, it polls at every look, 2 s apart.
func BenchmarkSlurmControllerLoad(b *testing.B) {
	for _, jobs := range []int{1, 8} {
		b.Run(fmt.Sprint("jobs=", jobs), func(b *testing.B) {
			if inside, output := testkit.InSlurmNamespaces(b, false); !inside {
				atMost(b, 12000, reported(b, output, "B/poll"), "B/poll")
				return
			}
			host := testkit.NewHost(b, strings.Fields(strings.Repeat("h100 ", 8))...)
			cluster := testkit.StartSlurm(b, filepath.Join(host.Dir, "cluster"), testkit.SlurmOptions{
				GPUs: 8, Nodes: 1000, Conf: "ProctrackType=proctrack/linuxproc",
			})
			for range jobs {
				cluster.Submit("sleep 600", fmt.Sprint("--gres=gpu:", 8/jobs))
			}
			for range 444 - jobs {
				cluster.Submit("sleep 600", "--gres=gpu:8", "--hold")
			}
			var traffic atomic.Int64
			sink := testkit.NewSink(b)
			cmd := testkit.CollectorCommand(host, sink, "receivers::gpuproc::slurm::poll_interval: 1s")
			cmd.Env = append(cmd.Env, "PATH="+os.Getenv("PATH"), "SLURM_CONF="+countedConf(b, cluster, &traffic))
			testkit.Start(b, cmd)
			sink.Until("every GPU's job", func(batch flat.Points) bool { return batch.Named("gpu.allocation").Sum() == 8 })
			// The jobs' first requests can still be under way.
			time.Sleep(4 * time.Second)
			const polls = 15
			traffic.Store(0)
			time.Sleep(polls * 2 * time.Second)
			b.ReportMetric(float64(traffic.Load())/polls, "B/poll")
		})
	}
}

// reported returns a value from a benchmark's output.
func reported(b *testing.B, output, unit string) float64 {
	b.Helper()
	match := regexp.MustCompile(`([\d.]+) ` + unit).FindStringSubmatch(output)
	require.NotNil(b, match, output)
	value, err := strconv.ParseFloat(match[1], 64)
	require.NoError(b, err)
	return value
}

// countedConf returns a slurm.conf that reaches the controller through a relay, which counts the bytes in both directions.
func countedConf(b *testing.B, cluster *testkit.Slurm, bytes *atomic.Int64) string {
	b.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	b.Cleanup(func() { listener.Close() })
	relay := func(to, from net.Conn) {
		n, _ := io.Copy(to, from) // It ends when either side closes.
		bytes.Add(n)
		to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			controller, err := net.Dial("tcp", "127.0.0.1:6817")
			if err != nil {
				client.Close()
				continue
			}
			go relay(controller, client)
			go relay(client, controller)
		}
	}()
	conf, err := os.ReadFile(filepath.Join(cluster.Dir, "slurm.conf"))
	require.NoError(b, err)
	_, port, _ := strings.Cut(listener.Addr().String(), ":")
	name := "slurm-" + port + ".conf"
	testkit.WriteFiles(b, cluster.Dir, map[string]string{name: strings.Replace(string(conf), "SlurmctldPort=6817", "SlurmctldPort="+port, 1)})
	return filepath.Join(cluster.Dir, name)
}
