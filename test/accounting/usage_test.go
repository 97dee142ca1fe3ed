package accounting

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// row has the keys of all three commands.
type row struct {
	User, Account, Namespace, Job, Name, State, Cause, Reason string
	Cluster, Host, GPU, Health                                string
	Hosts, Partial, Estimated                                 []string
	Start, End                                                time.Time
	GPUs                                                      int
	Free                                                      bool
	BeganEarlier                                              bool    `json:"began_earlier"`
	Hours                                                     float64 `json:"gpu_hours"`
	Idle                                                      float64 `json:"idle_gpu_hours"`
	Unknown                                                   float64 `json:"unknown_gpu_hours"`
	Model, Day                                                string
	Absent                                                    map[string]string
	Unmeasured                                                float64 `json:"unmeasured_gpu_hours"`
	Installed                                                 float64 `json:"installed_gpu_hours"`
	Computing                                                 float64 `json:"computing_gpu_hours"`
	MedianPeak                                                float64 `json:"p50_peak_vram_bytes"`
	HighestPeak                                               float64 `json:"max_peak_vram_bytes"`
	Xid                                                       int
	KWh, Cost                                                 *float64
}

type answer struct {
	Rows      []row
	Total     row
	Notes     []struct{ Kind, Text string }
	NoData    float64 `json:"no_data_share"`
	Simulated bool
	Ledger    string
}

func (a answer) by(key func(row) string) map[string]row {
	rows := map[string]row{}
	for _, r := range a.Rows {
		rows[key(r)] = r
	}
	return rows
}

func (a answer) kinds() (kinds []string) {
	for _, note := range a.Notes {
		kinds = append(kinds, note.Kind)
	}
	return kinds
}

func run(t *testing.T, host *testkit.Host, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	var out, complaints bytes.Buffer
	cmd := testkit.Command(host, testkit.Binary(t, "gpuproc"), args...)
	cmd.Env = append(cmd.Env, "GPUPROC_PROMETHEUS=", "TZ=UTC")
	cmd.Stdout, cmd.Stderr = &out, &complaints
	err = cmd.Run()
	return out.String(), complaints.String(), err
}

func ask(t *testing.T, host *testkit.Host, args ...string) (a answer) {
	t.Helper()
	stdout, stderr, err := run(t, host, append(args, "--json")...)
	require.NoError(t, err, stderr)
	require.NoError(t, json.Unmarshal([]byte(stdout), &a), stdout)
	return a
}

func during(server *testkit.Prometheus, period clustersim.Span, args ...string) []string {
	return append(args, "--prometheus", server.URL, "--from", fmt.Sprint(period.From), "--to", fmt.Sprint(period.To))
}

// keys has, for each choice of --by, the key of a holder and that of a row.
var keys = map[string]struct {
	ofHolder func(gpu.Holder) string
	ofRow    func(row) string
}{
	"user":      {func(h gpu.Holder) string { return h.User }, func(r row) string { return r.User }},
	"account":   {func(h gpu.Holder) string { return h.Account }, func(r row) string { return r.Account }},
	"namespace": {func(h gpu.Holder) string { return h.Namespace }, func(r row) string { return r.Namespace }},
	"job": {
		func(h gpu.Holder) string { return h.Job + strings.Trim(h.Namespace+"/"+h.PodName, "/") }, func(r row) string { return r.Job },
	},
}

