package job

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	sim "github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

const minute, hour = 60, 3600

// server counts the requests that reach a real one.
type server struct {
	url      string
	requests atomic.Int32
	// catchUp, if set, adds the samples of the time since it was last called, so that running jobs stay so.
	catchUp func(testing.TB)
}

func serve(t testing.TB, program string, h *sim.History, flags ...string) *server {
	t.Helper()
	slices.SortStableFunc(h.Jobs, func(a, b sim.Job) int { return int(a.From - b.From) })
	target, err := url.Parse(testkit.ServeHistory(t, program, &sim.History{}, flags...).URL)
	require.NoError(t, err)
	s, proxy := &server{}, httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	written := h.From
	s.url, s.catchUp = front.URL, func(t testing.TB) {
		if now := min(time.Now().Unix(), h.To); now-written >= 30 {
			_, err := h.Write(t.Context(), target.String()+"/api/v1/write", sim.Span{From: written, To: now})
			require.NoError(t, err)
			testkit.Get(target.String() + "/internal/force_flush") // VictoriaMetrics shows new samples only after some seconds.
			written = now
		}
	}
	s.catchUp(t)
	return s
}

// run runs gpuproc as on a login node whose site has named the server.
func (s *server) run(t testing.TB, args ...string) (stdout string, p *testkit.Process, err error) {
	t.Helper()
	if s.catchUp != nil {
		s.catchUp(t)
	}
	var out bytes.Buffer
	cmd := testkit.Command(nil, testkit.Binary(t, "gpuproc"), args...)
	cmd.Env, cmd.Stdout = append(cmd.Environ(), "GPUPROC_PROMETHEUS="+s.url, "TZ=UTC"), &out
	s.requests.Store(0)
	p = testkit.Start(t, cmd)
	err = p.Wait()
	return out.String(), p, err
}

func (s *server) text(t testing.TB, args ...string) string {
	t.Helper()
	stdout, p, err := s.run(t, args...)
	require.NoError(t, err, p.Output())
	t.Logf("gpuproc %s: %d queries\n%s", strings.Join(args, " "), s.requests.Load(), map[bool]string{true: stdout}[stdout[0] != '{'])
	return stdout
}

func (s *server) report(t testing.TB, args ...string) (r *report.Report) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(s.text(t, args...)), &r))
	return r
}

func (s *server) job(t testing.TB, args ...string) *report.Report {
	t.Helper()
	r := s.report(t, append([]string{"job", "--json"}, args...)...)
	assert.LessOrEqual(t, s.requests.Load(), int32(40), "queries")
	return r
}

func noteOf(r *report.Report, kind report.NoteKind) (texts string) {
	for _, n := range r.Notes {
		if n.Kind == kind {
			texts += n.Text
		}
	}
	return texts
}

func newHistory(hosts int, length time.Duration) *sim.History {
	h := &sim.History{Span: sim.Last(length, time.Now()), Interval: 60}
	for i := range hosts {
		h.Hosts = append(h.Hosts, sim.Host{Name: fmt.Sprintf("gpu%02d", i), GPUs: 8})
	}
	return h
}

// add adds a job on some GPUs in a row, from and to some seconds before the history's end.
func add(h *sim.History, holder gpu.Holder, first, gpus int, from, to int64, load *sim.Load) *sim.Job {
	j := sim.Job{Holder: holder, Span: sim.Span{From: h.To - from, To: h.To - to}, ByRank: map[int][]sim.Phase{}}
	j.Phases = []sim.Phase{{Since: j.From + 30, Load: load}}
	for i := first; i < first+gpus; i++ {
		j.Slots = append(j.Slots, sim.Slot{Host: i / 8, GPU: i % 8})
	}
	h.Jobs = append(h.Jobs, j)
	return &h.Jobs[len(h.Jobs)-1]
}

func slurm(id, user string) gpu.Holder {
	return gpu.Holder{Scheduler: "slurm", Job: id, User: user, Account: "language", Partition: "gpu", JobName: "pretrain"}
}

// change lets one rank have a load from some time on, and all the others another.
func change(j *sim.Job, since int64, rank int, own, others *sim.Load) {
	j.ByRank[rank] = []sim.Phase{j.Phases[0], {Since: since, Load: own}}
	j.Phases = append(j.Phases, sim.Phase{Since: since, Load: others})
}

