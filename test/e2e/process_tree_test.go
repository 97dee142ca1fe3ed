package e2e

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// A Ray actor retitles itself all the time and starts short-lived workers, which do all the work.
// The work is a fixed amount between two scrapes, so the true rate is known on a busy machine too.
func TestTheRateOfATreeIsRightThroughRetitlingAndShortLivedWorkers(t *testing.T) {
	t.Parallel()
	host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
	actor := host.Run("ray::IDLE").On(0, 100, training)
	testkit.Shipped(t, host, "default.yaml", []string{"GPUPROC_LISTEN=" + address})
	server := testkit.StartPrometheus(t, t.TempDir(), address)
	const written = `process_tree_io_bytes_total{disk_io_direction="write"}`
	scrapeAfter := func(at time.Time) time.Time {
		scrape := server.Await(fmt.Sprintf("timestamp(%s) > %.3f", written, float64(at.UnixMilli())/1000))
		return time.UnixMilli(int64(math.Round(scrape[0].Value * 1000)))
	}
	from := scrapeAfter(time.Now()).Add(-time.Millisecond)

	const workers, cpu = 10, 300 * time.Millisecond
	for i := range workers {
		require.NoError(t, actor.SetTitle("ray::WorkerDict."+[]string{"infer", "score", "train"}[i%3]))
		worker := actor.Child("python3", "loader.py")
		require.NoError(t, worker.Write(sim.MiB))
		if i%2 == 0 { // this one lives long enough to be tracked
			server.Await(fmt.Sprintf(`process_io_bytes_total{process_pid=%q}`, worker.ID))
		}
		require.NoError(t, worker.Write(sim.MiB))
		require.NoError(t, worker.Burn(cpu))
		worker.Exit()
	}
	server.Await(fmt.Sprintf("%s >= %d", written, 2*workers*sim.MiB))
	to := scrapeAfter(time.Now().Add(time.Second))
	window := to.Sub(from)
	perSecond := func(selector string) float64 {
		return server.Query(fmt.Sprintf("sum(rate(%s[%dms]))", selector, window.Milliseconds()), to)[0].Value
	}
	scrapes := server.Query(fmt.Sprintf("count_over_time(%s[%dms])", written, window.Milliseconds()), to)
	require.Len(t, scrapes, 1, "one series, whatever the title")
	require.GreaterOrEqual(t, scrapes[0].Value, 10.0)
	assert.InEpsilon(t, 2*workers*sim.MiB/window.Seconds(), perSecond(written), 0.05)
	assert.InEpsilon(t, workers*cpu.Seconds()/window.Seconds(), perSecond("process_tree_cpu_time_seconds_total"), 0.05)
	assert.InDelta(t, 2*workers*sim.MiB, server.Query(written, to)[0].Value, 0.01*sim.MiB, "every byte counts once")

	const everyTitle = `count by (process_title) (last_over_time(process_io_bytes_total{process_pid=%q}[1h]))`
	titles := server.Query(fmt.Sprintf(everyTitle, actor.ID), to)
	var got []string
	for _, title := range titles {
		got = append(got, title.Labels["process_title"])
	}
	assert.ElementsMatch(t, []string{"ray::IDLE", "ray::WorkerDict"}, got)
}

func TestACounterGoesOnFromWhereItsOldNameEnded(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	worker := host.Run("python3", "-c", "from multiprocessing.spawn import spawn_main").On(0, 100, training)
	require.NoError(t, worker.Write(3*sim.MiB))
	c := host.Collect()
	c.With("process.io", "process.pid", worker.ID)
	require.NoError(t, worker.SetTitle("VLLM::Worker_TP0"))
	c.With("process.io", "process.title", "VLLM::Worker_TP0")
	require.NoError(t, worker.Write(sim.MiB))
	batch := c.After(3)
	assert.Equal(t, []float64{sim.MiB}, batch.Named("process.io", "disk.io.direction", "write").Values())
	assert.Equal(t, []float64{4 * sim.MiB}, batch.Named("process.tree.io", "disk.io.direction", "write").Values())
}

func TestNoCredentialOfAProcessIsEmitted(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	for _, model := range []string{"org/model?token=S3CR", "bob:S3CR@host/model"} {
		host.Run("python3", "/opt/bin/vllm", "serve", model).On(0, 10, sim.Load{})
	}
	for _, title := range []string{"redis://:S3CR@db", "bob:S3CR3T/S3CR3T@db/0"} {
		require.NoError(t, host.Run("python3", "worker.py").On(0, 10, sim.Load{}).SetTitle(title))
	}
	c := host.Collect()
	c.Until("every process", func(b flat.Points) bool { return len(b.Named("process.memory.usage")) == 4 })
	c.With("process.cpu.time", "gen_ai.request.model", "org/model")
	c.With("process.cpu.time", "gen_ai.request.model", "host/model")
	c.With("process.cpu.time", "process.title", "redis://***@db")
	assert.NotContains(t, fmt.Sprint(c.All(), c.Output()), "S3CR")
}
