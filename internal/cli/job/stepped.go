package job

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// stepped reads a subject's series as the server's sums over the steps of a grid.
type stepped struct {
	*subject
	grid
	series []feed.SteppedSeries
	// samples has how many each GPU has in each step.
	samples map[gpuKey][]float64
	// manyProcesses says that so many have come and gone on the GPUs that they are read by their titles, not one by one.
	manyProcesses bool
	isShared      bool
	madeUpPIDs    int
}

func newStepped(s *subject) *stepped {
	// The analysis keeps each value, so more GPUs get fewer.
	steps := min(max(8000/len(s.gpus), 120), 480)
	if len(s.gpus) > 1024 {
		steps = 60
	}
	least := min(max(2*s.interval, finestSearch), s.end.Sub(s.start))
	return &stepped{subject: s, grid: newGrid(s.start, s.end, steps, least), samples: map[gpuKey][]float64{}}
}

// ofGPUs narrows a selector to the subject's GPUs where they are few. Other GPUs of their hosts may see thousands of jobs meanwhile.
func (s *subject) ofGPUs(m *schema.Metric, matchers ...string) string {
	const few = 16
	if len(s.gpus) <= few {
		var ids []string
		for g := range s.gpus {
			ids = append(ids, g.id)
		}
		matchers = append(matchers, promquery.OneOf(idLabel, ids...))
	}
	return selector(m, matchers...)
}

// request returns a request whose series become those of a metric. perGPU is about how many each GPU has.
func (s *stepped) request(m *schema.Metric, perGPU int, expression func(hosts string) string) request {
	return request{series: perGPU * len(s.gpus), expression: expression, wants: s.keep, take: func(r row) { s.add(m, r) }}
}

func (s *stepped) add(m *schema.Metric, r row) {
	s.series = append(s.series, feed.SteppedSeries{Metric: m, Labels: r.labels, Values: r.values})
}

func labelsOf(attributes ...string) (labels []string) {
	for _, a := range attributes {
		labels = append(labels, promquery.LabelOf(a))
	}
	return labels
}

func (s *stepped) gauge(m *schema.Metric, perGPU int, matcher string, attributes ...string) request {
	return s.request(m, perGPU, func(hosts string) string {
		return s.mean(with(deviceLabels, labelsOf(attributes...)...), s.ofGPUs(m, hosts, matcher))
	})
}

func (s *stepped) level(m *schema.Metric, matcher string, labels ...string) request {
	return s.request(m, 1, func(hosts string) string {
		return by("max", with(deviceLabels, labels...), s.over("max_over_time", s.ofGPUs(m, hosts, matcher)))
	})
}

// rate needs two samples in its window.
func (s *stepped) rate(selector string) string { return rate(selector, s.rateWindow()) }

func (s *stepped) rateWindow() time.Duration {
	return max(s.step, 3*s.interval).Truncate(time.Millisecond)
}

// addRates adds the counter that has some rates. Where isMeasured holds for a step without a rate, it stood still.
func (s *stepped) addRates(m *schema.Metric, r row, isMeasured func(step int) bool) {
	var total float64
	counter := slices.Repeat([]float64{math.NaN()}, len(r.values))
	for step := 1; step <= s.steps; step++ {
		if rate := r.values[step]; rate >= 0 || isMeasured(step) {
			counter[step-1] = total
			if rate > 0 {
				total += rate * s.step.Seconds()
			}
			counter[step] = total
		}
	}
	s.add(m, row{labels: r.labels, values: counter})
}

func never(int) bool { return false }

// survey counts the samples and the processes, on which the other requests depend.
func (s *stepped) survey(ctx context.Context) error {
	err := s.read(ctx, s.client, s.hosts, request{
		series: len(s.gpus), wants: s.keep, take: func(r row) { s.samples[gpuOf(r.labels)] = r.values },
		expression: func(hosts string) string {
			return by("sum", []string{idLabel}, s.over("count_over_time", s.ofGPUs(schema.HWGPUMemoryUsage, hosts)))
		},
	})
	if err != nil {
		return err
	}
	var processes float64
	whole := newGrid(s.start, s.end, 1, time.Millisecond)
	// The grid's first edge would look as far back again, so the first half of the time is asked for there.
	whole.step /= 2
	whole.origin = s.end.Add(-whole.step)
	err = whole.read(ctx, s.client, s.hosts, request{
		expression: func(hosts string) string {
			return by("count", with(holderLabels, idLabel), whole.over("count_over_time", s.ofGPUs(schema.ProcessGPUMemoryUsage, hosts)))
		},
		take: func(r row) {
			if s.gpus[gpuOf(r.labels)] {
				processes, s.isShared = processes+highest(r.values), s.isShared || !s.owns(r.labels)
			}
		},
	})
	s.manyProcesses = processes > float64(4*len(s.gpus)+64)
	return err
}

