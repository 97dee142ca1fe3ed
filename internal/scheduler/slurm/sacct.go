package slurm

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

const (
	// longestWindow keeps an answer small, and a call within a usual MaxQueryTimeRange.
	longestWindow = 8 * 24 * time.Hour
	sacctTimeout  = 2 * time.Minute
	timeLayout    = "2006-01-02T15:04:05"
	// unlimited is the time limit that the backfill scheduler records for a job without one.
	unlimited = 365 * 24 * time.Hour
)

// Accounts reads slurmdbd's record of allocations through sacct.
type Accounts struct {
	nodes map[string]*Node
}

// OpenAccounts learns the nodes' host names and shards from the controller. Without it, sacct still tells the rest.
func OpenAccounts(ctx context.Context) *Accounts {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	a := &Accounts{nodes: map[string]*Node{}}
	nodes, _ := Nodes(ctx)
	for i := range nodes {
		a.nodes[nodes[i].Name] = &nodes[i]
	}
	return a
}

// Hosts returns the names of the nodes that have GPUs, and of their machines.
func (a *Accounts) Hosts() (names map[string]string) {
	names = map[string]string{}
	for _, node := range a.nodes {
		if node.gres[wholeGPUs] > 0 {
			names[node.Name] = node.Host
		}
	}
	return names
}

// Runs returns the parts of the runs with GPUs that lie between two times. A long run may come in several parts.
func (a *Accounts) Runs(ctx context.Context, from, to time.Time) (runs []gpu.Run, err error) {
	for ; from.Before(to) && err == nil; from = from.Add(longestWindow) {
		end := from.Add(min(longestWindow, to.Sub(from)))
		err = sacct(ctx, func(r row) {
			run, hasGPUs := a.runOf(r)
			if !run.Start.After(from) {
				run.Eligible = time.Time{}
			}
			if hasGPUs {
				runs = append(runs, run)
			}
		}, "--allocations", "--truncate", "--starttime="+from.UTC().Format(timeLayout), "--endtime="+end.UTC().Format(timeLayout))
	}
	return runs, err
}

var jobID = regexp.MustCompile(`^\d{1,10}([_+]\d{1,10})?$`)

// IsJobID reports whether SLURM could know a job, an array's task or a heterogeneous job's component by a name.
func IsJobID(name string) bool { return jobID.MatchString(name) }

// Job returns the whole runs with GPUs of a job, of an array or of an array's task, with what their steps have used.
// They are those of all jobs that have had the id.
func (a *Accounts) Job(ctx context.Context, id string) (runs []gpu.Run, err error) {
	hasGPUs := false
	err = sacct(ctx, func(r row) {
		if !strings.Contains(r["JobIDRaw"], ".") {
			var run gpu.Run
			if run, hasGPUs = a.runOf(r); hasGPUs {
				runs = append(runs, run)
			}
		} else if last := len(runs) - 1; hasGPUs {
			// The first is the sum of the tasks' peaks, and the second the largest task's.
			peak := cmp.Or(bytesOf(resources(r["TRESUsageInTot"])["mem"]), bytesOf(r["MaxRSS"]))
			runs[last].PeakMemory = runs[last].PeakMemory.Max(peak)
		}
	}, "--jobs="+id, "--starttime=1971-01-01")
	return runs, err
}

// row is a line of sacct's by its fields' names.
type row map[string]string

// The name is last, since it can hold line breaks.
var fields = strings.Fields(`JobIDRaw JobID User Account Partition QOS State ExitCode Eligible Start End ElapsedRaw Suspended
	TimelimitRaw NodeList AllocTRES TotalCPU TRESUsageInTot MaxRSS JobName`)

func sacct(ctx context.Context, each func(row), options ...string) error {
	// No job's name can imitate a line, since its user cannot know this.
	delimiter := "|" + rand.Text()[:12] + "|"
	lines, out := io.Pipe()
	defer lines.Close()
	go func() {
		out.CloseWithError(stream(ctx, sacctTimeout, out, "sacct", append(options, "--allusers", "--duplicates", "--local", "--noconvert",
			"--noheader", "--parsable2", "--delimiter="+delimiter, "--format="+strings.Join(fields, ","))...))
	}()
	scanner := bufio.NewScanner(lines)
	scanner.Buffer(nil, 16<<20)
	for scanner.Scan() {
		values := strings.Split(scanner.Text(), delimiter)
		if len(values) == 1 {
			continue
		}
		if len(values) != len(fields) {
			return fmt.Errorf("sacct prints %d fields where %d were asked for", len(values), len(fields))
		}
		r := make(row, len(fields))
		for i, name := range fields {
			r[name] = values[i]
		}
		each(r)
	}
	return scanner.Err()
}