var (
	heldBack = &sim.Load{Utilization: 99, SM: 63, Tensor: 41, DRAM: 29, PCIe: 1e8, Read: 3e7, Watts: 470, Memory: 0.9, Cores: 1.4}
	waiting  = &sim.Load{Utilization: 100, SM: 15, Watts: 120, Memory: 0.9, Cores: 1}
	absent   = &sim.Load{Watts: 110, Memory: 0.9}
)

const running = -hour

func cluster() *sim.History {
	h := newHistory(9, 30*time.Hour)
	add(h, slurm("100", "ada"), 0, 1, 20*hour, 19*hour, sim.Training)
	add(h, slurm("101", "bo"), 8, 16, 29*hour, 2*hour, sim.FineTuning)
	h.Hosts[1].Gaps = []sim.Span{{From: h.To - 20*hour, To: h.To - 18*hour}}
	h.Hosts[2].Stops = []sim.Span{{From: h.To - 10*hour, To: h.To - 10*hour + 20}}
	change(add(h, slurm("102", "chen"), 24, 40, 12*hour, running, sim.Training), h.To-3*hour, 27, sim.Training, heldBack)
	change(add(h, slurm("103", "dara"), 4, 4, 10*hour, running, sim.Training), h.To-30*minute, 2, absent, waiting)

	add(h, slurm("104", "emre"), 1, 1, 28*hour, 27*hour, sim.Training)
	add(h, slurm("104", "femi"), 2, 2, 5*hour, 3*hour, sim.Training)
	add(h, slurm("105", "gita"), 3, 1, 28*hour, 26*hour, sim.Training)
	add(h, slurm("105", "gita"), 3, 1, 25*hour+30*minute, 24*hour+30*minute, sim.Training)
	add(h, slurm("106", "hugo"), 1, 2, 24*hour, 23*hour, sim.Idle)
	add(h, slurm("110", "hugo"), 4, 4, 24*hour, 23*hour, sim.Idle).ByRank[0] = []sim.Phase{{Since: h.To - 24*hour, Load: sim.Training}}
	for task := range int64(12) {
		holder := slurm(strconv.FormatInt(611-task, 10), "ada")
		holder.ArrayJob, holder.ArrayTask = "600", strconv.FormatInt(task, 10)
		load := map[bool]*sim.Load{true: sim.Parked, false: sim.Training}[task == 7]
		add(h, holder, int(task%3), 1, 18*hour-task/3*hour, 18*hour-task/3*hour-(30+task)*minute, load)
	}
	for i := range 2 {
		pod := gpu.Holder{Namespace: "ml", PodName: fmt.Sprint("tune-worker-", i), PodUID: fmt.Sprintf("abcdef0%d-0000-4000", i)}
		add(h, pod, 2*i, 2, 12*hour, 10*hour+30*minute, sim.Training)
	}
	add(h, slurm("107", "ada"), 64, 2, 6*hour, running, sim.Training)
	h.Hosts[8].Gaps = []sim.Span{{From: h.To - 2*hour, To: h.To + hour}}
	for i := range 2 {
		add(h, slurm(fmt.Sprint(108+i), "bo"), 66, 1, 29*hour, 7*hour, sim.Training).Share = 0.5
	}
	h.To -= running // The jobs go on while the test does.
	return h
}

func truthOf(h *sim.History, id string) sim.Totals {
	return h.Truth(h.Span, func(h gpu.Holder) string { return h.Job })[id]
}

func TestJobsOfEveryKindOnRealServers(t *testing.T) {
	t.Parallel()
	for _, program := range testkit.Servers {
		t.Run(program, func(t *testing.T) {
			h := cluster()
			s := serve(t, program, h)
			for name, test := range map[string]func(*testing.T, *server, *sim.History){
				"small": testSmallJob, "long": testLongJob, "stragglers": testStragglerAndHang, "reused": testReusedIDs,
				"groups": testArrayAndPods, "states": testOddJobs, "refusals": testRefusals,
			} {
				t.Run(name, func(t *testing.T) { test(t, s, h) })
			}
		})
	}
}

