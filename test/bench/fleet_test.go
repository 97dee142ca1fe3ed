package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gpuproc/gpuproc/internal/format/replay"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

const (
	hosts    = 1000
	interval = 10 * time.Second
)

// sendFleet sends a batch under each host's name once per interval, and counts those that are taken.
func sendFleet(ctx context.Context, address string, batch pmetric.Metrics, taken *atomic.Int64) error {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	client, began := pmetricotlp.NewGRPCClient(conn), time.Now()
	for i := 0; ctx.Err() == nil; i++ {
		time.Sleep(time.Until(began.Add(time.Duration(i) * interval / hosts)))
		if i%hosts == 0 {
			advance(batch, interval)
		}
		for _, rm := range batch.ResourceMetrics().All() {
			for _, key := range []string{schema.AttrHostName, schema.AttrServiceInstanceID} {
				rm.Resource().Attributes().PutStr(key, fmt.Sprintf("node%04d", i%hosts))
			}
		}
		_, err := client.Export(ctx, pmetricotlp.NewExportRequestFromMetrics(batch))
		if err == nil {
			taken.Add(1)
		}
	}
	return nil
}

// Each host has 8 GPUs, each with one job of one process. The gateway classifies them.
func BenchmarkGateway(b *testing.B) {
	host := busyHost(b, 8)
	var jobs []sim.SlurmJob
	for i := range 8 {
		jobs = append(jobs, sim.SlurmJob{ID: i + 1, User: "user", GPUs: []int{i}})
	}
	require.NoError(b, host.SetSlurmJobs(jobs...))
	recorded := record(b, host)
	perHost := load(b, recorded).DataPointCount()
	file, err := replay.Open(recorded, replay.Options{Report: func(notice.Notice) {}})
	require.NoError(b, err)
	unclassified, err := file.Next()
	require.NoError(b, errors.Join(err, file.Close()))
	batch := *unclassified.Batch
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer backend.Close()

	for _, config := range []string{"gateway", "gateway-scrape"} {
		b.Run(config, func(b *testing.B) {
			address, listen := testkit.Address(b), testkit.Address(b)
			gateway := testkit.Shipped(b, nil, config+".yaml", []string{
				"GPUPROC_GRPC=" + address, "GPUPROC_HTTP=" + testkit.Address(b), "GPUPROC_LISTEN=" + listen,
				"OTEL_EXPORTER_OTLP_ENDPOINT=" + backend.URL,
			})
			gateway.Await("Everything is ready")
			var taken, scraped atomic.Int64
			go func() { _ = sendFleet(b.Context(), address, batch, &taken) }() // a failure shows in the share that is taken
			go pace.Every(b.Context(), 30*time.Second, func(time.Time) {
				scraped.Store(int64(strings.Count(testkit.Get("http://"+listen+"/metrics"), `instance="node`)))
			})
			began := time.Now()
			c := measure(b, time.Minute, gateway.PID())[0]
			atMost(b, 0.01, 1-float64(taken.Load())/(hosts*time.Since(began).Seconds()/interval.Seconds()), "share-not-taken")
			b.ReportMetric(c.cpu, "%core")
			b.ReportMetric(c.peak, "peak-MiB")
			b.ReportMetric(max(float64(perHost), float64(scraped.Load())/hosts), "series/host")
		})
	}
}

func BenchmarkABackendThatHangs(b *testing.B) {
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	b.Cleanup(backend.Close)
	pid := testkit.Shipped(b, busyHost(b, 32), "otlp.yaml", []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + backend.URL}).PID()
	before := measure(b, time.Second, pid)[0]
	after := measure(b, time.Minute, pid)[0]
	atMost(b, 1.25, after.heap/before.heap, "x-anon")
	b.ReportMetric(after.resident, "MiB")
}
