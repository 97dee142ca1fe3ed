package jobsearch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// Subject is what is analysed as one job: a job, a pod, or pods that ran side by side.
type Subject struct {
	Client   *promquery.Client
	Members  []*Use
	Hosts    promquery.Hosts
	GPUs     map[GPU]bool
	presence *schema.Metric
	// holders matches its processes and allocations its allocations. Both may match those of others too.
	holders, allocations string
	keys                 map[string]bool
	Extent
}

// Extent is when something held its GPUs.
type Extent struct {
	// Start and End are its first and last sample in the time that is asked about, and Interval the usual time between two.
	Start, End time.Time
	Interval   time.Duration
	// BeganBefore and GoesOn say that it has samples outside that time.
	BeganBefore, GoesOn bool
}

// NewSubject returns the subject of some members, still without its extent.
func NewSubject(client *promquery.Client, members []*Use) *Subject {
	s := &Subject{Client: client, Members: members, GPUs: map[GPU]bool{}, keys: map[string]bool{}}
	var stays []stay
	for _, m := range members {
		stays = append(stays, m.stays...)
	}
	s.Hosts, s.presence = hostsOf(stays), stays[0].presence
	for _, stay := range stays {
		s.GPUs[gpuOf(stay.Labels)] = true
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

func (s *Subject) owns(labels model.Metric) bool {
	return slices.ContainsFunc(holderKeys(labels), func(key string) bool { return s.keys[key] })
}

// Owns reports whether a holder is the subject, or a member of it.
func (s *Subject) Owns(h gpu.Holder) bool {
	labels := model.Metric{}
	for label, value := range map[string]string{jobLabel: h.Job, uidLabel: h.PodUID, podLabel: h.PodName, namespaceLabel: h.Namespace} {
		labels[model.LabelName(label)] = model.LabelValue(value)
	}
	return s.owns(labels)
}

// FindExtent reads the samples in the steps in which the members begin and end. With common, it is the time in which all ran.
func (s *Subject) FindExtent(ctx context.Context, q *Query, common bool) error {
	begins := slices.MinFunc(s.Members, func(a, b *Use) int { return a.first - b.first })
	ends := slices.MaxFunc(s.Members, func(a, b *Use) int { return a.last - b.last })
	if common {
		begins = slices.MaxFunc(s.Members, func(a, b *Use) int { return a.first - b.first })
		ends = slices.MinFunc(s.Members, func(a, b *Use) int { return a.last - b.last })
	}
	// This much more is read for the interval, and to see whether --from or --to cuts the job.
	const around = 5 * time.Minute
	step := begins.grid.Step
	s.Extent = Extent{Start: ends.To(), End: begins.From()}
	var intervals []time.Duration
	for _, part := range []struct {
		member *Use
		from   time.Time
	}{{begins, begins.From()}, {ends, ends.To().Add(-step)}} {
		member := NewSubject(s.Client, []*Use{part.member})
		selector := selector(s.presence, member.allocations, member.Hosts.Matcher(shortMatcher))
		err := s.Client.Samples(ctx, selector, part.from.Add(-around), part.from.Add(step+around), func(matrix model.Matrix) error {
			for _, series := range matrix {
				if member.owns(series.Metric) && member.GPUs[gpuOf(series.Metric)] {
					intervals = append(intervals, s.extend(series.Values, begins.From(), ends.To(), q)...)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !s.End.After(s.Start) {
		return fmt.Errorf("%s %w; it was too short for the scrape interval, or has only just begun. "+
			"To measure a short run, start it with `gpuproc report -- COMMAND`", s.Client.Name(), ErrTooShort)
	}
	slices.Sort(intervals)
	s.Interval = s.End.Sub(s.Start)
	if len(intervals) > 0 {
		s.Interval = intervals[len(intervals)/2]
	}
	return nil
}

// extend takes in the samples between two times, and returns the intervals between all.
func (e *Extent) extend(samples []model.SamplePair, from, to time.Time, q *Query) (intervals []time.Duration) {
	samples = slices.DeleteFunc(samples, func(pair model.SamplePair) bool { return !(pair.Value > 0) })
	for i, pair := range samples {
		at := pair.Timestamp.Time()
		if !at.Before(from) && !at.Before(q.From) && !at.After(to) {
			e.Start, e.End = slices.MinFunc([]time.Time{e.Start, at}, time.Time.Compare), slices.MaxFunc([]time.Time{e.End, at}, time.Time.Compare)
		}
		if i > 0 {
			before := samples[i-1].Timestamp.Time()
			intervals = append(intervals, at.Sub(before))
			e.BeganBefore = e.BeganBefore || (before.Before(q.From) && !at.Before(q.From))
			e.GoesOn = e.GoesOn || (!before.After(q.To) && at.After(q.To))
		}
	}
	return intervals
}

// shortMatcher is the longest matcher of hosts that leaves room for the rest of a query.
const shortMatcher = promquery.LongestQuery / 2

// GPU identifies a GPU across hosts.
type GPU struct{ Host, ID string }

func gpuOf(labels model.Metric) GPU {
	return GPU{promquery.Host(labels), string(labels[model.LabelName(idLabel)])}
}

func holderOf(r promquery.Row) gpu.Holder {
	return gpu.HolderOf(func(attribute string) string { return r.Get(promquery.LabelOf(attribute)) })
}

// gpuMatcher narrows a selector to the subject's GPUs where they are few. Other GPUs of their hosts may see thousands of jobs meanwhile.
func (s *Subject) gpuMatcher() string {
	const few = 16
	if len(s.GPUs) > few {
		return ""
	}
	var ids []string
	for g := range s.GPUs {
		ids = append(ids, g.ID)
	}
	return promquery.OneOf(idLabel, ids...)
}

// InCluster adds to a matcher of hosts, which may be empty, one that keeps out their namesakes in other clusters.
func (s *Subject) InCluster(hosts string) string {
	clusters := []string{""} // A server may have added the label later.
	for _, m := range s.Members {
		for _, stay := range m.stays {
			clusters = append(clusters, stay.Get(clusterLabel))
		}
	}
	if slices.Max(clusters) == "" {
		return hosts
	}
	return strings.TrimPrefix(hosts+","+promquery.OneOf(clusterLabel, clusters...), ",")
}

// SubjectID stands for the subject in the data, whatever its series call it.
const SubjectID = "this"

// Keep chooses the series that a report of the subject needs, and marks those that are its own.
func (s *Subject) Keep(labels model.Metric) bool {
	gpu, isOwn := gpuOf(labels), s.owns(labels)
	if isOwn {
		labels[model.LabelName(jobLabel)] = SubjectID
	} else {
		delete(labels, model.LabelName(jobLabel))
	}
	ofEngine := gpu.ID == "" && labels[model.LabelName(promquery.LabelOf(schema.AttrServerPort))] != ""
	return s.GPUs[gpu] || (isOwn && gpu.ID == "") || ofEngine
}

// KeepRow is Keep for what the server has added up.
func (s *Subject) KeepRow(row *store.Row) bool {
	id, isOwn := row.Get(schema.AttrHWID), s.Owns(gpu.HolderOf(row.Get))
	row.Attributes = maps.Clone(row.Attributes)
	row.Attributes[schema.AttrHPCJobID] = map[bool]string{true: SubjectID}[isOwn]
	return s.GPUs[GPU{row.Host, id}] || (isOwn && id == "")
}
