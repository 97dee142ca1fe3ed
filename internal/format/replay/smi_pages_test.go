package replay

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

const mib = 1 << 20

// tables holds one reading in the layouts of several drivers: GPU 0 at 90%, 61 W and 8,010 MiB, with PID 4101, and GPU 1 at rest.
var tables = map[string]string{
	"352": `+------------------------------------------------------+
| NVIDIA-SMI 352.99     Driver Version: 352.99         |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |
|===============================+======================+======================|
|   0  GeForce GTX TIT...  Off  | 0000:05:00.0     Off |                  N/A |
|100%   60C    P2    61W / 250W |   8010MiB / 12287MiB |     90%   E. Process |
+-------------------------------+----------------------+----------------------+
|   1  GeForce GT 610      Off  | 0000:06:00.0     N/A |                  N/A |
| 40%   30C  N/A     N/A /  N/A |      3MiB /  1023MiB |      0%      Default |
+-------------------------------+----------------------+----------------------+

+-----------------------------------------------------------------------------+
| Processes:                                                       GPU Memory |
|  GPU       PID  Type  Process name                               Usage      |
|=============================================================================|
|    0      4101    C   ...nda3/envs/vision/bin/python                8000MiB |
|    1                  Not Supported                                         |
+-----------------------------------------------------------------------------+
`,
	"470": `+-----------------------------------------------------------------------------+
| NVIDIA-SMI 470.57.02    Driver Version: 470.57.02    CUDA Version: 11.4     |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |
|                               |                      |               MIG M. |
|===============================+======================+======================|
|   0  Tesla T4            On   | 00000000:05:00.0 Off |                    0 |
|ERR!   60C    P0    61W /  70W |   8010MiB / 15109MiB |     90%      Default |
|                               |                      |                  N/A |
+-------------------------------+----------------------+----------------------+
|   1  Tesla T4            On   | 00000000:06:00.0 Off |                  Off |
| N/A   30C    P8    ERR! / 70W |      3MiB / 15109MiB |      0%      Default |
|                               |                      |                  N/A |
+-------------------------------+----------------------+----------------------+

+-----------------------------------------------------------------------------+
| Processes:                                                                  |
|  GPU   GI   CI        PID   Type   Process name                  GPU Memory |
|        ID   ID                                                   Usage      |
|=============================================================================|
|    0   N/A  N/A      4101    C+G   python --token SECRET            8000MiB |
+-----------------------------------------------------------------------------+
`,
	"580 on Windows": `+-----------------------------------------------------------------------------------------+
| NVIDIA-SMI 580.88                 Driver Version: 580.88         CUDA Version: 13.0     |
+-----------------------------------------+------------------------+----------------------+
| GPU  Name                  Driver-Model | Bus-Id          Disp.A | Volatile Uncorr. ECC |
| Fan  Temp   Perf          Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute M. |
|                                         |                        |               MIG M. |
|=========================================+========================+======================|
|   0  NVIDIA RTX 6000 Ada Gene...    TCC |   00000000:05:00.0 Off |                  Off |
| 30%   60C    P0             61W /  300W |    8010MiB /  49140MiB |     90%      Default |
|                                         |                        |                  N/A |
+-----------------------------------------+------------------------+----------------------+
|   1  NVIDIA GeForce RTX 4060 ...  WDDM  |   00000000:06:00.0  On |                  N/A |
| N/A   30C    P8             N/A  /  N/A |       3MiB /   8188MiB |      0%      Default |
|                                         |                        |                  N/A |
+-----------------------------------------+------------------------+----------------------+

+-----------------------------------------------------------------------------------------+
| Processes:                                                                              |
|  GPU   GI   CI              PID   Type   Process name                        GPU Memory |
|        ID   ID                                                               Usage      |
|=========================================================================================|
|    0   N/A  N/A            4101      C   ...am Files\Python312\python           8000MiB |
|    1   N/A  N/A             812    C+G   C:\Windows\explorer.exe               N/A      |
+-----------------------------------------------------------------------------------------+
`,
}

// looped repeats a table every 10 s, below nvidia-smi's date.
func looped(table string, times int) (log string) {
	for i := range times {
		log += fmt.Sprintf("Sat Mar  7 09:00:%d0 2026       \n%s", i, table)
	}
	return log
}

func eachLine(prefix, text string) string {
	return regexp.MustCompile(`(?m)^(.)`).ReplaceAllString(text, prefix+"$1")
}

