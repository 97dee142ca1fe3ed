package report

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// Job says whose run a report is about, as far as the data tells.
type Job struct {
	ID        string `json:"id,omitempty"`
	Name      string `json:"name,omitempty"`
	Pod       string `json:"pod,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	User      string `json:"user,omitempty"`
	Account   string `json:"account,omitempty"`
	// Command is the title of the process with the most VRAM, or else the watched program.
	Command string   `json:"command,omitempty"`
	Hosts   []string `json:"hosts,omitempty"`
}

var errNothingFits = errors.New("no engine and no GPU fits in that time; check the time range, and --job, --pod, --pid, --gpus and --host")

// choose finds the one engine that is meant, or else the job. A run that was just watched
// cannot be had again, so there a choice that fits nothing becomes a note.
func choose(data *timerange.Data, run timerange.Window, o *Options) (*target, error) {
	s, err := chooseStrictly(data, run, o)
	if err == nil || !o.JustWatched || errors.Is(err, ErrAmbiguous) {
		return s, err
	}
	s, instead := chooseInstead(data, run, o)
	problem, _, _ := strings.Cut(err.Error(), "\n")
	s.notes = append(s.notes, noteOver(NoteChoice, run, "The flags chose nothing: %s. The report is of %s.", problem, instead))
	return s, nil
}

// chooseInstead leaves out more and more of the choice until something fits.
func chooseInstead(data *timerange.Data, run timerange.Window, o *Options) (s *target, description string) {
	rest := *o
	rest.Selector = Selector{Address: o.Address, Port: o.Port}
	if engine, _ := chooseEngine(data, run, &rest); engine != nil {
		return engine, "the engine at " + engine.address()
	}
	rest.Selector = o.Selector
	s = chooseJob(data, run, &rest)
	if len(s.gpus) == 0 {
		rest.Selector = Selector{}
		s = chooseJob(data, run, &rest)
	}
	if len(s.gpus) > 0 {
		return s, "the GPUs that were in use"
	}
	s.owns = rest.holds
	s.useWholeGPUs(rest.listedGPUs(data, run).Where(o.isVisible))
	return s, "all visible GPUs, whoever used them"
}

func chooseStrictly(data *timerange.Data, run timerange.Window, o *Options) (*target, error) {
	if len(o.GPUs) > 0 && len(o.listedGPUs(data, run)) == 0 {
		return nil, errNothingFits
	}
	s, err := chooseEngine(data, run, o)
	if err != nil {
		return nil, err
	}
	if s != nil {
		isOwn := o.Own[s.engine.Get(schema.AttrInferenceServerPID)]
		if isOwn && len(s.gpus) == 0 {
			s.useContainersGPUs(o)
		}
		// A process that was named is no load generator, so an engine counts only if it is that process.
		if isOwn || len(o.PIDs) == 0 || o.Port != "" {
			return s, nil
		}
	}
	s = chooseJob(data, run, o)
	isChosen := o.Narrows() || o.Host != ""
	if len(s.gpus) == 0 && (o.Own == nil || isChosen) && len(data.Of(schema.NemoPayloadLines)) == 0 {
		return nil, errNothingFits
	}
	return s, nil
}

// chooseJob returns a target without GPUs if nothing fits.
func chooseJob(data *timerange.Data, run timerange.Window, o *Options) *target {
	s := &target{data: data, run: run, owns: o.holds}
	own := func(p *timerange.Series) bool { return o.holds(p) && o.isOwn(p) }
	usesGPU := slices.ContainsFunc(data.Of(presence...).In(run), own)
	isNamed := o.Job != "" || o.Pod != ""
	if usesGPU || (o.Own != nil && !isNamed && len(o.GPUs) == 0) {
		s.owns = own
	}
	if usesGPU && len(o.PIDs) > 0 && len(o.run.parents) == 0 {
		s.owns = withWorkers(data, own)
	}
	processes := s.ofProcesses(presence...).In(run).Where(o.isListed)
	allocations := data.Of(schema.GPUAllocation).In(run).Where(o.holds).Where(o.isListed).Where(isScheduled)
	switch {
	case usesGPU:
		s.useGPUsOf(processes)
	case isNamed:
		s.allocations = allocations
		s.useGPUsOf(slices.Concat(processes, allocations))
		s.askToChoose(groupJobs(slices.Concat(processes, allocations).Where(isScheduled), o))
	case o.Own == nil || len(o.GPUs) > 0:
		s.useOnlyJob(o, slices.Concat(processes, allocations))
	default:
		s.useContainersGPUs(o)
		s.noteWorkOfOthers(o)
	}
	s.askWhichCluster()
	return s
}

// askWhichCluster withholds the verdict from the jobs of several clusters that have one id. Their hosts are CLUSTER/HOST.
func (s *target) askWhichCluster() {
	var clusters, choices []string
	for _, name := range distinct(s.gpus, host) {
		if cluster, _, isNamesake := strings.Cut(name, "/"); isNamesake && !slices.Contains(clusters, cluster) {
			clusters, choices = append(clusters, cluster), append(choices, "--host "+name)
		}
	}
	if len(clusters) > 1 && !s.several {
		s.several = true
		s.notes = append(s.notes, noteOver(NoteSeveralJobs, s.run,
			"The data holds jobs of %d clusters, and these values are of all together. Choose a host: %s.", len(clusters),
			strings.Join(choices[:min(len(choices), maxNotesPerKind)], "; ")))
	}
}

// withWorkers widens --pid in data that does not say who started whom. A process that is on no GPU, such as a
// loader, belongs to the chosen ones if it has their user and their title, and no other process on a GPU has those.
func withWorkers(data *timerange.Data, chosen func(*timerange.Series) bool) func(*timerange.Series) bool {
	onGPU, workers := data.Of(presence...), map[[2]string]bool{}
	for _, p := range data.Of(schema.ProcessCPUTime) {
		parents := onGPU.Where(alike(p, host, schema.AttrProcessOwner, schema.AttrHPCJobID)).Where(func(g *timerange.Series) bool {
			title := g.Get(schema.AttrProcessTitle)
			return title != "" && strings.HasPrefix(p.Get(schema.AttrProcessTitle), title)
		})
		workers[[2]string{p.Host, p.Get(pid)}] = len(parents) > 0 && len(parents.Where(chosen)) == len(parents)
	}
	for _, p := range onGPU {
		delete(workers, [2]string{p.Host, p.Get(pid)})
	}
	return func(p *timerange.Series) bool { return chosen(p) || workers[[2]string{p.Host, p.Get(pid)}] }
}

// noteWorkOfOthers tells how to count GPUs that worked while no watched process was on one.
func (s *target) noteWorkOfOthers(o *Options) {
	others := &target{data: s.data, run: s.run}
	others.useGPUsOf(o.listedGPUs(s.data, s.run).Where(s.works))
	if len(s.gpus) == 0 && len(others.gpus) > 0 {
		s.notes = append(s.notes, noteOver(NoteNotOnGPU, s.run,
			"No watched process was seen on a GPU, but others used %s. If the command has its work done elsewhere, "+
				"as `docker run` and a load generator do, choose that work with --gpus, --pid, --job or --endpoint.",
			others.gpuLabels(others.gpus)))
	}
}

func isScheduled(s *timerange.Series) bool {
	return s.Get(schema.AttrHPCJobID)+s.Get(schema.AttrK8sPodUID)+s.Get(schema.AttrK8sPodName) != ""
}

// jobKey is equal for the series of one job. Without a scheduler, a job is what one user runs
// under one title. The ranks of a job may have their numbers in their titles.
func jobKey(s *timerange.Series, o *Options) string {
	switch {
	case s.Get(schema.AttrHPCJobID) != "":
		return "job " + s.Get(schema.AttrHPCJobID)
	case isScheduled(s):
		return "pod " + cmp.Or(s.Get(schema.AttrK8sPodUID), s.Get(schema.AttrK8sPodName))
	case len(o.GPUs) > 0:
		return "" // The user has said what belongs together.
	default:
		return "user " + s.Get(schema.AttrProcessOwner) + " " + judge.Family(s.Get(schema.AttrProcessTitle))
	}
}

func groupJobs(holders timerange.Set, o *Options) (jobs []timerange.Set) {
	positions := map[string]int{}
	for _, s := range holders {
		key := jobKey(s, o)
		if _, known := positions[key]; !known {
			positions[key], jobs = len(jobs), append(jobs, nil)
		}
		jobs[positions[key]] = append(jobs[positions[key]], s)
	}
	return jobs
}

// useOnlyJob is for data in which no job was named. If it holds one, the report is of that job and its GPUs.
func (s *target) useOnlyJob(o *Options, holders timerange.Set) {
	s.useGPUsOf(o.listedGPUs(s.data, s.run).Where(o.holds))
	jobs := groupJobs(holders, o)
	if working := slices.DeleteFunc(slices.Clone(jobs), s.isBystander); len(working) > 0 {
		jobs = working
	}
	s.askToChoose(jobs)
	if len(jobs) != 1 || len(o.GPUs) > 0 {
		return
	}
	job := jobs[0]
	s.allocations = job.Where(func(h *timerange.Series) bool { return h.Metric == schema.GPUAllocation })
	if isScheduled(job[0]) {
		s.owns = func(p *timerange.Series) bool { return o.holds(p) && jobKey(p, o) == jobKey(job[0], o) }
		s.useGPUsOf(job)
		return
	}
	onGPU := s.data.OnGPUs()
	s.owns = func(p *timerange.Series) bool { return o.holds(p) && (onGPU(p) || isOfProgram(p, job)) }
	// A driver does not always list the processes of a GPU that works. One that only draws a desktop stays below this.
	const desktopUtilization = 0.1
	unlisted := s.gpus.Where(func(g *timerange.Series) bool { return s.busy(g).Mean(s.run).AtLeast(desktopUtilization) })
	s.useGPUsOf(slices.Concat(job, unlisted))
}

// isOfProgram reports whether a process that is on no GPU belongs to a job without a scheduler: it has that user and program.
func isOfProgram(p *timerange.Series, job timerange.Set) bool {
	title := p.Get(schema.AttrProcessTitle)
	return p.Get(schema.AttrProcessOwner) == job.Get(schema.AttrProcessOwner) &&
		(title == "pt_data_worker" || judge.Family(title) == judge.Family(job.Get(schema.AttrProcessTitle)))
}

// littleMemory is about what a CUDA context or a desktop holds.
const littleMemory = 1 << 30

// idleUtilization is the mean below which a GPU or a process did no work to speak of.
const idleUtilization = 0.01

func (s *target) works(g *timerange.Series) bool {
	return s.busy(g).Mean(s.run).AtLeast(idleUtilization)
}

// isBystander reports whether processes outside any job only held some memory, as a display server does.
func (s *target) isBystander(job timerange.Set) bool {
	utilization := s.data.Of(schema.ProcessGPUUtilization).Where(func(u *timerange.Series) bool {
		return slices.ContainsFunc(job, alike(u, host, pid))
	})
	return !isScheduled(job[0]) && job.Peak().Below(littleMemory) && utilization.Rate(s.run).Below(idleUtilization)
}

// askToChoose withholds the verdict if there are several jobs, and lists the flag for each.
func (s *target) askToChoose(jobs []timerange.Set) {
	if len(jobs) < 2 {
		return
	}
	var choices []string
	for _, job := range jobs[:min(len(jobs), maxNotesPerKind)] {
		choices = append(choices, choiceOf(job))
	}
	if extra := len(jobs) - len(choices); extra > 0 {
		choices = append(choices, fmt.Sprintf("and %d more", extra))
	}
	s.several = true
	s.notes = append(s.notes, noteOver(NoteSeveralJobs, s.run,
		"The data holds %d jobs, and these values are of all together. Choose one: %s.", len(jobs), strings.Join(choices, "; ")))
}

func choiceOf(job timerange.Set) string {
	var flag string
	switch {
	case job.Get(schema.AttrHPCJobID) != "":
		flag = "--job " + job.Get(schema.AttrHPCJobID)
	case isScheduled(job[0]):
		flag = "--pod " + cmp.Or(job.Get(schema.AttrK8sPodName), job.Get(schema.AttrK8sPodUID))
	default:
		pids := distinct(job, pid)
		flag = "--pid " + strings.Join(pids[:min(len(pids), maxProcessRows)], ",")
	}
	if about := strings.TrimSpace(job.Get(schema.AttrProcessOwner) + " " + job.Get(schema.AttrProcessTitle)); about != "" {
		return flag + " (" + about + ")"
	}
	return flag
}

func distinct(set timerange.Set, key string) (values []string) {
	for _, group := range set.By(key) {
		values = append(values, group.Get(key))
	}
	return values
}

// isUnnamed reports whether the driver listed a process that could not be found.
func isUnnamed(p *timerange.Series) bool {
	return p.Get(schema.AttrProcessExecutableName)+p.Get(schema.AttrProcessTitle) == ""
}

func (o *Options) isVisible(g *timerange.Series) bool { return o.run.visible.Has(deviceOf(g)) }

// useContainersGPUs is for a driver that lists no processes, as on WSL, or the host's PIDs in a container. It takes
// the visible GPUs on which such a process appeared, or failing that all that something unseen uses.
func (s *target) useContainersGPUs(o *Options) {
	processes := s.data.Of(presence...).In(s.run).Where(o.isVisible).Where(o.holds)
	unnamed := processes.Where(func(p *timerange.Series) bool { return o.run.inContainer && isUnnamed(p) })
	used := unnamed.Where(func(p *timerange.Series) bool { return p.Span().From > s.run.From })
	if len(used) == 0 {
		unlisted := o.listedGPUs(s.data, s.run).Where(o.isVisible).Where(o.holds).Where(func(g *timerange.Series) bool {
			return !slices.ContainsFunc(processes, alike(g, host, id)) && s.works(g)
		})
		used = slices.Concat(unnamed, unlisted)
	}
	if len(used) == 0 {
		return
	}
	own := s.owns
	s.owns = func(p *timerange.Series) bool { return own(p) || slices.Contains(used, p) }
	s.useWholeGPUs(used)
	why, remedy := "The driver lists no process on the GPUs in use.", "`gpuproc doctor` says why."
	if o.run.inContainer {
		why, remedy = "In this container the driver does not give the command's PIDs.",
			"To tell processes apart, run the container with --pid=host."
	}
	s.notes = append(s.notes, noteOver(NoteWholeGPU, s.run,
		"%s The values are the whole GPU's, for the visible GPUs in use, and include any other work there. %s", why, remedy))
}

func (s *target) useWholeGPUs(set timerange.Set) {
	s.useGPUsOf(set)
	s.wholeGPUs = true
}

// heldWindow is a watched command's time from launch to exit, a scheduled job's allocation, or else the life of a job's processes
// on its GPUs. Without any of those, as in most logs, it is all of the time.
func (s *target) heldWindow(asked timerange.Window) timerange.Window {
	if s.watched && !math.IsInf(asked.To, 1) {
		return asked
	}
	processes := s.ofEachGPU(func(g *timerange.Series) timerange.Set { return s.ofGPU(g, presence...).Where(s.owns) }).In(s.run)
	held := processes.Span()
	if len(s.allocations) == 0 {
		onGPU := s.data.OnGPUs()
		held.From = min(held.From, s.ofProcesses(schema.ProcessCPUTime).Where(onGPU).In(held).Span().From)
	}
	held = held.Hull(s.allocations.In(s.run).Span()).Within(s.run)
	if held.Length() == 0 || s.several || s.watched {
		return s.run
	}
	return held
}

func (s *target) describeJob(processes []Process) *Job {
	job := &Job{Hosts: distinct(s.gpus, host)}
	if s.several {
		return job
	}
	known := slices.Concat(s.allocations, s.ofEachGPU(func(g *timerange.Series) timerange.Set {
		return s.ofGPU(g, presence...).In(s.run).Where(s.owns)
	}))
	job.ID, job.Name, job.Account = known.Get(schema.AttrHPCJobID), known.Get(schema.AttrHPCJobName), known.Get(schema.AttrHPCJobAccount)
	job.Pod = cmp.Or(known.Get(schema.AttrK8sPodName), known.Get(schema.AttrK8sPodUID))
	job.Namespace, job.User = known.Get(schema.AttrK8sNamespaceName), known.Get(schema.AttrProcessOwner)
	job.Command = s.marks.program
	if len(processes) > 0 {
		job.Command = cmp.Or(processes[0].Title, job.Command)
	}
	return job
}
