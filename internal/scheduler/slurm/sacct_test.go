package slurm

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// sacctPrints installs a sacct that prints lines, with the delimiter that it is given in place of each semicolon.
func sacctPrints(t *testing.T, lines string) (calls func() string) {
	t.Helper()
	dir := hostWith(t, map[string]string{"lines": lines, "sacct": `#!/bin/sh
for option; do case $option in --delimiter=*) d=${option#*=};; --*time=*) printf '%s ' "${option#*=}" >> "${0%/*}/calls";; esac; done
sed "s/;/$d/g" "${0%/*}/lines"`})
	require.NoError(t, os.Chmod(filepath.Join(dir, "sacct"), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func() string { asked, _ := os.ReadFile(filepath.Join(dir, "calls")); return string(asked) }
}

func TestAJobsRunsAndWhatItsStepsUsed(t *testing.T) {
	const times = "2026-03-01T09:00:00;2026-03-01T10:00:00;"
	sacctPrints(t, "8;7+1;ada;lab;gpu;high;CANCELLED by 5;0:9;"+times+"2026-03-01T11:00:00;3000;00:10:00;120;g[1-2];"+
		"cpu=8,gres/gpu:a100=2,gres/gpu=3,mem=1.50G;1-00:01:02;;;first line\n9|9|bob|a forged line\n"+
		"8.0;7+1.0;;;;;COMPLETED;0:0;"+times+"Unknown;1;;;g1;gres/gpu=1;00:01.5;cpu=00:00:01,mem=2048K;1024K;x\n"+
		"9;9;ada;lab;cpu;high;COMPLETED;0:0;"+times+"Unknown;1;;UNLIMITED;c1;cpu=1;00:00:00;;;no GPU\n"+
		"9.0;9.0;;;;;COMPLETED;0:0;"+times+"Unknown;1;;;c1;cpu=1;00:01.5;mem=9T;;x\n"+
		"11;10_4;ada;lab;gpu;high;RUNNING;0:0;"+times+"Unknown;60;00:00:00;525600;g1;gres/shard=2;00:00:00;;;sweep\n")
	runs, err := (&Accounts{nodes: map[string]*Node{"g1": {gres: gresCounts{4, 32}}}}).Job(t.Context(), "7")
	require.NoError(t, err)
	require.Len(t, runs, 2)
	r := runs[0]
	assert.Equal(t, []any{"7", "first line", "CANCELLED", []string{"g1", "g2"}, map[string]float64{"a100": 2, "": 1}, 3600.0, time.Hour},
		[]any{r.Job, r.JobName, r.State, r.Nodes, r.GPUs, r.Seconds, r.Start.Sub(r.Eligible)})
	assert.Equal(t, []opt.Float{opt.Some(7200), opt.Some(8), opt.Some(1.5 * (1 << 30)), opt.Some(86462), opt.Some(2 << 20)},
		[]opt.Float{r.TimeLimit, r.CPUs, r.Memory, r.CPUSeconds, r.PeakMemory})
	r = runs[1]
	assert.Equal(t, []any{"11", "10", "4", map[string]float64{"": 0.25}, true}, []any{r.Job, r.ArrayJob, r.ArrayTask, r.GPUs, r.End.IsZero()})
	assert.Equal(t, []opt.Float{{}, {}}, []opt.Float{r.TimeLimit, r.CPUSeconds})
}

func TestALongPeriodIsAskedForInWindowsThatMeet(t *testing.T) {
	calls, from := sacctPrints(t, ""), time.Date(2026, 3, 1, 1, 0, 0, 0, time.FixedZone("", 3600))
	_, err := new(Accounts).Runs(t.Context(), from, from.AddDate(0, 0, 10))
	require.NoError(t, err)
	assert.Equal(t, "2026-03-01T00:00:00 2026-03-09T00:00:00 2026-03-09T00:00:00 2026-03-11T00:00:00 ", calls())
}