func (a *Accounts) runOf(r row) (run gpu.Run, hasGPUs bool) {
	allocated := resources(r["AllocTRES"])
	run.Eligible, _ = time.Parse(timeLayout, r["Eligible"])
	run.Start, _ = time.Parse(timeLayout, r["Start"])
	run.End, _ = time.Parse(timeLayout, r["End"])
	if run.Start.IsZero() || !strings.Contains(r["AllocTRES"], "gres/") {
		return run, false
	}
	run.Holder = gpu.Holder{
		Scheduler: identity.Slurm, Job: label(r["JobIDRaw"]), User: label(r["User"]), Account: label(r["Account"]),
		Partition: label(r["Partition"]), QOS: label(r["QOS"]), JobName: label(text.MaskSecrets(r["JobName"])),
	}
	if array, task, isTask := strings.Cut(r["JobID"], "_"); isTask {
		run.ArrayJob, run.ArrayTask = label(array), label(task)
	}
	if leader, _, isComponent := strings.Cut(r["JobID"], "+"); isComponent {
		run.Job = label(leader)
	}
	run.State, _, _ = strings.Cut(label(r["State"]), " ")
	run.ExitCode, run.Nodes = label(r["ExitCode"]), expandHostlist(r["NodeList"])
	// sreport takes the time in which a job is suspended off its CPUs, and not off its GPUs.
	run.Suspended, run.TimeLimit = secondsOf(r["Suspended"]).Value, number(r["TimelimitRaw"]).Times(60)
	if run.TimeLimit.Value == unlimited.Seconds() {
		run.TimeLimit = opt.Float{}
	}
	run.Seconds = number(r["ElapsedRaw"]).Value + run.Suspended
	run.CPUs, run.Memory, run.CPUSeconds = number(allocated["cpu"]), bytesOf(allocated["mem"]), secondsOf(r["TotalCPU"])
	a.countGPUs(&run, allocated)
	return run, len(run.GPUs) > 0
}

// countGPUs reads gres/gpu=3 with gres/gpu:a100=2, where a site tracks both, and turns shards and MPS shares into parts of a GPU.
func (a *Accounts) countGPUs(run *gpu.Run, allocated map[string]string) {
	run.GPUs = map[string]float64{}
	for name, kind := range gresKinds {
		counts, untyped := map[string]float64{}, number(allocated["gres/"+name]).Value
		for resource, count := range allocated {
			if model, isTyped := strings.CutPrefix(resource, "gres/"+name+":"); isTyped {
				counts[label(model)], untyped = number(count).Value, untyped-number(count).Value
			}
		}
		counts[""] = untyped
		perGPU := 1.0
		if kind != wholeGPUs {
			perGPU = cmp.Or(a.nodes[run.Nodes[0]], &Node{}).perGPU(kind, 0)
		}
		for model, count := range counts {
			if count > 0 && perGPU > 0 {
				run.GPUs[model] += count / perGPU
			}
		}
	}
}

// resources reads cpu=2,mem=1000M.
func resources(list string) map[string]string {
	all := map[string]string{}
	for item := range strings.SplitSeq(list, ",") {
		name, amount, _ := strings.Cut(item, "=")
		all[name] = amount
	}
	return all
}

func number(s string) opt.Float {
	value, err := strconv.ParseFloat(s, 64)
	if err != nil || !(value >= 0 && value < 1e18) {
		return opt.Float{}
	}
	return opt.Some(value)
}

// bytesOf reads 1000M or 4096. It takes 0 for what it is in SLURM: not measured, or all that the node has.
func bytesOf(s string) opt.Float {
	digits := strings.TrimRight(s, "KMGTP")
	bytes := number(digits)
	if digits != s {
		bytes = bytes.Times(float64(int64(1024) << (10 * strings.IndexByte("KMGTP", s[len(s)-1]))))
	}
	if bytes.Value == 0 {
		return opt.Float{}
	}
	return bytes
}

// secondsOf reads 1-02:03:04 and 03:04.500. SLURM has 0 until a step has ended.
func secondsOf(s string) opt.Float {
	seconds, parts := opt.Some(0), strings.FieldsFunc(s, func(r rune) bool { return r == '-' || r == ':' })
	for i, unit := range []float64{1, 60, 3600, 86400} {
		if i < len(parts) {
			seconds = seconds.Plus(number(parts[len(parts)-1-i]).Times(unit))
		}
	}
	if seconds.Value == 0 {
		return opt.Float{}
	}
	return seconds
}
