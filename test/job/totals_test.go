package job

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	sim "github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// troubled returns twelve hours of hosts whose collectors and data come and go.
func troubled() *sim.History {
	const length = 12 * hour
	h := newHistory(17, length*time.Second)
	h.SparseClasses = true
	during := func(from, to int64) []sim.Span { return []sim.Span{{From: h.From + from, To: h.From + to}} }
	run := func(id string, first, gpus int, from, to int64) *sim.Job {
		return add(h, slurm(id, "ada"), first, gpus, length-from, length-to, sim.Training)
	}
	run("restart-in-gap", 0, 1, hour, 9*hour)
	h.Hosts[0].Gaps, h.Hosts[0].Stops = during(2*hour, 5*hour), during(2*hour+minute, 2*hour+minute+10)
	run("requeued-in-gap", 8, 1, hour, 2*hour)
	run("requeued-in-gap", 8, 1, 3*hour, 8*hour)
	h.Hosts[1].Gaps = during(2*hour, 5*hour)
	run("host-gone", 23, 2, hour, 9*hour)
	h.Hosts[3].Gaps = during(3*hour, 2*length)
	run("host-gone-running", 39, 2, hour, 2*length)
	h.Hosts[5].Gaps = during(3*hour, 2*length)
	run("collector-off", 48, 1, hour, 9*hour)
	h.Hosts[6].Stops = during(4*hour, 4*hour+20*minute)
	run("ended-in-gap", 56, 1, hour, 9*hour+30*minute)
	h.Hosts[7].Gaps = during(9*hour, 10*hour)
	run("began-in-gap", 64, 1, 2*hour, 9*hour)
	h.Hosts[8].Gaps = during(hour, 3*hour)
	run("ended-with-gap", 128, 1, hour, 8*hour)
	h.Hosts[16].Gaps = during(7*hour, 8*hour)
	run("many-gaps", 72, 1, hour, 11*hour)
	for from := int64(2 * hour); from < 10*hour; from += 20 * minute {
		h.Hosts[9].Gaps = append(h.Hosts[9].Gaps, during(from, from+10*minute)...)
	}
	run("namesake-goes-on", 112, 1, hour, 9*hour)
	h.Hosts[14] = sim.Host{Name: "node1", Cluster: "A", GPUs: 2, Gaps: during(5*hour, 2*length)}
	h.Hosts[15] = sim.Host{Name: "node1", Cluster: "B", GPUs: 2}

	run("both-clusters", 113, 1, hour, 2*hour)
	run("both-clusters", 121, 1, hour, 3*hour)
	run("moved", 80, 1, hour, 3*hour)
	run("moved", 81, 1, 3*hour+2*minute, 11*hour+2*minute)
	run("twin", 88, 2, 2*hour, 2*length).Account = "vision"
	run("twin", 96, 2, 9*hour, 2*length)
	smaller := *heldBack
	smaller.Memory = 0.45
	change(run("sweep", 104, 4, 8*hour, 11*hour), h.From+10*hour, 0, sim.Training, &smaller)
	h.To -= running
	return h
}

func TestJobsWithGapsRestartsAndOtherUsesOfTheirIDs(t *testing.T) {
	t.Parallel()
	for _, program := range testkit.Servers {
		t.Run(program, func(t *testing.T) {
			h := troubled()
			s := serve(t, program, h)
			t.Run("totals", func(t *testing.T) { testTotalsAreThoseOfJobs(t, s, h.From) })
			t.Run("uses", func(t *testing.T) { testUsesOfOneUser(t, s) })
			r := s.job(t, "sweep")
			assert.Empty(t, r.Findings, "tasks that go on to smaller models wait for nobody")
			assert.NotEqual(t, "lagging_gpu", r.Limit.Cause)
		})
	}
}