func testSmallJob(t *testing.T, s *server, h *sim.History) {
	r := s.job(t, "100", "--price", "2")
	assert.Equal(t, report.StateEnded, r.Allocation.State)
	assert.Empty(t, r.Notes)
	assert.InEpsilon(t, 2, r.Allocation.Figures.Get("cost").Value, 0.001)
	assert.InEpsilon(t, truthOf(h, "100").Joules/3.6e6, r.Allocation.Figures.Get("kwh").Value, 0.001)
	assert.InEpsilon(t, sim.Training.Cores, r.Allocation.Figures.Get("cpu_cores").Value, 0.05)
	assert.InEpsilon(t, 0.9, r.GPUs[0].Figures.Get(report.GPUPeakKey).Over(r.GPUs[0].Figures.Get(report.GPULimitKey)).Value, 0.001)

	same := s.report(t, "report", "--job", "100", "--from", "-1d", "--price", "2", "--json", "-")
	assert.Equal(t, same.Limit, r.Limit)
	for _, v := range same.Cost {
		assert.InEpsilon(t, v.Number, r.Cost.Get(v.Key).Value, 0.001, v.Key)
	}

	page := filepath.Join(t.TempDir(), "job.html")
	assert.Regexp(t, `(?s)^Job 100 \(pretrain\) of ada on 1 GPU of gpu00: limited by the GPUs themselves.*`+
		`compute +9\d% +█+.*GPU\s+utilization\s+9[7-9]%.*gpu00 GPU 0 +9[7-9].*SIMULATED`, s.text(t, "job", "100", "--html", page))
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(html), "Job 100 (pretrain) of ada")
	assert.LessOrEqual(t, strings.Count(s.text(t, "job", "100", "--short"), "\n"), 10)

	inside := fmt.Sprint(r.Allocation.From.Unix() + 30*minute)
	part := s.job(t, "100", "--from", inside)
	assert.Contains(t, noteOf(part, report.NotePartOfJob), "began before --from")
	assert.InDelta(t, 29.5, 60*part.Allocation.Figures.Get("gpu_hours").Value, 1.5, "minutes, to within a sample")
	assert.Contains(t, noteOf(s.job(t, "100", "--to", inside), report.NotePartOfJob), "goes on after --to")
	part = s.report(t, "report", "--job", "100", "--from", inside, "--duration", "1h", "--json", "-")
	assert.Contains(t, noteOf(part, report.NotePartOfJob), "began before --from")
}

func testLongJob(t *testing.T, s *server, h *sim.History) {
	r, truth := s.job(t, "101"), truthOf(h, "101")
	assert.Empty(t, noteOf(r, report.NoteReusedID), "a gap is no second job")
	assert.Contains(t, noteOf(r, report.NoteGap), "gpu01")
	assert.NotEmpty(t, noteOf(r, report.NoteResolution))
	assert.InEpsilon(t, truth.Hours(), r.Allocation.Figures.Get("gpu_hours").Value, 0.002)
	assert.InEpsilon(t, truth.Joules/3.6e6, r.Allocation.Figures.Get("kwh").Value, 0.002)
	assert.InEpsilon(t, truth.Joules, r.Cost.Get("joules").Value, 0.01)
	assert.InEpsilon(t, 0.93, r.Cost.Get("avg_gpu_utilization").Value, 0.005)
	assert.Contains(t, r.Partial, "avg_gpu_utilization")
	assert.Equal(t, "gpu", r.Limit.Cause)
	assert.Empty(t, r.Findings)

	s.report(t, "report", "--job", "101", "--from", "-7d", "--json", "-")
	assert.LessOrEqual(t, s.requests.Load(), int32(40), "report's queries")
}

func testStragglerAndHang(t *testing.T, s *server, h *sim.History) {
	now := time.Unix(h.To+running, 0)
	text := s.text(t, "job", "102")
	assert.Contains(t, text, "Where: host gpu06, GPU 3, rank 27")
	assert.LessOrEqual(t, strings.Count(text, "\n"), 30, "one screen")
	assert.Contains(t, s.text(t, "job", "102", "--full"), "Evidence for the verdict")
	r := s.job(t, "102")
	assert.Equal(t, "lagging_gpu running", r.Limit.Cause+" "+string(r.Allocation.State))
	assert.Len(t, r.GPUs, 40)
	assert.WithinDuration(t, now.Add(-3*time.Hour), r.Limit.Since, 20*time.Minute)
	assert.InEpsilon(t, 40*time.Since(r.Limit.Since).Seconds()*(1-41.0/62), r.Limit.LostGPUSeconds, 0.1)

	assert.Contains(t, strings.Join(strings.Fields(s.text(t, "job", "103", "--short")), " "), "gpu00 GPU 6 (rank 2) has not joined")
	r = s.job(t, "103")
	assert.Equal(t, "hang", r.Limit.Cause)
	assert.WithinDuration(t, now.Add(-30*time.Minute), r.Limit.Since, 4*time.Minute)

	list := s.text(t, "jobs", "--running", "--from", "-2h")
	assert.Regexp(t, `(?m)^102 .* straggler for \w+ or more: gpu06 GPU 3 \(rank 27\)$`, list)
	assert.Regexp(t, `(?m)^103 .* hang for \w+: gpu00 GPU 6 \(rank 2\)$`, list)
	assert.Regexp(t, `103: No GPU of the job has worked since`, list)
}