// totalRequests are for what a report says of every GPU.
func (s *stepped) totalRequests() []request {
	classes := s.request(schema.GPUWorkloadTime, 2, func(hosts string) string {
		return by("sum", with(deviceLabels, classLabel), s.rate(s.ofGPUs(schema.GPUWorkloadTime, hosts))) + " > 0"
	})
	classes.take = func(r row) {
		samples := s.samples[gpuOf(r.labels)]
		s.addRates(schema.GPUWorkloadTime, r, func(step int) bool { return samples != nil && samples[step] > 0 })
	}
	requests := []request{
		s.gauge(schema.HWGPUUtilization, 1, generalTask, schema.AttrHWGPUTask),
		s.gauge(schema.GPURealUtilization, 1, ""),
		s.gauge(schema.GPUFLOPUtilization, 1, ""),
		s.gauge(schema.HWPower, 1, ""),
		s.request(schema.HWEnergy, 1, func(hosts string) string {
			labels := with(deviceLabels, promquery.LabelOf(schema.AttrGPUAttribution))
			return by("max", labels, s.over("last_over_time", s.ofGPUs(schema.HWEnergy, hosts)))
		}),
		s.level(schema.HWGPUMemoryUsage, ""),
		s.level(schema.HWGPUMemoryLimit, ""),
		s.level(schema.GPUHealth, attribute(schema.AttrGPUHealthLevel, "crit"),
			labelsOf(schema.AttrGPUHealthLevel, schema.AttrGPUHealthReason)...),
		s.request(schema.GPUAllocation, 1, func(hosts string) string {
			return s.mean(slices.Concat(deviceLabels, holderLabels), s.ofGPUs(schema.GPUAllocation, hosts, s.allocations))
		}),
		// A MIG instance has no utilization.
		s.gauge(schema.GPUActivity, 0, attribute(schema.AttrGPUUnit, "graphics")+","+parentLabel+`!=""`, schema.AttrGPUUnit),
		s.ofProcessesOnGPUs(schema.ProcessGPUMemoryUsage, func(selector string) string { return s.over("max_over_time", selector) }),
		classes,
	}
	if s.isShared {
		requests = append(requests, s.ofProcessesOnGPUs(schema.ProcessGPUEnergy, s.rate),
			s.ofProcessesOnGPUs(schema.ProcessGPUUtilization, func(selector string) string { return s.over("avg_over_time", selector) }))
	}
	return requests
}

// detailRequests are for what only the verdict needs of a GPU.
func (s *stepped) detailRequests() []request {
	smClock := attribute(schema.AttrGPUClock, "sm")
	return []request{
		s.gauge(schema.HWGPUUtilization, 2, promquery.LabelOf(schema.AttrHWGPUTask)+`!="general"`, schema.AttrHWGPUTask),
		s.gauge(schema.GPUActivity, 3, promquery.LabelOf(schema.AttrGPUUnit)+`=~"sm|tensor|dram"`, schema.AttrGPUUnit),
		s.gauge(schema.GPUClockFrequency, 1, smClock, schema.AttrGPUClock),
		s.gauge(schema.GPUThrottled, 6, "", schema.AttrGPUThrottleReason),
		s.gauge(schema.GPUPCIeThroughput, 2, "", schema.AttrNetworkIODirection),
		s.gauge(schema.GPUNVLinkThroughput, 2, "", schema.AttrNetworkIODirection),
		s.level(schema.GPUClockLimit, smClock, promquery.LabelOf(schema.AttrGPUClock)),
		s.level(schema.GPUPowerLimit, ""),
		s.level(schema.GPUHealth, promquery.LabelOf(schema.AttrGPUHealthLevel)+`!="crit"`, promquery.LabelOf(schema.AttrGPUHealthLevel)),
	}
}

// missing returns the share of the GPUs' samples that the steps with any lack, and the hosts that lack them.
func (s *stepped) missing() (share float64, hosts []string) {
	var expected, lacking float64
	lacks := map[string]bool{}
	for gpu, counts := range s.samples {
		usual := median(counts[1:])
		for _, n := range counts[1:] {
			expected += usual
			// A step holds a sample more or less as its edges fall.
			if n < usual-2 {
				lacking, lacks[gpu.host] = lacking+usual-n, true
			}
		}
	}
	return lacking / max(expected, 1), slices.Sorted(maps.Keys(lacks))
}

// median passes over NaN, and is 0 without other values.
func median(values []float64) float64 {
	sorted := slices.DeleteFunc(slices.Clone(values), math.IsNaN)
	if len(sorted) == 0 {
		return 0
	}
	slices.Sort(sorted)
	return sorted[len(sorted)/2]
}

// feed returns the series that were read of some hosts.
func (s *stepped) feed(hosts []string) *feed.Stepped {
	series := slices.DeleteFunc(slices.Clone(s.series), func(one feed.SteppedSeries) bool {
		return !slices.Contains(hosts, promquery.Host(one.Labels))
	})
	return &feed.Stepped{Source: s.client.Name(), Start: s.origin, Step: s.step, Series: series}
}

// madeUpPID gives a series that stands for several processes a PID that no one will take for a real one.
func (s *stepped) madeUpPID() model.LabelValue {
	s.madeUpPIDs++
	return model.LabelValue(fmt.Sprintf("n/a-%d", s.madeUpPIDs))
}
