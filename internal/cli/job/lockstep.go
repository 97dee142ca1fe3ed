package job

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/straggler"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// Trouble is a running job's hang, or its stragglers on one host.
type Trouble struct {
	straggler.Finding
	team *team
}

// IsOf reports whether a holder is the job, or one of the workload's pods.
func (t *Trouble) IsOf(h gpu.Holder) bool { return t.team.has(h) }

const (
	// settled is how long ago a grid must end, so that a server has all samples of its last step.
	settled = 45 * time.Second
	// recentStep holds two samples of a server that stores one a minute.
	recentStep = 2 * time.Minute
)

// Troubles returns what holds back some jobs that run at a time, going by the hour before it.
// A job's hang comes before its stragglers.
func Troubles(ctx context.Context, client *promquery.Client, at time.Time, wanted func(gpu.Holder) bool) ([]Trouble, error) {
	end := promquery.Align(at.Add(-settled), time.Minute)
	l := lockstep{grid: newGrid(end.Add(-time.Hour), end, 30, recentStep), keyOf: func(labels model.Metric) string {
		if !wanted(holderOf(row{labels: labels})) {
			return ""
		}
		if workload := workloadOf(labels); workload != "" {
			return workload + "\x00" + string(labels[clusterLabel])
		}
		return ""
	}}
	err := l.read(ctx, client, hostList{})
	if err != nil {
		return nil, err
	}
	var troubles []Trouble
	for _, key := range slices.Sorted(maps.Keys(l.teams)) {
		t := l.teams[key]
		for _, f := range l.detect(t) {
			if f.Ongoing && t.lastStep == l.steps {
				troubles = append(troubles, Trouble{Finding: f, team: t})
			}
		}
	}
	return troubles, nil
}

// workloadOf returns a key that is equal for the allocations of one job, or is empty for use outside any.
func workloadOf(labels model.Metric) string {
	r := row{labels: labels}
	if name := cmp.Or(r.get(workloadLabel), r.get(podLabel), r.get(uidLabel)); r.get(jobLabel) == "" && name != "" {
		return "/" + r.get(namespaceLabel) + "/" + name
	}
	return r.get(jobLabel)
}

// lockstep reads what the straggler package needs of some jobs.
type lockstep struct {
	grid
	// holders is a matcher that narrows the allocations, and keyOf says whose each is, or "" to leave it out.
	holders string
	keyOf   func(model.Metric) string

	teams map[string]*team
	seats map[gpuKey][]*seat
	// hostLabel has the hosts' names.
	hostLabel string
}

// team is the GPUs of one job.
type team struct {
	job, namespace string
	pods, uids     []string
	seats          []*seat
	transfers      straggler.Values
	lastStep       int
	// serves says that it runs an inference engine, whose GPUs rest when no requests come.
	serves bool
}

func (t *team) has(h gpu.Holder) bool {
	if t.job != "" {
		return h.Job == t.job
	}
	return slices.Contains(t.uids, h.PodUID) || (h.Namespace == t.namespace && slices.Contains(t.pods, h.PodName))
}

// seat is a GPU while a job holds all of it.
type seat struct {
	straggler.GPU
	team *team
	held []bool
	// weight is how much memory the process from which Rank and Program come has held.
	weight float64
}

func (l *lockstep) read(ctx context.Context, client *promquery.Client, hosts hostList) error {
	l.teams, l.seats, l.hostLabel = map[string]*team{}, map[gpuKey][]*seat{}, promquery.Instance
	err := l.grid.read(ctx, client, hosts, request{take: l.takeAllocation, expression: func(hosts string) string {
		labels := slices.Concat(deviceLabels, holderLabels, []string{workloadLabel, clusterLabel})
		return by("max", labels, l.over("min_over_time", selector(schema.GPUAllocation, hosts, l.holders)))
	}})
	maps.DeleteFunc(l.teams, func(_ string, t *team) bool { return len(t.seats) < 2 })
	if err != nil || len(l.teams) == 0 {
		return err
	}
	hosts = hostList{label: l.hostLabel}
	for device, seats := range l.seats {
		if !slices.ContainsFunc(seats, func(s *seat) bool { return len(s.team.seats) > 1 }) {
			delete(l.seats, device)
		} else if !slices.Contains(hosts.names, device.host) {
			hosts.names = append(hosts.names, device.host)
		}
	}
	return l.grid.read(ctx, client, hosts, l.requests()...)
}

func holderOf(r row) gpu.Holder {
	return gpu.HolderOf(func(attribute string) string { return r.get(promquery.LabelOf(attribute)) })
}

func (l *lockstep) takeAllocation(r row) {
	key := l.keyOf(r.labels)
	if key == "" || r.get(parentLabel) != "" {
		return
	}
	if r.get(promquery.ExportedInstance) != "" {
		l.hostLabel = promquery.ExportedInstance
	}
	if l.teams[key] == nil {
		l.teams[key] = &team{job: r.get(jobLabel), namespace: r.get(namespaceLabel)}
	}
	t, device := l.teams[key], gpuOf(r.labels)
	for label, known := range map[string]*[]string{podLabel: &t.pods, uidLabel: &t.uids} {
		if value := r.get(label); value != "" && !slices.Contains(*known, value) {
			*known = append(*known, value)
		}
	}
	at := slices.IndexFunc(l.seats[device], func(s *seat) bool { return s.team == t })
	if at < 0 {
		s := &seat{team: t, held: make([]bool, l.steps+1)}
		s.GPU = straggler.GPU{Host: text.Clean(device.host), Model: r.get(modelLabel), Index: number(r.get(indexLabel)), Rank: -1}
		at, l.seats[device], t.seats = len(l.seats[device]), append(l.seats[device], s), append(t.seats, s)
	}
	for step, share := range r.values {
		if share >= 0.99 {
			l.seats[device][at].held[step], t.lastStep = true, max(t.lastStep, step)
		}
	}
}

