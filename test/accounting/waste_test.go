package accounting

import (
	"io"
	"mime/quotedprintable"
	"net"
	"net/textproto"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// wasteful returns six hours that end in some minutes. Ada has never used her four GPUs on two hosts, Bo has left his three hours
// ago and Chen half an hour ago. Dara trains, Emre's idle job has ended, and Femi's host has fallen silent.
func wasteful() *clustersim.History {
	now := time.Now().Unix()
	h := &clustersim.History{Span: clustersim.Span{From: now - 6*hour, To: now + 20*minute}, Interval: 60}
	add := func(id, user, partition string, idleSince int64, hosts int) *clustersim.Job {
		job := clustersim.Job{
			Holder: gpu.Holder{Scheduler: "slurm", Job: id, User: user, Partition: partition}, Span: clustersim.Span{From: now - 5*hour, To: h.To},
		}
		if idleSince > job.From {
			job.Phases = []clustersim.Phase{{Load: clustersim.Training}, {Since: idleSince, Load: clustersim.Parked}}
		}
		for range hosts {
			job.Slots = append(job.Slots, clustersim.Slot{Host: len(h.Hosts)}, clustersim.Slot{Host: len(h.Hosts), GPU: 1})
			h.Hosts = append(h.Hosts, clustersim.Host{Name: "h" + id + string(rune('a'+len(h.Hosts))), GPUs: 2})
		}
		h.Jobs = append(h.Jobs, job)
		return &h.Jobs[len(h.Jobs)-1]
	}
	add("1", "ada", "main", 0, 2)
	add("2", "bo", "debug", now-3*hour, 1)
	add("3", "chen", "main", now-30*minute, 1)
	add("4", "dara", "main", h.To, 1)
	add("5", "emre", "main", 0, 1).To = now - hour
	add("6", "femi", "main", 0, 1)
	h.Hosts[len(h.Hosts)-1].Gaps = []clustersim.Span{{From: now - hour, To: h.To}}
	return h
}

func TestJobsAreNarrowedToThoseThatWaste(t *testing.T) {
	t.Parallel()
	onBothServers(t, wasteful(), func(t *testing.T, server *testkit.Prometheus) {
		for flags, want := range map[string][]string{
			"--idle-for 2h": {"1", "2"}, "--idle-for 20m": {"1", "2", "3"}, "--idle-for 2h --partition debug": {"2"}, "--idle-for 1d": nil,
			"--cause never_used --user emre": {"5"}, "--cause idle,hang": {"2"},
		} {
			var got []string
			for _, r := range ask(t, nil, append(strings.Fields("jobs "+flags), "--prometheus", server.URL)...).Rows {
				got = append(got, r.Job)
			}
			assert.ElementsMatch(t, want, got, flags)
		}
	})
}

func TestAJobsCauseDoesNotDependOnTheSecondInWhichItBegan(t *testing.T) {
	t.Parallel()
	span := recently(6 * time.Hour)
	history := &clustersim.History{Span: span, Interval: 60, Hosts: []clustersim.Host{{Name: "h", GPUs: 4}}}
	for i, user := range []string{"ada", "bo", "chen", "dara"} {
		history.Jobs = append(history.Jobs, clustersim.Job{
			Holder: gpu.Holder{Scheduler: "slurm", Job: user, User: user}, Slots: []clustersim.Slot{{GPU: i}},
			Span: clustersim.Span{From: span.From + hour + 30*int64(i), To: span.To - hour},
		})
	}
	server := testkit.ServeHistory(t, "prometheus", history)
	for _, job := range history.Jobs {
		assert.Len(t, ask(t, nil, during(server, span, "jobs", "--cause", "never_used", "--user", job.User)...).Rows, 1, job.User)
	}
}

// mailbox is an SMTP server. It returns each mail that it has taken, after its recipient's line.
func mailbox(t *testing.T) (address string, mails func() []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	var mu sync.Mutex
	var all []string
	serve := func(c *textproto.Conn) {
		defer c.Close()
		for reply, to := "220 ready", ""; c.PrintfLine("%s", reply) == nil && reply != "221 bye"; {
			line, err := c.ReadLine()
			switch reply = "250 ok"; {
			case err != nil || line == "QUIT":
				reply = "221 bye"
			case strings.HasPrefix(line, "RCPT"):
				to = line
			case line == "DATA" && c.PrintfLine("354 go on") == nil:
				raw, _ := c.ReadDotBytes()
				body, _ := io.ReadAll(quotedprintable.NewReader(strings.NewReader(string(raw))))
				mu.Lock()
				all = append(all, to+"\n"+string(body))
				mu.Unlock()
			}
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(textproto.NewConn(conn))
		}
	}()
	return listener.Addr().String(), func() []string { mu.Lock(); defer mu.Unlock(); return all }
}

func TestAnIdleJobsOwnerGetsOneMail(t *testing.T) {
	t.Parallel()
	smtp, mails := mailbox(t)
	hurried := func(name string, changes ...string) string {
		content, err := os.ReadFile(testkit.Path("deploy/" + name))
		require.NoError(t, err)
		return strings.NewReplacer(changes...).Replace(string(content))
	}
	alertmanager, address := testkit.Address(t), testkit.Address(t)
	dir := testkit.WriteFiles(t, t.TempDir(), map[string]string{
		"alertmanager.yml": hurried("alertmanager/alertmanager.yml", "localhost:25", smtp, "group_wait: 30s", "group_wait: 1s"),
		"alerts.yml":       hurried("prometheus/alerts.yml", "interval: 1m", "interval: 2s", "for: 4m", "for: 0s"),
		"prometheus.yml":   "{rule_files: [alerts.yml], alerting: {alertmanagers: [{static_configs: [{targets: ['" + alertmanager + "']}]}]}}",
	})
	server := testkit.StartServer(t, address, exec.Command(testkit.Program(t, "prometheus"), append([]string{"--rules.alert.resend-delay=1s",
		"--config.file=" + dir + "/prometheus.yml", "--storage.tsdb.path=" + dir + "/data", "--web.listen-address=" + address,
	}, clustersim.PrometheusFlags...)...))
	history := wasteful()
	_, err := history.Write(t.Context(), server.URL+"/api/v1/write", history.Span)
	require.NoError(t, err)
	server.Await(`count(ALERTS{alertname="GPUAllocatedButIdle",alertstate="firing"}) == 2`)
	testkit.Start(t, exec.Command(testkit.Program(t, "prometheus-alertmanager"), "--config.file="+dir+"/alertmanager.yml",
		"--storage.path="+dir+"/alerts", "--web.listen-address="+alertmanager, "--cluster.listen-address="))

	all := func() string { return strings.Join(mails(), "\n") }
	testkit.AwaitText(t, `(?s)RCPT TO:<ada@example.org>.*Subject: 4 GPUs have been held and idle for an hour\. `+
		`Job: 1\. User: ada\..*gpuproc job 1`, all)
	testkit.AwaitText(t, `RCPT TO:<bo@example.org>`, all)
	assert.Equal(t, 1, strings.Count(all(), "RCPT TO:<ada@"))
	assert.NotRegexp(t, `RCPT TO:<(chen|dara|emre|femi)@`, all())
}
