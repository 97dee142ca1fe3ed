package accounting

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Key is one of the choices of `usage --by`.
type Key struct {
	Name string
	// attributes are those of a holder that it needs. A key without any is a model or a time.
	attributes []string
	// of is empty for a holding that has none.
	of func(Holding) string
}

var keys = [...]Key{
	{"user", []string{schema.AttrProcessOwner}, func(h Holding) string { return h.User }},
	{"account", []string{schema.AttrHPCJobAccount}, func(h Holding) string { return h.Account }},
	{"namespace", []string{schema.AttrK8sNamespaceName}, func(h Holding) string { return h.Namespace }},
	{"job", slices.Concat(JobAttributes, TaskAttributes), func(h Holding) string { return JobID(h.Holder) }},
	{"partition", []string{schema.AttrHPCJobPartition}, func(h Holding) string { return h.Partition }},
	{"qos", []string{schema.AttrHPCJobQOS}, func(h Holding) string { return h.QOS }},
	{"model", nil, func(h Holding) string { return BoardOf(h.Model) }},
	{"day", nil, func(h Holding) string { return h.Part }},
	{"month", nil, func(h Holding) string { return h.Part[:min(len(h.Part), len(monthLayout))] }},
}

const dayLayout, monthLayout = "2006-01-02", "2006-01"

// KeyNames lists the choices in words.
const KeyNames = "user, account, namespace, job, partition, qos, model, day or month"

// Grouping is the keys that tell rows apart.
type Grouping []Key

// ParseGrouping reads account,user.
func ParseGrouping(list string) (g Grouping, err error) {
	for name := range strings.SplitSeq(list, ",") {
		name = strings.ToLower(strings.TrimSpace(name))
		at := slices.IndexFunc(keys[:], func(k Key) bool { return k.Name == name })
		if at < 0 {
			return nil, fmt.Errorf("%q is unknown; use %s, or several with commas", name, KeyNames)
		}
		if !g.Has(name) {
			g = append(g, keys[at])
		}
	}
	return g, nil
}

// Has reports whether any of some keys is among them.
func (g Grouping) Has(names ...string) bool {
	return slices.ContainsFunc(g, func(k Key) bool { return slices.Contains(names, k.Name) })
}

// Attributes returns those of the holders by which the ledger must be kept.
func (g Grouping) Attributes() (attributes []string) {
	for _, k := range g {
		attributes = append(attributes, k.attributes...)
	}
	return attributes
}

// Parts cuts a period at the midnights or months of a time zone, if the rows are by those.
func (g Grouping) Parts(period Span, zone *time.Location) (parts []Part) {
	if !g.Has("day", "month") {
		return []Part{{Span: period}}
	}
	for from := period.From; from.Before(period.To); {
		year, month, day := from.In(zone).Date()
		layout, to := monthLayout, time.Date(year, month+1, 1, 0, 0, 0, 0, zone)
		if g.Has("day") {
			layout, to = dayLayout, time.Date(year, month, day+1, 0, 0, 0, 0, zone)
		}
		// Where the clocks skip midnight, Date may give the hour before it.
		for to.Format(layout) == from.In(zone).Format(layout) {
			to = to.Add(time.Hour)
		}
		parts, from = append(parts, Part{from.In(zone).Format(layout), Span{From: from, To: to}.Within(period)}), to
	}
	return parts
}

// JobID returns a job's id or a pod's name, as `gpuproc job` takes it. Use outside both has none.
func JobID(h gpu.Holder) string {
	if h.Job == "" && h.PodName != "" {
		return strings.TrimPrefix(h.Namespace+"/"+h.PodName, "/")
	}
	return cmp.Or(h.JobID(), h.PodUID)
}

// RowKey tells rows apart.
type RowKey struct {
	// Keys are in the grouping's order.
	Keys [len(keys)]string
	// User and Cluster tell apart jobs that have one id. Other rows have neither.
	User, Cluster string
}

// Row is the bill of one key.
type Row struct {
	RowKey
	Bill
	Plan
}

