package e2e

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"golang.org/x/text/encoding/unicode"

	"github.com/gpuproc/gpuproc/internal/testing/flat"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

var sample = testkit.Path("testdata/recordings/simulated-node.jsonl.gz")

func gpuproc(t *testing.T, host *testkit.Host, args ...string) *exec.Cmd {
	t.Helper()
	return testkit.Command(host, testkit.Binary(t, "gpuproc"), args...)
}

// outcome runs a command to its end.
func outcome(t *testing.T, cmd *exec.Cmd) (stdout, stderr string, err error) {
	t.Helper()
	var out bytes.Buffer
	cmd.Stdout = &out
	p := testkit.Start(t, cmd)
	err = p.Wait()
	return out.String(), p.Output(), err
}

func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	stdout, _, err := outcome(t, cmd)
	require.NoError(t, err)
	return stdout
}

// refuse runs a command that must fail, and returns its complaint.
func refuse(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	_, stderr, err := outcome(t, cmd)
	assert.Error(t, err, cmd.Args)
	return stderr
}

func file(t *testing.T, content string) string {
	t.Helper()
	return filepath.Join(testkit.WriteFiles(t, t.TempDir(), map[string]string{"saved": content}), "saved")
}

func exportOf(t *testing.T, content, columns string, flags ...string) *exec.Cmd {
	t.Helper()
	return gpuproc(t, nil, append([]string{"top", "--replay", file(t, content), "--export", columns}, flags...)...)
}

func rowsOf(t *testing.T, text string) [][]string {
	t.Helper()
	rows, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	require.NoError(t, err)
	return rows
}

func TestAnExportReplaysToTheSameClasses(t *testing.T) {
	t.Parallel()
	exported := succeed(t, gpuproc(t, nil, "top", "--replay", sample, "--export", "all"))
	rows, again := rowsOf(t, exported), rowsOf(t, succeed(t, exportOf(t, exported, "all")))
	require.Len(t, again, len(rows))
	classes := map[string]bool{}
	for i, row := range rows {
		classes[row[4]] = true
		// The score is worked out anew from rounded counters, and a rate needs two rows.
		for _, derived := range []int{3, 27} {
			row[derived], again[i][derived] = "", ""
		}
		assert.Equal(t, row, again[i])
	}
	assert.Greater(t, len(classes), 6)
}

func TestAValueJustUnderAThresholdKeepsItsClass(t *testing.T) {
	t.Parallel()
	const measured = "gpu_id,sm_active_pct,tensor_active_pct,dram_active_pct,gr_engine_active_pct\n0,59.9999,55,10,90\n"
	exported := succeed(t, exportOf(t, measured, "all"))
	assert.Contains(t, succeed(t, exportOf(t, exported, "status,sm_active_pct")), "tensor compute,59.99")
}

const cleanCSV = `timestamp,gpu_id,model,sm_active_pct,power_w,pcie_rx_bytes_s
1700000000.25,0,H100,72.50,350.5000,1500000000.0000
1700000000.25,1-mig7,H100,5.00,,
1700000001.25,0,H100,10.25,99.1250,1200.0000
`

func TestACSVThatWentThroughASpreadsheet(t *testing.T) {
	t.Parallel()
	const columns = "timestamp,gpu_id,model,sm_active_pct,power_w,pcie_rx_bytes_s"
	const clean = cleanCSV
	want := succeed(t, exportOf(t, clean, columns))
	require.Equal(t, clean, want)
	european := strings.NewReplacer(",", ";", ".", ",").Replace(clean)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, ",", "\t"))
	require.NoError(t, err)
	header, body, _ := strings.Cut(clean, "\n")
	for name, saved := range map[string]string{
		"semicolons and decimal commas": "\ufeffsep=;\r\n" + strings.ReplaceAll(european, "\n", "\r\n;;;;;\r\n"),
		"quoted decimal commas":         regexp.MustCompile(`(\d+)\.(\d+)`).ReplaceAllString(clean, `"$1,$2"`),
		"UTF-16 with tabs":              utf16,
		"old Mac line ends":             strings.ReplaceAll(clean, "\n", "\r"),
		"a title and capitals":          "My run, on Tuesday\n\n" + strings.ToUpper(header) + "\n" + body,
		"reordered, with a note":        regexp.MustCompile(`(?m)^(.*?),(.*)$`).ReplaceAllString(clean, "note, $2 ,$1"),
		"no last line end":              strings.TrimSpace(clean),
		"scientific":                    strings.Replace(clean, "1500000000.0000", "1.50E+09", 1),
		"a header in the middle":        strings.Replace(clean, "1700000001", header+"\n1700000001", 1),
	} {
		assert.Equal(t, want, succeed(t, exportOf(t, saved, columns)), name)
	}
}

func TestUnreadableFilesAreRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	for want, saved := range map[string]string{
		"no GPU data found; give":              "hello\n",
		"holds no whole reading":               "timestamp,gpu_id\n",
		"line 2: power_w holds \"1,350\"":      "gpu_id,power_w\n0,\"1,350\"\n",
		"timestamp holds \"1.7E+09\"":          regexp.MustCompile(`17\d+\.25`).ReplaceAllString(cleanCSV, "1.7E+09"),
		"timestamp holds \"14/11/2023 22:13\"": regexp.MustCompile(`17\d+\.25`).ReplaceAllString(cleanCSV, "14/11/2023 22:13"),
		"with decimal commas, save the file":   strings.ReplaceAll(cleanCSV, ".", ","),
		"no #Entity line names the 2 columns":  "GPU 0  5  6\n",
		"in Prometheus's text format":          "DCGM_FI_DEV_GPU_UTIL{UUID=\"a\"} many\n",
		"limit of 32 MiB":                      strings.Repeat("x", 33<<20),
	} {
		assert.Contains(t, refuse(t, exportOf(t, saved, "all")), want)
	}
}

const savedDmon = `#Entity   DVNAM          POWER      GPUTL   SMACT   FBUSD
ID                       W
GPU 0     NVIDIA H100    350.500    85      N/A     1000
GPU-I 3   NVIDIA H100    350.500    N/A     N/A     200
#Entity   DVNAM          POWER      GPUTL   SMACT   FBUSD
ID                       W
GPU 0     NVIDIA H100               90      0.950   1000
GPU-I 3   NVIDIA H100    351.000    N/A     0.125   200
`

func TestSavedDmonAndExporterText(t *testing.T) {
	t.Parallel()
	const columns = "timestamp,gpu_id,power_w,gpu_util_pct,sm_active_pct"
	fixed := "GPU 2 1980 1593 45 38 350.5 1000 0 85 30 70000 11000 512 2500 0.9 0.8 0.6 0.4 0.3 0 0.1 0.8 15 12\n"
	scrapes := "Before\n" + exporterPage(false, `pod="a"`, `pod="b"`) + "-----\nAfter\n" + exporterPage(false, `pod="a"`)
	for saved, want := range map[string]string{
		savedDmon:     "0.00,0,350.5000,85.00, 0.50,0,351.0000,90.00,95.00 0.50,0-mig3,,,12.50",
		fixed + fixed: "0.00,2,350.5000,85.00,80.00 0.50,2,350.5000,85.00,80.00",
		scrapes:       "0.00,0,300.0000,98.00,72.00 0.50,0,300.0000,98.00,72.00",
	} {
		got := strings.Fields(succeed(t, exportOf(t, saved, columns, "--poll", "0.5")))
		assert.Equal(t, strings.Fields(want), slices.DeleteFunc(got[1:], func(row string) bool { return strings.HasSuffix(row, ",,,") }))
	}
}

func TestACutOffLastLineLosesOnlyThatLine(t *testing.T) {
	t.Parallel()
	recording := succeed(t, exec.Command("sh", "-c", `gzip -dc "$0" | head -3`, sample))
	for name, whole := range map[string]string{
		"recording": recording, "csv": cleanCSV, "dmon": savedDmon,
		"exporter": strings.ReplaceAll(exporterPage(false, ""), " 104857600", " 1"),
	} {
		last := strings.LastIndex(strings.TrimSpace(whole), "\n") + 1
		want := succeed(t, exportOf(t, whole[:last], "all"))
		for _, end := range []int{last + 3, (last + len(whole)) / 2, len(whole) - 2} {
			assert.Equal(t, want, succeed(t, exportOf(t, whole[:end], "all")), "%s: %.60q", name, whole[last:end])
		}
	}
}

