package accounting

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// Each kind of job has an account of its own. Only the first node has a collector.
func TestTheBillIsSreportsOnARealSlurmdbd(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"slurmdbd", "mariadbd", "my_print_defaults", "prometheus"} {
		testkit.Program(t, program)
	}
	if inside, _ := testkit.InSlurmNamespaces(t, false); !inside {
		return
	}
	host, listen := testkit.NewHost(t, "h100", "h100", "h100", "h100"), testkit.Address(t)
	server, dir := testkit.StartPrometheus(t, t.TempDir(), listen), filepath.Join(host.Dir, "cluster")
	installEpilog(t, dir, server.URL)
	const kinds = "short,requeued,suspended,array,mixed,unseen,shard"
	s := testkit.StartSlurm(t, dir, testkit.SlurmOptions{
		GPUs: 4, TwoNodes: true, Shards: 8, Accounts: []string{"account " + kinds, "user daemon defaultaccount=short account=" + kinds},
		Conf: "ProctrackType=proctrack/linuxproc\nAccountingStorageTRES=gres/gpu,gres/shard\nJobAcctGatherType=jobacct_gather/linux\n" +
			"JobAcctGatherFrequency=1\nEpilogSlurmctld=" + dir + "/gpuproc-epilog",
	})
	testkit.Shipped(t, host, "default.yaml", append([]string{"GPUPROC_LISTEN=" + listen}, s.Env...),
		"receivers::gpuproc::slurm::poll_interval: 1s")
	server.Await("hw_gpu_memory_limit_bytes")
	began := time.Now().Truncate(time.Second).Add(-time.Second)
	submit := func(account, node, script string, options ...string) string {
		return s.Submit(script, append([]string{"--uid=daemon", "--account=" + account, "-w", node}, options...)...)
	}
	awaitState := func(job, state string) {
		testkit.Eventually(t, job+" "+state, func() bool { return s.Run("squeue", "-h", "-t", "all", "-j", job, "-o", "%T") == state })
	}
	// A job runs for two more seconds by the collector's count.
	awaitWork := func(job string) {
		query := `sum(gpu_allocation_time_seconds_total{hpc_job_id="` + job + `"})`
		server.Await(fmt.Sprint(query, " > ", server.Await(query)[0].Value+2))
	}
	const first, second = testkit.SlurmNode, testkit.SecondSlurmNode
	mixed := submit("mixed", first, "sleep 300", "--gres=gpu:1", ":", "--account=mixed", "-w", second, "--gres=gpu:2")
	requeued := submit("requeued", first, "sleep 300", "--gres=gpu:1", "--time=90", "--mem=2G", "-c", "3")
	suspended := submit("suspended", first, "sleep 300", "--gres=gpu:1", "--job-name=x'\"\n1|1|root|a forged line")
	shard := submit("shard", first, "sleep 300", "--gres=shard:2")
	unseen := submit("unseen", second, `timeout 3 sh -c 'while :; do :; done'; exit 3`, "--gres=gpu:1", "--time=10")
	submit("short", second, "sleep 1", "--gres=gpu:1")
	array := submit("array", second, "sleep 2", "--gres=gpu:1", "--array=1-2")
	submit("short", second, "sleep 1")
	awaitWork(mixed)
	awaitWork(suspended)
	s.Run("scontrol", "suspend", suspended)
	awaitWork(requeued)
	middle := time.Now()
	s.Run("scontrol", "requeue", requeued)
	awaitState(requeued, "PENDING")
	awaitWork(mixed)
	s.Run("scontrol", "resume", suspended)
	s.Run("scontrol", "update", "job="+requeued, "StartTime=now")
	awaitState(requeued, "RUNNING")
	awaitWork(requeued)
	testkit.Eventually(t, "the short jobs", func() bool { return s.Run("squeue", "-h", "-A", "short,array,unseen") == "" })
	s.Run("scancel", mixed, requeued, suspended, shard)
	testkit.Eventually(t, "slurmdbd", func() bool {
		return s.Run("squeue", "-h") == "" && !strings.Contains(s.Run("sacct", "-aXDnP", "-S", "now-1hour", "-o", "end"), "Unknown")
	})
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(2 * time.Second)))

	gpuproc := func(args ...string) string {
		cmd := testkit.Command(nil, testkit.Binary(t, "gpuproc"), append(args, "--prometheus", server.URL)...)
		cmd.Env = append(cmd.Env, s.Env...)
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	list := func(from, to time.Time, args ...string) (a answer) {
		require.NoError(t, json.Unmarshal([]byte(gpuproc(append(args, "--json", "--from", fmt.Sprint(from.Unix()), "--to",
			fmt.Sprint(to.Unix()))...)), &a))
		return a
	}
	now, want := time.Now(), sreport(s, began)
	require.Len(t, want, 6)
	elapsed, _ := strconv.ParseFloat(s.Run("sacct", "-XnP", "-j", shard, "-o", "elapsedraw"), 64)
	want["shard"] = elapsed * 2 / 8

	byAccount := func(from, to time.Time) map[string]row {
		return list(from, to, "usage", "--by", "account").by(keys["account"].ofRow)
	}
	usage, jobs := list(began, now, "usage", "--by", "account,user"), map[string]float64{}
	assert.Equal(t, "slurm", usage.Ledger)
	assert.Contains(t, fmt.Sprint(usage.Notes), "differ by over 1% on "+second)
	for _, job := range list(began, now, "jobs").Rows {
		jobs[job.Account] += job.Hours
	}
	rows, before, after := usage.by(keys["account"].ofRow), byAccount(began, middle), byAccount(middle, now)
	assert.Len(t, rows, len(want))
	for account, seconds := range want {
		assert.InDelta(t, seconds, rows[account].Hours*3600, 0.02, account)
		assert.InDelta(t, seconds, jobs[account]*3600, 0.02, "jobs of %s", account)
		assert.InDelta(t, seconds, (before[account].Hours+after[account].Hours)*3600, 0.02, "two periods of %s", account)
		assert.NotContains(t, append(rows[account].Partial, rows[account].Estimated...), "gpu_hours", account)
	}
	assert.Contains(t, usage.kinds(), "suspended")
	assert.Equal(t, rows["unseen"].Hours, rows["unseen"].Unmeasured)
	assert.Contains(t, rows["unseen"].Absent, "idle_gpu_hours")
	assert.Positive(t, rows["requeued"].Idle)
	assert.Less(t, rows["mixed"].Unmeasured, rows["mixed"].Hours)
	assert.Equal(t, "collector", list(began, now, "usage", "--ledger", "collector").Ledger)
	tasks := list(began, now, "jobs", "--account", "Array", "--partition", "main").by(keys["job"].ofRow)
	assert.ElementsMatch(t, []string{array + "_1", array + "_2"}, slices.Collect(maps.Keys(tasks)))
	assert.Regexp(t, `(?s)Ledger: SLURM's.*INSTALLED.*WAIT P50.*H100`, gpuproc("usage", "--by", "model", "--from", "-1h"))

	for id, account := range map[string]string{mixed: "mixed", requeued: "requeued", suspended: "suspended",
		array: "array", unseen: "unseen"} {
		var report struct {
			Allocation struct {
				Ledger  string
				Figures map[string]float64 `json:"figures"`
			}
		}
		out := gpuproc("job", id, "--json")
		require.NoError(t, json.Unmarshal([]byte(out), &report))
		assert.InDelta(t, want[account], report.Allocation.Figures["gpu_hours"]*3600, 0.02, "job of %s: %s", account, out)
	}
	oneLine := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	assert.Regexp(t, `no collector has measured.*SLURM: FAILED, exit code 3:0\. CPUs [\d.]+ of 1 .*RAM \S+ of 1\.0G .*Time \d+s of 10m`,
		oneLine(gpuproc("job", unseen)))
	assert.Regexp(t, `SLURM: CANCELLED.* of 3\b.* of 2\.0G.* of 1h30m.*queued again`, oneLine(gpuproc("job", requeued)))

	mail := func() string { text, _ := os.ReadFile(dir + "/mails"); return oneLine(string(text)) }
	for _, id := range []string{unseen, mixed, suspended, array + "_1"} {
		testkit.AwaitText(t, "-s Your GPU job "+id+" daemon@example.org Job "+id+" .*?GPU-hours", mail)
	}
	for _, id := range []string{unseen, suspended, array + "_2"} {
		testkit.AwaitText(t, `(?i)^gpuproc: Ran from .*GPU-hours.*SLURM: `,
			func() string { return s.Run("sacct", "-XnP", "-j", id, "-o", "admincomment") })
	}
	assert.NotContains(t, mail(), array+"_2")
	assert.NotContains(t, mail(), "SLURM: RUNNING")
	// Two seconds are less than a hundredth of an hour.
	assert.Contains(t, strings.ToLower(s.Run("sacct", "-XnP", "-j", array+"_2", "-o", "admincomment")), "gpu-hours: under 0.01")
}