func (g Grouping) rowOf(h Holding) (row RowKey) {
	for i, k := range g {
		row.Keys[i] = k.of(h)
	}
	if g.Has("job") && JobID(h.Holder) != "" {
		row.User, row.Cluster = h.User, h.Cluster
	}
	return row
}

// Usage returns a row for each key and their total. The rows are in the order of time, and then the largest first.
func (l *Ledger) Usage(by Grouping, prices Prices) (rows []Row, total Row) {
	all, unseen, installed := &sum{}, l.unseen(), l.installed(by)
	tasks, unseenOfAnyone := l.tasks(), l.byBoards(by, unseen)
	byKey := sums(l, prices, func(h Holding) RowKey {
		task := tasks[JobKey(h.Holder)]
		h.ArrayJob, h.ArrayTask = task.ArrayJob, task.ArrayTask
		return by.rowOf(h)
	})
	if len(by.Attributes()) == 0 {
		for key := range installed {
			byKey[key] = cmp.Or(byKey[key], &sum{})
		}
	}
	for key, s := range byKey {
		// A job that began and ended in a gap has left no trace. It is most likely theirs who have used that host.
		var lacks float64
		for place := range s.places {
			lacks += unseen[place]
		}
		if len(by.Attributes()) == 0 {
			lacks = max(lacks, unseenOfAnyone[key])
		}
		if at := slices.IndexFunc(by, func(k Key) bool { return k.Name == "job" }); at >= 0 && key.Keys[at] != "" {
			lacks = 0
		}
		row := Row{RowKey: key, Bill: l.bill(s, prices, lacks)}
		l.plan(&row, by, s, installed[by.withoutHolder(key)])
		rows, all.Unmetered = append(rows, row), all.Unmetered || (!row.KWh.OK && s.Seconds() >= noise)
	}
	when := func(r *Row) (times []string) {
		for i, k := range by {
			if k.Name == "day" || k.Name == "month" {
				times = append(times, r.Keys[i])
			}
		}
		return times
	}
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(slices.Compare(when(&a), when(&b)), cmp.Compare(b.GPUHours, a.GPUHours), slices.Compare(a.Keys[:], b.Keys[:]),
			cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.User, b.User))
	})

	var lacks, capacity float64
	for _, seconds := range unseen {
		lacks += seconds
	}
	for h, t := range l.Tallies {
		all.add(h, t, prices)
	}
	for _, seconds := range installed {
		capacity += seconds
	}
	total.Bill = l.bill(all, prices, lacks)
	l.plan(&total, by, all, capacity)
	return rows, total
}

// byBoards spreads the GPU-seconds of places over the rows of their GPUs, whether or not anyone was seen on them.
func (l *Ledger) byBoards(by Grouping, seconds map[Place]float64) map[RowKey]float64 {
	rows := map[RowKey]float64{}
	for place, all := range seconds {
		models := slices.Collect(maps.Values(l.Boards[place.Host]))
		if len(models) == 0 {
			models = []string{""}
		}
		for _, model := range models {
			rows[by.rowOf(Holding{Model: model, Part: place.Part})] += all / float64(len(models))
		}
	}
	return rows
}

// gpusOf returns how many GPUs a host has, or the usual number if the server has no series of them.
func (l *Ledger) gpusOf(host string) float64 {
	const usual = 8
	return float64(cmp.Or(len(l.Boards[host]), usual))
}

// unseen returns the GPU-seconds of each place in which a job could have run without the ledger's knowing.
func (l *Ledger) unseen() map[Place]float64 {
	seconds := map[Place]float64{}
	for host := range l.Covered {
		for _, part := range l.Parts {
			if place := (Place{host, part.Name}); !l.scheduledHosts[host] {
				seconds[place] = (part.Length() - l.Known[place]).Seconds() * l.gpusOf(host)
			}
		}
	}
	for h, t := range l.Tallies {
		if place := h.Place(); seconds[place] > 0 {
			seconds[place] = max(seconds[place]-t.InGaps, 0)
		}
	}
	return seconds
}