func TestARecordingIsScoredAgain(t *testing.T) {
	t.Parallel()
	host := testkit.NewHost(t, "h100")
	job := host.Run("python3", "train.py").On(0, 1000, training)
	path := filepath.Join(t.TempDir(), "recording.jsonl")
	recorder := testkit.Shipped(t, host, "record.yaml", []string{"GPUPROC_RECORDING=" + path}, "receivers::inference::discover: false")
	for _, class := range []string{"tensor_heavy_compute", "busy_low_sm"} {
		testkit.Eventually(t, class, func() bool {
			saved := testkit.Unpacked(path)
			classified := regexp.MustCompile(`process.gpu.utilization[^\n]*?` + class + `"}},{"key":"gpu.workload.bottleneck`)
			return classified.Match(saved) && bytes.Count(saved, []byte("\n")) > 3
		})
		job.On(0, 1000, sim.Load{Utilization: 90})
	}
	require.NoError(t, recorder.Stop())

	c := testkit.NewHost(t).Collect("receivers::gpuproc: {backend: replay, replay: {loop: true, speed: 3, path: "+path+"}}",
		"processors::gpuclassify: {preset: mem, annotate: []}")
	var scores []float64
	testkit.Eventually(t, "a second pass", func() bool {
		scores = slices.Compact(c.All().Named("gpu.real_utilization").Values())
		first := slices.Index(scores, 0.614)
		return first >= 0 && slices.Contains(scores[first+1:], 0.614)
	})
	assert.NotContains(t, scores, 0.6225)
	points := c.All().Named("process.gpu.utilization")
	assert.Equal(t, points, points.Named("process.gpu.utilization", "gpu.workload.class", "").Live(), "no class or marker of one is left")
	assert.True(t, slices.IsSortedFunc(c.All().Named("hw.power"), func(a, b flat.Point) int { return a.At.Compare(b.At) }))
}

// recorded returns the points in a recording that may still be growing.
func recorded(t *testing.T, path string) (points flat.Points) {
	t.Helper()
	for line := range bytes.Lines(testkit.Unpacked(path)) {
		batch, err := new(pmetric.JSONUnmarshaler).UnmarshalMetrics(line)
		if err == nil {
			points = append(points, flat.Of(batch)...)
		}
	}
	return points
}

func TestALogWithoutTimesSaysItsStep(t *testing.T) {
	t.Parallel()
	path := file(t, "#Entity   POWER\nID        W\n"+strings.Repeat("GPU 0     400.000\n", 50))
	for step, joules := range map[string]float64{"": 19600, "100ms": 1960} {
		saved := filepath.Join(t.TempDir(), "report.json")
		args := []string{"report", "--recording", path, "--json", saved}
		if step != "" {
			args = append(args, "--step", step)
		}
		stdout, stderr, err := outcome(t, gpuproc(t, nil, args...))
		require.NoError(t, err)
		assert.Equal(t, step == "", strings.Contains(stdout+stderr, "a step of 1s"))
		content, err := os.ReadFile(saved)
		require.NoError(t, err)
		var report struct {
			Cost      map[string]float64
			Estimated []string
		}
		require.NoError(t, json.Unmarshal(content, &report))
		assert.InEpsilon(t, joules, report.Cost["joules"], 0.001)
		assert.Equal(t, step == "", slices.Contains(report.Estimated, "seconds"))
	}
}

// logOf writes a minute of two GPUs, with each row's power from a function. An empty one leaves the row out.
func logOf(t *testing.T, power func(second, index int) string) string {
	t.Helper()
	log := "timestamp, index, utilization.gpu [%], power.draw [W], power.limit [W]\n"
	for second := range 61 {
		for index := range 2 {
			if watts := power(second, index); watts != "" {
				log += fmt.Sprintf("%d.5, %d, 90 %%, %s W, 160 W\n", 1700000000+second, index, watts)
			}
		}
	}
	return file(t, log)
}

