package slurm

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

func TestInHostlist(t *testing.T) {
	const list = "gpu[01-04,07],big2,r[1-2]n[008-120]-ib"
	for node, want := range map[string]bool{"gpu01": true, "gpu07": true, "big2": true, "r2n099-ib": true, "gpu1": false, "gpu05": false, "gpu011": false, "r3n099-ib": false, "": false} {
		assert.Equal(t, want, InHostlist(list, node), node)
	}
}

const record = `JobId=42 JobName=train
   UserId=ada(1500) GroupId=lab(100) MCS_label=N/A
   JobState=RUNNING Reason=None Dependency=(null)
     Nodes=gpu[01-02] CPU_IDs=0-7 Mem=65536 GRES=gpu:h100:3(IDX:0-1,3)
     Nodes=gpu03 CPU_IDs=0-1,4-5 Mem=1024 GRES=nic:1(CNT:1),shard:3(0/4,3/4)
`

func TestParseJob(t *testing.T) {
	for node, want := range map[string]map[int]float64{"gpu02": {0: 1, 1: 1, 3: 1}, "gpu03": {1: 0.75}, "gpu04": nil} {
		job, err := ParseJob(record, node)
		require.NoError(t, err)
		assert.Equal(t, Job{ID: "42", User: "ada", Running: true, Shares: want}, job)
	}
	_, err := ParseJob(strings.Replace(record, "train", "x\n   UserId=bob(1501) GroupId=lab", 1), "gpu01")
	assert.Error(t, err, "a job's name must not shift its cost to someone else")
}

func TestIndicesFollowGresConf(t *testing.T) {
	devices := []*gpu.Device{{ID: "a", Minor: 2}, {ID: "b", Minor: 0}, {ID: "c", Minor: 1}}
	mig := []*gpu.Device{{ID: "a", Partitioned: true}, {ID: "a/1", Parent: "a"}, {ID: "a/2", Parent: "a"}, {ID: "b", Minor: 1}}
	for _, row := range []struct {
		conf    string
		devices []*gpu.Device
		want    string
	}{
		{"", devices, "b c a"},
		{"AutoDetect=nvml", devices, "a b c"},
		{"AutoDetect=nvml\nNodeName=n[1-9] AutoDetect=off name=GPU file=/dev/nvidia[1-2] # spare: 0", devices, "c a ?"},
		{"NodeName=other Name=gpu File=/dev/nvidia2", devices, "b c a"},
		{"AutoDetect=nvml", mig, "a/1 a/2 b"},
		{"", mig, "? ? ?"},
	} {
		got := []string{"?", "?", "?"}
		for i := range got {
			if d, ok := parseLayout(row.conf, "n1").Device(i, row.devices); ok {
				got[i] = d.ID
			}
		}
		assert.Equal(t, row.want, strings.Join(got, " "), row.conf)
	}
}

func FuzzDeviceLists(f *testing.F) {
	f.Add(record, "gpu01")
	f.Add("NodeName=n[1-9] Name=gpu File=/dev/nvidia[0-999999999]", "n1")
	f.Fuzz(func(t *testing.T, text, node string) {
		job, _ := ParseJob(text, node)
		for _, shares := range []map[int]float64{job.Shares, parseGRES(text)} {
			for index, share := range shares {
				assert.True(t, index >= 0 && index < maxGRES && share > 0 && share <= 1, "%d: %g", index, share)
			}
		}
		assert.IsNonDecreasing(t, append([]int{0}, parseLayout(text, node).Minors...))
	})
}

func TestACommandsComplaintsAreOneLine(t *testing.T) {
	_, err := run(t.Context(), "sh", "-c", "echo first >&2; echo second >&2; exit 3")
	assert.EqualError(t, err, "sh: exit status 3: first; second")
}
