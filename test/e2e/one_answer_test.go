package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// account is what a command says of a job.
type account struct {
	Limit struct {
		Cause   string
		Culprit struct {
			Host      string
			GPU, Rank *int
		}
	}
	Budget map[string]float64
}

func (a *account) verdict() string {
	if c := a.Limit.Culprit; c.GPU != nil && c.Rank != nil {
		return fmt.Sprintf("%s %s GPU %d rank %d", a.Limit.Cause, c.Host, *c.GPU, *c.Rank)
	}
	return a.Limit.Cause
}

func (a *account) percents() map[string]float64 {
	var held float64
	for _, seconds := range a.Budget {
		held += seconds
	}
	percents := map[string]float64{}
	for part, seconds := range a.Budget {
		percents[part] = 100 * seconds / held
	}
	return percents
}

// fourJobs began 40 minutes ago, each on a host of its own. Job N is on nodeN.
func fourJobs() (h *clustersim.History, verdicts []string) {
	now := time.Now().Unix()
	h = &clustersim.History{Span: clustersim.Span{From: now - 3000, To: now + 3600}, Interval: 15}
	heldBack := &clustersim.Load{Utilization: 99, SM: 62, Tensor: 40, DRAM: 29, PCIe: 1e8, Watts: 450, Memory: 0.9, Cores: 1.4}
	for i, load := range []*clustersim.Load{clustersim.Training, clustersim.Starved, heldBack, clustersim.Parked} {
		h.Hosts = append(h.Hosts, clustersim.Host{Name: fmt.Sprint("node", i), GPUs: 4})
		job := clustersim.Job{
			Holder: gpu.Holder{Scheduler: "slurm", Job: strconv.Itoa(i), User: fmt.Sprint("user", i)},
			Span:   clustersim.Span{From: now - 2400, To: h.To},
			Phases: []clustersim.Phase{{Load: load}},
		}
		for rank := range 4 {
			job.Slots = append(job.Slots, clustersim.Slot{Host: i, GPU: rank})
		}
		h.Jobs = append(h.Jobs, job)
	}
	h.Jobs[2].ByRank = map[int][]clustersim.Phase{3: {{Load: clustersim.Training}}}
	return h, []string{"gpu", "data_loading", "lagging_gpu node2 GPU 3 rank 3", "idle"}
}

// savedFrom saves what a server holds of one host as a recording.
func savedFrom(t *testing.T, server, host string, from time.Time) string {
	t.Helper()
	address, err := url.Parse(server)
	require.NoError(t, err)
	source := feed.Prometheus{
		Server: feed.Server{URL: address, Client: http.DefaultClient}, Metrics: report.Metrics,
		Matchers: fmt.Sprintf("instance=%q", host), From: from, To: time.Now(),
	}
	var recording bytes.Buffer
	require.NoError(t, source.Run(t.Context(), zap.NewNop(), func(batch pmetric.Metrics) error {
		line, err := new(pmetric.JSONMarshaler).MarshalMetrics(batch)
		recording.Write(append(line, '\n'))
		return err
	}))
	return file(t, recording.String())
}

func TestEveryCommandGivesOneAnswer(t *testing.T) {
	t.Parallel()
	browser := testkit.NewBrowser(t, 100, 100, "about:blank")
	for _, program := range testkit.Servers {
		t.Run(program, func(t *testing.T) {
			history, verdicts := fourJobs()
			server := testkit.ServeHistory(t, program, history).URL
			written := time.Now().Unix()
			// The jobs go on while the test does.
			ask := func(answer any, args ...string) {
				if now := time.Now().Unix(); now > written {
					_, err := history.Write(t.Context(), server+"/api/v1/write", clustersim.Span{From: written, To: now})
					require.NoError(t, err)
					testkit.Get(server + "/internal/force_flush") // VictoriaMetrics shows new samples only after some seconds.
					written = now
				}
				require.NoError(t, json.Unmarshal([]byte(succeed(t, gpuproc(t, nil, args...))), answer))
			}
			var jobs []account
			for i, want := range verdicts {
				id, host := strconv.Itoa(i), history.Hosts[i].Name
				var job, fromFile account
				var top struct{ Jobs []account }
				var listed struct {
					Rows []struct {
						Cause string
						Lost  float64 `json:"lost_gpu_hours"`
						Hours float64 `json:"gpu_hours"`
					}
				}
				ask(&job, "job", id, "--json", "--prometheus", server)
				ask(&fromFile, "report", "--recording", savedFrom(t, server, host, time.Unix(history.From, 0)), "--job", id, "--json", "-")
				ask(&top, "top", "--once", "--json", "--job", id, "--prometheus", server)
				require.Len(t, top.Jobs, 1)
				for name, got := range map[string]account{"job": job, "report": fromFile, "top": top.Jobs[0]} {
					assert.Equal(t, want, got.verdict(), name)
					assert.InDeltaMapValues(t, job.percents(), got.percents(), 2, "%s of %s", name, want)
				}

				ask(&listed, "jobs", "--json", "--user", "user"+id, "--prometheus", server)
				require.Len(t, listed.Rows, 1)
				assert.Equal(t, job.Limit.Cause, listed.Rows[0].Cause)
				assert.InDelta(t, 100-job.percents()["compute"], 100*listed.Rows[0].Lost/listed.Rows[0].Hours, 2, "jobs of %s", want)

				jobs = append(jobs, job)
			}
			_, err := history.Write(t.Context(), server+"/api/v1/write", clustersim.Span{From: written, To: written + 300})
			require.NoError(t, err)
			for i := range jobs {
				assertPageAgrees(t, browser, &jobs[i], "--prometheus", server, "--node", history.Hosts[i].Name)
			}
		})
	}
}

func assertPageAgrees(t *testing.T, browser *testkit.Browser, job *account, flags ...string) {
	t.Helper()
	t.Run("the page of "+job.Limit.Cause, func(t *testing.T) {
		address := testkit.Address(t)
		monitor(t, nil, address, flags...)
		page := browser.NewWindow(t, 1280, 700, "http://"+address)
		text := page.Await("#jobs [data-cause="+job.Limit.Cause+"]", ".")
		if c := job.Limit.Culprit; c.GPU != nil {
			assert.Contains(t, text, fmt.Sprintf("GPU %d", *c.GPU))
		}
		shown := map[string]float64{}
		for _, part := range regexp.MustCompile(`(\w[a-z ]*) ([\d.]+)%`).FindAllStringSubmatch(
			page.Eval(`document.querySelector("#jobs .budget").title`), -1) {
			percent, err := strconv.ParseFloat(part[2], 64)
			require.NoError(t, err)
			shown[strings.ReplaceAll(part[1], " ", "_")] = percent
		}
		for part, percent := range job.percents() {
			assert.InDelta(t, percent, shown[part], 2, part)
		}
	})
}
