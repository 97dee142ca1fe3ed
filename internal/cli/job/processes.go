package job

import (
	"fmt"
	"maps"
	"math"
	"strings"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// roleLabels are equal for the processes that do the same work, such as the loader workers of one rank.
var roleLabels = with(holderLabels, rankLabel, titleLabel, engineLabel, ownerLabel)

func (s *stepped) ofProcessesOnGPUs(m *schema.Metric, over func(selector string) string) request {
	labels, aggregation := with(roleLabels, idLabel, indexLabel), "max"
	if m.Kind == schema.Counter {
		aggregation = "sum"
	}
	if !s.manyProcesses {
		labels = append(labels, pidLabel)
	}
	r := s.request(m, 1, func(hosts string) string { return by(aggregation, labels, over(s.ofGPUs(m, hosts))) })
	r.take = func(r row) {
		if s.manyProcesses {
			r.labels[model.LabelName(pidLabel)] = s.madeUpPID()
		}
		s.addProcess(m, r)
	}
	return r
}

// processMetrics are what the verdict needs of a process, each with the attribute that tells its series apart.
var processMetrics = []struct {
	metric    *schema.Metric
	attribute string
}{
	{schema.ProcessCPULimit, schema.AttrCPUPool}, {schema.ProcessCPUTime, ""},
	{schema.ProcessIOWaitTime, ""}, {schema.ProcessWaitTime, schema.AttrProcessWaitReason},
	{schema.ProcessIO, schema.AttrDiskIODirection}, {schema.ProcessDiskIO, schema.AttrDiskIODirection},
	{schema.ProcessNetworkIO, schema.AttrNetworkIODirection},
}

// crew is the processes of one role that are on no GPU. PyTorch makes its workers anew for each epoch, so the server
// adds them up. They then stand in the data as so many equal workers as usually ran at a time.
type crew struct {
	pids []model.LabelValue
	// running has how many ran in each step.
	running []float64
}

func roleOf(r row) string {
	key := []string{promquery.Host(r.labels)}
	for _, label := range roleLabels {
		key = append(key, r.get(label))
	}
	return strings.Join(key, "\x00")
}

// processRequests read the processes on GPUs one by one, and the others by crews.
func (s *stepped) processRequests() []request {
	const mostWorkers = 128
	onGPU := func(hosts string) string {
		return fmt.Sprintf(" on (%s, %s) last_over_time(%s[%s])", promquery.HostLabels, pidLabel,
			selector(schema.ProcessGPUMemoryUsage, hosts, s.holders), promquery.Duration(2*s.rateWindow()))
	}
	crews := map[string]crew{}
	count := s.request(schema.ProcessMemoryUsage, 1, func(hosts string) string {
		alive := s.over("count_over_time", selector(schema.ProcessMemoryUsage, hosts, s.holders))
		return by("sum", roleLabels, alive+" unless"+onGPU(hosts))
	})
	count.take = func(r row) {
		c := crew{running: r.values}
		for step := range c.running {
			c.running[step] *= float64(s.interval) / float64(s.step)
		}
		for range min(max(int(math.Round(median(c.running))), 1), mostWorkers) {
			c.pids = append(c.pids, s.madeUpPID())
		}
		crews[roleOf(r)] = c
	}

	requests := []request{count}
	for _, p := range processMetrics {
		over, aggregation := s.rate, "sum"
		if p.metric.Kind != schema.Counter {
			over, aggregation = func(selector string) string { return s.over("max_over_time", selector) }, "max"
		}
		of := func(operator string, labels ...string) request {
			if p.attribute != "" {
				labels = append(labels, promquery.LabelOf(p.attribute))
			}
			return s.request(p.metric, 2, func(hosts string) string {
				return by(aggregation, with(roleLabels, labels...), over(selector(p.metric, hosts, s.holders))+operator+onGPU(hosts))
			})
		}
		trainers, workers := of(" and", pidLabel), of(" unless")
		trainers.take = func(r row) { s.addProcess(p.metric, r) }
		workers.take = func(r row) { s.addCrew(p.metric, r, crews[roleOf(r)]) }
		requests = append(requests, trainers, workers)
	}
	return requests
}

func (s *stepped) addProcess(m *schema.Metric, r row) {
	if m.Kind == schema.Counter {
		s.addRates(m, r, never)
	} else {
		s.add(m, r)
	}
}

func (s *stepped) addCrew(m *schema.Metric, all row, c crew) {
	for _, pid := range c.pids {
		one := row{labels: maps.Clone(all.labels), values: make([]float64, len(all.values))}
		one.labels[model.LabelName(pidLabel)] = pid
		for step, v := range all.values {
			switch {
			case !(c.running[step] >= 0.5):
				v = math.NaN()
			case m.Kind == schema.Counter:
				v /= float64(len(c.pids))
			}
			one.values[step] = v
		}
		s.addProcess(m, one)
	}
}
