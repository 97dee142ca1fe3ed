package accounting

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Whose record of allocations a ledger has.
const (
	FromCollectors = "collector"
	FromSlurm      = "slurm"
)

// Schedule is a scheduler's own record of a period.
type Schedule struct {
	// Runs has the runs in each part of the period, by its name.
	Runs map[string][]gpu.Run
	// Earlier are runs just before the period. Collectors count on for a while after a job's end.
	Earlier []gpu.Run
	// Machines has the host name of each node that the scheduler lists.
	Machines map[string]string
}

// rebilling is the work of Rebill.
type rebilling struct {
	*Ledger
	// nodeOf has the nodes by the short names that they and their machines have, and hostOf the ledger's name of each node.
	nodeOf, hostOf map[string]string
	// users has the user of each job that the scheduler knows, and cluster is where the ledger has those jobs.
	users   map[string][]string
	cluster string
}

// Rebill puts a scheduler's hours in place of the collectors' on its nodes, and keeps what they have measured of those hours.
// Unless it must, it changes nothing and says why if the two are not about the same hosts and jobs.
// The ledger must be kept by job, scheduler and user.
func (l *Ledger) Rebill(s *Schedule, must bool) error {
	r := rebilling{Ledger: l, nodeOf: map[string]string{}, hostOf: map[string]string{}, users: map[string][]string{}}
	for _, run := range slices.Concat(append(slices.Collect(maps.Values(s.Runs)), s.Earlier)...) {
		if !slices.Contains(r.users[run.Job], run.User) {
			r.users[run.Job] = append(r.users[run.Job], run.User)
		}
		for _, node := range run.Nodes {
			r.nodeOf[gpu.ShortHost(node)] = node
		}
	}
	for node, machine := range s.Machines {
		r.nodeOf[gpu.ShortHost(node)] = node
		r.nodeOf[gpu.ShortHost(machine)] = cmp.Or(r.nodeOf[gpu.ShortHost(machine)], node)
	}
	err := r.findHosts()
	if err != nil && !must {
		return err
	}
	l.Source = FromSlurm
	l.unwatchedNodes = slices.ContainsFunc(slices.Collect(maps.Values(r.nodeOf)), func(n string) bool { return r.hostOf[n] == "" })
	observed := r.takeObserved()
	for part, runs := range s.Runs {
		byHolder := map[gpu.Holder][]gpu.Run{}
		for _, run := range runs {
			run.Cluster = r.cluster
			byHolder[run.Holder] = append(byHolder[run.Holder], run)
		}
		// The runs of a job can differ in their attributes, as a heterogeneous job's do. The first takes what was seen on a host.
		byStart := func(a, b gpu.Holder) int { return byHolder[a][0].Start.Compare(byHolder[b][0].Start) }
		for _, holder := range slices.SortedFunc(maps.Keys(byHolder), byStart) {
			r.book(Holding{Holder: holder, Part: part}, byHolder[holder], observed[jobPart{holder.Job, part}])
		}
	}
	return nil
}

// node returns the node that is one of the ledger's hosts, which may be CLUSTER/HOST, or "".
func (r *rebilling) node(host string) string {
	return r.nodeOf[gpu.ShortHost(host[strings.IndexByte(host, '/')+1:])]
}

func isSlurms(h *Holding) bool { return h.Job != "" && cmp.Or(h.Scheduler, FromSlurm) == FromSlurm }

// knows allows for a job that began while its collector could not ask, and has its process's user.
func (r *rebilling) knows(h *Holding) bool {
	return isSlurms(h) && len(r.users[h.Job]) > 0 && (slices.Contains(r.users[h.Job], h.User) || h.Account == "")
}