// installEpilog copies the shipped one, with a mail program that writes to a file.
func installEpilog(t *testing.T, dir, server string) {
	t.Helper()
	script, err := os.ReadFile(testkit.Path("deploy/slurm/gpuproc-epilog"))
	require.NoError(t, err)
	testkit.WriteFiles(t, dir, map[string]string{
		"gpuproc-epilog": string(script),
		"mail":           "#!/bin/sh\nprintf '%s\\n' \"$* $(cat)\" >> " + dir + "/mails",
		"gpuproc-epilog.conf": fmt.Sprintf("GPUPROC_PROMETHEUS=%s SLURM_CONF=%s/slurm.conf PATH=%s:$PATH DELAY=4 MAIL=%[2]s/mail "+
			"MAIL_DOMAIN=example.org",
			server, dir, filepath.Dir(testkit.Binary(t, "gpuproc"))),
	})
	for _, name := range []string{"gpuproc-epilog", "mail"} {
		require.NoError(t, os.Chmod(filepath.Join(dir, name), 0o755))
	}
}

// sreport returns the GPU-seconds of each account since the hour of a time.
func sreport(s *testkit.Slurm, since time.Time) map[string]float64 {
	const layout = "2006-01-02T15:04"
	from, to := since.Truncate(time.Hour).Format(layout), time.Now().Truncate(time.Hour).Add(time.Hour).Format(layout)
	s.Run("sacctmgr", "--immediate", "rollup", from, to)
	seconds := map[string]float64{}
	for line := range strings.Lines(s.Run("sreport", "-nP", "-t", "seconds", "-T", "gres/gpu", "cluster", "UserUtilizationByAccount",
		"start="+from, "end="+to, "format=account,used")) {
		account, used, _ := strings.Cut(strings.TrimSpace(line), "|")
		if value, _ := strconv.ParseFloat(used, 64); value > 0 {
			seconds[account] = value
		}
	}
	return seconds
}