// number returns -1 for a text that is none.
func number(s string) int {
	n, err := strconv.Atoi(s)
	if err != nil {
		return -1
	}
	return n
}

func (l *lockstep) requests() []request {
	isSeat := func(labels model.Metric) bool { return len(l.seats[gpuOf(labels)]) > 0 }
	gauge := func(m *schema.Metric, matcher string, set func(*seat, straggler.Values)) request {
		return request{
			series: len(l.seats), wants: isSeat,
			expression: func(hosts string) string { return l.mean([]string{idLabel}, selector(m, hosts, matcher)) },
			take: func(r row) {
				for _, s := range l.seats[gpuOf(r.labels)] {
					set(s, s.whileHeld(r))
				}
			},
		}
	}
	activity := func(unit string) string { return attribute(schema.AttrGPUUnit, unit) }
	return []request{
		gauge(schema.HWGPUUtilization, generalTask, func(s *seat, v straggler.Values) { s.Utilization = v }),
		gauge(schema.GPUActivity, activity("sm"), func(s *seat, v straggler.Values) { s.SM = v }),
		gauge(schema.GPUActivity, activity("tensor"), func(s *seat, v straggler.Values) { s.Tensor = v }),
		gauge(schema.GPUActivity, activity("dram"), func(s *seat, v straggler.Values) { s.DRAM = v }),
		gauge(schema.GPURealUtilization, "", func(s *seat, v straggler.Values) { s.RealUtilization = v }),
		gauge(schema.GPUNVLinkThroughput, "", func(s *seat, v straggler.Values) { s.NVLink = v }),
		gauge(schema.HWPower, "", func(s *seat, v straggler.Values) { s.Watts = v }),
		gauge(schema.GPUClockFrequency, attribute(schema.AttrGPUClock, "sm"), func(s *seat, v straggler.Values) { s.Clock = v }),
		gauge(schema.HWGPUMemoryUsage, "", func(s *seat, v straggler.Values) { s.Memory = v }),
		gauge(schema.GPUPowerLimit, "", func(s *seat, v straggler.Values) { s.PowerLimit = highest(v) }),
		{series: len(l.seats), wants: isSeat, take: l.takeProcess, expression: func(hosts string) string {
			labels := []string{idLabel, rankLabel, titleLabel, engineLabel}
			return by("max", labels, l.over("max_over_time", selector(schema.ProcessGPUMemoryUsage, hosts)))
		}},
		{series: len(l.teams), take: l.takeTransfers, expression: func(hosts string) string {
			rates := func(m *schema.Metric) string {
				return by("sum", holderLabels, rate(selector(m, hosts), max(l.step, 3*time.Minute)))
			}
			// The first release has no counters of process trees, and lean.yaml has no others.
			return rates(schema.ProcessTreeIO) + " or " + rates(schema.ProcessIO)
		}},
	}
}

// highest is 0 without values.
func highest(values []float64) (most float64) {
	for _, v := range values {
		if v > most {
			most = v
		}
	}
	return most
}

func (s *seat) whileHeld(r row) straggler.Values {
	values := slices.Clone(r.values[1:])
	for i := range values {
		if !s.held[i+1] {
			values[i] = math.NaN()
		}
	}
	return values
}

func (l *lockstep) takeProcess(r row) {
	for _, s := range l.seats[gpuOf(r.labels)] {
		var weight float64
		for _, bytes := range s.whileHeld(r) {
			if bytes > 0 {
				weight += bytes
			}
		}
		if weight > s.weight {
			s.weight, s.Rank, s.Program = weight, number(r.get(rankLabel)), r.get(titleLabel)
			s.team.serves = s.team.serves || r.get(engineLabel) != ""
		}
	}
}

func (l *lockstep) takeTransfers(r row) {
	holder := holderOf(r)
	for _, t := range l.teams {
		if !t.has(holder) {
			continue
		}
		if t.transfers == nil {
			t.transfers = make(straggler.Values, l.steps)
		}
		for i, bytes := range r.values[1:] {
			if bytes > 0 {
				t.transfers[i] += bytes
			}
		}
	}
}

func (l *lockstep) detect(t *team) []straggler.Finding {
	if t == nil || t.serves {
		return nil
	}
	job, holders := straggler.Job{Start: l.origin, Step: l.step, Transfers: t.transfers}, map[int]int{}
	for _, s := range t.seats {
		job.GPUs = append(job.GPUs, s.GPU)
		holders[s.Rank]++
	}
	for i := range job.GPUs {
		// A rank that several GPUs have is their launcher's number, or one process drives them all.
		if g := &job.GPUs[i]; holders[g.Rank] > 1 {
			g.Rank = -1
		}
	}
	slices.SortFunc(job.GPUs, func(a, b straggler.GPU) int { return cmp.Or(cmp.Compare(a.Host, b.Host), a.Index-b.Index) })
	return straggler.Detect(job)
}
