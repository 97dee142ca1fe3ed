package jobsearch

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// stretch is some steps of a grid, from the first to the last.
type stretch struct{ first, last int }

func (s stretch) length() int { return s.last - s.first + 1 }

func (s stretch) shares(other stretch) int {
	return min(s.last, other.last) - max(s.first, other.first) + 1
}

func (s stretch) hull(other stretch) stretch {
	return stretch{min(s.first, other.first), max(s.last, other.last)}
}

// stay is a GPU's allocation without a pause.
type stay struct {
	sighting
	stretch
}

// Use is one job that has had the id.
type Use struct {
	grid promquery.Grid
	stretch
	stays []stay
	// known has the first value of each label, and grouped says that any stay is a group's. Both are made when first needed.
	known   map[string]string
	grouped bool
}

// From returns the beginning of the step in which it was first seen.
func (u *Use) From() time.Time { return u.grid.Edge(u.first - 1) }

// To returns the end of the step in which it was last seen.
func (u *Use) To() time.Time { return u.grid.Edge(u.last) }

// Kind returns what the id was taken for.
func (u *Use) Kind() report.JobKind { return u.stays[0].reading.kind }

// Hosts returns the names of its hosts, sorted.
func (u *Use) Hosts() []string { return hostsOf(u.stays).Names }

// Cluster returns the label of its cluster, if the server has one.
func (u *Use) Cluster() string { return u.get(clusterLabel) }

func (u *Use) ranOn(host string) bool {
	return slices.ContainsFunc(u.Hosts(), func(name string) bool { return host == name || host == u.Cluster()+"/"+name })
}

// GPUs returns those that it held.
func (u *Use) GPUs() map[GPU]bool { return NewSubject(nil, []*Use{u}).GPUs }

// Get returns the first value that any allocation has for an attribute.
func (u *Use) Get(attribute string) string { return u.get(promquery.LabelOf(attribute)) }

// get returns the first value that any allocation has for a label.
func (u *Use) get(label string) string {
	if u.known == nil {
		u.known = map[string]string{}
		for _, s := range u.stays {
			u.learn(s)
		}
	}
	return u.known[label]
}

func (u *Use) learn(s stay) {
	for label, value := range s.Labels {
		u.known[string(label)] = cmp.Or(u.known[string(label)], string(value))
	}
	u.grouped = u.grouped || s.reading.kind.IsGroup()
}

func (u *Use) add(s stay) {
	if u.stretch, u.stays = u.hull(s.stretch), append(u.stays, s); u.known != nil {
		u.learn(s)
	}
}

func hostsOf(stays []stay) promquery.Hosts {
	hosts := promquery.Hosts{Label: promquery.Instance}
	for _, s := range stays {
		hosts.Names = append(hosts.Names, promquery.Host(s.Labels))
		if s.Get(promquery.ExportedInstance) != "" {
			hosts.Label = promquery.ExportedInstance
		}
	}
	slices.Sort(hosts.Names)
	hosts.Names = slices.Compact(hosts.Names)
	return hosts
}

// stretches returns the unbroken runs of steps in which an allocation was seen.
func (s sighting) stretches() (all []stretch) {
	for step := 1; step < len(s.Values); step++ {
		switch n := len(all); {
		case math.IsNaN(s.Values[step]):
		case n > 0 && all[n-1].last == step-1:
			all[n-1].last = step
		default:
			all = append(all, stretch{step, step})
		}
	}
	return all
}

// pausedHosts returns the hosts on which the job is missing for a while. It may have been away, or their data may be.
func pausedHosts(sightings []sighting) promquery.Hosts {
	var stays []stay
	spans := map[string]stretch{}
	for _, s := range sightings {
		for _, part := range s.stretches() {
			host := promquery.Host(s.Labels)
			known, ok := spans[host]
			if ok && known.shares(part) < 0 && !s.reading.kind.IsGroup() {
				stays = append(stays, stay{s, part})
			}
			spans[host] = cmp.Or(known, part).hull(part)
		}
	}
	return hostsOf(stays)
}

