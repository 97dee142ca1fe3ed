package e2e

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
)

// sampleLines returns the lines of the shipped recording, which lasts 45 s. Its engine serves from second 32 on.
func sampleLines(t *testing.T) []string {
	t.Helper()
	packed, err := os.Open(sample)
	require.NoError(t, err)
	defer packed.Close()
	unpacked, err := gzip.NewReader(packed)
	require.NoError(t, err)
	content, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	return slices.Collect(strings.Lines(string(content)))
}

var pointTime = regexp.MustCompile(`"timeUnixNano":"(\d+)"`)

func timeOfLine(line string) time.Duration {
	nanos, _ := strconv.ParseInt(pointTime.FindStringSubmatch(line)[1], 10, 64)
	return time.Duration(nanos)
}

// lineAt returns the first line from a second of the recording on.
func lineAt(lines []string, second time.Duration) int {
	return slices.IndexFunc(lines, func(line string) bool { return timeOfLine(line) >= timeOfLine(lines[0])+second*time.Second })
}

func shiftedLines(lines []string, by time.Duration) (shifted []string) {
	for _, line := range lines {
		shifted = append(shifted, pointTime.ReplaceAllStringFunc(line, func(field string) string {
			return fmt.Sprintf(`"timeUnixNano":"%d"`, timeOfLine(field)+by)
		}))
	}
	return shifted
}

func recordingOf(t *testing.T, parts ...[]string) string {
	t.Helper()
	return file(t, strings.Join(slices.Concat(parts...), ""))
}

func TestAStageInsideAGapHasNoValues(t *testing.T) {
	t.Parallel()
	lines := sampleLines(t)
	cut := recordingOf(t, lines[:lineAt(lines, 10)], lines[lineAt(lines, 36):])
	r, text := reportOf(t, nil, "--recording", cut, "--job", "4242", "--stage", "inside=15s..30s")
	assert.Regexp(t, `(?s)^Job 4242.*Notes.*There is no data of GPU 0 .*Cost`, text)
	assert.Empty(t, r.Stages[0].Cost)
	assert.Equal(t, "there is no data for that time", r.Stages[0].Absent["joules"])
	assert.Contains(t, r.Partial, "avg_gpu_utilization")
}

func TestTwoRunsInOneRecordingAreOffered(t *testing.T) {
	t.Parallel()
	lines := sampleLines(t)
	both := recordingOf(t, lines, shiftedLines(lines, 24*time.Hour))
	choices := regexp.MustCompile(`--from \S+ --to \S+`).FindAllString(refuse(t, gpuproc(t, nil, "report", "--recording", both)), -1)
	require.Len(t, choices, 2)
	for _, choice := range choices {
		r, _ := reportOf(t, nil, append(strings.Fields(choice), "--recording", both)...)
		assert.InEpsilon(t, 123, figureOf(r, "joules_per_1000_output_tokens"), 0.02)
		assert.InEpsilon(t, 2400, figureOf(r, "output_tokens_per_second"), 0.02)
	}
}

func TestWrongClocksGiveRightValuesOrMarks(t *testing.T) {
	t.Parallel()
	lines := sampleLines(t)
	at := lineAt(lines, 38)
	for name, recording := range map[string]string{
		"two lines a day ahead": recordingOf(t, lines[:at], shiftedLines(lines[at:at+2], 24*time.Hour), lines[at+2:]),
		"a step back":           recordingOf(t, lines[:at], shiftedLines(lines[at:], -5*time.Minute)),
		"halves swapped":        recordingOf(t, lines[at:], lines[:at]),
	} {
		r, _ := reportOf(t, nil, "--recording", recording)
		assert.NotEmpty(t, r.Notes, name)
		assert.InEpsilon(t, 123, figureOf(r, "joules_per_1000_output_tokens"), 0.2, name)
		truth := map[string]float64{"joules_per_1000_output_tokens": 123, "output_tokens_per_second": 2400, "output_tokens": 30845}
		for key, want := range truth {
			if !slices.Contains(r.Partial, key) {
				assert.InEpsilon(t, want, figureOf(r, key), 0.02, "%s with %s", key, name)
			}
		}
	}
}

