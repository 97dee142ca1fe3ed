package slurm

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

func TestInHostlist(t *testing.T) {
	const list = "gpu[01-04,07],big2,r[1-2]n[008-120]-ib"
	for _, node := range []string{"gpu01", "gpu07", "big2", "r2n099-ib"} {
		assert.True(t, InHostlist(list, node), node)
	}
	for _, node := range []string{"gpu1", "gpu05", "gpu011", "r3n099-ib", ""} {
		assert.False(t, InHostlist(list, node), node)
	}
}

const record = `JobId=42 JobName=train
   UserId=ada(1500) GroupId=lab(100) MCS_label=N/A
   Priority=7 Nice=0 Account=physics QOS=high WCKey=*
   JobState=RUNNING Reason=None Dependency=(null)
   Partition=gpu AllocNode:Sid=login:9
     Nodes=gpu[01-02] CPU_IDs=0-7 Mem=65536 GRES=gpu:h100:3(IDX:0-1,3)
     Nodes=gpu03 CPU_IDs=0-1,4-5 Mem=1024 GRES=nic:1(CNT:1),shard:3(0/4,3/4)
     Nodes=gpu05 CPU_IDs=20 Mem=8192 GRES=gpu(IDX:5)
     Nodes=cpu01 CPU_IDs=20 Mem=8192 GRES=
     Nodes=old CPU_IDs=10-11,15 Mem=81920 GRES_IDX=gpu(IDX:0,2-3)
     Nodes=nofiles CPU_IDs=0 Mem=1 GRES=gpu(CNT:2)
`

func TestTheGPUsOfAJob(t *testing.T) {
	for node, want := range map[string]map[int]float64{"gpu02": {0: 1, 1: 1, 3: 1}, "gpu03": {1: 0.75}, "gpu05": {5: 1}, "cpu01": {}} {
		job, err := ParseJob(record, "42", node)
		require.NoError(t, err)
		assert.Equal(t, want, job.Shares, node)
		assert.Empty(t, job.Unreadable, node)
	}
	for node, want := range map[string]string{"old": "GRES_IDX", "nofiles": "CNT:2", "gpu04": "names the node gpu04"} {
		job, err := ParseJob(record, "42", node)
		require.NoError(t, err)
		assert.Contains(t, job.Unreadable, want)
	}
}

func TestTheAttributesOfAJob(t *testing.T) {
	holder := func(output string) gpu.Holder {
		job, err := ParseJob(output, "42", "gpu01")
		require.NoError(t, err)
		return job.Holder
	}
	named := func(name string) string { return strings.Replace(record, "train", name, 1) }
	want := gpu.Holder{Scheduler: "slurm", Job: "42", User: "ada", Account: "physics", Partition: "gpu", QOS: "high", JobName: "train"}
	assert.Equal(t, want, holder(record))
	assert.Empty(t, holder(strings.Replace(record, "physics", "(null)", 1)).Account)

	assert.Equal(t, "a b \uFFFD[2J JobName=c", holder(named("a b \x1b[2J JobName=c")).JobName)
	assert.NotContains(t, holder(named("run --api-key=s3cr3tvalue")).JobName, "s3cr3t")
	assert.LessOrEqual(t, len(holder(named(strings.Repeat("é", 1000))).JobName), 256)

	const forged = "\n   Priority=1 Nice=0 Account=other QOS=free\n   Partition=cheap "
	assert.Equal(t, want, holder(named("train"+forged)))
	assert.Equal(t, want, holder(record+"   Comment=x"+forged))
	for _, name := range []string{
		"x\n   UserId=bob(1501) GroupId=lab",
		"x\n   UserId=bob(1501) GroupId=lab\n   JobState=RUNNING \n\nJobId=43 JobName=y",
	} {
		_, err := ParseJob(named(name), "42", "gpu01")
		assert.Error(t, err, "a job's name must not shift its cost to someone else")
	}

	task := func(head string) string {
		return strings.Replace(record, "JobId=42 ", head+" ArrayTaskThrottle=2 ", 1) + "\n"
	}
	want.ArrayJob, want.ArrayTask = "42", "9"
	assert.Equal(t, want, holder(task("JobId=43 ArrayJobId=42 ArrayTaskId=8")+task("JobId=42 ArrayJobId=42 ArrayTaskId=9")))
}

func TestCountGRES(t *testing.T) {
	for list, want := range map[string]gresCounts{
		"gpu:h100:3(IDX:0-1,3),gpu:1g.10gb:1(IDX:4),nic:2": {4, 0, 0},
		"gpu:(null):2(IDX:0-1),shard:(null):3(0/4,3/4)":    {2, 3, 0},
		"gpu:4090:0(IDX:N/A),mps:50":                       {0, 0, 50},
		"gpu(IDX:5-6)":                                     {2, 0, 0},
		"(null)":                                           {},
	} {
		assert.Equal(t, want, countGRES(list), list)
	}
}

// hostWith returns the root of a host with these files.
func hostWith(t *testing.T, files map[string]string) string {
	t.Helper()
	t.Setenv("SLURM_CONF", "")
	root := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o644))
	}
	return root
}