// findHosts finds the scheduler's nodes among the hosts, in the cluster that has most of its jobs' time.
func (r *rebilling) findHosts() error {
	known, seen := map[string]float64{}, 0.0
	for h, t := range r.Tallies {
		if r.node(h.Host) != "" && isSlurms(&h) {
			seen += t.Held()
			if r.knows(&h) {
				known[h.Cluster] += t.Held()
			}
		}
	}
	for _, cluster := range slices.Sorted(maps.Keys(known)) {
		if known[cluster] > known[r.cluster] {
			r.cluster = cluster
		}
	}
	for _, host := range slices.Sorted(maps.Keys(r.Named)) {
		if cluster, _, shared := strings.Cut(host, "/"); r.node(host) != "" && (!shared || cluster == r.cluster) {
			r.hostOf[r.node(host)] = host
		}
	}
	switch {
	case len(r.hostOf) == 0:
		return errors.New("SLURM's nodes are not these hosts")
	case seen >= 1 && len(known) == 0:
		return errors.New("sacct shows no GPUs for the jobs that the collectors saw; see AccountingStorageTRES and PrivateData")
	}
	return nil
}

type jobPart struct{ job, part string }

// takeObserved takes the tallies of the scheduler's jobs out of the ledger, and flags the others on its nodes.
func (r *rebilling) takeObserved() map[jobPart]map[Holding]*Tally {
	r.scheduledHosts, r.differences, r.Runs = map[string]bool{}, map[string]*difference{}, map[gpu.Holder][]gpu.Run{}
	for h := range r.Tallies {
		r.scheduledHosts[h.Host] = r.scheduledHosts[h.Host] || r.node(h.Host) != "" && h.Cluster == r.cluster
	}
	for _, host := range r.hostOf {
		r.scheduledHosts[host] = true
	}
	observed := map[jobPart]map[Holding]*Tally{}
	for h, t := range r.Tallies {
		switch key := (jobPart{h.Job, h.Part}); {
		case !r.scheduledHosts[h.Host] || (!isSlurms(&h) && JobID(h.Holder) != ""):
		case r.knows(&h):
			if observed[key] == nil {
				observed[key] = map[Holding]*Tally{}
			}
			observed[key][h] = t
			r.differenceOn(h.Host).counted += t.Held()
			delete(r.Tallies, h)
		case h.Job == "":
			t.Outside = true
		default:
			t.Inferred, t.Unlisted = t.Held(), true
		}
	}
	return observed
}

// difference has a host's GPU-seconds by the scheduler and by the collectors.
type difference struct{ scheduled, counted float64 }

func (l *Ledger) differenceOn(host string) *difference {
	l.differences[host] = cmp.Or(l.differences[host], &difference{})
	return l.differences[host]
}

type hostModel struct{ host, model string }

// book enters the runs of one holder, with those of the observed tallies that are on their hosts.
func (r *rebilling) book(key Holding, runs []gpu.Run, observed map[Holding]*Tally) {
	job := JobKey(key.Holder)
	r.Runs[job] = append(r.Runs[job], runs...)
	allocated, inferred := r.allocate(runs, observed)
	enter := func(at hostModel, id string) *Tally {
		key.Host, key.Model, key.GPU = at.host, at.model, id
		t := r.Of(key)
		t.Scheduled = true
		return t
	}
	// The scheduler does not say how a job's GPUs are spread over its nodes, so only the sums by model must agree.
	want, have, short := map[string]float64{}, map[string]float64{}, map[string]float64{}
	seen := map[hostModel]float64{}
	for h, t := range observed {
		if at := (hostModel{h.Host, h.Model}); allocated[at] > 0 {
			seen[at], have[at.model] = seen[at]+t.Held(), have[at.model]+t.Held()
		}
	}
	for at, seconds := range allocated {
		want[at.model], short[at.model] = want[at.model]+seconds, short[at.model]+max(seconds-seen[at], 0)
	}
	for h, t := range observed {
		if at := (hostModel{h.Host, h.Model}); allocated[at] > 0 {
			t.fit(min(want[at.model]/max(have[at.model], noise), 1))
			t.Missing, t.Apportioned, t.BeganEarlier, t.BeganUnseen = 0, 0, false, false
			enter(at, h.GPU).Add(t)
			r.differenceOn(at.host).scheduled += t.Held()
			delete(observed, h)
		}
	}
	var last *Tally
	for at, seconds := range allocated {
		last = enter(at, "")
		if lacking := want[at.model] - have[at.model]; lacking > 0 && seconds > seen[at] {
			unmeasured := lacking * (seconds - seen[at]) / short[at.model]
			last.Unmeasured += unmeasured
			r.differenceOn(at.host).scheduled += unmeasured
			if inferred[at] {
				last.Inferred += unmeasured
			}
		}
	}
	for _, run := range runs {
		for model, count := range run.GPUs {
			if last != nil {
				last.Suspended += run.Suspended * count * gpu.ShareOfBoard(model)
			}
		}
		if last != nil && !run.Eligible.IsZero() {
			last.Waits = append(last.Waits, max(run.Start.Sub(run.Eligible).Seconds(), 0))
		}
	}
}