// assertTruth holds each row to within 1% of the truth, or slack GPU-minutes. A marked row gets what its mark says.
func assertTruth(t *testing.T, history *clustersim.History, period clustersim.Span, by string, got answer, slack float64) {
	t.Helper()
	truth, rows := history.Truth(period, keys[by].ofHolder), got.by(keys[by].ofRow)
	for key := range rows {
		if _, known := truth[key]; !known {
			truth[key] = clustersim.Totals{}
		}
	}
	for key, want := range truth {
		r, delta := rows[key], max(0.01*want.Hours(), slack/60)
		if slices.Contains(r.Partial, "gpu_hours") {
			assert.Less(t, r.Hours, want.Hours()+delta, "%s %q", by, key)
			continue
		}
		assert.InDelta(t, want.Hours(), r.Hours, delta, "%s %q", by, key)
		if !slices.Contains(r.Estimated, "idle_gpu_hours") {
			assert.InDelta(t, want.Seconds[classify.Idle]/3600, r.Idle, delta, "idle of %s %q", by, key)
			assert.InDelta(t, want.Seconds[classify.Unknown]/3600, r.Unknown, delta, "unknown of %s %q", by, key)
		}
		if !slices.Contains(r.Estimated, "kwh") && want.Hours() > delta && assert.NotNil(t, r.KWh, key) {
			assert.InDelta(t, want.Joules/3.6e6, *r.KWh, delta*0.64, "energy of %s %q", by, key)
		}
	}
}

func TestUsageIsWithinOnePercentOfAGeneratedHistory(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*clustersim.History){
		"scraped":         func(*clustersim.History) {},
		"pushed and lean": func(h *clustersim.History) { h.Pushed, h.SparseClasses, h.Interval = true, true, 20 },
		"relabelled at each restart": func(h *clustersim.History) {
			for i := range h.Hosts {
				for _, stop := range h.Hosts[i].Stops {
					h.Hosts[i].Relabels = append(h.Hosts[i].Relabels, stop.To)
				}
			}
		},
	} {
		history := clustersim.Generate(clustersim.Options{Seed: 2, Span: recently(48 * time.Hour), Hosts: 4, Jobs: 300, Restarts: 4})
		history.AccountingOnly = true
		change(history)
		period := clustersim.Span{From: history.From + 5*3600 + 1234, To: history.To - 3*3600 - 567}
		t.Run(name, func(t *testing.T) {
			onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
				for by := range keys {
					got := ask(t, nil, during(server, period, "usage", "--by", by)...)
					// A job of 16 GPUs can lose a scrape interval on each, at an edge or a restart.
					assertTruth(t, history, period, by, got, map[string]float64{"job": 16 * 1.2}[by])
					assert.Empty(t, got.Total.Partial)
					assert.Empty(t, got.Total.Estimated)
					assert.Zero(t, got.NoData)
					assert.Equal(t, []string{"simulated"}, got.kinds())
				}
			})
		})
	}
}

const minute, hour = 60, 3600