func TestIndicesFollowGresConf(t *testing.T) {
	whole := []*gpu.Device{{ID: "a", Minor: 2}, {ID: "b", Index: 1, Minor: 0}, {ID: "c", Index: 2, Minor: 1}}
	mig := []*gpu.Device{
		{ID: "a", Partitioned: true}, {ID: "a/1", Parent: "a"}, {ID: "a/2", Parent: "a"}, {ID: "a/10", Parent: "a"},
		{ID: "b", Index: 1, Minor: 1},
	}
	for _, row := range []struct {
		conf, version string
		devices       []*gpu.Device
		want          string
		guessed       bool
	}{
		{devices: whole, want: "b c a"},
		{conf: "AutoDetect=nvml", devices: whole, want: "a b c"},
		{conf: "autodetect=Full\r\n", devices: whole, want: "a b c"},
		{conf: "AutoDetect=nvidia", devices: whole, want: "b c a"},
		{conf: "Include gres.d/detect.conf", devices: whole, want: "a b c"},
		{conf: "include /etc/slurm/gres.d/detect.conf", devices: whole, want: "a b c"},
		{conf: "Include missing.conf", devices: whole, want: "b c a", guessed: true},
		{conf: "Include gres.conf\nInclude gres.conf", devices: whole, want: "b c a", guessed: true},
		{conf: "AutoDetect=nvml\nNodeName=n[1-9] AutoDetect=off name=GPU file=/dev/nvidia[1-2] # spare: 0", devices: whole, want: "c a"},
		{conf: "Name=gpu File=/dev/nvidia2\nName=gpu \\\n File=/dev/nvidia[0-1]", devices: whole, want: "a b c"},
		{conf: "NodeName=other Name=gpu File=/dev/nvidia2", devices: whole, want: "b c a"},
		{conf: "AutoDetect=nvml", version: "slurm 23.02.7", devices: mig, want: "b a/1 a/2 a/10"},
		{conf: "AutoDetect=nvml", version: "slurm 26.05.1", devices: mig, want: "b a/1 a/2 a/10"},
		{conf: "AutoDetect=nvml", version: "slurm-wlm 22.05.8", devices: mig, want: "a/1 a/2 b a/10"},
		{devices: mig, want: ""},
	} {
		root := hostWith(t, map[string]string{"etc/slurm/gres.conf": row.conf, "etc/slurm/gres.d/detect.conf": "AutoDetect=nvml"})
		version := func(context.Context, string, ...string) (string, error) { return row.version, nil }
		layout := readLayout(t.Context(), version, root, "n1")
		var got []string
		for _, d := range layout.Numbering(row.devices) {
			got = append(got, d.ID)
		}
		assert.Equal(t, row.want, strings.Join(got, " "), row.conf)
		assert.Equal(t, row.guessed, layout.Err != nil, row.conf)
	}
	assert.Error(t, ReadLayout(hostWith(t, nil), "n1").Err)
}

func FuzzDeviceLists(f *testing.F) {
	f.Add(record, "gpu01")
	f.Add("/dev/nvidia[0-999999999]", "n1")
	f.Fuzz(func(t *testing.T, text, node string) {
		job, _ := ParseJob(text, "42", node)
		listed, _ := parseGRES(text)
		for _, shares := range []map[int]float64{job.Shares, listed} {
			for index, share := range shares {
				assert.True(t, index >= 0 && index < maxGRES && share > 0 && share <= 1, "%d: %g", index, share)
			}
		}
		for _, minor := range parseLayout([]confLine{{"name": "gpu", "file": text}}, node).Minors {
			assert.True(t, minor >= 0 && minor < maxGRES, minor)
		}
	})
}

func TestACommandsComplaintsAreOneLine(t *testing.T) {
	_, err := run(t.Context(), "sh", "-c", "echo first >&2; echo second >&2; exit 3")
	assert.EqualError(t, err, "sh: exit status 3: first; second")
}

func TestAHeterogeneousJobIsOneJob(t *testing.T) {
	component := func(id, node, indices string) string {
		return "JobId=" + id + " HetJobId=7 HetJobOffset=0 JobName=x\n   HetJobIdSet=7-9\n   UserId=ada(1) GroupId=a\n   JobState=RUNNING \n" +
			"     Nodes=" + node + " CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:" + indices + ")\n\n"
	}
	all := component("7", "n1", "0") + component("8", "n2", "1") + component("9", "n2", "3")
	job, err := ParseJob(all, "7", "n2")
	require.NoError(t, err)
	assert.Equal(t, []any{"7", map[int]float64{1: 1, 3: 1}, ""}, []any{job.Holder.Job, job.Shares, job.Unreadable})
	job, err = ParseJob(component("8", "n2", "1"), "8", "n2")
	require.NoError(t, err)
	assert.Equal(t, "7", job.leader)
	_, err = ParseJob(all+component("10", "n2", "5"), "7", "n2")
	assert.Error(t, err, "a comment that imitates a component")
}

func TestExpandHostlist(t *testing.T) {
	assert.Equal(t, []string{"g08", "g09", "g10", "g3", "r1n1", "r2n1", "big"}, expandHostlist("g[08-10,3],r[1-2]n[1],big"))
	assert.Len(t, expandHostlist("a[1-999999999]b[1-999999999]"), maxHosts)
}
