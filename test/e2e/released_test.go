package e2e

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// releasedPath takes the name of one of the first release's files, or ../COMMIT/NAME.
func releasedPath(name string) string { return testkit.Path("testdata/released/b849819/" + name) }

// releasedContent returns a released file, unpacked.
func releasedContent(t *testing.T, name string) string {
	t.Helper()
	file, err := os.Open(releasedPath(name))
	require.NoError(t, err)
	defer file.Close()
	var content io.Reader = file
	if strings.HasSuffix(name, ".gz") {
		content, err = gzip.NewReader(file)
		require.NoError(t, err)
	}
	data, err := io.ReadAll(content)
	require.NoError(t, err)
	return string(data)
}

func TestAReleasedRecordingPlaysEveryMeasuredPoint(t *testing.T) {
	t.Parallel()
	// The processor's metrics and attributes are worked out anew in a replay.
	measured := func(points flat.Points) (lines []string) {
		for _, p := range points.Live() {
			if known := schema.Lookup(p.Name); known == nil || known.Component != schema.GPUHealth.Component {
				lines = append(lines, fmt.Sprint(p.Name, p.At.UnixNano(), p.Value, p.Attributes["hw.id"], p.Attributes["process.pid"]))
			}
		}
		return lines
	}
	want := measured(recorded(t, file(t, releasedContent(t, "recording.jsonl.gz"))))
	require.Greater(t, len(want), 800)
	sink := testkit.NewSink(t)
	collector := testkit.Start(t, testkit.CollectorCommand(nil, sink,
		"receivers::gpuproc: {backend: replay, replay: {speed: 0, path: '"+releasedPath("recording.jsonl.gz")+"'}}",
		"exporters::otlp_grpc::sending_queue::enabled: false"))
	collector.Await("The replay is over")
	require.NoError(t, collector.Stop())
	assert.Equal(t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(measured(sink.All()))))
	assert.NotEmpty(t, sink.All().Named("gpu.workload.state", "gpu.workload.class", "memory_bound").Live())
}

func TestAReleasedExportKeepsEveryCell(t *testing.T) {
	t.Parallel()
	want := rowsOf(t, releasedContent(t, "export.csv"))
	got := rowsOf(t, succeed(t, gpuproc(t, nil, "top", "--replay", releasedPath("export.csv"), "--export", "all")))
	require.Len(t, got, len(want))
	// The rate of PCIe replays is worked out from a counter again, which begins one row later.
	want[2][slices.Index(want[0], "pcie_replay_rate_s")] = ""
	for i, row := range want {
		assert.Equal(t, row, got[i][:len(row)])
	}
}

func TestAReleasedReportIsComparedWithAndMadeAgain(t *testing.T) {
	t.Parallel()
	changes := succeed(t, gpuproc(t, nil, "report", "--full", "--recording", releasedPath("export.csv"),
		"--compare", releasedPath("report.json")))
	for _, before := range []string{"122.6", "2400", "2.25 s", "sim/chat-8b"} {
		assert.Contains(t, changes, before)
	}

	type period struct {
		Name          string
		Summary, Cost map[string]float64
	}
	var old, again struct {
		period
		Stages []period
	}
	path := filepath.Join(t.TempDir(), "again.json")
	succeed(t, gpuproc(t, nil, "report", "--recording", releasedPath("recording.jsonl.gz"), "--compare", releasedPath("report.json"),
		"--stage", "warm=1s..4s", "--stage", "steady=4s..8s", "--json", path))
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(written, &again))
	require.NoError(t, json.Unmarshal([]byte(releasedContent(t, "report.json")), &old))
	require.Len(t, again.Stages, len(old.Stages))
	// The stage "warm" begins before the engine's first reading, so later versions may judge it differently.
	for _, pair := range [][2]period{{old.period, again.period}, {old.Stages[1], again.Stages[1]}} {
		require.NotEmpty(t, pair[0].Cost)
		for key, value := range pair[0].Summary {
			assert.InEpsilon(t, value, pair[1].Summary[key], 0.02, "%s %s", pair[0].Name, key)
		}
		for key, value := range pair[0].Cost {
			// A run's totals now have the time before and after its load too.
			if pair[0].Name != "" || strings.HasSuffix(key, "output_tokens") {
				assert.InEpsilon(t, value, pair[1].Cost[key], 0.02, "%s %s", pair[0].Name, key)
			}
		}
	}
}

