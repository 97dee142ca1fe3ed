package replay

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// powerLogs writes a log of one GPU in each format, from the text of each second's power.
var powerLogs = map[string]func(second int, watts string) string{
	"query": func(s int, w string) string {
		return fmt.Sprintf("timestamp, index, power.draw [W]\n2026/03/07 09:00:%02d.000, 0, %s W\n", s, w)
	},
	"dmon": func(s int, w string) string { return fmt.Sprintf("#Time gpu pwr sm\n 09:00:%02d 0 %s 90\n", s, w) },
	"dcgmi": func(s int, w string) string {
		return fmt.Sprintf("09:00:%02d #Entity POWER\n09:00:%02[1]d GPU 0 %s\n", s, w)
	},
	"export": func(s int, w string) string {
		return fmt.Sprintf("timestamp,gpu_id,power_w\n17000000%02d,0,%s\n", s, w)
	},
	"exporter": func(_ int, w string) string {
		return `DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a"} 90` + "\n" + `DCGM_FI_DEV_POWER_USAGE{gpu="0",UUID="GPU-a"} ` + w + "\n"
	},
	"table": func(s int, w string) string {
		return fmt.Sprintf("Sat Mar  7 09:00:%02d 2026\n|   0  Tesla T4  On | 00000000:05:00.0 Off | 0 |\n"+
			"| N/A   60C    P0    %sW /  70W |   10MiB / 15109MiB |     90%%      Default |\n", s, w)
	},
	"xml": func(s int, w string) string {
		return document(s, "<gpu>\n<power_readings>\n<power_draw>"+w+" W</power_draw>\n</power_readings>\n</gpu>\n")
	},
	"recording": func(s int, w string) string { return strings.Replace(batchAt(s+1), `"asDouble":1`, `"asDouble":`+w, 1) },
}

func (p played) powers() (watts []float64) {
	for _, frame := range p.frames {
		for _, r := range frame.Readings {
			if v := r.Values.Get(gpu.Power); v.OK {
				watts = append(watts, v.Value)
			}
		}
		if frame.Batch != nil {
			for _, m := range series.Metrics(*frame.Batch) {
				watts = append(watts, m.Gauge().DataPoints().At(0).DoubleValue())
			}
		}
	}
	return watts
}

func TestABadValueCostsItselfInEveryFormat(t *testing.T) {
	for format, write := range powerLogs {
		for _, bad := range []string{"65535", "6@0", "-5"} {
			for _, badOnes := range []int{1, 3} {
				log := ""
				for second := range 10 {
					watts := "60"
					if second%2 == 0 && second < 2*badOnes {
						watts = bad
					}
					log += write(second, watts)
				}
				p, name := play(t, log, Options{}), fmt.Sprint(format, " ", bad, " ", badOnes)
				require.NoError(t, p.err, name)
				assert.Equal(t, strings.Repeat("60 ", 10-badOnes), strings.Trim(fmt.Sprint(p.powers()), "[]")+" ", name)
				assert.Regexp(t, KeySkippedLine+"|"+KeyImpossible, fmt.Sprint(p.keys), name)
				assert.Equal(t, badOnes > 2, strings.Contains(fmt.Sprint(p.keys), KeyDamaged), name)
			}
		}
	}
}

func TestPowerIsHeldAgainstTheGPUsOwnLimit(t *testing.T) {
	p := play(t, "utilization.gpu, power.draw, power.limit, index\n3, 20, 160, 0\n4, 590, 160, 0\n5, 200, 160, 0\n", Options{})
	assert.Equal(t, "0 0=20; 1 0=; 2 0=200", p.summary(gpu.Power))
	assert.Equal(t, "0 0=0.03; 1 0=0.04; 2 0=0.05", p.summary(gpu.Utilization))
	assert.Equal(t, []string{"gpu0"}, p.frames[1].Damaged)
}