// ordeals returns a history of three days with a host and a user for each way in which counting can go wrong,
// and its middle day.
func ordeals() (*clustersim.History, clustersim.Span) {
	history := &clustersim.History{Span: recently(72 * time.Hour), Interval: 60}
	day := clustersim.Span{From: history.From + 24*hour + 17, To: history.From + 48*hour + 17}
	span := func(from, to int64) clustersim.Span { return clustersim.Span{From: day.From + from, To: day.From + to} }
	spans := func(from, to int64) []clustersim.Span { return []clustersim.Span{span(from, to)} }
	add := func(name string, host clustersim.Host, share float64, lives ...clustersim.Span) {
		host.Name, host.GPUs = name, 1
		for i, life := range lives {
			holder := gpu.Holder{Scheduler: "slurm", Job: strings.TrimSuffix(name+" "+strconv.Itoa(i), " 0"), User: name}
			if name == "no job" {
				holder = gpu.Holder{Scheduler: gpu.NoScheduler, User: name}
			}
			history.Jobs = append(history.Jobs, clustersim.Job{
				Holder: holder, Span: life, Share: share, Slots: []clustersim.Slot{{Host: len(history.Hosts)}},
				Phases: []clustersim.Phase{{Since: life.From + life.Seconds()/4, Load: clustersim.Training}},
			})
		}
		history.Hosts = append(history.Hosts, host)
	}
	always := span(-20*hour, 44*hour)
	var short, growing []clustersim.Span
	for i := range int64(100) {
		short = append(short, span(i*500+hour, i*500+hour+15+i%40))
	}
	for i := range int64(12) {
		growing = append(growing, span(i*2*hour-600, i*2*hour+i*500))
	}
	add("short jobs", clustersim.Host{}, 1, short...)
	add("no job", clustersim.Host{}, 1, growing...)
	add("long gap", clustersim.Host{Gaps: spans(2*hour, 21*hour)}, 1, always)
	add("begins in a gap", clustersim.Host{Gaps: spans(2*hour, 11*hour)}, 1, span(4*hour, 14*hour))
	add("gap at the start", clustersim.Host{Gaps: spans(-9*hour, 5*hour)}, 0.5, always)
	add("gap just at the start", clustersim.Host{Gaps: spans(-2*minute, 5*hour)}, 1, always)
	add("gap until the start", clustersim.Host{Gaps: spans(-5*hour, -20)}, 1, always)
	add("gap at the end", clustersim.Host{Gaps: spans(19*hour, 30*hour)}, 1, always)
	add("gap just at the end", clustersim.Host{Gaps: spans(24*hour-3*minute, 30*hour)}, 1, always)
	add("gap until the end", clustersim.Host{Gaps: spans(19*hour, 24*hour-40)}, 1, always)
	add("begins in the last gap", clustersim.Host{Gaps: spans(12*hour, 30*hour)}, 1, span(18*hour, 40*hour))
	add("gap all day", clustersim.Host{Gaps: spans(-3*hour, 27*hour)}, 1, always)
	add("never seen before", clustersim.Host{Gaps: spans(-25*hour, 6*hour)}, 1, always)
	add("restarts", clustersim.Host{Stops: []clustersim.Span{span(-90, -80), span(hour, hour+9), span(hour+600, hour+609)}}, 1, always)
	add("restart hidden in a gap", clustersim.Host{Gaps: spans(4*hour, 20*hour), Stops: spans(4*hour+60, 4*hour+70)}, 1, span(hour, 21*hour))
	add("restart seen after a gap", clustersim.Host{Gaps: spans(4*hour, 6*hour), Stops: spans(4*hour+60, 4*hour+70)}, 1, always)
	add("relabelled", clustersim.Host{Relabels: []int64{day.From - 100, day.From + 7*hour + 900, day.To - 100}}, 1, always)
	add("relabelled in a gap", clustersim.Host{Gaps: spans(4*hour, 9*hour), Relabels: []int64{day.From + 5*hour}}, 1, always)
	add("ends in a gap", clustersim.Host{Gaps: spans(10*hour, 14*hour)}, 1, span(hour, 13*hour))
	add("falls silent", clustersim.Host{Gaps: spans(10*hour, 48*hour)}, 1, always)
	history.AccountingOnly = true
	return history, day
}

func TestUsageHoldsThroughGapsRestartsAndEdges(t *testing.T) {
	t.Parallel()
	history, day := ordeals()
	var gaps int64
	for _, host := range history.Hosts {
		for _, gap := range host.Gaps {
			gaps += gap.Within(day).Seconds()
		}
	}
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		byJob := func(period clustersim.Span) answer {
			return ask(t, nil, during(server, period, "usage", "--by", "job")...)
		}
		got := byJob(day)
		assertTruth(t, history, day, "job", got, 0)
		assert.InEpsilon(t, history.Truth(day, keys["job"].ofHolder)[""].Hours(), got.by(keys["job"].ofRow)[""].Hours, 0.01)
		assert.InDelta(t, float64(gaps)/float64(24*hour*len(history.Hosts)), got.NoData, 0.002)
		assert.Equal(t, []string{"gap", "missing_time", "apportioned", "simulated"}, got.kinds())
		var partial, estimated []string
		for _, r := range got.Rows {
			if slices.Contains(r.Partial, "gpu_hours") {
				partial = append(partial, r.Job)
			}
			if slices.Contains(r.Estimated, "gpu_hours") {
				estimated = append(estimated, r.Job)
			}
		}
		// These hosts lack the GPUs' times, which would show whether a job that began in a gap was there before a restart.
		assert.ElementsMatch(t, []string{"ends in a gap", "falls silent", "begins in a gap", "begins in the last gap"}, partial)
		assert.InDeltaSlice(t, []float64{10, 6},
			[]float64{got.by(keys["job"].ofRow)["begins in a gap"].Hours, got.by(keys["job"].ofRow)["begins in the last gap"].Hours}, 0.05)
		assert.ElementsMatch(t, []string{
			"gap at the start", "gap just at the start", "gap at the end", "begins in the last gap", "gap all day", "never seen before",
		}, estimated)

		// Periods that meet lose nothing and count nothing twice, wherever they meet.
		for _, at := range []int64{day.From + hour + 30, day.From + 5*hour + 20, day.From + 21*hour + 7} {
			first := byJob(clustersim.Span{From: day.From, To: at}).by(keys["job"].ofRow)
			second := byJob(clustersim.Span{From: at, To: day.To}).by(keys["job"].ofRow)
			for _, r := range got.Rows {
				assert.InDelta(t, r.Hours, first[r.Job].Hours+second[r.Job].Hours, 0.02, "%s, cut at %d", r.Job, at-day.From)
			}
		}
	})
}

