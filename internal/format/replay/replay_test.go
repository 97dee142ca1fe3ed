package replay

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// played is what a file has given.
type played struct {
	frames []Frame
	keys   []string
	err    error
}

// play reads a file to its end. Without a step in the options, one second is assumed.
func play(t testing.TB, content string, options Options) (p played) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "log")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	if options.Step == 0 {
		options.Step, options.StepAssumed = time.Second, true
	}
	options.Zone, options.Report = time.UTC, func(n notice.Notice) { p.keys = append(p.keys, n.Key) }
	r, err := Open(path, options)
	if err != nil {
		return played{err: err}
	}
	defer r.Close()
	for {
		frame, err := r.Next()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				p.err = err
			}
			return p
		}
		p.frames = append(p.frames, frame)
	}
}

// summary gives each frame as its seconds from the first, and each GPU's name and value of a field.
func (p played) summary(f gpu.Field) string {
	var frames []string
	for _, frame := range p.frames {
		text := fmt.Sprint(frame.At.Sub(p.frames[0].At).Seconds())
		for _, r := range frame.Readings {
			text += " " + r.Name() + "="
			if v := r.Values.Get(f); v.OK {
				text += fmt.Sprintf("%.6g", v.Value)
			}
		}
		frames = append(frames, text)
	}
	return strings.Join(frames, "; ")
}

func batchAt(seconds int) string {
	return fmt.Sprintf(`{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{"name":"hw.power","gauge":{"dataPoints":`+
		`[{"timeUnixNano":"%d000000000","asDouble":1}]}}]}]}]}`+"\n", seconds)
}

func TestARecordingKeepsItsOrderAndTimes(t *testing.T) {
	p := play(t, batchAt(100)+batchAt(86500)+"{broken\n"+batchAt(102)+batchAt(102)+batchAt(40), Options{})
	assert.Equal(t, "0; 86400; 2; 2; -60", p.summary(gpu.Power))
	assert.Equal(t, []string{KeySkippedLine + "/3"}, p.keys)
}

func TestGzipIsToldByItsContentAndMayLackItsEnd(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, batchAt(1)+batchAt(2))
	require.NoError(t, errors.Join(err, w.Close()))
	whole := play(t, packed.String(), Options{})
	assert.Len(t, whole.frames, 2)
	assert.Empty(t, whole.keys)
	cut := play(t, packed.String()[:packed.Len()-4], Options{})
	require.NoError(t, cut.err)
	assert.Len(t, cut.frames, 2)
	assert.Equal(t, []string{KeyTruncated}, cut.keys)
}

func TestInputPastALimitIsRefused(t *testing.T) {
	assert.ErrorContains(t, play(t, strings.Repeat("x", 33<<20), Options{}).err, "limit of 32 MiB")
	deep := `{"resourceMetrics":[{"resource":{"attributes":[{"value":` + strings.Repeat(`{"arrayValue":{"values":[`, 1e4)
	assert.True(t, nestedTooDeep([]byte(deep)))
	assert.False(t, nestedTooDeep([]byte(`{"a":"\"`+strings.Repeat("[", 100)+`"}`)))
	assert.Equal(t, []string{KeySkippedLine + "/1"}, play(t, deep+"\n"+batchAt(1), Options{}).keys)
}

func TestLineEndsAcrossReads(t *testing.T) {
	l, err := newLines(iotest.OneByteReader(strings.NewReader("first\r\n\r\nthird\rfourth\nfifth")))
	require.NoError(t, err)
	var got []string
	for content, err := l.next(); err == nil; content, err = l.next() {
		got = append(got, fmt.Sprintf("%d %s %t", l.number, content, l.unended))
	}
	assert.Equal(t, []string{"1 first false", "3 third false", "4 fourth false", "5 fifth true"}, got)
}

// BenchmarkLongLine shows that the time is linear: each size has the same throughput.
func BenchmarkLongLine(b *testing.B) {
	for _, mib := range []int{4, 16} {
		content := strings.Repeat("x", mib<<20)
		b.Run(fmt.Sprint(mib, "MiB"), func(b *testing.B) {
			b.SetBytes(int64(len(content)))
			for b.Loop() {
				l, _ := newLines(strings.NewReader(content))
				_, err := l.next()
				require.NoError(b, err)
			}
		})
	}
}