func TestAReleasedReportOfAJobIsComparedWith(t *testing.T) {
	t.Parallel()
	again := []string{
		"report", "--recording", testkit.Path("testdata/recordings/h100/checkpoints.jsonl.gz"), "--compare",
		releasedPath("../34e947e/report.json"),
		"--stage", "steady=1798759728.311..1798759739.247",
	}
	assert.Contains(t, succeed(t, gpuproc(t, nil, append(again, "--fail-if", "steady:joules>+1%", "--fail-if", "steady:joules<-1%")...)),
		"checkpoint")
	// Its totals began with the first use of the GPU, and today's with the first second that it was held.
	assert.Contains(t, refuse(t, gpuproc(t, nil, append(again, "--fail-if", "joules>+1%")...)), "leaves out start-up")
}

func TestAReleasedHistoryReachesTheBrowser(t *testing.T) {
	t.Parallel()
	assertHistoryReaches(t, "history.jsonl", 8, "VLLM::EngineCore", "sim/chat-8b", "4310", "Simulated H100", "294.28", "73400", "2382")
	assertHistoryReaches(t, "../34e947e/history.jsonl", 10, "finetune.py", "sim-notebook job 4311", "Simulated H100", "352.07", "72.93")
}

func assertHistoryReaches(t *testing.T, name string, frameCount int, missing ...string) {
	t.Helper()
	// History older than the window is dropped by design, so all its times move to a minute ago.
	saved, millis := releasedContent(t, name), regexp.MustCompile(`\b1\d{12}\b`)
	first, err := strconv.ParseInt(millis.FindString(saved), 10, 64)
	require.NoError(t, err)
	shift := time.Now().Add(-time.Minute).UnixMilli() - first
	saved = millis.ReplaceAllStringFunc(saved, func(digits string) string {
		at, _ := strconv.ParseInt(digits, 10, 64)
		return strconv.FormatInt(at+shift, 10)
	})
	// A history is loaded only on its own host.
	host, err := os.Hostname()
	require.NoError(t, err)
	saved = strings.Replace(saved, `"version":2,"host":"sim-node"`, `"version":2,"host":`+strconv.Quote(host), 1)
	frames := regexp.MustCompile(`"t":(\d+)`).FindAllStringSubmatch(saved, -1)
	require.Len(t, frames, frameCount)

	path, address := file(t, saved), testkit.Address(t)
	monitor := testkit.Start(t, gpuproc(t, testkit.NewHost(t), "monitor", "--discover=false", "--history-file", path,
		"--port", strings.TrimPrefix(address, "127.0.0.1:")))
	monitor.Await("http://")
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	conn, _, err := websocket.Dial(ctx, "ws://"+address+"/ws", nil) //nolint:bodyclose // Dial closes it.
	require.NoError(t, err)
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(-1)
	for _, frame := range frames {
		missing = append(missing, frame[1])
	}
	for len(missing) > 0 {
		_, message, err := conn.Read(ctx)
		require.NoError(t, err, "not sent: %v", missing)
		missing = slices.DeleteFunc(missing, func(text string) bool { return strings.Contains(string(message), text) })
	}
	setAside, err := filepath.Glob(path + ".damaged*")
	require.NoError(t, err)
	assert.Empty(t, setAside)
}

func TestAReleasedQueueIsSentWhole(t *testing.T) {
	t.Parallel()
	const queue = "exporter_otlp_http__metrics"
	state := testkit.WriteFiles(t, t.TempDir(), map[string]string{"queue/" + queue: releasedContent(t, queue+".gz")})
	sink := testkit.NewSink(t)
	testkit.Shipped(t, testkit.NewHost(t, "h100"), "otlp.yaml",
		[]string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + sink.Listen("http"), "STATE_DIRECTORY=" + state})
	testkit.Eventually(t, "the 413 points that were queued", func() bool {
		return len(sink.All().Where(func(p *flat.Point) bool { return p.Resource["host.name"] == "sim-node" })) == 413
	})
}