func testReusedIDs(t *testing.T, s *server, _ *sim.History) {
	r := s.job(t, "104")
	assert.Equal(t, "femi", r.Job.User)
	assert.InEpsilon(t, 4, r.Allocation.Figures.Get("gpu_hours").Value, 0.001)
	assert.Regexp(t, `used 2 times.*that of emre`, noteOf(r, report.NoteReusedID))
	assert.InEpsilon(t, 1, s.job(t, "104", "--user", "emre").Allocation.Figures.Get("gpu_hours").Value, 0.001)

	r = s.job(t, "105")
	assert.InEpsilon(t, 1, r.Allocation.Figures.Get("gpu_hours").Value, 0.001)
	_, flags, _ := strings.Cut(noteOf(r, report.NoteReusedID), "(")
	earlier := s.job(t, append(strings.Fields(strings.TrimSuffix(flags, ").")), "105")...)
	assert.InEpsilon(t, 2, earlier.Allocation.Figures.Get("gpu_hours").Value, 0.001, "the note's flags choose the earlier run")
}

func testArrayAndPods(t *testing.T, s *server, _ *sim.History) {
	assert.Contains(t, s.text(t, "job", "600"), "Array 600 (pretrain) of ada with 12 tasks")
	r := s.job(t, "600")
	assert.InEpsilon(t, 12*35.5/60, r.Allocation.Figures.Get("gpu_hours").Value, 0.001)
	assert.Equal(t, "600_7", r.Members[0].Name)
	assert.InEpsilon(t, 37.0/60, r.Members[0].Figures.Get("idle_gpu_hours").Value, 0.001)
	assert.Contains(t, noteOf(r, report.NotePartOfJob), "600_11")
	assert.Equal(t, "604 idle", fmt.Sprint(s.job(t, "600_7").Job.ID, " ", s.job(t, "604").Limit.Cause))

	for _, id := range []string{"tune-worker-1", "ml/tune-worker-1", "abcdef01"} {
		r = s.job(t, id)
		assert.Equal(t, "pod ml/tune-worker-1 2 3", fmt.Sprint(r.Allocation.Kind, " ", r.Allocation.Name, " ", len(r.GPUs), " ",
			r.Allocation.Figures.Get("gpu_hours").Value))
	}
	r = s.job(t, "ml/tune-*")
	assert.Equal(t, "workload 4 2 gpu", fmt.Sprint(r.Allocation.Kind, " ", len(r.GPUs), " ", len(r.Members), " ", r.Limit.Cause))
}

func testOddJobs(t *testing.T, s *server, _ *sim.History) {
	r := s.job(t, "106")
	assert.Equal(t, "never_used", r.Limit.Cause)
	assert.InEpsilon(t, 2, r.Allocation.Figures.Get("idle_gpu_hours").Value, 0.001)

	assert.Equal(t, "The job holds 4 GPUs, and has used only 1 of them.", s.job(t, "110").Limit.Explanation)

	r = s.job(t, "107")
	assert.Equal(t, report.StateUnknown, r.Allocation.State)
	assert.Contains(t, r.Allocation.Partial, "gpu_hours")

	r = s.job(t, "108")
	assert.True(t, r.GPUs[0].Shared)
	assert.InEpsilon(t, 11, r.Allocation.Figures.Get("gpu_hours").Value, 0.001)
	assert.InEpsilon(t, 11*hour, r.Cost.Get("gpu_seconds").Value, 0.01)
	assert.Equal(t, "gpu", r.Limit.Cause, "it uses all of its half")
}

func testRefusals(t *testing.T, s *server, _ *sim.History) {
	for id, want := range map[string]string{
		"99": `has no job, array, pod or workload "99"`, "other/tune-worker-1": "has no job", "*": "that is no id",
		`1"} or {a=~".*`: "has no job", "1.0": "has no job", "\x1b[2J": "has no job", "\xff": "that is no id",
	} {
		_, p, err := s.run(t, "job", id)
		require.Error(t, err)
		assert.Contains(t, p.Output(), want)
		assert.NotContains(t, p.Output(), "\x1b")
	}
}

