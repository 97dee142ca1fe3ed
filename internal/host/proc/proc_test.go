package proc

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestStatAgreesWithProcfs(t *testing.T) {
	fs, err := Open("/")
	require.NoError(t, err)
	got, err := fs.StatOf(os.Getpid())
	require.NoError(t, err)
	self, err := fs.Self()
	require.NoError(t, err)
	want, err := self.Stat()
	require.NoError(t, err)
	assert.Equal(t, want.Comm, got.Comm)
	assert.Equal(t, want.PPID, got.Parent)
	assert.Equal(t, want.Starttime, got.Start)
	assert.InEpsilon(t, want.ResidentMemory(), got.Resident, 0.5)
}

func FuzzParseStat(f *testing.F) {
	f.Add("a) (b\n")
	f.Fuzz(func(t *testing.T, name string) {
		s, ok := parseStat([]byte("9 (" + name + ") S 1 9 9 0 -1 0 0 11 0 0 14 15 16 17 20 0 3 0 22 0 0 0 0 0 28 0\n"))
		require.True(t, ok)
		assert.Equal(t, Stat{
			Comm: name, State: 'S', Parent: 1, Threads: 3, User: 14, System: 15, ChildTime: 33, Start: 22, ChildFaults: 11, Stack: 28,
		}, s)
		parseStat([]byte(name))
	})
}

func BenchmarkStatAndIO(b *testing.B) {
	fs, err := Open("/")
	require.NoError(b, err)
	self, err := fs.Self()
	require.NoError(b, err)
	var ours, theirs time.Duration
	for b.Loop() {
		began := time.Now()
		_, _ = fs.StatOf(self.PID)
		_, _ = fs.IOOf(self.PID)
		half := time.Now()
		_, _ = self.Stat()
		_, _ = self.IO()
		ours, theirs = ours+half.Sub(began), theirs+time.Since(half)
	}
	b.ReportMetric(float64(theirs)/float64(ours), "procfs/ours")
}

func TestTheTightestAllowanceCounts(t *testing.T) {
	for cgroup, want := range map[string]Allowance{
		"0::/job/step":           {2.5, "quota /job"},
		"3:cpu,cpuacct:/old/job": {0.5, "quota /old/job"},
		"0::/free":               {5, "cpus 0-3,8"},
	} {
		fs, err := Open(testkit.WriteFiles(t, t.TempDir(), map[string]string{
			"proc/stat": "btime 1\n", "proc/9/status": "Cpus_allowed_list:\t0-3,8\n", "proc/9/cgroup": cgroup + "\n",
			"sys/fs/cgroup/job/cpu.max": "250000 100000\n", "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
			"sys/fs/cgroup/free/cpu.max":                 "900000 100000\n",
			"sys/fs/cgroup/cpu/old/job/cpu.cfs_quota_us": "50000\n", "sys/fs/cgroup/cpu/old/job/cpu.cfs_period_us": "100000\n",
			"sys/fs/cgroup/cpu/old/cpu.cfs_quota_us": "-1\n", "sys/fs/cgroup/cpu/old/cpu.cfs_period_us": "100000\n",
		}))
		require.NoError(t, err)
		assert.Equal(t, want, fs.AllowanceOf(9), cgroup)
	}
}