func TestTheTableOfEachDriver(t *testing.T) {
	for driver, table := range tables {
		for how, log := range map[string]string{
			"with -l":        looped(table, 2),
			"in a job's log": "loading\n" + strings.ReplaceAll(looped(table, 2), "Sat", "Epoch 1: 50%|##  | 5/10 [00:01<00:01]\nSat"),
			"with date":      strings.ReplaceAll(looped(table, 2), "Sat", "2026-03-07 08:59:59\nSat"),
			"srun --label":   eachLine("0: ", looped(table, 2)),
			"through ts":     eachLine("Mar 07 09:00:00 ", table) + eachLine("Mar 07 09:00:10 ", table),
			"in colour":      eachLine("\x1b[32m", looped(table, 2)),
		} {
			p, name := play(t, log, Options{}), driver+" "+how
			require.NoError(t, p.err, name)
			require.Equal(t, "0 0=0.9 1=0; 10 0=0.9 1=0", p.summary(gpu.Utilization), name)
			assert.Equal(t, "0 0=61 1=; 10 0=61 1=", p.summary(gpu.Power), name)
			assert.Equal(t, "0 0=0 1=0; 10 0=0 1=0", p.summary(gpu.StatusFailed), name)
			first := p.frames[1].Readings[0]
			assert.Equal(t, 8010.0*mib, first.Values.Get(gpu.MemoryUsed).Value, name)
			require.Len(t, first.Processes, 1, name)
			assert.Equal(t, 8000.0*mib, first.Processes[0].Memory.Value, name)
			assert.Equal(t, "python", p.frames[1].Programs[4101], name)
			assert.Subset(t, []string{KeyUndated, KeyDesktop}, p.keys, name)
		}
	}
	assert.Equal(t, "Tesla T4", play(t, tables["470"], Options{}).frames[0].Readings[0].Model)
}

func TestATableOfWhichOnlyTheValuesWereKept(t *testing.T) {
	values := strings.Join(regexp.MustCompile(`.*Default.*\n`).FindAllString(tables["470"], -1), "")
	assert.Equal(t, "0 0=0.9 1=0; 10 0=0.9 1=0", play(t, looped(values, 2), Options{}).summary(gpu.Utilization))
	assert.ErrorContains(t, play(t, values+values, Options{}).err, "which GPU it is of")
}

func TestACutTableNeverGivesAWrongValue(t *testing.T) {
	table := tables["470"]
	for cut := 0; cut < len(table); cut += 7 {
		log := looped(table, 1) + "Sat Mar  7 09:00:10 2026\n" + table[:cut] + "\nSat Mar  7 09:00:20 2026\n" + table
		p := play(t, log, Options{})
		require.NoError(t, p.err)
		assert.Regexp(t, `^0 0=0.9 1=0; (10 0=0.9( 1=0?)?; )?20 0=0.9 1=0$`, p.summary(gpu.Utilization), cut)
	}
}

func TestATableWithAFailedGPUAndMIG(t *testing.T) {
	p := play(t, `| NVIDIA-SMI 535.54.03              Driver Version: 535.54.03    CUDA Version: 12.2     |
|   0  NVIDIA A100-SXM4-40GB          On  | 00000000:07:00.0 Off |                   On |
| N/A   40C    P0             120W / 400W |   9010MiB / 40960MiB |     N/A      Default |
|                                         |                      |              Enabled |
|   1  ERR!                           On  | 00000000:0F:00.0 Off |                 ERR! |
|ERR!  ERR! ERR!             ERR! / ERR!  |      0MiB / 40960MiB |    ERR!      Default |
|   2  NVIDIA GB10                    On  | 0000000F:01:00.0 Off |                  N/A |
| N/A   40C    P0              12W /  N/A | Not Supported        |      5%      Default |
| MIG devices:                                                                          |
|  0    2   0   0  |            9000MiB / 19968MiB  | 42      0 |  3   0    2    0    0 |
|                  |               4MiB / 32767MiB  |           |                       |
| Processes:                                                                            |
|    0    2    0       4101      C   python                                     8990MiB |
`, Options{})
	require.Equal(t, "0 0=0 0-mig2=0 1=1 2=0", p.summary(gpu.StatusFailed))
	assert.Equal(t, "0 0=120 0-mig2= 1= 2=12", p.summary(gpu.Power))
	instance := p.frames[0].Readings[1]
	assert.Equal(t, 9000.0*mib, instance.Values.Get(gpu.MemoryUsed).Value)
	assert.Equal(t, 4101, instance.Processes[0].PID)
}

func document(second int, gpus ...string) string {
	return fmt.Sprintf("<?xml version=\"1.0\" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM \"nvsmi_device_v12.dtd\">\n<nvidia_smi_log>\n"+
		"<timestamp>Sat Mar  7 09:00:%02d 2026</timestamp>\n%s</nvidia_smi_log>\n", second, strings.Join(gpus, ""))
}