func TestWhatALogLosesNeverEntersItsTotals(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		every           int
		watts           string
		energy, theRest bool // whether they are partial
	}{
		"one broken line": {every: 40, watts: "2@"},
		"power spikes":    {every: 5, watts: "590", energy: true},
		"broken lines":    {every: 5, watts: "2@", energy: true, theRest: true},
	} {
		r, _ := reportOf(t, nil, "--recording", logOf(t, func(second, index int) string {
			if index == 1 && second%c.every == c.every-2 {
				return c.watts
			}
			return "20"
		}))
		assert.InDelta(t, 2400, r.Cost.Get("joules").Value, 0.1, name)
		assert.InDelta(t, 0.9, r.Cost.Get("avg_gpu_utilization").Value, 0.001, name)
		assert.Equal(t, c.energy, slices.Contains(r.Partial, "joules"), name)
		assert.Equal(t, c.theRest, slices.Contains(r.Partial, "avg_gpu_utilization"), name)
		assert.NotEmpty(t, r.Notes, name)
	}

	stalling, _ := reportOf(t, nil, "--recording", logOf(t, func(second, _ int) string {
		if second%20 > 16 {
			return ""
		}
		return "20"
	}))
	assert.InDelta(t, 2400, stalling.Cost.Get("joules").Value, 0.1, "steps of 4 s in a log at 1 s")

	milliwatts, text := reportOf(t, nil, "--recording", logOf(t, func(int, int) string { return "6500" }))
	assert.Contains(t, milliwatts.Absent, "joules")
	assert.Empty(t, milliwatts.Partial)
	assert.Contains(t, text, "milliwatts")
}

func TestACounterThatMissesAReadingIsNotCalledMissing(t *testing.T) {
	t.Parallel()
	const row, without = "GPU 0 1.0 1.13 0.5 0.3\n", "GPU 0 1.0 N/A 0.5 0.3\n"
	path := file(t, "#Entity GRACT SMACT TENSO DRAMA\n"+strings.Repeat(strings.Repeat(row, 20)+without, 2)+row)
	_, stderr, err := outcome(t, gpuproc(t, nil, "report", "--recording", path))
	require.NoError(t, err)
	assert.NotContains(t, stderr, "no Real Utilization")
}

func TestAnNvidiaSMILogComesOutAsOTLP(t *testing.T) {
	t.Parallel()
	path := file(t, "1700000000.100, 90, 300\r\n1700000000.102, 0, 50\r\n1700000002.100, 80, 100\r\n1700000002.102, 0, 50\r\n")
	c := testkit.NewHost(t).Collect(
		"receivers::gpuproc: {backend: replay, replay: {speed: 0, columns: [timestamp, utilization.gpu, power.draw], path: " + path + "}}")
	testkit.Eventually(t, "both readings", func() bool { return len(c.All().Named("hw.power").Live()) == 4 })
	assert.Equal(t, []float64{0.9, 0.8}, c.All().Named("hw.gpu.utilization", "gpu.index", "0").Values())
	assert.Equal(t, []float64{0, 400}, c.All().Named("hw.energy", "gpu.index", "0", "gpu.attribution", "estimated").Values())
	assert.Equal(t, int64(1700000002100), c.All().Named("hw.power")[3].At.UnixMilli())
}

func TestAProcessLogShowsItsGPUAndProcesses(t *testing.T) {
	t.Parallel()
	path := file(t, "# gpu  pid type  sm   fb command\n"+
		strings.Repeat("    3 4711    C  60 2048 trainer\n    3 4712    C  25 1024 probe\n", 5))
	shown := succeed(t, gpuproc(t, nil, "top", "--once", "--replay", path))
	assert.Regexp(t, `(?m)^3 .* 85%`, shown)
	assert.Regexp(t, `4711 .*60%.*trainer`, shown)
	assert.Contains(t, succeed(t, gpuproc(t, nil, "report", "--recording", path)), "trainer")
}
