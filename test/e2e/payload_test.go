package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func payloadLine(boundary string, pairs ...string) string {
	for i, pair := range pairs {
		group, rest, _ := strings.Cut(pair, " ")
		pairs[i] = "payload_" + group + "/" + boundary + "/" + rest
	}
	return "▶ [PAYLOAD] " + strings.Join(pairs, ", ")
}

func pushed(physical, logical int) string {
	return payloadLine("replay_push", fmt.Sprint("bytes logical_media=", logical), fmt.Sprint("bytes physical_media=", physical),
		"bytes serialized=700", "counts calls=1", "counts logical_segments=6", "counts images/logical_segments=5",
		"ratio physical_to_logical=0.123456")
}

func trained(largest, shards int) string {
	return payloadLine("policy_train", "bytes logical_media_total=0", "bytes physical_media_total=0",
		fmt.Sprint("bytes serialized_max_shard=", largest), "bytes serialized_total=900",
		fmt.Sprint("counts calls=", shards), fmt.Sprint("counts shards=", shards), "ratio physical_to_logical=1.000000")
}

var rayLog = strings.Join([]string{
	"Step 1/10", pushed(100, 1000), trained(500, 4),
	"\x1b[36m(Collector pid=7, ip=192.0.2.7)\x1b[0m " + pushed(900, 3000) +
		"\x1b[32m [repeated 4x across cluster] (Ray deduplicates logs by default. Set RAY_DEDUP_LOGS=0, or see the docs.)\x1b[0m",
	"(pid=8) " + trained(300, 2) + "\r",
	pushed(1, 1)[:90], strings.Replace(pushed(1, 1), "=700", "=-7", 1), pushed(1, 1) + "Loss: 0.3",
}, "\n") + "\n"

func TestPayloadLinesBecomeMetrics(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, sink *testkit.Sink, source ...string) {
		t.Helper()
		batch := sink.Until("every line", func(b flat.Points) bool { return b.Named("nemo.payload.lines", source...).Sum() == 10 })
		for series, want := range map[string]float64{
			"lines outcome counted": 4, "lines outcome malformed": 3, "lines outcome deduplicated": 3,
			"size boundary replay_push kind physical_media": 1000, "size boundary policy_train kind serialized": 1800,
			"items boundary replay_push kind logical_segments": 12, "field.items field images": 10,
			"max_shard_size": 500, "max_shards": 4, "mean_call_size boundary policy_train": 300,
			"physical_to_logical boundary replay_push": 0.25, "physical_to_logical boundary policy_train": 1,
		} {
			words := strings.Fields(series)
			for i := 1; i < len(words); i += 2 {
				words[i] = "nemo.payload." + words[i]
			}
			assert.Equal(t, []float64{want}, batch.Named("nemo.payload."+words[0], append(words[1:], source...)...).Values(), series)
		}
		assert.Zero(t, sink.All().Named("nemo.payload.size")[0].Value, "totals open with 0")
	}
	start := func(t *testing.T, dir string, settings ...string) (*testkit.Sink, *testkit.Process) {
		t.Helper()
		sink := testkit.NewSink(t)
		env := []string{"GPUPROC_LOGS=" + dir + "/*/ray.log", "GPUPROC_LISTEN=" + testkit.Address(t)}
		settings = append(settings, "exporters::otlp_http: {endpoint: 'http://"+sink.Listen("http")+"', sending_queue: {num_consumers: 1}}",
			"service::pipelines::metrics::exporters: [prometheus, otlp_http]")
		return sink, testkit.Shipped(t, testkit.NewHost(t), "nemo-rl.yaml", env, settings...)
	}
	t.Run("files", func(t *testing.T) {
		dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{"a/ray.log": rayLog, "b/ray.log": "another job\n" + rayLog})
		sink, p := start(t, dir)
		check(t, sink, "log.file.path", dir+"/a/ray.log")
		check(t, sink, "log.file.path", dir+"/b/ray.log")
		assert.Equal(t, 1, strings.Count(p.Output(), "RAY_DEDUP_LOGS=0"))
	})
	t.Run("OTLP", func(t *testing.T) {
		address := testkit.Address(t)
		sink, p := start(t, t.TempDir(), "receivers::otlp::protocols::http::endpoint: "+address, "service::pipelines::logs::receivers: [otlp]")
		p.Await("Everything is ready")
		body, _ := json.Marshal(rayLog)
		response, err := http.Post("http://"+address+"/v1/logs", "application/json", strings.NewReader(
			`{"resourceLogs":[{"resource":{"attributes":[{"key":"hpc.job.id","value":{"stringValue":"9"}}]},`+
				`"scopeLogs":[{"logRecords":[{"body":{"stringValue":`+string(body)+`}}]}]}]}`))
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		check(t, sink, "hpc.job.id", "9")
	})
}
