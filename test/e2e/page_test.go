package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/css"
	"github.com/chromedp/cdproto/dom"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/history"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// opener opens the page of the monitor at an address, in a window of a size.
type opener func(address string, width, height int) *testkit.Browser

// The page's tests share one browser. They are in page_*_test.go.
func TestThePage(t *testing.T) {
	t.Parallel()
	browser := testkit.NewBrowser(t, 100, 100, "about:blank")
	for name, test := range map[string]func(*testing.T, opener){
		"EightGPUsFitALaptop":                     eightGPUsFitALaptop,
		"FindingsAreShown":                        findingsAreShown,
		"EveryProcessCanBeRead":                   everyProcessCanBeRead,
		"EnginesHaveCharts":                       enginesHaveCharts,
		"AClusterHasTiles":                        aClusterHasTiles,
		"AHostsTileTellsWasteFromFaults":          aHostsTileTellsWasteFromFaultsAndCountsCards,
		"AReplayIsNotLive":                        aReplayIsNotLive,
		"TheControls":                             theControls,
		"TouchAndKeysSayWhenTheyPause":            touchAndKeysSayWhenTheyPause,
		"AZoomedViewPans":                         aZoomedViewPans,
		"ThePastHasItsOwnHolder":                  thePastHasItsOwnHolder,
		"ThePastHasItsOwnProcesses":               thePastHasItsOwnProcesses,
		"ARenamedProcessHasNotExited":             aRenamedProcessHasNotExited,
		"APausedViewStays":                        aPausedViewStays,
		"TheStoreGrowsBothWaysAndForgets":         theStoreGrowsBothWaysAndForgets,
		"AMissingDriverIsExplained":               aMissingDriverIsExplained,
		"GPUsThatFailedEarlierAreShown":           gpusThatFailedEarlierAreShown,
		"AFailedGPUIsNotMeasured":                 aFailedGPUIsNotMeasured,
		"AGapIsAGapInTheClassStrip":               aGapIsAGapInTheClassStrip,
		"AMissedFrameIsNoGap":                     aMissedFrameIsNoGap,
		"AnotherHostsHistoryIsLeftAlone":          anotherHostsHistoryIsLeftAlone,
		"ABrowserTooManyIsToldWhy":                aBrowserTooManyIsToldWhy,
		"TroubleComesAndGoesInBothViews":          troubleComesAndGoesInBothViews,
		"AnUnwritableHistoryIsSaidWhileItLasts":   anUnwritableHistoryIsSaidWhileItLasts,
		"APausedViewReachesWhatCameAfterARestart": aPausedViewReachesWhatCameAfterARestart,
		"AFaultThatOnlyTheServiceSaw":             everyCommandHasTheFaultThatOnlyTheServiceSaw,
		"OneGPUsPageHasOnlyItsOwn":                oneGPUsPageHasOnlyItsOwn,
		"KeysAndFingersReachEverything":           keysAndFingersReachEverything,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(address string, width, height int) *testkit.Browser {
				page := browser.NewWindow(t, width, height, "http://"+address)
				page.Do(css.Disable(), dom.Disable()) // chromedp would mirror every change of the page
				return page
			})
		})
	}
}

const (
	vramChart        = "#gpus figure:nth-child(1) canvas"
	vramLegend       = "#gpus figure:nth-child(1) figcaption"
	utilizationChart = "#gpus figure:nth-child(2) canvas"
	// stripY is the height of a chart's class strip, markY that of its marks, and plotLeft where its plot begins.
	stripY, markY, plotLeft = 114, 5, 70
)

// inkOf returns a letter for each pixel in a row of a chart's plot: g for green, x for another solid colour, and a dot for the rest.
func inkOf(page *testkit.Browser, chart string, y int) string {
	return page.Eval(fmt.Sprintf(`((canvas) => {
		if (!canvas) return "";
		const { data } = canvas.getContext("2d").getImageData(%d, %d, canvas.width - %[1]d, 1);
		return Array.from({ length: data.length / 4 }, (_, i) => {
			const [red, green, blue, opacity] = data.slice(4 * i);
			return opacity < 200 ? "." : green > red + 60 && green > blue + 30 ? "g" : "x";
		}).join("");
	})(document.querySelector(%[3]q))`, plotLeft+1, y, chart))
}

// cellsOf returns a column's cell in each of a process's rows. The table also lists the engines of every test that runs beside this one.
func cellsOf(page *testkit.Browser, process *testkit.Job, title string) (cells []string) {
	lines := page.Eval(fmt.Sprintf(`[...document.querySelectorAll('tbody [data-title="PID"]')]
		.filter((pid) => pid.textContent === %q)
		.map((pid) => pid.parentElement.querySelector('[data-title=%q]').textContent + "\n").join("")`, process.ID, title))
	for line := range strings.Lines(lines) {
		cells = append(cells, strings.TrimSpace(line))
	}
	return cells
}