const olderGPU = `<gpu id="0000:05:00.0">
	<product_name>Tesla K80</product_name>
	<uuid>GPU-a</uuid>
	<fb_memory_usage>
		<total>11441 MiB</total>
		<used>8010 MiB</used>
	</fb_memory_usage>
	<bar1_memory_usage><total>16384 MiB</total><used>2 MiB</used></bar1_memory_usage>
	<utilization><gpu_util>90 %</gpu_util><encoder_util>Not Supported</encoder_util></utilization>
	<clocks_throttle_reasons><clocks_throttle_reason_sw_power_cap>Active</clocks_throttle_reason_sw_power_cap></clocks_throttle_reasons>
	<power_readings>
		<power_draw>61.50 W</power_draw>
		<power_limit>149.00 W</power_limit>
	</power_readings>
	<clocks><sm_clock>800 MHz</sm_clock></clocks>
	<max_clocks><sm_clock>875 MHz</sm_clock></max_clocks>
	<processes>
		<process_info>
			<pid>4101</pid>
			<process_name>/opt/r&d/python</process_name>
			<used_memory>8000 MiB</used_memory>
		</process_info>
	</processes>
	<accounted_processes><accounted_process_info><pid>7</pid><gpu_util>1 %</gpu_util></accounted_process_info></accounted_processes>
</gpu>
`

const newerGPU = `<gpu id="00000000:06:00.0">
	<uuid>GPU-b</uuid>
	<mig_devices><mig_device><gpu_instance_id>3</gpu_instance_id>
		<fb_memory_usage><used>12 MiB</used></fb_memory_usage></mig_device></mig_devices>
	<fb_memory_usage><used>50 MiB</used></fb_memory_usage>
	<gpu_power_readings>
		<average_power_draw>70.00 W</average_power_draw>
		<instant_power_draw>99.00 W</instant_power_draw>
	</gpu_power_readings>
	<gpu_memory_power_readings><average_power_draw>9.00 W</average_power_draw></gpu_memory_power_readings>
	<module_power_readings><power_draw>500.00 W</power_draw></module_power_readings>
</gpu>
`

func TestXML(t *testing.T) {
	log := document(0, olderGPU, newerGPU) + document(10, olderGPU, newerGPU)
	for how, saved := range map[string]string{
		"as written":    log,
		"on one line":   strings.ReplaceAll(strings.ReplaceAll(log, "\n", ""), "</nvidia_smi_log>", "</nvidia_smi_log>\n"),
		"one root":      regexp.MustCompile(`(?s)</nvidia_smi_log>.*?<nvidia_smi_log>`).ReplaceAllString(log, ""),
		"killed":        strings.TrimSuffix(log, "</nvidia_smi_log>\n"),
		"amid output":   strings.ReplaceAll(log, "<?xml", "File \"<stdin>\", line 1, in <module>\nloss <0.1\n<?xml"),
		"cut, appended": document(0, olderGPU, newerGPU) + document(5, olderGPU)[:300] + document(10, olderGPU, newerGPU),
	} {
		p := play(t, saved, Options{})
		require.NoError(t, p.err, how)
		require.Equal(t, "0 0=61.5 1=70 1-mig3=; 10 0=61.5 1=70 1-mig3=", p.summary(gpu.Power), how)
		readings := p.frames[1].Readings
		for f, want := range map[gpu.Field]float64{
			gpu.Utilization: 0.9, gpu.MemoryUsed: 8010 * mib, gpu.SMClock: 8e8, gpu.SMClockLimit: 8.75e8, gpu.ThrottlePowerCap: 1,
		} {
			assert.Equal(t, want, readings[0].Values.Get(f).Value, how)
		}
		assert.Equal(t, 50.0*mib, readings[1].Values.Get(gpu.MemoryUsed).Value, how)
		assert.Equal(t, 12.0*mib, readings[2].Values.Get(gpu.MemoryUsed).Value, how)
		assert.Equal(t, map[int]string{4101: "python"}, p.frames[1].Programs, how)
		assert.Equal(t, "GPU-a", readings[0].ID, how)
	}
	withoutFirst := play(t, document(0, olderGPU, newerGPU)+document(10, newerGPU)+document(20, newerGPU), Options{})
	assert.Equal(t, "0 0=61.5 1=70 1-mig3=; 20 1=70 1-mig3= 0=", withoutFirst.summary(gpu.Power))
}

