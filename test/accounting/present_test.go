package accounting

import (
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/analysis/inventory"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/store/fleet"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// keepUp returns a function that adds to a server what has happened in a history since it was loaded.
func keepUp(t *testing.T, server *testkit.Prometheus, history *clustersim.History, loaded int64) func() {
	return func() {
		part := clustersim.Span{From: loaded, To: time.Now().Unix()}
		_, err := history.Write(t.Context(), server.URL+"/api/v1/write", part)
		require.NoError(t, err)
		testkit.Get(server.URL + "/internal/force_flush")
		loaded = part.To
	}
}

// inventoryAt reads the GPUs as `gpuproc gpus` does at the history's end, however slow the test is.
func inventoryAt(t *testing.T, server *testkit.Prometheus, host string, now int64) *inventory.Inventory {
	t.Helper()
	address, err := url.Parse(server.URL)
	require.NoError(t, err)
	client, err := promquery.New(address, http.DefaultClient, nil)
	require.NoError(t, err)
	inv, err := fleet.Read(t.Context(), client, host, time.Unix(now, 0))
	require.NoError(t, err)
	inv.Judge()
	return inv
}

func statesByPlace(inv *inventory.Inventory) map[string]inventory.State {
	states := map[string]inventory.State{}
	for _, g := range inv.GPUs {
		states[g.Place()] = g.State
	}
	return states
}

func notesOf(inv *inventory.Inventory) map[string]string {
	notes := map[string]string{}
	for _, note := range inv.Notes() {
		notes[string(note.Kind)] += note.Text
	}
	return notes
}

func faultUntil(reason string, until int64) []clustersim.Fault {
	return []clustersim.Fault{{Since: until - 10*minute, Until: until, Health: classify.Health{Level: "crit", Reason: reason}}}
}

func TestEachHostIsReadAsOfItsLatestSample(t *testing.T) {
	t.Parallel()
	span := recently(time.Hour)
	now := span.To
	history := &clustersim.History{Span: span, Interval: 10, Pushed: true, Unmarked: true}
	want := map[string]inventory.State{}
	add := func(host clustersim.Host, held clustersim.Span, state inventory.State) {
		if held.Seconds() > 0 {
			history.Jobs = append(history.Jobs, clustersim.Job{
				Holder: gpu.Holder{Scheduler: "slurm", Job: host.Name}, Span: held, Slots: []clustersim.Slot{{Host: len(history.Hosts)}},
				Phases: []clustersim.Phase{{Load: clustersim.Training}},
			})
		}
		host.GPUs = 1
		history.Hosts, want[host.Name] = append(history.Hosts, host), state
	}
	never, lately := clustersim.Span{}, clustersim.Span{From: now - 40, To: now + hour}
	add(clustersim.Host{Name: "ended"}, clustersim.Span{From: span.From, To: now - 200}, inventory.Free)
	add(clustersim.Host{Name: "just ended"}, clustersim.Span{From: span.From, To: now - 60}, inventory.Free)
	add(clustersim.Host{Name: "began"}, lately, inventory.Allocated)
	add(clustersim.Host{Name: "repaired", Faults: faultUntil("xid", now-200), Resets: []int64{now - 200}}, never, inventory.Free)
	add(clustersim.Host{Name: "fast", Clock: 60}, lately, inventory.Allocated)
	add(clustersim.Host{Name: "fast and unused", Clock: 60}, clustersim.Span{From: span.From, To: now - 50}, inventory.Free)
	add(clustersim.Host{Name: "very fast", Clock: 8 * minute}, lately, inventory.Allocated)
	add(clustersim.Host{Name: "very fast and unused", Clock: 8 * minute}, never, inventory.Unknown)
	add(clustersim.Host{Name: "a little slow", Clock: -80}, lately, inventory.Allocated)
	add(clustersim.Host{Name: "slow", Clock: -3 * minute}, lately, inventory.Silent)
	add(clustersim.Host{}, never, inventory.Unknown)

	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		inv := inventoryAt(t, server, "", now)
		assert.Equal(t, want, statesByPlace(inv))
		assert.Regexp(t, `of fast, fast and unused, very fast and 1 more are up to (7m5\ds|8m0s) in the future`, notesOf(inv)["clock_ahead"])
		assert.Contains(t, notesOf(inv)["no_host_names"], "victoriametrics-relabel.yml")
		assert.Contains(t, inventoryAt(t, server, "slow", now).GPUs[0].Reason, "clock")
		assert.Positive(t, inventoryAt(t, server, "very fast", now).GPUs[0].Utilization.Value)
		assert.Empty(t, inventoryAt(t, server, "began", now).Notes())

		jobs := ask(t, nil, during(server, span, "jobs")...).by(keys["job"].ofRow)
		for job, state := range map[string]string{"ended": "ended", "just ended": "ended", "began": "running", "a little slow": "running"} {
			assert.Equal(t, state, jobs[job].State, job)
		}
	})
}

func TestHostsOfOneNameInTwoClusters(t *testing.T) {
	t.Parallel()
	span := recently(3 * time.Hour)
	history := &clustersim.History{Span: span, Interval: 60, Hosts: []clustersim.Host{
		{Name: "node1", Cluster: "A", GPUs: 1},
		{Name: "node1", Cluster: "B", GPUs: 1, Gaps: []clustersim.Span{{From: span.To - hour, To: span.To}}},
		{Name: "node2", Cluster: "A", ClusterSince: span.To - hour, GPUs: 1},
	}}
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		want := map[string]inventory.State{"A/node1": inventory.Free, "B/node1": inventory.Silent, "A/node2": inventory.Free}
		assert.Equal(t, want, statesByPlace(inventoryAt(t, server, "", span.To)))
		assert.InDelta(t, span.To-hour, inventoryAt(t, server, "B/node1", span.To).GPUs[1].LastSeen.Unix(), 6*minute)
		stdout, stderr, err := run(t, nil, "gpus", "--prometheus", server.URL, "--host", "B/node1")
		require.NoError(t, err, stderr)
		assert.Regexp(t, `HOST +CLUSTER .*\nnode1 +B +0 .* silent .*\n\n`, stdout)
	})
}

func TestABillNamesTheHostsWhoseClocksAreAhead(t *testing.T) {
	t.Parallel()
	history := &clustersim.History{
		Span: clustersim.Last(time.Hour, time.Now()), Interval: 60, AccountingOnly: true,
		Hosts: []clustersim.Host{{Name: "right"}, {Name: "fast", Clock: 9 * minute}},
	}
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		table, stderr, err := run(t, nil, "usage", "--from", "-30m", "--prometheus", server.URL)
		require.NoError(t, err, stderr)
		assert.Contains(t, table, "Samples of fast lie in the future")
	})
}

func TestAnEmptyFilterIsRefused(t *testing.T) {
	t.Parallel()
	for command, flags := range map[string][]string{
		"usage": {"user", "account", "namespace", "to"}, "jobs": {"user"}, "gpus": {"host", "gpus"}, "top": {"job", "user", "host"},
		"report": {"pod", "job"}, "monitor": {"node", "job"},
	} {
		for _, flag := range flags {
			_, stderr, err := run(t, nil, command, "--"+flag, "")
			require.Error(t, err)
			assert.Contains(t, stderr, "--"+flag+" is empty", command)
		}
	}
}