func TestWhatTheFirstReleaseStoredAndPushed(t *testing.T) {
	t.Parallel()
	h := newHistory(2, 20*time.Hour)
	h.FirstRelease, h.Pushed = true, true
	add(h, slurm("1", "ada"), 0, 12, 19*hour, hour, sim.Training)
	change(add(h, slurm("2", "bo"), 12, 4, 3*hour, hour, sim.Training), h.To-2*hour, 1, sim.Training, heldBack)
	h.Hosts[0].Relabels = []int64{h.To - 5*hour}
	for _, program := range testkit.Servers {
		s := serve(t, program, h)
		r := s.job(t, "1")
		assert.InEpsilon(t, 12*18, r.Allocation.Figures.Get("gpu_hours").Value, 0.002)
		assert.InEpsilon(t, truthOf(h, "1").Joules/3.6e6, r.Allocation.Figures.Get("kwh").Value, 0.01)
		assert.Equal(t, "gpu ended", r.Limit.Cause+" "+string(r.Allocation.State))
		assert.Contains(t, s.text(t, "job", "2"), "Where: host gpu01, GPU 5\n")
	}
}

func TestThousandsOfLoaderWorkersAreAddedUp(t *testing.T) {
	t.Parallel()
	h := newHistory(1, 48*time.Hour)
	h.Interval = 30
	j := add(h, slurm("1", "ada"), 0, 8, 47*hour, hour, sim.Starved)
	j.Workers, j.Epoch = 3, 25*minute
	for _, program := range testkit.Servers {
		r := serve(t, program, h).job(t, "1")
		assert.NotEmpty(t, noteOf(r, report.NoteResolution))
		assert.Equal(t, "data_loading", r.Limit.Cause, r.Limit.Checks)
		assert.Contains(t, r.Limit.Advice, "Raise num_workers from 3")
		assert.Contains(t, r.Limit.Advice, "16 more cores", "of 64, each rank has three cores and each worker one")
	}
}

// The Helm chart gives series their workload's name. Here the server adds it to all.
func TestAWorkloadsPodsAreOneJob(t *testing.T) {
	t.Parallel()
	h := newHistory(2, 2*time.Hour)
	for i, load := range []*sim.Load{heldBack, sim.Training} {
		holder := gpu.Holder{Namespace: "ml", PodName: fmt.Sprint("tune-", i), PodUID: fmt.Sprint(i)}
		pod := add(h, holder, 8*i, 2, hour+int64(i)*hour/6, 0, sim.Training)
		change(pod, h.To-30*minute, 1, load, heldBack)
	}
	s := serve(t, "victoria-metrics", &sim.History{})
	_, err := h.Write(t.Context(), s.url+"/api/v1/write?extra_label=k8s_workload_name=tune", h.Span)
	require.NoError(t, err)
	testkit.Get(s.url + "/internal/force_flush")

	r := s.job(t, "ml/tune")
	assert.Equal(t, "workload ml/tune 4", fmt.Sprint(r.Allocation.Kind, " ", r.Allocation.Name, " ", len(r.GPUs)))
	assert.Contains(t, noteOf(r, report.NotePartOfJob), "in which 2 of its pods ran side by side")
	require.Len(t, r.Findings, 1)
	assert.Equal(t, "gpu01 GPU 1", r.Findings[0].Where(), "each pod has a rank 1")
}

func TestAServerThatRefusesLargeQueriesGivesTheSameReport(t *testing.T) {
	t.Parallel()
	h := newHistory(2, 3*time.Hour)
	add(h, slurm("1", "ada"), 0, 16, 2*hour, hour, sim.Training)
	limits := map[string][]string{
		"prometheus": {"--query.max-samples=5000"}, "victoria-metrics": {"-search.maxUniqueTimeseries=200", "-search.maxExportSeries=200"},
	}
	for program, limit := range limits {
		s := serve(t, program, h, limit...)
		for _, command := range [][]string{{"job", "1", "--json"}, {"report", "--from", "-3h", "--json", "-"}} {
			r := s.report(t, command...)
			assert.InEpsilon(t, truthOf(h, "1").Joules, r.Cost.Get("joules").Value, 0.03, program)
			assert.Equal(t, "gpu", r.Limit.Cause)
			assert.Len(t, r.GPUs, 16)
			assert.Greater(t, s.requests.Load(), int32(20), "the limit was reached")
		}
	}
}
