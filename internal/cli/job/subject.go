package job

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// subject is what is analysed as one job: a job, a pod, or pods that ran side by side.
type subject struct {
	client   *promquery.Client
	presence *schema.Metric
	members  []*use
	hosts    promquery.Hosts
	gpus     map[gpuKey]bool
	// holders matches its processes and allocations its allocations. Both may match those of others too.
	holders, allocations string
	keys                 map[string]bool
	extent
}

// extent is when something held its GPUs.
type extent struct {
	// start and end are its first and last sample in the time that is asked about, and interval the usual time between two.
	start, end time.Time
	interval   time.Duration
	// beganBefore and goesOn say that it has samples outside that time.
	beganBefore, goesOn bool
}

func newSubject(client *promquery.Client, presence *schema.Metric, members []*use) *subject {
	s := &subject{client: client, presence: presence, members: members, gpus: map[gpuKey]bool{}, keys: map[string]bool{}}
	var stays []stay
	for _, m := range members {
		stays = append(stays, m.stays...)
	}
	s.hosts = hostsOf(stays)
	for _, stay := range stays {
		s.gpus[gpuOf(stay.Labels)] = true
		for _, key := range holderKeys(stay.Labels) {
			s.keys[key] = true
		}
	}
	// A process does not always know its pod's name, nor an allocation its UID, so pods are chosen after the answer has come.
	if id := members[0].get(jobLabel); id != "" && len(members) == 1 {
		s.holders = promquery.Equal(jobLabel, id)
	}
	s.allocations = s.holders
	if first := stays[0].reading; s.holders == "" && !slices.ContainsFunc(stays, func(s stay) bool { return s.reading != first }) {
		s.allocations = strings.Join(slices.DeleteFunc(slices.Clone(first.matchers), func(m string) bool { return m == "" }), ",")
	}
	return s
}

// holderKeys returns the ways in which a series names its holder.
func holderKeys(labels model.Metric) (keys []string) {
	r := promquery.Row{Labels: labels}
	if r.Get(jobLabel) != "" {
		return []string{"job " + r.Get(jobLabel)}
	}
	if r.Get(uidLabel) != "" {
		keys = append(keys, "uid "+r.Get(uidLabel))
	}
	if r.Get(podLabel) != "" {
		keys = append(keys, "pod "+r.Get(namespaceLabel)+"/"+r.Get(podLabel))
	}
	return keys
}

func (s *subject) owns(labels model.Metric) bool {
	return slices.ContainsFunc(holderKeys(labels), func(key string) bool { return s.keys[key] })
}

// findExtent reads the samples in the steps in which the members begin and end. With common, it is the time in which all ran.
func (s *subject) findExtent(ctx context.Context, q *Query, common bool) error {
	begins := slices.MinFunc(s.members, func(a, b *use) int { return a.first - b.first })
	ends := slices.MaxFunc(s.members, func(a, b *use) int { return a.last - b.last })
	if common {
		begins = slices.MaxFunc(s.members, func(a, b *use) int { return a.first - b.first })
		ends = slices.MinFunc(s.members, func(a, b *use) int { return a.last - b.last })
	}
	// This much more is read for the interval, and to see whether --from or --to cuts the job.
	const around = 5 * time.Minute
	step := begins.grid.Step
	s.extent = extent{start: ends.to(), end: begins.from()}
	var intervals []time.Duration
	for _, part := range []struct {
		member *use
		from   time.Time
	}{{begins, begins.from()}, {ends, ends.to().Add(-step)}} {
		member := newSubject(s.client, s.presence, []*use{part.member})
		selector := selector(s.presence, member.allocations, member.hosts.Matcher(shortMatcher))
		err := s.client.Samples(ctx, selector, part.from.Add(-around), part.from.Add(step+around), func(matrix model.Matrix) error {
			for _, series := range matrix {
				if member.owns(series.Metric) && member.gpus[gpuOf(series.Metric)] {
					intervals = append(intervals, s.extend(series.Values, begins.from(), ends.to(), q)...)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !s.end.After(s.start) {
		return fmt.Errorf("%s %w; it was too short for the scrape interval, or has only just begun. "+
			"To measure a short run, start it with `gpuproc report -- COMMAND`", s.client.Name(), errTooShort)
	}
	slices.Sort(intervals)
	s.interval = s.end.Sub(s.start)
	if len(intervals) > 0 {
		s.interval = intervals[len(intervals)/2]
	}
	return nil
}

// extend takes in the samples between two times, and returns the intervals between all.
func (e *extent) extend(samples []model.SamplePair, from, to time.Time, q *Query) (intervals []time.Duration) {
	samples = slices.DeleteFunc(samples, func(pair model.SamplePair) bool { return !(pair.Value > 0) })
	for i, pair := range samples {
		at := pair.Timestamp.Time()
		if !at.Before(from) && !at.Before(q.From) && !at.After(to) {
			e.start, e.end = slices.MinFunc([]time.Time{e.start, at}, time.Time.Compare), slices.MaxFunc([]time.Time{e.end, at}, time.Time.Compare)
		}
		if i > 0 {
			before := samples[i-1].Timestamp.Time()
			intervals = append(intervals, at.Sub(before))
			e.beganBefore = e.beganBefore || (before.Before(q.From) && !at.Before(q.From))
			e.goesOn = e.goesOn || (!before.After(q.To) && at.After(q.To))
		}
	}
	return intervals
}

// shortMatcher is the longest matcher of hosts that leaves room for the rest of a query.
const shortMatcher = promquery.LongestQuery / 2

// gpuKey identifies a GPU across hosts.
type gpuKey struct{ host, id string }

func gpuOf(labels model.Metric) gpuKey {
	return gpuKey{promquery.Host(labels), string(labels[model.LabelName(idLabel)])}
}

func holderOf(r promquery.Row) gpu.Holder {
	return gpu.HolderOf(func(attribute string) string { return r.Get(promquery.LabelOf(attribute)) })
}

// gpuMatcher narrows a selector to the subject's GPUs where they are few. Other GPUs of their hosts may see thousands of jobs meanwhile.
func (s *subject) gpuMatcher() string {
	const few = 16
	if len(s.gpus) > few {
		return ""
	}
	var ids []string
	for g := range s.gpus {
		ids = append(ids, g.id)
	}
	return promquery.OneOf(idLabel, ids...)
}

// inCluster adds to a matcher of hosts, which may be empty, one that keeps out their namesakes in other clusters.
func (s *subject) inCluster(hosts string) string {
	clusters := []string{""} // A server may have added the label later.
	for _, m := range s.members {
		for _, stay := range m.stays {
			clusters = append(clusters, stay.Get(clusterLabel))
		}
	}
	if slices.Max(clusters) == "" {
		return hosts
	}
	return strings.TrimPrefix(hosts+","+promquery.OneOf(clusterLabel, clusters...), ",")
}

// subjectID stands for the subject in the data, whatever its series call it.
const subjectID = "this"

// keep chooses the series that a report of the subject needs, and marks those that are its own.
func (s *subject) keep(labels model.Metric) bool {
	gpu, isOwn := gpuOf(labels), s.owns(labels)
	if isOwn {
		labels[model.LabelName(jobLabel)] = subjectID
	} else {
		delete(labels, model.LabelName(jobLabel))
	}
	ofEngine := gpu.id == "" && labels[model.LabelName(promquery.LabelOf(schema.AttrServerPort))] != ""
	return s.gpus[gpu] || (isOwn && gpu.id == "") || ofEngine
}