// Gaps, restarts and edges fall anywhere. Each job is right, or marked, or was never seen.
func TestEachJobIsRightOrMarkedOnDamagedHistories(t *testing.T) {
	t.Parallel()
	history := clustersim.Generate(clustersim.Options{Seed: 5, Span: recently(30 * time.Hour), Hosts: 6, Jobs: 300, Restarts: 3, Gaps: 5})
	history.AccountingOnly, history.SparseClasses, history.Interval = true, true, 30
	// Each is a job of one GPU, so that the slack is that of one.
	var jobs []clustersim.Job
	for _, j := range history.Jobs {
		for rank, slot := range j.Slots {
			j.Holder, j.Slots, j.ByRank = gpu.Holder{Job: fmt.Sprint(len(jobs), ".", rank)}, []clustersim.Slot{slot}, nil
			jobs = append(jobs, j)
		}
	}
	history.Jobs = jobs
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		random := rand.New(rand.NewPCG(1, 2))
		for range 4 {
			from := history.From + random.Int64N(12*hour)
			period := clustersim.Span{From: from, To: from + 2*hour + random.Int64N(12*hour)}
			got, checked := ask(t, nil, during(server, period, "usage", "--by", "job")...), 0
			truth := history.Truth(period, keys["job"].ofHolder)
			for _, r := range got.Rows {
				want := truth[r.Job].Hours()
				delta := 0.01*want + 2.0/60
				assert.Less(t, r.Hours, want+delta, "job %s in %v", r.Job, period)
				if !slices.Contains(r.Partial, "gpu_hours") {
					assert.Greater(t, r.Hours, want-delta, "job %s in %v", r.Job, period)
					checked++
				}
			}
			assert.Greater(t, checked, len(truth)/2)
			if whole := history.Truth(period, func(gpu.Holder) string { return "" })[""].Hours(); !slices.Contains(got.Total.Partial, "gpu_hours") {
				assert.InEpsilon(t, whole, got.Total.Hours, 0.01, "the total in %v", period)
			}
		}
	})
}

func TestAJobThatBeganBeforeARestartInAGapIsPartial(t *testing.T) {
	t.Parallel()
	span := recently(6 * time.Hour)
	hours := func(from, to float64) clustersim.Span {
		return clustersim.Span{From: span.From + int64(from*hour), To: span.From + int64(to*hour)}
	}
	history := &clustersim.History{
		Span: span, Interval: 60,
		Hosts: []clustersim.Host{{Name: "a", GPUs: 2, Gaps: []clustersim.Span{hours(1, 5)}, Stops: []clustersim.Span{hours(3, 3.01)}}},
		Jobs: []clustersim.Job{
			{Holder: gpu.Holder{Job: "before"}, Span: hours(2, 6), Slots: []clustersim.Slot{{GPU: 0}}},
			{Holder: gpu.Holder{Job: "after"}, Span: hours(4, 6), Slots: []clustersim.Slot{{GPU: 1}}},
		},
	}
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		rows := ask(t, nil, during(server, span, "usage", "--by", "job")...).by(keys["job"].ofRow)
		assert.Contains(t, rows["before"].Partial, "gpu_hours")
		assert.Empty(t, rows["after"].Partial)
		assert.InEpsilon(t, 2, rows["after"].Hours, 0.01)
	})

	history.AccountingOnly = true
	rows := ask(t, nil, during(testkit.ServeHistory(t, "prometheus", history), span, "usage", "--by", "job")...).by(keys["job"].ofRow)
	assert.Contains(t, rows["before"].Partial, "gpu_hours", "without the collector's uptime, as with lean.yaml")
}