func TestDcgmiTimes(t *testing.T) {
	const untimed = "#Entity POWER\nID W\nGPU 0 100.000\nGPU 0 200.000\n"
	p := play(t, untimed, Options{})
	assert.Equal(t, "0 0=100; 1 0=200", p.summary(gpu.Power))
	assert.ElementsMatch(t, []string{KeyUndated, KeyStepAssumed}, p.keys)
	p = play(t, untimed, Options{Step: 100 * time.Millisecond})
	assert.Equal(t, "0 0=100; 0.1 0=200", p.summary(gpu.Power))
	assert.Equal(t, []string{KeyUndated}, p.keys)

	for _, timed := range []string{
		"2026-01-05 10:00:00 #Entity POWER\n2026-01-05 10:00:00 GPU 0 100.000\n2026-01-05 10:00:05 GPU 0 200.000\n",
		"[1767607200.0] #Entity POWER\n[1767607200.0] GPU 0 100.000\n[1767607205.0] GPU 0 200.000\n",
		"Mon Jan  5 10:00:00 UTC 2026\n#Entity POWER\nGPU 0 100.000\nMon Jan  5 10:00:05 UTC 2026\n#Entity POWER\nGPU 0 200.000\n",
	} {
		p := play(t, timed, Options{})
		require.Equal(t, "0 0=100; 5 0=200", p.summary(gpu.Power), timed)
		assert.Equal(t, int64(1767607200), p.frames[0].At.Unix())
		assert.Empty(t, p.keys)
	}
	p = play(t, "10:00:00 #Entity POWER\n10:00:00 GPU 0 1.0\n10:00:00 GPU 0 2.0\n10:00:01 GPU 0 3.0\n", Options{})
	assert.Equal(t, "0 0=1; 0.5 0=2; 1 0=3", p.summary(gpu.Power))
	assert.ElementsMatch(t, []string{KeyUndated, KeyCoarseTimes}, p.keys)
}

func TestMIGInstancesGetTheParentThatTheLogShows(t *testing.T) {
	for rows, want := range map[string]string{
		"GPU 3 N/A\nGPU-I 21 N/A\nGPU-I 22 N/A\n":          "0 3= 3-mig21= 3-mig22=",
		"GPU 0 N/A\nGPU-I 0 N/A\nGPU 1 N/A\nGPU-I 7 N/A\n": "0 0= 0-mig0= 1= 1-mig7=",
		"GPU 0 90.5\nGPU 1 70.5\nGPU-I 0 90.5\n":           "0 0= 0-mig0= 1=",
		"GPU 0 N/A\nGPU 1 N/A\nGPU-I 0 N/A\n":              "0 0= 1= mig0=",
	} {
		p := play(t, "#Entity POWER\n"+rows, Options{})
		assert.Equal(t, want, p.summary(gpu.SM))
		assert.Equal(t, strings.HasSuffix(want, " mig0="), strings.Contains(fmt.Sprint(p.keys), KeyMIGParent))
	}
}

func FuzzReplay(f *testing.F) {
	for _, seed := range []string{queryLog, pmonLog, batchAt(1), "#Entity POWER\nGPU 0 1\n", "gpu_id,power_w\n0,1\n", "5 %, 3 W\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		for _, frame := range play(t, content, Options{}).frames {
			require.False(t, frame.At.IsZero())
			require.True(t, frame.Batch != nil || len(frame.Readings) > 0)
		}
	})
}

func TestDamagedLogsGiveFramesOrAnError(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	_, headerless, _ := strings.Cut(queryLog, "\n")
	seeds := []string{queryLog, headerless, pmonLog, "10:00:00 #Entity POWER\n10:00:00 GPU 0 1.0\nGPU-I 1 2.0\n", "power.draw\n1\n2\n3\n"}
	const inserted = "\n\r,;\t \"#-[:0\x00\v"
	for range 1000 {
		content := []byte(seeds[random.IntN(len(seeds))])
		for range 1 + random.IntN(3) {
			from := random.IntN(len(content))
			to := min(from+random.IntN(30), len(content))
			content = slices.Replace(content, from, to, inserted[random.IntN(len(inserted))])
		}
		for _, frame := range play(t, string(content), Options{}).frames {
			require.NotEmpty(t, frame.Readings, "%q", content)
			require.Positive(t, frame.At.UnixNano(), "%q", content)
		}
	}
}
