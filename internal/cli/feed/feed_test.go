package feed

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/samples"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

func serve(t *testing.T, httpConfig string, handler http.HandlerFunc) Server {
	t.Helper()
	listening := httptest.NewServer(handler)
	t.Cleanup(listening.Close)
	server, err := NewServer(listening.URL, httpConfig)
	require.NoError(t, err)
	return server
}

func readAll(t *testing.T, f Feed, log *zap.Logger) (points flat.Points, err error) {
	t.Helper()
	err = f.Run(t.Context(), log, func(b pmetric.Metrics) error {
		points = append(points, flat.Of(b)...)
		return nil
	})
	return points, err
}

func TestAnEndpointGivesEachHostItsMetricsUnderTheirOwnNames(t *testing.T) {
	config := filepath.Join(t.TempDir(), "http.yml")
	require.NoError(t, os.WriteFile(config, []byte("authorization: {credentials: sesame}"), 0o600))
	server := serve(t, config, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/metrics Bearer sesame", r.URL.Path+" "+r.Header.Get("Authorization"))
		fmt.Fprint(w, `hw_power_watts{hw_id="a",instance="one",job="gpuproc"} 400
hw_power_watts{hw_id="a",instance="relay",exported_instance="two"} 100
gen_ai_server_request_duration_seconds_bucket{instance="one",le="+Inf"} 5
gen_ai_server_request_duration_seconds_bucket{instance="one",le="0.5"} 3
gen_ai_server_request_duration_seconds_sum{instance="one"} 4.5
go_goroutines 7
`)
	})
	points, err := readAll(t, &Endpoint{Server: server, Metrics: schema.All[:]}, zap.NewNop())
	require.NoError(t, err)
	power := points.Named("hw.power", "hw.id", "a")
	require.Equal(t, []float64{400, 100}, power.Values())
	assert.Equal(t, "two", power[1].Resource["host.name"])
	h := points.Named("gen_ai.server.request.duration")[0].Histogram
	assert.Equal(t, "{[0.5] [3 2] 4.5}", fmt.Sprint(*h))
}

func TestAnotherProgramsEndpointIsRefused(t *testing.T) {
	server := serve(t, "", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "DCGM_FI_DEV_GPU_UTIL 7") })
	_, err := readAll(t, &Endpoint{Server: server, Metrics: schema.All[:], Interval: time.Second}, zap.NewNop())
	assert.ErrorContains(t, err, "use --source for a dcgm-exporter")
}

// A collector reads every 10 s and is scraped every 4 s. A process ends after its second collection.
func TestScrapesBecomeTheCollectorsCollectionsAgain(t *testing.T) {
	sample := func(m *schema.Metric, value float64) promSample {
		return promSample{promSeries: newPromSeries(m, maps.All(map[string]string{"hw_id": "a"})), value: value}
	}
	var collections scrapes
	var points flat.Points
	for second := 0; second <= 32; second += 4 {
		collected := float64(second / 10 * 10)
		samples := []promSample{sample(schema.HWPower, 400), sample(schema.HWEnergy, 400*collected), sample(clockMetric, collected)}
		if collected < 20 {
			samples = append(samples, sample(schema.ProcessGPUMemoryUsage, 1))
		}
		if b, ok := collections.batch("h", time.Unix(1000+int64(second), 0), samples); ok {
			points = append(points, flat.Of(b)...)
		}
	}
	var times []int64
	for _, p := range points.Named("hw.energy") {
		times = append(times, p.At.Unix())
	}
	assert.Equal(t, []int64{1000, 1010, 1020, 1030}, times)
	assert.Equal(t, 2*time.Second, collections.lag)
	require.Len(t, points.Ended(), 1)
	assert.Equal(t, "process.gpu.memory.usage 1020", fmt.Sprint(points.Ended()[0].Name, " ", points.Ended()[0].At.Unix()))
}