// awaitDrawing returns once the page shows what the last input has done.
func awaitDrawing(page *testkit.Browser) {
	page.Eval("new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
}

type box struct{ X, Y, Width, Height, Bottom float64 }

// boxOf returns where an element is in the window.
func boxOf(t *testing.T, page *testkit.Browser, selector string) (b box) {
	t.Helper()
	testkit.Eventually(t, selector+" to show", func() bool {
		found := page.Eval(fmt.Sprintf("JSON.stringify(document.querySelector(%q)?.getBoundingClientRect() ?? {})", selector))
		require.NoError(t, json.Unmarshal([]byte(found), &b))
		return b.Width > 0
	})
	return b
}

func click(t *testing.T, page *testkit.Browser, selector string) {
	t.Helper()
	b := boxOf(t, page, selector+":not(:disabled)")
	page.Do(chromedp.MouseClickXY(b.X+b.Width/2, b.Y+b.Height/2))
}

// csvOf returns the rows of the file that the page's button gives.
func csvOf(t *testing.T, page *testkit.Browser) [][]string {
	t.Helper()
	page.Await("#download:enabled", "CSV")
	return rowsOf(t, page.Eval(`new Promise((resolve) => {
		URL.createObjectURL = (blob) => (resolve(blob.text()), "");
		HTMLAnchorElement.prototype.click = () => {};
		document.querySelector("#download").click();
	})`))
}

// changesOf returns the values of a CSV column, without repeats.
func changesOf(t *testing.T, rows [][]string, title string) (values []string) {
	t.Helper()
	column := slices.Index(rows[0], title)
	require.Positive(t, column, "%s is not among %q", title, rows[0])
	for _, row := range rows[1:] {
		values = append(values, row[column])
	}
	return slices.Compact(values)
}

// historyOf saves a history of this host with a snapshot for each of the last seconds, and returns its path.
func historyOf(t *testing.T, seconds int, fill func(second int, s *live.Snapshot)) string {
	t.Helper()
	name, err := os.Hostname()
	require.NoError(t, err)
	h, now := history.New(time.Hour, history.MaxBytes, notice.NewBoard(zap.NewNop())), time.Now()
	for second := range seconds {
		s := &live.Snapshot{Host: name, At: now.Add(time.Duration(second-seconds) * time.Second), Step: time.Second}
		fill(second, s)
		h.Add(s)
	}
	path := filepath.Join(t.TempDir(), "history")
	ended, end := context.WithCancel(t.Context())
	end()
	h.Keep(ended, path)
	return path
}

// This test discovers engines, so no other may run beside it.
func TestThePageShowsAnEngineStartingUp(t *testing.T) {
	address := testkit.Address(t)
	monitor(t, testkit.Play(t, "engine-startup"), address, "--discover")
	page := testkit.NewBrowser(t, 1280, 1400, "http://"+address)
	page.Do(chromedp.KeyEvent("1"))
	page.Await("header", "Live .*Simulated GPUs")
	page.Await("tbody tr", `vllm \d+ \S+ sim/chat-8b – `) // before it has touched a GPU
	page.Await("#system figure", `Disk per process.*VLLM::EngineCore \(\d+\) \d+(\.\d)? MiB/s`)
	page.Await("#overview", `vllm · sim/chat-8b · loading.*I/O or data-loading`)
	page.Await("#engines", `serving since .* GPU 0 .*Tokens/s 2\d\d\d .*Queued 3 .*In use 41% .*Mean 60 ms`)
	page.Await("#gpus", `VLLM::EngineCore \(\d+\) 71.7 GiB.*Class memory-bound`)
	page.Do(chromedp.KeyEvent("3"))
	testkit.AwaitText(t, `^\.{100,}.*[gx]{3}`, func() string { return inkOf(page, vramChart, 60) }) // and none before the first frame
	assert.NotRegexp(t, "abc123|api-key", page.Eval("document.documentElement.outerHTML"))
	assert.Equal(t, "true", page.Eval(`performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin))`))
	page.Picture("light")

	light := page.Eval("getComputedStyle(document.body).backgroundColor")
	page.Do(chromedp.Focus("#theme"), chromedp.KeyEvent(kb.Enter), chromedp.Reload())
	page.Await("#overview", "tokens/s")
	assert.NotEqual(t, light, page.Eval("getComputedStyle(document.body).backgroundColor"))
	page.Do(chromedp.KeyEvent("1"))
	awaitDrawing(page)
	page.Picture("dark")

	page.Do(chromedp.EmulateViewport(360, 1400))
	awaitDrawing(page)
	assert.Equal(t, "360", page.Eval("document.documentElement.scrollWidth"))
	page.Picture("phone")
}
