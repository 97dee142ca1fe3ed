package replay

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

const queryLog = `timestamp, index, name, utilization.gpu [%], memory.used [MiB], power.draw [W]
2026/01/31 10:00:00.100, 0, NVIDIA L4, 90 %, 11409 MiB, 70.25 W
2026/01/31 10:00:00.102, 1, NVIDIA L4, 0 %, 1 MiB, [N/A]
2026/01/31 10:00:02.100, 0, NVIDIA L4, 80 %, 11409 MiB, 60.50 W
2026/01/31 10:00:02.103, 1, NVIDIA L4, 0 %, 1 MiB, 12.75 W
`

const queryPower = "0 0=70.25 1=; 2 0=60.5 1=12.75"

var withoutUnits = strings.NewReplacer(" %", "", " MiB", "", " W", "")

func TestAQueryLogAsUsersSaveIt(t *testing.T) {
	header, body, _ := strings.Cut(queryLog, "\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(queryLog, "\n", "\r\n"))
	require.NoError(t, err)
	second := "2026/01/31 10:00:02.100"
	for name, saved := range map[string]string{
		"as written":       queryLog,
		"without units":    withoutUnits.Replace(queryLog),
		"PowerShell":       utf16,
		"repeated header":  strings.Replace(queryLog, second, header+"\n"+second, 1),
		"header only late": strings.Replace(body, second, header+"\n"+second, 1),
		"title, capitals":  "GPU 0 and 1, Tuesday\n\n" + strings.ToUpper(header) + "\n,,,,,\n" + body,
		"semicolons":       regexp.MustCompile(`(\d)\.(\d)`).ReplaceAllString(strings.ReplaceAll(queryLog, ", ", ";"), "$1,$2"),
		"quoted":           regexp.MustCompile(` ?([^,\n]+)`).ReplaceAllString(queryLog, `"$1"`),
		"reordered":        regexp.MustCompile(`(?m)^(.*?), (.*)$`).ReplaceAllString(queryLog, "$2, $1"),
		"no last line end": strings.TrimSpace(queryLog),
	} {
		p := play(t, saved, Options{})
		require.NoError(t, p.err, name)
		assert.Equal(t, queryPower, p.summary(gpu.Power), name)
		assert.Empty(t, p.keys, name)
	}
}

func TestALogWithoutAHeader(t *testing.T) {
	_, body, _ := strings.Cut(queryLog, "\n")
	p := play(t, body, Options{})
	assert.Equal(t, queryPower, p.summary(gpu.Power))
	assert.Equal(t, []string{KeyColumnsAssumed}, p.keys)

	bare, named := withoutUnits.Replace(body), Options{Columns: "timestamp,index,name,utilization.gpu,memory.used,power.draw"}
	assert.ErrorContains(t, play(t, bare, Options{}).err, "line 1: the log has no header")
	assert.Equal(t, queryPower, play(t, bare, named).summary(gpu.Power))
	assert.Equal(t, queryPower, play(t, "time,gpu,card,load,vram,power\n"+bare, named).summary(gpu.Power))
	assert.ErrorContains(t, play(t, bare, Options{Columns: "timestamp,power.draw"}).err, "line 1: it does not have one cell per column")
	assert.Equal(t, "0 0=50 1=60", play(t, "  0  50  9\n  1  60  9\n", Options{Columns: "gpu,pwr,sm"}).summary(gpu.Power))
}

func TestACutNeverGivesAWrongValue(t *testing.T) {
	for _, whole := range []string{
		queryLog, withoutUnits.Replace(queryLog), "index, power.draw\n0, 250\n0, 245\n", "# gpu   pwr\n    0   250\n    0   245\n",
	} {
		last := strings.LastIndex(strings.TrimSpace(whole), "\n") + 1
		want := play(t, whole[:last], Options{}).summary(gpu.Power)
		for end := last + 5; end < len(whole)-1; end++ {
			p := play(t, whole[:end], Options{})
			require.NoError(t, p.err)
			assert.Equal(t, want, p.summary(gpu.Power), whole[last:end])
			assert.Contains(t, p.keys, KeyCutOff, whole[last:end])
		}
	}
}

func TestMessagesAndLostGPUs(t *testing.T) {
	p := play(t, queryLog+"Unable to determine the device handle for GPU1: Unknown Error\nAverage,,,42,,\n"+
		"2026/01/31 10:00:04.100, 1, [GPU is lost], [GPU is lost], [GPU is lost], [GPU is lost]\n", Options{})
	require.NoError(t, p.err)
	assert.Equal(t, "0 0=0 1=0; 2 0=0 1=0; 4 1=1", p.summary(gpu.StatusFailed))
	assert.Equal(t, []string{KeyGPUError, KeySkippedLine + "/7"}, p.keys)
}

func TestALogThatWasCutAndThenAppendedToLosesOneLine(t *testing.T) {
	const header, row = "timestamp, index, power.draw [W]\n", "2026/01/31 10:00:01.000, 0, 20.00 W"
	for cut := 1; cut < len(row); cut++ {
		p := play(t, header+"2026/01/31 10:00:00.000, 0, 10.00 W\n"+row[:cut]+header+"2026/01/31 10:00:02.000, 0, 30.00 W\n", Options{})
		require.NoError(t, p.err, row[:cut])
		assert.Equal(t, "0 0=10; 2 0=30", p.summary(gpu.Power), row[:cut])
	}
}

func TestDisorder(t *testing.T) {
	log := func(rows ...string) string {
		return "timestamp,index,power.draw\n17000000" + strings.Join(rows, ",5\n17000000") + ",5\n"
	}
	stepped := play(t, log("50,0", "51,0", "10,0", "11,0"), Options{})
	assert.Equal(t, "0 0=5; 1 0=5; -40 0=5; -39 0=5", stepped.summary(gpu.Power))
	assert.Equal(t, []string{KeyClockStep}, stepped.keys)
	assert.ErrorContains(t, play(t, log("30,0", "20,0", "10,0"), Options{}).err, "line 4: the timestamp does not rise")
	assert.ErrorContains(t, play(t, log("10,0", "20,0", "10,1", "20,1"), Options{}).err, "line 4: the timestamp does not rise")
}

// Each GPU's power is its index plus 1, so a row that is given to another GPU shows.
func TestGPUsByRowOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		gpus, step := 1+random.IntN(8), []time.Duration{100 * time.Millisecond, time.Second, time.Minute}[random.IntN(3)]
		rows := []string{"timestamp, power.draw"}
		at := time.Date(2026, 1, 31, 10, 0, 0, 1e6, time.UTC)
		for range 30 {
			at = at.Add(step * time.Duration(1+random.IntN(20)/19*3))
			for i := range gpus {
				at = at.Add(time.Duration(random.IntN(4)) * time.Millisecond)
				rows = append(rows, fmt.Sprintf("%s, %d", at.Format("2006/01/02 15:04:05.000"), i+1))
			}
		}
		missing := 1 + random.IntN(len(rows)-1-gpus)
		p := play(t, strings.Join(slices.Delete(rows, missing, missing+1), "\n")+"\n", Options{})
		require.NoError(t, p.err)
		require.Len(t, p.frames, 29, "%d GPUs every %s", gpus, step)
		for _, frame := range p.frames {
			require.Len(t, frame.Readings, gpus)
			for _, r := range frame.Readings {
				require.Equal(t, float64(r.Index+1), r.Values.Get(gpu.Power).Value)
			}
		}
	}
}