func TestAPrometheusWarningIsANoticeAndOverlappingAnswersCountOnce(t *testing.T) {
	server := serve(t, "", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/series") {
			assert.Contains(t, r.FormValue("match[]"), `hpc_job_id="7\"}"`)
			assert.Contains(t, r.FormValue("match[]"), "hw_status", "a host whose GPUs are all lost must be found")
			fmt.Fprint(w, `{"status":"success","data":[{"instance":"n.1"}]}`)
			return
		}
		assert.Contains(t, r.FormValue("query"), `instance=~"n\\.1"`)
		fmt.Fprint(w, `{"status":"success","warnings":["store \u001b[2J is down"],"data":{"resultType":"matrix","result":[
			{"metric":{"__name__":"hw_power_watts","instance":"n.1"},"values":[[1000,"1"],[1010,"NaN"],[1020,"3"]]}]}}`)
	})
	var warnings []pipeline.Warning
	f := &Prometheus{Server: server, Metrics: schema.All[:], From: time.Unix(1000, 0), To: time.Unix(2000, 0)}
	f.Selector = samples.Selector{Job: `7"}`}
	points, err := readAll(t, f, pipeline.Logger(func(w pipeline.Warning) { warnings = append(warnings, w) }))
	require.NoError(t, err)
	assert.Equal(t, []float64{1, 3}, points.Values())
	require.Len(t, warnings, 1)
	assert.Equal(t, PartialAnswerKey, warnings[0].Key)
	assert.NotContains(t, warnings[0].Text, "\x1b")
}

func TestAFailedRequestShowsNoCredential(t *testing.T) {
	closed := httptest.NewServer(nil)
	closed.Close()
	server, err := NewServer(strings.Replace(closed.URL, "//", "//s3cret@", 1)+"/?token=hunter2", "")
	require.NoError(t, err)
	for _, f := range []Feed{&Endpoint{Server: server}, &Prometheus{Server: server}} {
		_, err := readAll(t, f, zap.NewNop())
		require.ErrorIs(t, err, ErrUnreachable)
		assert.NotRegexp(t, "s3cret|hunter2", err.Error())
	}
}

// fleet answers like a Prometheus with one series of each of some hosts, which has a sample each minute between two times.
func fleet(t *testing.T, hosts int, first, last int64, requests *atomic.Int32) Server {
	return serve(t, "", fleetHandler(t, hosts, first, last, requests))
}

func fleetHandler(t *testing.T, hosts int, first, last int64, requests *atomic.Int32) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		kind := path.Base(r.URL.Path)
		if strings.HasPrefix(r.FormValue("query"), "group by") {
			kind = "places"
		}
		number := func(text string) int64 { n, _ := strconv.ParseFloat(text, 64); return int64(n) }
		var results []string
		add := func(labels string, from, to, step int64) {
			var values []string
			for at := from; at <= to; at += step {
				values = append(values, fmt.Sprintf(`[%d,"%d"]`, at, at))
			}
			results = append(results, fmt.Sprintf(`{"metric":{%s},"values":[%s]}`, labels, strings.Join(values, ",")))
		}
		for host := range hosts {
			labels := fmt.Sprintf(`"__name__":"hw_power_watts","instance":"a-host-with-a-long-name-%d"`, host)
			switch kind {
			case "series":
				results = append(results, "{"+labels+"}")
			case "places":
				results = append(results, fmt.Sprintf(`{"metric":{%s},"value":[%d,"1"]}`, labels, last))
			case "query":
				assert.Less(t, len(r.FormValue("query")), 16<<10)
				_, length, _ := strings.Cut(r.FormValue("query"), "}[")
				to := number(r.FormValue("time"))
				add(labels, max((to-number(strings.TrimSuffix(length, "s]"))+59)/60*60, first), min(to, last), 60)
			default:
				step := number(r.FormValue("step"))
				add("", (first+step-1)/step*step, last+step-1, step)
			}
		}
		form := map[string]string{"series": "[%s]", "places": `{"resultType":"vector","result":[%s]}`}[kind]
		fmt.Fprintf(w, `{"status":"success","data":`+cmp.Or(form, `{"resultType":"matrix","result":[%s]}`)+"}", strings.Join(results, ","))
	}
}

func TestTwoWeeksWithinTenYearsTakeFewQueries(t *testing.T) {
	const first, minutes = 1_800_000_000, 14 * 24 * 60
	var requests atomic.Int32
	server := fleet(t, 1, first, first+60*minutes, &requests)
	f := &Prometheus{Server: server, Metrics: schema.All[:], From: time.Unix(first, 0).AddDate(-9, 0, 0)}
	f.To = f.From.AddDate(10, 0, 0)
	points, err := readAll(t, f, zap.NewNop())
	require.NoError(t, err)
	assert.Len(t, points, minutes+1)
	assert.LessOrEqual(t, requests.Load(), int32(20))
}

func TestTheFirstRefreshOfAThousandHostsTakesThreeQueries(t *testing.T) {
	var requests atomic.Int32
	now := time.Now().Unix() / 60 * 60
	points, err := readAll(t, &Prometheus{Server: fleet(t, 1000, now, now, &requests), Metrics: schema.All[:]}, zap.NewNop())
	require.NoError(t, err)
	assert.Len(t, points, 1000)
	assert.Equal(t, int32(3), requests.Load())
}
