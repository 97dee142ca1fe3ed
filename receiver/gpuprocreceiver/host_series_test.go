package gpuprocreceiver

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// A named pipe stands in for a counter whose firmware does not answer.
func TestBlockedInfiniBandCountersHoldUpNothingElse(t *testing.T) {
	const counters = "sys/class/infiniband/mlx5_0/ports/1/counters/"
	root := testkit.HostRoot(t, nil, map[string]string{
		counters + "port_rcv_data": "10\n", counters + "port_xmit_data": "20\n", "proc/1/net/dev": "heading\nheading\n",
	})
	core, logs := observer.New(zap.InfoLevel)
	registry, now := series.NewRegistry(&series.Scope{}, time.Minute), time.Now()
	host := newHostSeries(registry, series.Labels{}, &Config{RootPath: root}, atSecond(0), notice.NewBoard(zap.New(core)))
	collect := func(after time.Duration) (ports flat.Points) {
		now = now.Add(after)
		host.collect(t.Context(), now)
		batch := flat.Of(registry.Flush(now))
		require.NotEmpty(t, batch.Named("system.memory.usage").Live())
		return batch.Named("system.network.io", "network.interface.name", "mlx5_0:1")
	}
	testkit.Eventually(t, "the port", func() bool { return collect(time.Millisecond).Sum() == 120 })

	counter := filepath.Join(root, counters, "port_rcv_data")
	require.NoError(t, os.Remove(counter))
	require.NoError(t, syscall.Mkfifo(counter, 0o600))
	assert.Empty(t, collect(time.Second), "a repeated counter would read as no traffic")
	assert.Len(t, collect(time.Minute).Ended(), 2)
	collect(time.Second)
	assert.Equal(t, 1, logs.FilterMessageSnippet("InfiniBand").Len())

	require.NoError(t, os.WriteFile(counter, []byte("11\n"), 0o600))
	testkit.Eventually(t, "the read's end", func() bool { return len(collect(0)) == 0 && host.portsRead.Pending(now) == 0 })
	require.NoError(t, os.Remove(counter))
	require.NoError(t, os.WriteFile(counter, []byte("12\n"), 0o600))
	now = now.Add(time.Second)
	testkit.Eventually(t, "the port again", func() bool { return collect(time.Millisecond).Sum() == 128 })
}

func TestTheSchedulersLagAppearsWithTheFirstLateJob(t *testing.T) {
	registry, now, notices := series.NewRegistry(&series.Scope{}, time.Minute), time.Now(), notice.NewBoard(zap.NewNop())
	host := newHostSeries(registry, series.Labels{}, &Config{RootPath: t.TempDir()}, atSecond(0), notices)
	var got [][]float64
	for _, lag := range []time.Duration{0, 90 * time.Second, 0, time.Minute} {
		now = now.Add(time.Second)
		notices.CountLag(lag)
		host.collect(t.Context(), now)
		got = append(got, append([]float64{}, flat.Of(registry.Flush(now)).Named("gpuproc.scheduler.lag").Values()...))
	}
	assert.Equal(t, [][]float64{{}, {0}, {90}, {150}}, got)
}