func TestUsageOfTheFirstReleaseEstimatesItsEnergy(t *testing.T) {
	t.Parallel()
	history := clustersim.Generate(clustersim.Options{Seed: 3, Span: recently(24 * time.Hour), Hosts: 2, Jobs: 60, Restarts: 1})
	history.FirstRelease = true
	truth := history.Truth(history.Span, keys["user"].ofHolder)
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		got := ask(t, nil, during(server, history.Span, "usage")...)
		assertTruth(t, history, history.Span, "user", got, 0)
		for _, r := range got.Rows {
			assert.Equal(t, []string{"kwh"}, r.Estimated)
			assert.InEpsilon(t, truth[r.User].Joules/3.6e6, *r.KWh, 0.03, r.User)
		}
	})

	history.AccountingOnly = true
	got := ask(t, nil, during(testkit.ServeHistory(t, "prometheus", history), history.Span, "usage")...)
	assert.Positive(t, got.Total.Hours)
	assert.Nil(t, got.Total.KWh)
}

func TestARefusedQueryIsSplitAndGivesTheSameAnswer(t *testing.T) {
	t.Parallel()
	history := clustersim.Generate(clustersim.Options{Seed: 4, Span: recently(48 * time.Hour), Hosts: 4, Jobs: 200, Restarts: 1, Gaps: 2})
	history.AccountingOnly = true
	plain := testkit.ServeHistory(t, "prometheus", history)
	limited := testkit.ServeHistory(t, "victoria-metrics", history, "-search.maxUniqueTimeseries=2000")
	require.Contains(t, testkit.Get(limited.URL+"/api/v1/query?query=sum(last_over_time(gpu_allocation_time_seconds_total[1d]))&time="+
		fmt.Sprint(history.To)), "exceeds 2000")
	for _, command := range []string{"usage", "jobs"} {
		key := func(r row) string { return r.User + " " + r.Job }
		want, got := ask(t, nil, during(plain, history.Span, command)...), ask(t, nil, during(limited, history.Span, command)...)
		assert.InDelta(t, want.NoData, got.NoData, 0.001)
		require.Len(t, got.Rows, len(want.Rows))
		rows := got.by(key)
		for _, r := range want.Rows {
			split := rows[key(r)]
			assert.InDelta(t, r.Hours, split.Hours, 0.01, key(r))
			assert.Equal(t, []any{r.State, r.Cause, r.GPUs, r.BeganEarlier},
				[]any{split.State, split.Cause, split.GPUs, split.BeganEarlier}, key(r))
		}
	}
}