const (
	// A job that is missing from a host that reports for shortestAbsence has ended there. A collector's start takes less.
	shortestAbsence = 5 * time.Minute
	// LongestPause is how long an array's tasks, or a job's data, must pause for it to be taken for two.
	LongestPause = 14 * 24 * time.Hour
)

// usesOf tells apart the jobs that have had an id, and returns the latest first.
func usesOf(g promquery.Grid, sightings []sighting, reported map[string][]float64) (uses []*Use) {
	var stays []stay
	for _, s := range sightings {
		for _, part := range s.stretches() {
			stays = append(stays, stay{s, part})
		}
	}
	slices.SortStableFunc(stays, func(a, b stay) int { return cmp.Or(a.first-b.first, b.last-a.last) })
	for _, s := range stays {
		at := slices.IndexFunc(uses, func(u *Use) bool { return u.hasHolderOf(s) && u.goesOnIn(s, reported[promquery.Host(s.Labels)]) })
		if at < 0 {
			uses = slices.Insert(uses, 0, &Use{grid: g, stretch: s.stretch, stays: []stay{s}})
		} else {
			uses[at].add(s)
		}
	}
	for i := 0; i < len(uses); i++ {
		if later := uses[i].splitAtMove(); later != nil {
			uses = append(uses, later)
		}
	}
	slices.SortStableFunc(uses, func(a, b *Use) int { return b.last - a.last })
	return uses
}

// hasHolderOf allows for labels that an allocation gets only after a while.
func (u *Use) hasHolderOf(s stay) bool {
	labels := []string{ownerLabel, namespaceLabel}
	switch u.Kind() {
	case report.KindPod:
		labels = []string{namespaceLabel, uidLabel}
	case report.KindWorkload:
		labels = []string{namespaceLabel}
	}
	if u.get(jobLabel) != "" && u.isOtherJob(s) {
		return false
	}
	// An array's last task has the array's number as its own, and is known as a task only once the scheduler has listed it.
	isAlike := u.Kind() == s.reading.kind || (u.get(jobLabel) != "" && s.Get(jobLabel) != "")
	return isAlike && !slices.ContainsFunc(labels, func(label string) bool {
		return s.Get(label) != "" && cmp.Or(u.stays[0].Get(label), u.get(label), s.Get(label)) != s.Get(label)
	})
}

// isOtherJob tells apart the jobs of one user. A job may be renamed while it runs, and an array's tasks may differ in name.
func (u *Use) isOtherJob(s stay) bool {
	differs := func(label string) bool {
		return s.Get(label) != "" && u.get(label) != "" &&
			!slices.ContainsFunc(u.stays, func(other stay) bool { return other.Get(label) == s.Get(label) })
	}
	if !differs(clusterLabel) && !differs(accountLabel) && (!differs(nameLabel) || s.reading.kind.IsGroup()) {
		return false
	}
	return !slices.ContainsFunc(u.stays, func(other stay) bool {
		return gpuOf(other.Labels) == gpuOf(s.Labels) && other.shares(s.stretch) >= 0
	})
}

