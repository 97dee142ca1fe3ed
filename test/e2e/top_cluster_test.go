package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// troubledCluster has 40 hosts of 4 GPUs. Job 1 is healthy, job 2 waits for GPU 1 of node5, and job 3 hangs on GPU 2 of node8.
func troubledCluster() *clustersim.History {
	now := time.Now().Unix()
	h := &clustersim.History{Span: clustersim.Span{From: now - 3000, To: now + 3600}, Interval: 30}
	for i := range 40 {
		h.Hosts = append(h.Hosts, clustersim.Host{Name: fmt.Sprint("node", i), GPUs: 4})
	}
	for i, user := range []string{"ann", "bob", "cy"} {
		job := clustersim.Job{
			Holder: gpu.Holder{Scheduler: "slurm", Job: fmt.Sprint(i + 1), User: user}, Span: h.Span,
			Phases: []clustersim.Phase{{Since: h.From, Load: clustersim.Training}},
		}
		for rank := range 12 {
			job.Slots = append(job.Slots, clustersim.Slot{Host: 3*i + rank/4, GPU: rank % 4})
		}
		h.Jobs = append(h.Jobs, job)
	}
	change := func(job *clustersim.Job, rank int, its, others clustersim.Load) {
		its.Memory, others.Memory = clustersim.Training.Memory, clustersim.Training.Memory
		job.ByRank = map[int][]clustersim.Phase{rank: {job.Phases[0], {Since: now - 1200, Load: &its}}}
		job.Phases = append(job.Phases, clustersim.Phase{Since: now - 1200, Load: &others})
	}
	change(&h.Jobs[1], 9, *clustersim.Training, clustersim.Load{Utilization: 99, SM: 62, Tensor: 40, DRAM: 29, Watts: 450})
	change(&h.Jobs[2], 10, clustersim.Load{Watts: 110}, clustersim.Load{Utilization: 100, SM: 12, Watts: 120})
	return h
}

func TestTopGoesFromAClusterDownToOneGPU(t *testing.T) {
	t.Parallel()
	for _, program := range testkit.Servers {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			history := troubledCluster()
			target, err := url.Parse(testkit.ServeHistory(t, program, history).URL)
			require.NoError(t, err)
			// The minutes to come keep the hosts from going silent while the test runs.
			_, err = history.Write(t.Context(), target.String()+"/api/v1/write", clustersim.Last(8*time.Minute, time.Now().Add(8*time.Minute)))
			require.NoError(t, err)
			var queries atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				queries.Add(1)
				httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
			}))
			t.Cleanup(server.Close)
			once := func(flags ...string) string {
				return succeed(t, gpuproc(t, nil, append([]string{"top", "--once", "--prometheus", server.URL}, flags...)...))
			}

			all := once()
			assert.LessOrEqual(t, queries.Load(), int32(10))
			assert.Regexp(t, `(?s)40 hosts.*\nnode5 .*GPU 1 straggles.*\nnode8 .*GPU 2 stops its job.*\nnode9 .*\nnode10 `, all)
			assert.Regexp(t, `bob job 2, straggler: The other ranks wait for node5 GPU 1 \(rank 9\) since(?s:.*)3\d%`, all)
			assert.Regexp(t, `cy job 3, hang: (?s:.*)node8\s+GPU\s+2\s+\(rank\s+10\)`, all)
			assert.NotRegexp(t, `ann job 1, (straggler|hang)|Only these|waits for its`, all)
			assert.Regexp(t, `(?s)3 hosts.*node3.*node4`, once("--user", "bob"))
			assert.NotRegexp(t, `node3|straggler|hang`, once("--job", "1"))
			assert.Regexp(t, `(?s)hang.*Only\s+these\s+4\s+GPUs`, once("--host", "node7"))
			lines := strings.Split(strings.TrimSpace(once("--job", "2", "--json")), "\n")
			require.Len(t, lines, 3)
			parsed, _ := topLineOf(t, lines[2])
			assert.Equal(t, "node5 straggler", parsed.Host+" "+parsed.Findings[0].Kind)
			assert.Contains(t, refuse(t, gpuproc(t, nil, "top", "--once", "--prometheus", server.URL, "--job", `4"}`)), "no GPU held by job 4")

			term := testkit.NewTerminal(t, 120, 30, gpuproc(t, nil, "top", "--prometheus", server.URL))
			term.Await(`(?s)40 hosts.*straggler for (19|2\d)m.*hang for (1[89]|2\d)m: node8 GPU 2.*HELD BY\nnode5 .*of 40`)
			term.Press("Enter")
			term.Await(`(?s)node5.*! straggles`)
			term.Press("Down", "Enter")
			term.Await(`(?s)╭ 1 .*! straggles.*SM active +88%`)
			term.Press("q", "q", "/", "user:cy", "Enter")
			term.Await(`(?s)3 hosts.*HELD BY\nnode8 .*\nnode6 .*job hangs`)
		})
	}
}

func TestAReplayOfTwoHostsShowsBoth(t *testing.T) {
	t.Parallel()
	var recording strings.Builder
	for second := range 3 {
		for host, watts := range map[string]float64{"alpha": 100, "beta": 500} {
			line, err := new(pmetric.JSONMarshaler).MarshalMetrics(batch.Of(host,
				batch.Point{Series: "hw.power gpu.index=0 hw.id=GPU-" + host, At: 1.7e9 + float64(second), Value: watts}))
			require.NoError(t, err)
			recording.WriteString(string(line) + "\n")
		}
	}
	term := testkit.NewTerminal(t, 80, 24, gpuproc(t, nil, "top", "--replay", file(t, recording.String()), "--speed", "0"))
	term.Await(`(?s)END.*2 hosts.*Power 600W.*\nalpha .*100W.*\nbeta .*500W`)
	term.Press("Down", "Enter")
	term.Await(`(?s)beta.*Power 500W`)
	term.Press("q", "q")
	testkit.Eventually(t, "the end", func() bool { return term.Ask("pane_dead") == "1" })
}
