package top

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/format/gpucsv"
	"github.com/gpuproc/gpuproc/internal/testing/batch"
)

// batches is a feed of a file.
type batches []pmetric.Metrics

func (batches) Name() string { return "a test" }
func (batches) Live() bool   { return false }

func (all batches) Run(_ context.Context, _ *zap.Logger, consume feed.Consumer) error {
	for _, b := range all {
		err := consume(b)
		if err != nil {
			return err
		}
	}
	return nil
}

const card = " hw.id=GPU-a gpu.index=0"

func collection(host string, at float64, values map[string]float64) pmetric.Metrics {
	var points []batch.Point
	for name, v := range values {
		points = append(points, batch.Point{Series: name + card, At: at, Value: v})
	}
	return batch.Of(host, points...)
}

func twoHosts() (all batches) {
	for i := range 3 {
		all = append(all, collection("alpha", 1.7e9+float64(i), map[string]float64{"hw.power": 100 + float64(i)}),
			collection("beta", 1.7e9+float64(i), map[string]float64{"hw.power": 500 + float64(i)}))
	}
	return all
}

func once(t *testing.T, source feed.Feed, options Options) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, Once(t.Context(), source, options, &out, 132))
	return out.String()
}

func TestOnceShowsTheEndOfAFileForEachHost(t *testing.T) {
	assert.Regexp(t, `(?s)alpha.*102W.*beta.*502W`, once(t, twoHosts(), Options{}))
	assert.NotContains(t, once(t, twoHosts(), Options{Host: "beta"}), "alpha")
}

func TestAKernelThatFillsTheCardAndWaitsForMemorySaysSo(t *testing.T) {
	const state = "gpu.workload.state gpu.workload.class=compute_heavy gpu.workload.bottleneck="
	for bottleneck, want := range map[string]string{"compute": "compute-heavy", "memory": "memory-bound compute"} {
		source := batches{collection("h", 1.7e9, map[string]float64{"hw.power": 1, state + bottleneck: 1})}
		assert.Contains(t, once(t, source, Options{}), want)
	}
}

func TestACSVIsOfOneHostAndHoldsNoEstimate(t *testing.T) {
	columns, err := gpucsv.Select("power_w,energy_j")
	require.NoError(t, err)
	export := func(source feed.Feed) (string, error) {
		var out strings.Builder
		err := Export(t.Context(), source, Options{}, gpucsv.NewWriter(&out, columns), false)
		return out.String(), err
	}
	_, err = export(twoHosts())
	require.ErrorContains(t, err, "--host")

	csv, err := export(batches{collection("h", 1e-9, map[string]float64{"hw.power": 7, "hw.energy gpu.attribution=estimated": 9})})
	require.NoError(t, err)
	assert.Equal(t, "power_w,energy_j\n7.0000,\n", csv)
}

func TestOneCSVRowIsTheLatest(t *testing.T) {
	columns, err := gpucsv.Select("power_w")
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, Export(t.Context(), twoHosts(), Options{Host: "beta"}, gpucsv.NewWriter(&out, columns), true))
	assert.Equal(t, "power_w\n502.0000\n", out.String())
	assert.ErrorContains(t, Export(t.Context(), twoHosts(), Options{}, gpucsv.NewWriter(&out, columns), true), "--host")
}

func TestEveryScreenFitsAnySizeAndTheKeysGoThroughTheHosts(t *testing.T) {
	m := newModel(Options{History: 10}, nil)
	state := live.NewState()
	for _, b := range twoHosts() {
		m.Update(state.Apply(b))
	}
	first := m.now.Host
	m.switchHost(1)
	assert.NotEqual(t, first, m.now.Host)
	m.switchHost(1)
	assert.Equal(t, first, m.now.Host)

	for s := range screens {
		m.show(screen(s))
		for _, size := range [][2]int{{1, 1}, {20, 5}, {80, 24}, {200, 50}} {
			c := newCanvas(size[0], size[1])
			m.draw(c)
			for line := range strings.Lines(c.render(false)) {
				assert.LessOrEqual(t, width(strings.TrimSuffix(line, "\n")), size[0], "screen %d at %v", s, size)
			}
		}
	}
}

func TestAHostThatAFileHasLeftBehindIsStale(t *testing.T) {
	var source batches
	for i := range 3 {
		source = append(source, collection("new", 1.7e9+3e5+float64(i), map[string]float64{"hw.power": 100}))
	}
	for i := range 3 {
		source = append(source, collection("old", 1.7e9+float64(i), map[string]float64{"hw.power": 500}))
	}
	assert.Regexp(t, `1 silent +Active 0/1 .* Power 100W(?s:.*)old .* STALE 3d`, once(t, source, Options{}))
	var out strings.Builder
	require.NoError(t, JSON(t.Context(), source, Options{}, &out, true))
	assert.Regexp(t, `"host":"new",[^\[]*"stale":false.*\n.*"host":"old",[^\[]*"stale":true`, out.String())
}