func TestAStrayTimeIsSkipped(t *testing.T) {
	for _, stray := range []string{"2062/03/07 09:00:01", "2020/03/07 09:00:01", "2026/03/07 09:0:"} {
		p := play(t, "timestamp,index,power.draw\n2026/03/07 09:00:00,0,1\n"+stray+",0,2\n2026/03/07 09:00:02,0,3\n", Options{})
		assert.Equal(t, "0 0=1; 2 0=3", p.summary(gpu.Power), stray)
		assert.Equal(t, []string{KeySkippedLine + "/3"}, p.keys, stray)
	}
}

func TestAGPUWhoseLineIsBrokenIsLateAndNotGone(t *testing.T) {
	p := play(t, strings.Replace(queryLog, "12.75 W", "12.7@ W", 1), Options{})
	require.Len(t, p.frames[1].Readings, 2)
	assert.True(t, p.frames[1].Readings[1].Late)
}

func TestAnErrorInPlaceOfAGPU(t *testing.T) {
	const header = "timestamp, index, pci.bus_id, power.draw\n"
	row := func(second, index int) string {
		return fmt.Sprintf("170000000%d, %d, 00000000:3%[2]d:00.0, 50\n", second, index)
	}
	healthy := header + row(0, 0) + row(0, 1) + row(1, 0) + row(1, 1)
	for _, name := range []string{"GPU1: 0000:31:00.0: Unknown Error", "GPU 0000:31:00.0: GPU is lost.  Reboot",
		"GPU0000:31:00.0: Unknown Error"} {
		message := "Unable to determine the device handle for " + name + "\n"
		p := play(t, healthy+row(2, 0)+message+row(3, 0)+message, Options{})
		assert.Equal(t, "0 0=0 1=0; 1 0=0 1=0; 2 0=0 1=1; 3 0=0 1=1", p.summary(gpu.StatusFailed), name)
		assert.Equal(t, []string{KeyGPUError}, p.keys, name)
		p = play(t, healthy+message+message+message, Options{})
		assert.Equal(t, "0 0=0 1=0; 1 0=0 1=0; 2 1=1; 3 1=1", p.summary(gpu.StatusFailed), name)
	}
}

func TestLogsOfSeveralHostsAreRefused(t *testing.T) {
	const header = "timestamp, index, utilization.gpu, memory.used\n"
	rows := func(from, to float64, values string) (lines []string) {
		for at := from; at < to; at++ {
			lines = append(lines, fmt.Sprintf("%.1f, 0, %s\n", 1700000000+at, values))
		}
		return lines
	}
	busy, idle := rows(0, 30, "90, 8000"), rows(0.3, 30, "0, 10")
	var inTurn, sameSecond, oneGPU string
	for i := range busy {
		inTurn += busy[i] + idle[i]
		sameSecond += busy[i] + rows(float64(i), 99, "0, 10")[0]
		oneGPU += busy[i] + rows(float64(i)+0.5, 99, "0, 8000")[0]
	}
	for how, log := range map[string]string{
		"joined":              header + strings.Join(busy, "") + strings.Join(idle, ""),
		"joined, overlapping": header + strings.Join(busy, "") + header + strings.Join(rows(20, 50, "0, 10"), ""),
		"in turn":             header + inTurn,
		"in one second":       header + sameSecond,
		"other models":        queryLog + strings.NewReplacer("L4", "T4", "10:00", "10:01").Replace(queryLog),
		"pdsh":                eachLine("node1: ", looped(tables["470"], 1)) + eachLine("node2: ", looped(tables["470"], 1)),
	} {
		assert.ErrorContains(t, play(t, log, Options{}).err, "split the file by host", how)
	}
	assert.NoError(t, play(t, header+oneGPU, Options{}).err)
	assert.NoError(t, play(t, header+strings.Join(busy, "")+strings.Join(rows(20, 50, "90, 8000"), ""), Options{}).err, "a clock step")
}