func TestTextLostFromXMLCostsOnlyItsReading(t *testing.T) {
	before, after := document(0, olderGPU, newerGPU)+document(10, olderGPU, newerGPU), document(30, olderGPU, newerGPU)
	const upTo10, at30 = "0 0=61.5 1=70 1-mig3=; 10 0=61.5 1=70 1-mig3=", "; 30 0=61.5 1=70 1-mig3="
	head, _, _ := strings.Cut(olderGPU, "\t<uuid>")
	_, tail, _ := strings.Cut(newerGPU, "\n")
	for how, c := range map[string]struct{ damaged, at20 string }{
		"one GPU's start, another's end": {document(20, head+tail), ""},
		"a GPU without its end":          {document(20, head, newerGPU), ""},
		"a UUID that is cut":             {document(20, strings.Replace(olderGPU, "GPU-a", "GPU-", 1), newerGPU), "; 20 1=70 1-mig3= 0="},
	} {
		p := play(t, before+c.damaged+after, Options{})
		require.NoError(t, p.err, how)
		assert.Equal(t, upTo10+c.at20+at30, p.summary(gpu.Power), how)
		assert.Len(t, p.keys, 1, how)
	}
	cut, _, _ := strings.Cut(after, "\t<uuid>")
	assert.Equal(t, []string{KeyCutOff}, play(t, before+cut, Options{}).keys)
	otherHost := strings.ReplaceAll(document(20, olderGPU, newerGPU)+document(30, olderGPU, newerGPU), "GPU-a", "GPU-c")
	assert.ErrorContains(t, play(t, before+otherHost, Options{}).err, "split the file by host")
}

func TestADesktopIsNoJob(t *testing.T) {
	const row = "|    0   N/A  N/A      1266      G   /usr/lib/xorg/Xorg                600MiB |\n|    0   N/A  N/A      4101"
	const element = "<processes>\n<process_info>\n<pid>1266</pid>\n<type>G</type>\n<used_memory>600 MiB</used_memory>\n</process_info>"
	for how, log := range map[string]string{
		"table":   looped(strings.Replace(tables["470"], "|    0   N/A  N/A      4101", row, 1), 2),
		"Windows": looped(tables["580 on Windows"], 2),
		"XML":     document(0, strings.Replace(olderGPU, "<processes>", element, 1)),
	} {
		p := play(t, log, Options{})
		require.NoError(t, p.err, how)
		assert.Equal(t, map[int]string{4101: "python"}, p.frames[0].Programs, how)
		assert.Equal(t, []string{KeyDesktop}, p.keys, how)
	}
}

// Each GPU's power says which it is, and when it was read.
func TestLostTextMovesNoValueToAnotherTimeOrGPU(t *testing.T) {
	watts := func(second, index int) int { return 100 + second + index }
	const clock = "<supported_graphics_clock>900 MHz</supported_graphics_clock>\n"
	clocks := "<supported_clocks>\n" + strings.Repeat(clock, 40) + "</supported_clocks>\n"
	for format, page := range map[string]func(second int) string{
		"XML": func(second int) string {
			var gpus []string
			for i := range 3 {
				gpus = append(gpus, strings.NewReplacer("05:00", fmt.Sprintf("0%d:00", i), "GPU-a", fmt.Sprint("GPU-", i),
					"61.50", fmt.Sprint(watts(second, i)), "\t<processes>", clocks+"<processes>").Replace(olderGPU))
			}
			return document(second, gpus...)
		},
		"table": func(second int) string {
			return fmt.Sprintf("Sat Mar  7 09:00:%02d 2026\n", second) + strings.NewReplacer(
				" 61W /  70W", fmt.Sprint(watts(second, 0), "W / 300W"),
				" ERR! / 70W", fmt.Sprint(watts(second, 1), "W / 300W")).Replace(tables["470"])
		},
	} {
		random, middle := rand.New(rand.NewPCG(1, 2)), page(20)+page(30)+page(40)
		for range 300 {
			a, b := random.IntN(len(middle)), random.IntN(len(middle))
			before, after := middle[:min(a, b)], middle[max(a, b):]
			if format == "table" && len(before)-strings.LastIndex(before, "\n")+strings.Index(after, "\n") == 80 {
				continue // The two parts make a line of the right width.
			}
			p := play(t, page(0)+page(10)+before+after+page(50), Options{})
			require.NoError(t, p.err, format)
			require.GreaterOrEqual(t, len(p.frames), 3, format)
			for _, frame := range p.frames {
				for _, r := range frame.Readings {
					if got := r.Values.Get(gpu.Power); got.OK {
						assert.InDelta(t, watts(frame.At.Second(), r.Index), got.Value, 0, "%s without bytes %d to %d", format, a, b)
					}
				}
			}
		}
	}
}
