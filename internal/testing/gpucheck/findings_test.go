package gpucheck

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/testing/gpucheck/probe"
)

// answered returns n successful answers, 10 ms apart.
func answered(symbol, argument string, n int, value func(i int) string) (answers probe.Answers) {
	for i := range n {
		at := time.Unix(1e9, 0).Add(time.Duration(i) * 10 * time.Millisecond)
		answers = append(answers, probe.Answer{At: at, Symbol: symbol, Argument: argument, Value: json.RawMessage(value(i))})
	}
	return answers
}

func always(value any) func(int) string { return func(int) string { return fmt.Sprint(value) } }

func reported(write func(*report)) string {
	var out strings.Builder
	r := newReport(&out)
	write(r)
	r.flush()
	return out.String()
}

func TestTheKilobyteIsSettled(t *testing.T) {
	const copied, onLink = 50e9, 55e9
	gpm := answered(probe.GPMMetrics, "21", 3, always(onLink/mib))
	counter := answered(probe.Fields, "198", 31, func(i int) string {
		return fmt.Sprintf(`{"number": %.0f, "type": 1}`, math.Mod(onLink*float64(i)/100, 1<<32))
	})
	for _, row := range []struct {
		other probe.Answers
		unit  float64
		want  string
	}{
		{gpm, 1000, `ok +bytes in GetPcieThroughput's KB +1000.0`},
		{gpm, 1024, `FAIL +bytes in GetPcieThroughput's KB +1024.0, against the 1000`},
		{gpm, 1100, `FAIL .* neither`},
		{counter, 1024, `(?s)field 198 +1.100 times the payload; value type 1; 3 wraps.*FAIL .* 1024.0`},
		{nil, 1024, `skip +bytes in`},
	} {
		answers := append(answered(probe.PCIeThroughput, "receive", 3, always(onLink/row.unit)), row.other...)
		assert.Regexp(t, row.want, reported(func(r *report) { r.settlePCIeUnits(answers, toGPU, copied) }))
	}
}

func TestEnergyPeriod(t *testing.T) {
	steps := answered(probe.Energy, "polled", 50, func(i int) string { return fmt.Sprint((i + 3) / 10) })
	assert.Contains(t, reported(func(r *report) { r.noteEnergyPeriod(steps) }), "changes every 100ms")
}

func TestUsageSamples(t *testing.T) {
	samples := answered(probe.ProcessUsage, "", 3, func(i int) string {
		return fmt.Sprintf(`[{"Pid": 7, "SmUtil": 40, "TimeStamp": %[1]d}, {"Pid": 7, "SmUtil": 55, "TimeStamp": %[1]d}]`, i*167000)
	})
	out := reported(func(r *report) { r.noteUsageSamples(samples) })
	assert.Contains(t, out, "2.0 entries adding up to 95.0%; 3 repeated PIDs")
	assert.Contains(t, out, "at least 167.0 ms apart")
}

func TestAnAbsentValueFailsAndAnAbsentReferenceIsSkipped(t *testing.T) {
	assert.Regexp(t, `^FAIL +power +absent`, reported(func(r *report) {
		r.compare("power", opt.Float{}, reference{value: opt.Some(0), slack: 10})
	}))
	assert.Regexp(t, `^skip`, reported(func(r *report) { r.compare("power", opt.Some(1), reference{}) }))
}
