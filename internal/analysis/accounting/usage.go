package accounting

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// The keys of a bill's values.
const (
	KeyGPUHours     = "gpu_hours"
	KeyIdleHours    = "idle_gpu_hours"
	KeyUnknownHours = "unknown_gpu_hours"
	KeyKWh          = "kwh"
	KeyCost         = "cost"
)

const (
	// tolerance is the part of a value that may be in doubt before it is marked.
	tolerance = 0.01
	// noise is the GPU-seconds that can be left over when a server's sums are subtracted.
	noise = 0.01
)

// Bill is what some holders have used.
type Bill struct {
	GPUHours, IdleHours, UnknownHours float64
	KWh, Cost                         opt.Float
	report.Marks
}

// bill rounds off a tally. price is per GPU-hour. lacksJobs says that whole jobs may be missing from it.
func (l *Ledger) bill(t *Tally, price opt.Float, lacksJobs bool) Bill {
	amount := func(c Counter) float64 {
		if t.Amounts[c] < noise {
			return 0
		}
		return t.Amounts[c]
	}
	seconds, joules := max(t.Seconds(), 0), amount(ExclusiveEnergy)+amount(EstimatedEnergy)
	b := Bill{
		GPUHours: seconds / 3600, IdleHours: amount(Counter(classify.Idle)) / 3600, UnknownHours: amount(Counter(classify.Unknown)) / 3600,
		KWh: opt.Float{Value: joules / 3.6e6, OK: joules > 0}, Cost: price.Times(seconds / 3600),
	}
	partial := lacksJobs || t.Missing > tolerance*seconds || len(l.Warnings) > 0 || len(l.Unwatched) > 0
	estimated := t.Apportioned > tolerance*seconds
	mark := func(key string, partial, estimated bool) {
		if partial {
			b.Partial = append(b.Partial, key)
		}
		if estimated {
			b.Estimated = append(b.Estimated, key)
		}
	}
	for _, key := range []string{KeyGPUHours, KeyIdleHours, KeyUnknownHours} {
		mark(key, partial, estimated)
	}
	if b.KWh.OK {
		mark(KeyKWh, partial || t.Unmetered || (t.FromPower && t.InGaps > tolerance*seconds),
			estimated || amount(EstimatedEnergy) > tolerance*joules)
	} else {
		b.Absent = map[string]string{KeyKWh: "the server has no energy or power of these GPUs"}
	}
	if price.OK {
		mark(KeyCost, partial, estimated)
	}
	return b
}

// Grouping is a way to group holders into rows.
type Grouping struct {
	Name string
	// Attributes are those that tell its rows apart.
	Attributes []string
	// Key is empty for a holder that has none.
	Key func(gpu.Holder) string
}

// Groupings are the choices of `usage --by`.
var Groupings = []Grouping{
	{"user", []string{schema.AttrProcessOwner}, func(h gpu.Holder) string { return h.User }},
	{"account", []string{schema.AttrHPCJobAccount}, func(h gpu.Holder) string { return h.Account }},
	{"namespace", []string{schema.AttrK8sNamespaceName}, func(h gpu.Holder) string { return h.Namespace }},
	{"job", JobAttributes, JobID},
}

// JobID returns a job's id or a pod's name, as `gpuproc job` takes it. Use outside both has none.
func JobID(h gpu.Holder) string {
	if h.Job == "" && h.PodName != "" {
		return strings.TrimPrefix(h.Namespace+"/"+h.PodName, "/")
	}
	return cmp.Or(h.Job, h.PodUID)
}

// Row is the bill of one key.
type Row struct {
	Key string
	// User and Cluster tell apart jobs that have one id. Other rows have neither.
	User, Cluster string
	Bill
}

type rowKey struct{ key, user, cluster string }

func (g Grouping) rowOf(h gpu.Holder) rowKey {
	key := g.Key(h)
	if g.Name == "job" && key != "" {
		return rowKey{key, h.User, h.Cluster}
	}
	return rowKey{key: key}
}

// Usage returns a row for each key, the largest first, and their total.
func (l *Ledger) Usage(by Grouping, price opt.Float) (rows []Row, total Bill) {
	// A job that began and ended in a gap has left no trace, and could be anybody's.
	lacksJobs := l.NoData().AtLeast(tolerance)
	var all Tally
	tallies := map[rowKey]*Tally{}
	for holding, t := range l.Tallies {
		key := by.rowOf(holding.Holder)
		tallies[key] = cmp.Or(tallies[key], &Tally{})
		tallies[key].Add(t)
	}
	for k, t := range tallies {
		if t.Seconds() >= noise || t.Missing > 0 {
			row := Row{Key: k.key, User: k.user, Cluster: k.cluster, Bill: l.bill(t, price, lacksJobs && (by.Name != "job" || k.key == ""))}
			rows, all.Unmetered = append(rows, row), all.Unmetered || (!row.KWh.OK && row.GPUHours > 0)
			all.Add(t)
		}
	}
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(b.GPUHours, a.GPUHours), cmp.Compare(a.Key, b.Key),
			cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.User, b.User))
	})
	return rows, l.bill(&all, price, lacksJobs)
}

// Bills returns a bill for each key of the jobs that are known, whoever their users are.
func (l *Ledger) Bills(key func(gpu.Holder) string, price opt.Float) map[string]Bill {
	tallies := map[string]*Tally{}
	for holding, t := range l.Tallies {
		k := key(holding.Holder)
		tallies[k] = cmp.Or(tallies[k], &Tally{})
		tallies[k].Add(t)
	}
	bills := map[string]Bill{}
	for k, t := range tallies {
		if t.Seconds() >= noise || t.Missing > 0 {
			bills[k] = l.bill(t, price, false)
		}
	}
	return bills
}
