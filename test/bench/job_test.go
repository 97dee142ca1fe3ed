package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// Jobs of 1 and of 512 GPUs run for a week, and then others for an hour. Each host has a gap in its data.
func BenchmarkJobOfAnySize(b *testing.B) {
	const hosts, hour = 65, 3600
	h := &clustersim.History{Span: clustersim.Last(scaled(7*24*time.Hour)+2*time.Hour, time.Now()), Interval: 60, SparseClasses: true}
	for i := range int64(hosts) {
		gap := clustersim.Span{From: h.From + (i+1)*(h.Seconds()-3*hour)/(hosts+1)}
		gap.To = gap.From + 600
		h.Hosts = append(h.Hosts, clustersim.Host{Name: fmt.Sprintf("gpu%03d.cluster.example", i), GPUs: 8, Gaps: []clustersim.Span{gap}})
	}
	for _, length := range []struct {
		name string
		clustersim.Span
	}{{"week", clustersim.Span{From: h.From, To: h.To - 2*hour}}, {"hour", clustersim.Span{From: h.To - 3*hour/2, To: h.To - hour/2}}} {
		for first, gpus := range map[int]int{0: 512, 512: 1} {
			j := clustersim.Job{Holder: gpu.Holder{Scheduler: "slurm", Job: fmt.Sprint(gpus, "-", length.name), User: "ada"}, Span: length.Span}
			j.Phases = []clustersim.Phase{{Since: j.From + 120, Load: clustersim.Training}}
			for i := first; i < first+gpus; i++ {
				j.Slots = append(j.Slots, clustersim.Slot{Host: i / 8, GPU: i % 8})
			}
			h.Jobs = append(h.Jobs, j)
		}
	}
	target, err := url.Parse(testkit.ServeHistory(b, "prometheus", h).URL)
	require.NoError(b, err)
	var queries atomic.Int32
	counter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		queries.Add(1)
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	defer counter.Close()

	for _, j := range h.Jobs {
		b.Run(j.Job, func(b *testing.B) {
			queries.Store(0)
			seconds, peak := run(b, "job", j.Job, "--prometheus", counter.URL)
			atMost(b, 40, float64(queries.Load()), "queries")
			atMost(b, 150, peak, "MiB")
			b.ReportMetric(seconds, "cpu-s")
		})
	}
}

// Ten times the GPUs, for an hour, should take ten times the CPU.
func BenchmarkJobGrowsLinearly(b *testing.B) {
	var seconds []float64
	for _, gpus := range []int{512, 5120} {
		b.Run(fmt.Sprint(gpus), func(b *testing.B) {
			h := &clustersim.History{Span: clustersim.Last(80*time.Minute, time.Now()), Interval: 60, SparseClasses: true}
			j := clustersim.Job{Holder: gpu.Holder{Scheduler: "slurm", Job: "1"}, Span: clustersim.Span{From: h.From + 600, To: h.To - 600}}
			j.Phases = []clustersim.Phase{{Since: j.From + 120, Load: clustersim.Training}}
			for i := range gpus {
				if i%8 == 0 {
					h.Hosts = append(h.Hosts, clustersim.Host{Name: fmt.Sprintf("gpu%03d", i/8), GPUs: 8})
				}
				j.Slots = append(j.Slots, clustersim.Slot{Host: i / 8, GPU: i % 8})
			}
			h.Jobs = append(h.Jobs, j)
			took, peak := run(b, "job", "1", "--prometheus", testkit.ServeHistory(b, "prometheus", h).URL)
			b.ReportMetric(took, "cpu-s")
			b.ReportMetric(peak, "MiB")
			if seconds = append(seconds, took); len(seconds) == 2 {
				atMost(b, 12, took/seconds[0], "x-512")
			}
		})
	}
}