func TestAUsersTextStaysText(t *testing.T) {
	t.Parallel()
	const name = "=cmd|\"} or vector(1) \\ \x1b[2J.*"
	span := recently(4 * time.Hour)
	history := &clustersim.History{
		Span: span, Interval: 60, AccountingOnly: true,
		Hosts: []clustersim.Host{{Name: `a"(`, GPUs: 2, Stops: []clustersim.Span{{From: span.From + 2*hour, To: span.From + 2*hour + 1}}}},
		Jobs: []clustersim.Job{
			{Holder: gpu.Holder{Job: "1", User: name, JobName: name}, Span: span, Slots: []clustersim.Slot{{GPU: 0}}},
			{Holder: gpu.Holder{Job: "2", User: "bo"}, Span: span, Slots: []clustersim.Slot{{GPU: 1}}},
		},
	}
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		stdout, stderr, err := run(t, nil, during(server, span, "usage", "--user", name, "--price", "2", "--csv")...)
		require.NoError(t, err, stderr)
		records, err := csv.NewReader(strings.NewReader(stdout)).ReadAll()
		require.NoError(t, err)
		require.Len(t, records, 2)
		assert.Equal(t, []string{"user", "gpu_hours", "idle_gpu_hours", "unknown_gpu_hours", "kwh", "cost", "marks"}, records[0])
		assert.True(t, strings.HasPrefix(records[1][0], "'=cmd"), records[1][0])
		cost, _ := strconv.ParseFloat(records[1][5], 64)
		assert.InEpsilon(t, 8, cost, 0.01)
		assert.Contains(t, stderr, "simulated")

		table, _, err := run(t, nil, during(server, span, "jobs")...)
		require.NoError(t, err)
		assert.Contains(t, table, "=cmd")
		assert.NotContains(t, table+stdout, "\x1b")
	})
}

func TestBadInputIsRefusedWithItsRemedy(t *testing.T) {
	t.Parallel()
	server := testkit.ServeHistory(t, "prometheus", &clustersim.History{})
	for args, want := range map[string]string{
		"usage":                          "has no data from gpuproc in that period",
		"gpus":                           "has no GPU",
		"usage --by colour":              "use user, account, namespace, job, partition",
		"usage --ledger pbs":             "use auto, slurm or collector",
		"usage --ledger slurm":           "run this where sacct works",
		"usage --price H100=cheap":       "is no price",
		"jobs --idle-for 2":              "give it a unit",
		"jobs --cause lazy":              "use gpu_failed,",
		"usage --from yesterday":         "is no time",
		"usage --from -1d --to -2d":      "must begin before it ends",
		"jobs --from -401d":              "limit of 400 days",
		"jobs --price NaN":               "is no price",
		"jobs --limit -1":                "use 0 for all",
		"usage --csv --json":             "none of the others",
		"gpus --pick 0":                  "out of range",
		"gpus --pick 1 --unhealthy":      "none of the others",
		"gpus --backend nvml":            "leave it out",
		"usage --http-config /dev/null/": "--http-config",
	} {
		stdout, stderr, err := run(t, nil, append(strings.Fields(args), "--prometheus", server.URL)...)
		require.Error(t, err, args)
		assert.Contains(t, stderr, want, args)
		assert.Empty(t, stdout, args)
	}
}

func TestTheCommandsReadTheRealCollector(t *testing.T) {
	t.Parallel()
	server := scrapeRealCollector(t)
	var end time.Time
	var sums []testkit.Result
	testkit.Eventually(t, "a whole second with samples", func() bool {
		end = time.Now().Truncate(time.Second).Add(-2 * time.Second)
		sums = server.Query(`sum(last_over_time(gpu_allocation_time_seconds_total{process_owner="ada"}[1m])) > 2`, end)
		return len(sums) > 0
	})
	period := clustersim.Last(10*time.Minute, end)

	usage := ask(t, nil, during(server, period, "usage")...)
	assert.InEpsilon(t, sums[0].Value/3600, usage.by(keys["user"].ofRow)["ada"].Hours, 0.01)
	assert.Positive(t, *usage.Total.KWh)
	assert.Greater(t, usage.NoData, 0.5)
	job := ask(t, nil, "jobs", "--prometheus", server.URL).by(keys["job"].ofRow)["7"]
	assert.Equal(t, []any{"ada", "running", 1}, []any{job.User, job.State, job.GPUs})
	assert.Equal(t, []string{"allocated", "free"}, states(ask(t, nil, "gpus", "--prometheus", server.URL)))
}

func states(a answer) (states []string) {
	for _, r := range a.Rows {
		states = append(states, r.State)
	}
	return states
}