func TestGPUsByRowOrderWithoutTimes(t *testing.T) {
	const want = "0 0=300 1=50; 1 0=310 1=51"
	assert.Equal(t, want, play(t, "power.draw\n300\n50\npower.draw\n310\n51\n", Options{}).summary(gpu.Power))
	assert.Equal(t, want, play(t, "power.draw\n300\n50\n310\n51\n", Options{}).summary(gpu.Power))
	one := play(t, "power.draw\n50\n60\n300\n310\n", Options{})
	assert.Equal(t, "0 0=50; 1 0=60; 2 0=300; 3 0=310", one.summary(gpu.Power))
	assert.Contains(t, one.keys, KeyRowOrder)
}

func TestAScriptThatGivesOnlyTheFirstGPUATime(t *testing.T) {
	p := play(t, "time,index,power.draw\n1700000000,0, 300\n1, 50\n1700000005,0, 310\n1, 51\n", Options{})
	assert.Equal(t, "0 0=300 1=50; 5 0=310 1=51", p.summary(gpu.Power))
	assert.Empty(t, p.keys)
}

func TestDmonWithTimes(t *testing.T) {
	for _, log := range []string{
		"#Date Time gpu pwr\n#YYYYMMDD HH:MM:SS Idx W\n 20260131 23:59:59 0 50\n 20260201 00:00:00 1 60\n 20260201 00:00:04 0 70\n",
		"#Time gpu pwr\n#HH:MM:SS Idx W\n 23:59:59 0 50\n 23:59:59 1 60\n 00:00:04 0 70\n",
		"Jan 30 23:59:58 # gpu pwr\nJan 30 23:59:58 # Idx W\nJan 30 23:59:59 0 50\nJan 30 23:59:59 1 60\nJan 31 00:00:04 0 70\n",
	} {
		p := play(t, log, Options{})
		require.NoError(t, p.err)
		assert.Equal(t, "0 0=50 1=60; 5 0=70", p.summary(gpu.Power))
	}
}

const pmonLog = `# gpu   pid  type   sm   mem   command
# Idx     #   C/G    %     %   name
    0    10     C   60     5   python
    0    11   C+G   30     -   my viewer
    1     -     -    -     -   -
    0    10     C    -     -   retitled
    1    12     C   10     1   python
`

func TestPmon(t *testing.T) {
	p := play(t, pmonLog, Options{})
	require.Equal(t, "0 0=0.9 1=0; 1 0=0 1=0.1", p.summary(gpu.Utilization))
	assert.Equal(t, map[int]string{10: "python", 12: "python"}, p.frames[1].Programs)
	assert.False(t, p.frames[1].Readings[0].Processes[0].Utilization.OK)
	assert.Contains(t, p.keys, KeyProcessLog)
	unsupported := play(t, "# gpu pid sm command\n 0 10 - python\n", Options{})
	assert.Equal(t, "0 0=", unsupported.summary(gpu.Utilization))
	assert.Equal(t, "0 0=1", unsupported.summary(gpu.StatusOK))
}

func TestComputeApps(t *testing.T) {
	const header = "gpu_uuid, pid, process_name, used_gpu_memory [MiB]\n"
	p := play(t, header+"GPU-a, 1, /usr/bin/python3 --token SECRET, 0.25 MiB\nGPU-a, 2, C:\\Program Files\\x.exe, 0.25 MiB\n"+
		header+header+"GPU-a, 3, redis://:SECRET@db, [N/A]\n", Options{})
	require.Equal(t, "0 GPU-a=524288; 2 GPU-a=", p.summary(gpu.MemoryUsed))
	assert.Equal(t, map[int]string{1: "python3", 2: "x.exe"}, p.frames[0].Programs)
	assert.NotContains(t, p.frames[1].Programs[3], "SECRET")
}
