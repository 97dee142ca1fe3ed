package job

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestAJobUnderTheReadyConfigurationsWhileItRunsAndAfter(t *testing.T) {
	t.Parallel()
	var targets []string
	var hosts []*testkit.Host
	var ranks []*testkit.Job
	for id, config := range []string{"default.yaml", "lean.yaml"} {
		host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
		require.NoError(t, host.SetSlurmJobs(sim.SlurmJob{ID: id + 1, User: "ada", GPUs: []int{0}}))
		rank := host.RunSpec(sim.Spec{Command: []string{"python3", "train.py"}, Env: []string{fmt.Sprint("SLURM_JOB_ID=", id+1)}})
		rank.On(0, 2048, sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40}).Child("pt_data_worker")
		testkit.Shipped(t, host, config, []string{"GPUPROC_LISTEN=" + address, "GPUPROC_INTERVAL=1s"},
			fmt.Sprint("receivers::gpuproc::host_name: node", id+1), "receivers::gpuproc::sample_interval: 1s")
		targets, hosts, ranks = append(targets, address), append(hosts, host), append(ranks, rank)
	}
	prometheus := testkit.StartPrometheus(t, t.TempDir(), targets...)
	prometheus.Await(`count(count_over_time(process_gpu_memory_usage_bytes{hpc_job_id!=""}[1m]) > 20) == 2`)
	s := &server{url: prometheus.URL}

	r := s.job(t, "1")
	assert.Equal(t, "running gpu", string(r.Allocation.State)+" "+r.Limit.Cause)
	for _, check := range r.Limit.Checks {
		assert.NotNil(t, check.Holds, "default.yaml lacks what the check of %s needs: %s", check.Name, check.Evidence)
	}
	assert.Regexp(t, `(?s)kept busy.*Not judged: throttling.*Real\s+Utilization\s+\S*62%.*as\s+configs/lean.yaml\s+does`,
		s.text(t, "job", "2"))

	require.NoError(t, hosts[0].SetSlurmJobs())
	ranks[0].Exit()
	testkit.Eventually(t, "the job's end", func() bool { return s.job(t, "1").Allocation.State == report.StateEnded })
}

func TestAServerWithTLSATokenATenantAndTroubles(t *testing.T) {
	t.Parallel()
	h := cluster()
	h.Jobs, h.Hosts = h.Jobs[:1], h.Hosts[:1]
	h.From, h.To = h.Jobs[0].From-hour, h.Jobs[0].To+hour
	target, err := url.Parse(serve(t, "prometheus", h).url)
	require.NoError(t, err)
	var requests atomic.Int32
	var partial atomic.Bool
	front := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer sesame" || r.Header.Get("X-Scope-OrgID") != "research":
			http.Error(w, "no org id", http.StatusUnauthorized)
		case requests.Add(1)%6 == 0:
			http.Error(w, "too many outstanding requests", http.StatusTooManyRequests)
		case partial.CompareAndSwap(true, false):
			fmt.Fprint(w, `{"status":"success","warnings":["a store is down"],"data":{"resultType":"matrix","result":[]}}`)
		default:
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
		}
	}))
	defer front.Close()
	dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{
		"ca.pem":   string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})),
		"tls.yml":  "tls_config: {ca_file: ca.pem}",
		"full.yml": "{tls_config: {ca_file: ca.pem}, authorization: {credentials: sesame}, http_headers: {X-Scope-OrgID: {values: [research]}}}",
	})
	s := &server{url: front.URL}
	for config, want := range map[string]string{os.DevNull: "name its CA", filepath.Join(dir, "tls.yml"): "give the credentials"} {
		_, p, err := s.run(t, "job", "100", "--http-config", config)
		require.Error(t, err)
		assert.Contains(t, p.Output(), want)
	}
	assert.Empty(t, s.job(t, "100", "--http-config", filepath.Join(dir, "full.yml")).Notes)

	partial.Store(true)
	r := s.job(t, "100", "--http-config", filepath.Join(dir, "full.yml"))
	assert.Contains(t, noteOf(r, report.NotePartialAnswer), "a store is down")
	assert.Contains(t, r.Partial, "joules")
	assert.Contains(t, r.Allocation.Partial, "gpu_hours")
}

func TestCtrlCEndsALongQueryAndItsProgress(t *testing.T) {
	t.Parallel()
	ended := make(chan struct{}, 1)
	slow := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseForm())
		<-r.Context().Done()
		ended <- struct{}{}
	}))
	t.Cleanup(slow.Close)
	terminal := testkit.NewTerminal(t, 100, 10, testkit.Command(nil, testkit.Binary(t, "gpuproc"), "job", "1", "--prometheus", slow.URL))
	terminal.Await(`\d s: query 1 to the Prometheus at .*; Ctrl-C ends it`)
	terminal.Press("C-c")
	testkit.Eventually(t, "the query's end", func() bool { return len(ended) > 0 })
}