func testTotalsAreThoseOfJobs(t *testing.T, s *server, from int64) {
	type listed struct {
		ID       string `json:"job"`
		State    report.JobState
		GPUHours float64 `json:"gpu_hours"`
		KWh      float64
		Partial  []string
	}
	var list struct{ Rows []listed }
	require.NoError(t, json.Unmarshal([]byte(s.text(t, "jobs", "--from", "-13h", "--json")), &list))
	for id, want := range map[string]struct {
		hours   float64
		state   report.JobState
		partial bool
	}{
		"restart-in-gap":    {7.98, report.StateEnded, false},
		"requeued-in-gap":   {6, report.StateEnded, true},
		"host-gone":         {10, report.StateUnknown, true},
		"host-gone-running": {13, report.StateRunning, true},
		"collector-off":     {7.67, report.StateEnded, true},
		"ended-in-gap":      {8, report.StateEnded, true},
		"began-in-gap":      {7, report.StateEnded, false},
		"namesake-goes-on":  {4, report.StateUnknown, true},
		"many-gaps":         {10, report.StateEnded, false},
	} {
		a := s.job(t, id, "--price", "2").Allocation
		at := slices.IndexFunc(list.Rows, func(j listed) bool { return j.ID == id })
		require.GreaterOrEqual(t, at, 0, id)
		same, within := list.Rows[at], map[bool]float64{true: 0.05, false: 0.0001}[want.state == report.StateRunning]
		assert.InEpsilon(t, want.hours, a.Figures.Get("gpu_hours").Value, max(within, 0.005), id)
		assert.InEpsilon(t, same.GPUHours, a.Figures.Get("gpu_hours").Value, within, id)
		assert.InEpsilon(t, same.KWh, a.Figures.Get("kwh").Value, within, id)
		assert.Equal(t, []report.JobState{want.state, want.state}, []report.JobState{a.State, same.State}, id)
		assert.Equal(t, want.partial, slices.Contains(same.Partial, "gpu_hours"), id)
		for _, key := range []string{"gpu_hours", "kwh", "cost"} {
			assert.Equal(t, want.partial, slices.Contains(a.Partial, key), "%s of %s", key, id)
		}
	}
	began := s.job(t, "began-in-gap")
	assert.InEpsilon(t, hour, began.Budget.Get("unmeasured").Value, 0.05, "its counter has an hour that the server has no sample of")
	assert.InEpsilon(t, 7*hour, began.Cost.Get("gpu_seconds").Value, 0.01)
	assert.Contains(t, began.Partial, "avg_gpu_utilization")
	assert.InDelta(t, from+2*hour, began.Allocation.From.Unix(), 120)
	if a := s.job(t, "ended-with-gap").Allocation; !slices.Contains(a.Partial, "gpu_hours") {
		assert.InEpsilon(t, 7, a.Figures.Get("gpu_hours").Value, 0.01, "a scrape may just catch its last moment")
	}
	assert.Regexp(t, `GPU-hours:\s+(10|9)\.\d+\s+\(partial\)`, s.text(t, "job", "host-gone", "--short"))
	assert.Contains(t, noteOf(s.job(t, "host-gone"), report.NoteGap), "The data of gpu03 stops")
}

func testUsesOfOneUser(t *testing.T, s *server) {
	otherUse := func(r *report.Report) *report.Report {
		_, flags, _ := strings.Cut(noteOf(r, report.NoteReusedID), "(")
		return s.job(t, append(strings.Fields(strings.TrimSuffix(flags, ").")), r.Allocation.Name)...)
	}
	latest := s.job(t, "moved")
	for hours, r := range map[float64]*report.Report{8: latest, 2: otherUse(latest)} {
		assert.Len(t, r.GPUs, 1)
		assert.InEpsilon(t, hours, r.Allocation.Figures.Get("gpu_hours").Value, 0.01)
		assert.InDelta(t, 0.99, r.Cost.Get("avg_gpu_utilization").Value, 0.02)
		assert.Equal(t, report.StateEnded, r.Allocation.State)
	}

	whose := func(r *report.Report) string { return fmt.Sprint(r.Job.Account, " ", r.Job.Hosts, " ", len(r.GPUs)) }
	latest = s.job(t, "twin")
	assert.Equal(t, "language [gpu12] 2", whose(latest))
	assert.Contains(t, noteOf(latest, report.NoteReusedID), "in account vision")
	assert.Equal(t, "vision [gpu11] 2", whose(otherUse(latest)))
	assert.Equal(t, "vision [gpu11] 2", whose(s.job(t, "twin", "--host", "gpu11")))

	hours := func(r *report.Report) float64 { return r.Allocation.Figures.Get("gpu_hours").Value }
	latest = s.job(t, "both-clusters")
	assert.InEpsilon(t, 2, hours(latest), 0.01)
	assert.InEpsilon(t, 1, hours(otherUse(latest)), 0.01)
	assert.InEpsilon(t, 1, hours(s.job(t, "both-clusters", "--host", "A/node1")), 0.01)
}

// This is how VictoriaMetrics stores what is pushed to it, unless it has the shipped relabel file.
func TestSeriesWithoutHostsNameTheMissingRelabelFile(t *testing.T) {
	t.Parallel()
	h := newHistory(2, 2*time.Hour)
	add(h, slurm("1", "ada"), 7, 2, 90*minute, 30*minute, sim.Training)
	dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{
		"relabel.yml": "[{source_labels: [instance], target_label: host_name}, {action: labeldrop, regex: instance}]",
	})
	s := serve(t, "victoria-metrics", h, "-relabelConfig="+dir+"/relabel.yml")
	_, p, err := s.run(t, "job", "1")
	require.Error(t, err)
	assert.Contains(t, p.Output(), "victoriametrics-relabel.yml")
	for _, command := range []string{"jobs", "usage"} {
		text := s.text(t, command, "--from", "-3h")
		assert.Contains(t, text, "victoriametrics-relabel.yml")
		assert.Contains(t, text, "!2.00")
		assert.Contains(t, text, "Hosts: –.")
		assert.NotContains(t, text, "most of it on")
	}
}
