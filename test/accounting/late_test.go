package accounting

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// The collector has learned of two ends half an hour late, has missed a requeue, and has yet to learn of job 7.
// The idle task 5_2 has the array's own number, which to scancel means the working task 5_1 too.
func TestSlurmsWordCorrectsACollectorThatIsLate(t *testing.T) {
	t.Parallel()
	now := time.Now().Unix()
	history := &clustersim.History{
		Span: clustersim.Span{From: now - 4*hour, To: now + 20*minute}, Interval: 30, Hosts: []clustersim.Host{{Name: "node", GPUs: 8}},
	}
	see := func(id, task string, from, to int64, phases ...clustersim.Phase) {
		holder := gpu.Holder{Scheduler: "slurm", Job: id, User: "ada", Account: "lab"}
		holder.ArrayJob, holder.ArrayTask, _ = strings.Cut(task, "_")
		history.Jobs = append(history.Jobs, clustersim.Job{
			Holder: holder, Span: clustersim.Span{From: from, To: to}, Slots: []clustersim.Slot{{GPU: len(history.Jobs)}}, Phases: phases,
		})
	}
	var lines strings.Builder
	record := func(id, name, state string, from, to int64) {
		spell := func(at int64) string { return time.Unix(at, 0).UTC().Format("2006-01-02T15:04:05") }
		end := map[bool]string{true: spell(to), false: "Unknown"}[to < now]
		fmt.Fprintf(&lines, "%s;%s;ada;lab;gpu;;%s;0:0;%s;%[4]s;%s;%d;;;node;gres/gpu=1;;;;x\n", id, name, state, spell(from), end, to-from)
	}
	training, began := clustersim.Phase{Load: clustersim.Training}, now-3*hour
	see("1", "", began, began+50*minute, training, clustersim.Phase{Since: began + 20*minute, Load: clustersim.Parked})
	record("1", "1", "COMPLETED", began, began+20*minute)
	see("2", "", now-4*minute, history.To)
	record("2", "2", "COMPLETED", now-4*minute, now-2*minute-30)
	see("3", "", began, history.To)
	record("3", "3", "REQUEUED", began, now-25*minute)
	record("3", "3", "RUNNING", now-20*minute, now)
	see("4", "", began, history.To)
	record("4", "4", "SUSPENDED", began, now)
	see("5", "5_2", began, history.To)
	record("5", "5_2", "RUNNING", began, now)
	see("6", "5_1", began, history.To, training)
	record("6", "5_1", "RUNNING", began, now)
	record("7", "7", "RUNNING", now-minute, now)

	host := testkit.NewHost(t, "h100")
	testkit.WriteFiles(t, host.Dir, map[string]string{"runs": lines.String()})
	require.NoError(t, host.Install("sacct", `id='[^;]*'
for option; do case $option in --delimiter=*) d=${option#*=};; --jobs=*) id=${option#*=};; esac; done
sed -n "/^[^;]*;$id;/s/;/$d/gp" "$dir/runs"`))
	require.NoError(t, host.Install("sinfo", `case "$*" in
*GresUsed*) echo "node gpu:6(IDX:1-6)" ;;
*) echo "node|node|mixed|gpu:8|none" ;;
esac`))
	server := testkit.ServeHistory(t, "prometheus", history)
	list := func(command string) map[string]row {
		return ask(t, host, append(strings.Fields(command), "--prometheus", server.URL)...).by(keys["job"].ofRow)
	}
	ids := func(command string) []string { return slices.Sorted(maps.Keys(list(command))) }

	assert.Equal(t, []string{"5_2"}, ids("jobs --idle-for 1h"))
	assert.Equal(t, []string{"3", "4", "5_2"}, ids("jobs --idle-for 1h --ledger collector --account Lab"))
	assert.Equal(t, []string{"1", "2", "3", "4", "5_1", "5_2"}, ids("usage --by job --ledger collector"))
	jobs := list("jobs")
	for id, cause := range map[string]string{"1": "gpu", "2": "never_used", "5_2": "never_used"} {
		out, stderr, err := run(t, host, "job", id, "--json", "--prometheus", server.URL)
		require.NoError(t, err, stderr)
		var report struct{ Limit struct{ Cause string } }
		require.NoError(t, json.Unmarshal([]byte(out), &report))
		assert.Equal(t, []string{cause, cause}, []string{report.Limit.Cause, jobs[id].Cause}, "job and jobs of %s", id)
	}
	assert.Equal(t, []string{"unknown", "allocated", "allocated", "allocated", "allocated", "allocated", "unknown", "unknown"},
		states(ask(t, host, "gpus", "--prometheus", server.URL)))

	assert.NotContains(t, ask(t, host, "usage", "--ledger", "slurm").kinds(), "ledgers_differ", "there is nothing to differ from")
	table, _, _ := run(t, host, "usage", "--user", "nobody", "--prometheus", server.URL)
	assert.Contains(t, table, "None.")
	assert.NotContains(t, table, "Absent")
}

func TestTheCollectorsHoursAreMarkedWhereJobsWereSeenLate(t *testing.T) {
	t.Parallel()
	span := recently(6 * time.Hour)
	early, late := span.From+hour, span.From+4*hour
	history := &clustersim.History{Span: span, Interval: 60, AccountingOnly: true, SparseClasses: true}
	for name, times := range map[string][]int64{"never": nil, "earlier": {early}, "first": {late}, "again": {early, late}, "pod": {late}} {
		holder := gpu.Holder{Scheduler: "slurm", Job: name, User: name}
		if name == "pod" {
			holder = gpu.Holder{PodUID: "1", PodName: name}
		}
		history.Jobs = append(history.Jobs, clustersim.Job{Holder: holder, Span: span, Slots: []clustersim.Slot{{Host: len(history.Hosts)}}})
		history.Hosts = append(history.Hosts, clustersim.Host{Name: name, GPUs: 1, LateJobs: times})
	}
	onBothServers(t, history, func(t *testing.T, server *testkit.Prometheus) {
		for _, command := range []string{"usage", "usage --by job", "jobs"} {
			got := ask(t, nil, during(server, clustersim.Span{From: span.From + 3*hour, To: span.To}, strings.Fields(command)...)...)
			var marked []string
			for _, r := range got.Rows {
				if slices.Contains(r.Estimated, "gpu_hours") {
					marked = append(marked, r.User)
				}
			}
			assert.ElementsMatch(t, []string{"first", "again"}, marked, command)
			assert.Contains(t, fmt.Sprint(got.Notes), "The collectors of again, first saw", command)
		}
	})
}
