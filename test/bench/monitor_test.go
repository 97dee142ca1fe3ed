package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/dom"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// fill repeats the last frame of a history file over the 15 minutes before it.
func fill(b *testing.B, path string) {
	b.Helper()
	saved, err := os.ReadFile(path)
	require.NoError(b, err)
	header, rest, _ := bytes.Cut(saved, []byte("\n"))
	out := fmt.Appendf(nil, "%s\n", header)
	var frame []byte
	for line := range bytes.Lines(rest) {
		frames, subjects, _ := bytes.Cut(line, []byte(`],"subjects"`))
		if at := bytes.LastIndex(frames, []byte(`,"g":`)); at >= 0 {
			frame = frames[at:]
		}
		out = fmt.Appendf(out, `{"frames":[],"subjects"%s`, subjects)
	}
	for t := time.Now().Add(-15 * time.Minute); time.Since(t) > 0; t = t.Add(200 * time.Millisecond) {
		out = fmt.Appendf(out, "{\"frames\":[{\"t\":%d%s],\"subjects\":[]}\n", t.UnixMilli(), frame)
	}
	require.NoError(b, os.WriteFile(path, out, 0o600))
}

func BenchmarkMonitor(b *testing.B) {
	host, address, history := busyHost(b, 32), testkit.Address(b), filepath.Join(b.TempDir(), "history")
	addSleepers(b, 1000)
	start := func() *testkit.Process {
		p := testkit.Start(b, testkit.Command(host, testkit.Binary(b, "gpuproc"), "monitor",
			"--port", strings.TrimPrefix(address, "127.0.0.1:"), "--history-file", history))
		p.Await("http://")
		return p
	}
	monitor := start()
	time.Sleep(3 * time.Second)
	require.NoError(b, monitor.Stop())
	fill(b, history)
	monitor = start()

	page := testkit.NewBrowser(b, 1600, 1000, "about:blank")
	time.Sleep(settle) // the browser's own start is not the page's
	page.Do(dom.Disable(), chromedp.Navigate("http://"+address))
	// The page marks these moments itself.
	mark := func(name string) float64 {
		ms, err := strconv.ParseFloat(page.Eval(fmt.Sprintf(`new Promise((resolve) => new PerformanceObserver((marks) =>
			marks.getEntriesByName(%q).forEach((mark) => resolve(mark.startTime))).observe({ type: "mark", buffered: true }))`, name)), 64)
		require.NoError(b, err)
		return ms
	}
	atMost(b, 1000, mark("view drawn"), "first-draw-ms")
	b.ReportMetric(mark("first drawing"), "present-ms")
	b.ReportMetric(mark("history loaded"), "history-ms")
	require.NotContains(b, monitor.Output(), "shorter than the window")

	c := measure(b, 2*window, monitor.PID(), peer(b, host).PID())
	b.ReportMetric(c[0].cpu, "%core")
	atMost(b, 0.2, c[0].cpu/c[1].cpu, "x-peer")
	atMost(b, 100, c[0].peak, "peak-MiB")
}

// Every line of this page is one that the receiver parses. Of a real page, most are passed over.
func BenchmarkScrapingAnEngine(b *testing.B) {
	var page strings.Builder
	for rank := 0; page.Len() < 100_000; rank++ {
		labels := fmt.Sprintf(`engine="%d",model_name="org/model"`, rank)
		for _, name := range []string{"e2e_request_latency", "time_to_first_token", "inter_token_latency"} {
			for _, bound := range strings.Fields("0.01 0.02 0.04 0.06 0.08 0.1 0.25 0.5 0.75 1 2.5 5 7.5 10 20 40 80 160 640 +Inf") {
				fmt.Fprintf(&page, "vllm:%s_seconds_bucket{%s,le=%q} 12345.0\n", name, labels, bound)
			}
			fmt.Fprintf(&page, "vllm:%s_seconds_sum{%s} 99.5\n", name, labels)
		}
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, page.String())
	}))
	defer server.Close()
	scraping := func(endpoints string) int {
		return pipeline(b, nil, "otelcol-gpu", "inference: {collection_interval: 1s, endpoints: ["+endpoints+"]}", "", nop).PID()
	}
	c := measure(b, window, scraping("'"+server.URL+"'"), scraping(""))
	atMost(b, 1, c[0].cpu-c[1].cpu, "added-%core")
}