// splitAtMove ends a use where it first gave up a GPU and at once took a new one, and returns the rest or nil.
// A job keeps its GPUs, so it was queued again, however short the pause.
func (u *Use) splitAtMove() *Use {
	if u.IsGroup() {
		return nil
	}
	held := map[GPU]stretch{}
	for _, s := range u.stays {
		held[gpuOf(s.Labels)] = cmp.Or(held[gpuOf(s.Labels)], s.stretch).hull(s.stretch)
	}
	// Most GPUs of a job are held for the same time, so each stretch is compared once, on each host and on all.
	onHosts, anywhere := map[string]map[stretch]bool{}, map[stretch]bool{}
	for g, s := range held {
		if onHosts[g.Host] == nil {
			onHosts[g.Host] = map[stretch]bool{}
		}
		onHosts[g.Host][s], anywhere[s] = true, true
	}
	move := math.MaxInt
	findMove := func(stretches map[stretch]bool, pause int) {
		for next := range stretches {
			for last := range stretches {
				if last.first < next.first && last.last <= next.first && last.last < next.last && next.first-last.last <= pause {
					move = min(move, next.first)
				}
			}
		}
	}
	findMove(anywhere, 1+int(shortestAbsence/u.grid.Step))
	for _, stretches := range onHosts {
		findMove(stretches, math.MaxInt)
	}
	if move == math.MaxInt {
		return nil
	}
	earlier := &Use{grid: u.grid, stretch: stretch{u.first, u.first}}
	later := &Use{grid: u.grid, stretch: stretch{move, move}}
	for _, s := range u.stays {
		if s.first < move {
			earlier.add(stay{s.sighting, stretch{s.first, min(s.last, move)}})
		}
		if s.first >= move || s.last > move {
			later.add(stay{s.sighting, stretch{max(s.first, move), s.last}})
		}
	}
	*u = *earlier
	return later
}

// goesOnIn reports whether a stay that begins no earlier than the use belongs to it. reported has a value where its host sent data.
func (u *Use) goesOnIn(s stay, reported []float64) bool {
	if time.Duration(s.first-u.last-1)*u.grid.Step >= LongestPause {
		return false
	}
	// A job that is queued again may begin on another host in the step in which it ended on the first.
	if u.IsGroup() || s.reading.kind.IsGroup() || u.shares(s.stretch) >= min(2, s.length(), u.length()) {
		return true
	}
	if !slices.ContainsFunc(u.stays, func(other stay) bool { return promquery.Host(other.Labels) == promquery.Host(s.Labels) }) {
		return false
	}
	var absent time.Duration
	for step := u.last + 1; step < min(s.first, len(reported)); step++ {
		if !math.IsNaN(reported[step]) {
			absent += u.grid.Step
		}
	}
	return absent < shortestAbsence
}

// IsGroup reports whether it is an array or a workload.
func (u *Use) IsGroup() bool {
	u.get(jobLabel)
	return u.grouped
}

// Members splits an array into its tasks, or a workload into its pods. Any other use is its only member.
func (u *Use) Members() (members []*Use) {
	if !u.IsGroup() {
		return []*Use{u}
	}
	byKey := map[string]*Use{}
	for _, s := range u.stays {
		key := MemberOf(holderOf(s.Row))
		if byKey[key] == nil {
			byKey[key] = &Use{grid: u.grid, stretch: s.stretch}
			members = append(members, byKey[key])
		}
		byKey[key].add(s)
	}
	return members
}

// Member returns what MemberOf does for a member's holder.
func (u *Use) Member() string { return MemberOf(holderOf(u.stays[0].Row)) }

// MemberOf tells apart the tasks of an array, and the pods of a workload.
func MemberOf(h gpu.Holder) string { return cmp.Or(h.Job, h.PodUID, h.PodName) }

// Name is what a user would call a member.
func (u *Use) Name() string {
	if u.get(taskLabel) != "" {
		return u.get(arrayLabel) + "_" + u.get(taskLabel)
	}
	return cmp.Or(u.get(jobLabel), u.get(podLabel), u.get(uidLabel))
}

// Together returns the members that are analysed as one job: an array's longest task,
// or a workload's longest pod and those that ran beside it for most of its time.
func Together(members []*Use) []*Use {
	longest := slices.MaxFunc(members, func(a, b *Use) int { return cmp.Or(a.length()-b.length(), a.last-b.last) })
	if longest.get(jobLabel) != "" {
		return []*Use{longest}
	}
	return slices.DeleteFunc(slices.Clone(members), func(m *Use) bool { return 4*m.shares(longest.stretch) < 3*longest.length() })
}