// allocate returns the runs' GPU-seconds by host and model, and where it is not known how much of a GPU they had.
func (r *rebilling) allocate(runs []gpu.Run, observed map[Holding]*Tally) (seconds map[hostModel]float64, inferred map[hostModel]bool) {
	seconds, inferred = map[hostModel]float64{}, map[hostModel]bool{}
	used := map[string]map[string]float64{}
	for h, t := range observed {
		if used[h.Host] == nil {
			used[h.Host] = map[string]float64{}
		}
		used[h.Host][h.Model] += t.Held() / gpu.ShareOfBoard(h.Model)
	}
	for _, run := range runs {
		for _, node := range run.Nodes {
			host := cmp.Or(r.hostOf[node], node)
			for name, count := range run.GPUs {
				models, sure := r.modelsOf(name, host, used[host])
				for model, weight := range models {
					at := hostModel{host, model}
					seconds[at] += run.Seconds * count / float64(len(run.Nodes)) * weight * gpu.ShareOfBoard(model)
					inferred[at] = inferred[at] || !sure
				}
			}
		}
	}
	return seconds, inferred
}

// modelsOf returns the models that the scheduler's name for one stands for on a host, with weights that add up to 1:
// those that the job was seen to hold, or else those that the host has.
func (r *rebilling) modelsOf(name, host string, used map[string]float64) (models map[string]float64, sure bool) {
	offered := map[string]float64{}
	for model := range r.Offered[host] {
		offered[model] = 1
	}
	profile := gpu.Profile(name)
	for i, candidates := range []map[string]float64{used, offered} {
		models = maps.Clone(candidates)
		maps.DeleteFunc(models, func(model string, weight float64) bool {
			return weight <= 0 || name != "" && !strings.EqualFold(gpu.Profile(model), profile)
		})
		// A site's name, such as "tesla", need not be in the driver's.
		named := maps.Clone(models)
		maps.DeleteFunc(named, func(model string, _ float64) bool { return !hasWords(model, name) })
		if len(named) > 0 {
			models = named
		}
		all, shares := 0.0, map[float64]bool{}
		for model, weight := range models {
			all, shares[gpu.ShareOfBoard(model)] = all+weight, true
		}
		if i > 0 && len(models) > 1 {
			return map[string]float64{name: 1}, len(shares) == 1
		}
		for model := range models {
			models[model] /= all
		}
		if len(models) > 0 {
			return models, true
		}
	}
	return map[string]float64{name: 1}, true
}

// restingWatts is about what a data-centre GPU draws without a process.
const restingWatts = 70

// fit cuts the time down to a part of it. What collectors count beyond a run, before they learn of its end, is idle first.
// The energy of that time is not known apart, so it is taken to be that of a GPU at rest, and as much as it can be is estimated.
func (t *Tally) fit(part float64) {
	keep := t.Seconds() * part
	most := (t.Amounts[ExclusiveEnergy] + t.Amounts[EstimatedEnergy]) * (1 - part)
	cut := min(most, (t.Seconds()-keep)*restingWatts)
	moved := min(t.Amounts[ExclusiveEnergy], most+cut)
	t.Amounts[ExclusiveEnergy], t.Amounts[EstimatedEnergy] = t.Amounts[ExclusiveEnergy]-moved, t.Amounts[EstimatedEnergy]+moved-cut
	t.Amounts[classify.Idle] = max(t.Amounts[classify.Idle]-(t.Seconds()-keep), 0)
	if rest := t.Seconds(); rest > keep {
		t.Scale(keep / rest)
	}
}