func TestTheOrderOfDayAndMonth(t *testing.T) {
	for dates, want := range map[[2]string]string{
		{"05-06-2026", "05-07-2026"}: "2026-05-06", {"05/06/2026", "06/06/2026"}: "2026-06-05",
		{"12/03/2026", "13/03/2026"}: "2026-03-12", {"3/12/26", "3/13/26"}: "2026-03-12",
	} {
		p := play(t, fmt.Sprintf("timestamp,index,power.draw\n%s 23:59:00,0,1\n%s 00:00:00,0,2\n", dates[0], dates[1]), Options{})
		require.Equal(t, "0 0=1; 60 0=2", p.summary(gpu.Power), dates)
		assert.Equal(t, want, p.frames[0].At.Format("2006-01-02"))
		assert.Empty(t, p.keys)
	}
	oneDay := play(t, "timestamp,index,power.draw\n05/06/2026 10:00:00,0,1\n05/06/2026 10:01:00,0,2\n", Options{})
	assert.Equal(t, "0 0=1; 60 0=2", oneDay.summary(gpu.Power))
	assert.Equal(t, []string{KeyDateOrder}, oneDay.keys)
}

func TestAFormatThatIsNotReadIsNamed(t *testing.T) {
	for content, name := range map[string]string{
		"\n======NVSMI LOG======\n\nAttached GPUs   : 1\n    Gpu : 90 %\n": "nvidia-smi -q",
		"[0] Tesla T4 | 48'C,   7 % |   213 /  1995 MB |\n":                "gpustat",
		"PK\x03\x04\x14\x00":                                    "Excel",
		"{\n  \"gpus\": [1, 2, 3]\n}\n":                         "JSON other than",
		"# HELP up Whether it is.\nup 1\n":                      "Prometheus text",
		"NVIDIA-SMI has failed because it couldn't get there\n": "only nvidia-smi's error",
	} {
		assert.ErrorContains(t, play(t, content, Options{}).err, name)
	}
}

func TestEndlessFillerIsRefused(t *testing.T) {
	for content, limit := range map[string]string{
		strings.Repeat("\n", 100_001):                            "100,000 lines",
		queryLog + strings.Repeat("x\n", 20_001):                 "20,000 lines",
		`{"resourceMetrics":[` + strings.Repeat("{},", 50_001):   "50,000 objects",
		`{"resourceMetrics":[` + strings.Repeat("0,", 1_000_001): "1,000,000 JSON values",
	} {
		assert.ErrorContains(t, play(t, content, Options{}).err, limit)
	}
}

func TestExporterTextThatStopsInANumber(t *testing.T) {
	const scrape = "DCGM_FI_DEV_GPU_UTIL{gpu=\"0\",UUID=\"GPU-1\"} 90\nDCGM_FI_DEV_POWER_USAGE{gpu=\"0\",UUID=\"GPU-1\"} 300.5\n"
	p := play(t, scrape+strings.TrimSuffix(scrape, "0.5\n"), Options{})
	assert.Equal(t, "0 0=300.5; 1 0=", p.summary(gpu.Power))
	assert.Contains(t, p.keys, KeyCutOff)
	pasted := play(t, strings.TrimSpace(scrape), Options{})
	assert.Equal(t, "0 0=300.5", pasted.summary(gpu.Power))
	assert.Contains(t, pasted.keys, KeyCutOff)
}

func TestAnErrorWithABusIDIsOfTheOneGPUThatIsMissing(t *testing.T) {
	const log = "timestamp, index, utilization.gpu [%]\n2026/03/07 09:00:00, 0, 90 %\n2026/03/07 09:00:00, 1, 90 %\n" +
		"2026/03/07 09:00:01, 0, 90 %\nUnable to determine the device handle for GPU 0000:3B:00.0: GPU is lost.\n"
	assert.Equal(t, "0 0=0 1=0; 1 0=0 1=1", play(t, log, Options{}).summary(gpu.StatusFailed))
}