func TestAPartialAnswerMarksEveryValue(t *testing.T) {
	t.Parallel()
	const labels = `{"__name__":"%s","instance":"gpu17","hw_id":"GPU-a","gpu_index":"0"}`
	var watts, joules []string
	for second := range 60 {
		watts = append(watts, fmt.Sprintf(`[%d,"400"]`, 1800000000+second))
		joules = append(joules, fmt.Sprintf(`[%d,"%d"]`, 1800000000+second, 400*second))
	}
	matrix := fmt.Sprintf(`[{"metric":`+labels+`,"values":[%s]},{"metric":`+labels+`,"values":[%s]}]`,
		"hw_power_watts", strings.Join(watts, ","), "hw_energy_joules_total", strings.Join(joules, ","))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		data := `{"resultType":"matrix","result":` + matrix + "}"
		if strings.HasSuffix(request.URL.Path, "/series") {
			data = "[" + fmt.Sprintf(labels, "hw_power_watts") + "]"
		}
		fmt.Fprintf(w, `{"status":"success","warnings":["a store is down"],"data":%s}`, data)
	}))
	defer server.Close()
	r, _ := reportOf(t, nil, "--prometheus", server.URL, "--from", "1800000005", "--to", "1800000055")
	assert.Contains(t, notesOfKind(r, report.NotePartialAnswer), "a store is down")
	assert.InEpsilon(t, 20000, figureOf(r, "joules"), 0.01)
	assert.ElementsMatch(t, []string{"seconds", "gpu_seconds", "joules", "budget"}, r.Partial)
}

func TestTheShippedNotebookGetsItsShareOfAGPU(t *testing.T) {
	t.Parallel()
	r, _ := reportOf(t, nil, "--recording", sample, "--job", "4311")
	assert.InDelta(t, 0.19, figureOf(r, "avg_gpu_utilization"), 0.02)
	assert.Contains(t, r.Estimated, "avg_gpu_utilization")
	assert.InDelta(t, 0.19/0.5, r.Share("compute").Value, 0.04, "it has half of the GPU, and none of its neighbour's work")
	assert.Contains(t, r.Limit.Explanation, "share")
}

func TestReportsOfDcgmiLogs(t *testing.T) {
	t.Parallel()
	mig := file(t, "#Entity GRACT SMACT TENSO DRAMA\n"+
		strings.Repeat("GPU 0 0.9 0.7 0.5 0.4\nGPU-I 1 0.9 0.7 0.5 0.4\nGPU-I 2 0.9 0.7 0.5 0.4\n", 10))
	r, _ := reportOf(t, nil, "--recording", mig)
	assert.InDelta(t, 9, figureOf(r, "gpu_seconds"), 1e-6, "instances are parts of their GPU")

	graphics := file(t, "#Entity GRACT TENSO POWER\n"+strings.Repeat("GPU 0 0.98 0.55 400\n", 50))
	r, _ = reportOf(t, nil, "--recording", graphics)
	assert.InDelta(t, 0.98, figureOf(r, "avg_gpu_utilization"), 1e-6, "graphics activity stands in")
	assert.Contains(t, notesOfKind(r, report.NoteSource), "--step")
	r, _ = reportOf(t, nil, "--recording", graphics, "--step", "100ms")
	assert.InEpsilon(t, 1960, figureOf(r, "joules"), 1e-4)
	assert.NotContains(t, notesOfKind(r, report.NoteSource), "--step")
}

func TestAGPUInMIGModeIsJudgedByItsInstances(t *testing.T) {
	t.Parallel()
	var page strings.Builder
	for _, reading := range []string{
		"DEV_POWER_USAGE 210", "PROF_GR_ENGINE_ACTIVE 0.8", "PROF_SM_ACTIVE 0.8", "PROF_PIPE_TENSOR_ACTIVE 0.8", "PROF_DRAM_ACTIVE 0.8",
	} {
		field, value, _ := strings.Cut(reading, " ")
		page.WriteString("# TYPE DCGM_FI_" + field + " gauge\nDCGM_FI_" + field +
			`{gpu="0",UUID="GPU-1",GPU_I_PROFILE="2g.20gb",GPU_I_ID="3"} ` + value + "\n")
	}
	r, _ := reportOf(t, nil, "--recording", file(t, strings.Repeat(page.String(), 10)))
	assert.InDelta(t, 0.8, r.Cost.Get("avg_real_utilization").Value, 0.01)
	assert.InDelta(t, 0.8, r.Share("compute").Value, 0.01)
	assert.InDelta(t, 210*9, r.Cost.Get("joules").Value, 1)
}
