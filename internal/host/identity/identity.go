// Package identity says whose a process is and what it is: user, job, container,
// pod, inference engine and a readable title.
package identity

import (
	"cmp"
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// The values of hpc.scheduler.
const (
	Slurm = "slurm"
	PBS   = "pbs"
	LSF   = "lsf"
)

// Info describes a process. What is not known is empty.
type Info struct {
	Executable, Title, User string
	Scheduler, Job, Step    string
	Container, PodUID       string
	Engine, Model           string
	ServerPID               int
	// Rank is the global rank in a distributed job, as a number.
	Rank string
	// JobByEnvironment says that the process is in a pod and only a variable names its job. Anyone can set that.
	JobByEnvironment bool
}

// Keep fills what a later description lacks from an earlier one: a process
// that rewrites its title or loses its parent is still its job's.
func (i *Info) Keep(earlier Info) {
	if i.Job == "" || (IsSLUID(i.Job) && i.Scheduler == Slurm && earlier.Scheduler == Slurm) {
		i.Scheduler, i.Job, i.Step = earlier.Scheduler, earlier.Job, cmp.Or(i.Step, earlier.Step)
		i.JobByEnvironment = earlier.JobByEnvironment
	}
	if i.ServerPID == 0 && earlier.Engine != "" {
		i.Engine, i.Model, i.ServerPID = earlier.Engine, earlier.Model, earlier.ServerPID
	}
	fill(&i.User, earlier.User)
	fill(&i.Rank, earlier.Rank)
	fill(&i.Container, earlier.Container)
	fill(&i.PodUID, earlier.PodUID)
}

// Naming says how likely a process is to keep its present title.
type Naming int

// The kinds of title, from the least to the most telling.
const (
	// KernelName is all there is while the command line is empty, as it is during exec and exit.
	KernelName Naming = iota
	// AwaitsWork is a pooled worker's title, which changes when it is given work.
	AwaitsWork
	// Inherited is the parent's title, or a shell's, which an exec or a title of its own may replace.
	Inherited
	// OwnName is a title that describes the process.
	OwnName
)

// Description is what /proc says of a process at one time.
type Description struct {
	Info
	Naming Naming
}

var (
	// UnreadableNotice is the notice for another user's process.
	UnreadableNotice = notice.Notice{
		Key:       "process.unreadable",
		Problem:   "Other users' processes cannot be read in full, so their IO, and jobs known only by the environment, are left out.",
		Remedy:    "Run the collector as root, or with the capabilities CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH.",
		CLIRemedy: "Run this command as root. `gpuproc top` also takes them from this host's service; see `gpuproc doctor`.",
	}
	longLabel = notice.Notice{
		Key: "process.long_label", Problem: "A process has a name or model of over 256 bytes, which is cut short.",
	}
)

// Describer describes processes. It is safe for concurrent use.
type Describer struct {
	FS      *proc.FS
	Users   *Users
	Notices *notice.Board

	ancestors ancestors
}

// Describe reads what /proc says of a process. A command line lies in the
// process's own memory, so this can block for as long as the process does.
func (d *Describer) Describe(pid int) (Description, error) {
	family, err := d.family(pid)
	if err != nil {
		return Description{}, err
	}
	info := Info{Executable: text.MaskSecrets(family[0].executable), Title: text.MaskSecrets(title(family))}
	p, err := d.FS.Proc(pid)
	if err == nil {
		status, err := p.NewStatus()
		if err == nil {
			info.User = d.Users.Name(strconv.FormatUint(status.UIDs[0], 10))
		}
	}
	cgroup := CgroupOf(d.FS, pid)
	info.Container, info.PodUID = cgroup.Container, cgroup.PodUID
	d.findJob(&info, cgroup, family)
	findEngine(&info, family)
	info.Rank = findRank(family)
	for _, field := range []*string{&info.Executable, &info.Title, &info.User, &info.Job, &info.Step, &info.Model} {
		label, cut := text.Label(*field)
		*field = label
		if cut {
			d.Notices.ReportOverflow(notice.LabelLength, 1, longLabel)
		}
	}
	return Description{Info: info, Naming: namingOf(family)}, nil
}

// Command returns a process's command, which is empty if it cannot be read.
func (d *Describer) Command(pid int) Command {
	family, err := d.family(pid)
	if err == nil {
		return family[0].command
	}
	return Command{}
}

// CgroupOf returns what a process's cgroups say.
func CgroupOf(f *proc.FS, pid int) (c Cgroup) {
	p, err := f.Proc(pid)
	if err != nil {
		return c
	}
	cgroups, _ := p.Cgroups()
	for _, cgroup := range cgroups {
		c.fill(ParseCgroup(cgroup.Path))
	}
	return c
}

// maxComm is the length to which the kernel cuts a process's name.
const maxComm = 15

// credentialStart matches a colon that may begin a password or end a URL's scheme, and what may begin an option's value.
var credentialStart = regexp.MustCompile(`[^:](:(?:[^: ]|$))|.([=?])`)

// Name turns the kernel's name of a process into a label. A process that sets its title has the start of
// that title in there. Cut short, a URL no longer shows which part of it is the secret, so such a name
// ends where a secret could begin.
func Name(comm string) string {
	name, _, _ := strings.Cut(comm, " -")
	if len(comm) >= maxComm {
		if at := credentialStart.FindStringSubmatchIndex(name); at != nil {
			name = name[:max(at[2], at[4])]
		}
	}
	if strings.HasPrefix(name, rayPrefix) {
		name = programName(name)
	}
	return text.Clean(text.MaskSecrets(name))
}

var shell = regexp.MustCompile(`^(ba|da|z|k)?sh$`)

func namingOf(family []relative) Naming {
	switch self := family[0]; {
	case len(self.argv) == 0:
		return KernelName
	case self.command.isIdleRayWorker():
		return AwaitsWork
	case self.command.Helper, shell.MatchString(self.command.Program), len(family) > 1 && slices.Equal(self.argv, family[1].argv):
		return Inherited
	default:
		return OwnName
	}
}

func title(family []relative) string {
	if at := slices.IndexFunc(family, func(r relative) bool { return !r.command.Helper }); at > 0 {
		return family[at].command.Program + " worker"
	}
	return cmp.Or(family[0].command.Program, family[0].executable)
}

func findEngine(info *Info, family []relative) {
	at := slices.IndexFunc(family, func(r relative) bool { return r.command.Server() != "" })
	if at < 0 {
		info.Engine = family[0].command.worker()
		return
	}
	// Ollama can run its models in a llama-server of its own, which is no engine to be scraped.
	at = max(at, slices.IndexFunc(family, func(r relative) bool { return r.command.Server() == Ollama }))
	// A forked child keeps its parent's command line.
	for at+1 < len(family) && slices.Equal(family[at].argv, family[at+1].argv) {
		at++
	}
	server := family[at]
	info.Engine, info.Model, info.ServerPID = server.command.Server(), server.command.Model(), server.pid
}

var stepDaemon = regexp.MustCompile(`^slurmstepd: \[(\d+)\.(\w+)`)

// findJob trusts the cgroup first, then SLURM's step daemon, and last the
// environment, which a user can set.
func (d *Describer) findJob(info *Info, cgroup Cgroup, family []relative) {
	if cgroup.Job != "" {
		info.Scheduler, info.Job, info.Step = Slurm, cgroup.Job, cgroup.Step
		if !IsSLUID(cgroup.Job) {
			return
		}
	}
	for _, r := range slices.Backward(family) {
		if m := stepDaemon.FindStringSubmatch(strings.Join(r.argv, " ")); m != nil {
			info.Scheduler, info.Job, info.Step = Slurm, m[1], cmp.Or(info.Step, m[2])
			return
		}
	}
	for i, r := range family {
		env, err := r.jobVariables()
		if i == 0 && errors.Is(err, fs.ErrPermission) {
			d.Notices.ReportFailure(notice.Process, UnreadableNotice)
		}
		switch {
		case env["SLURM_JOB_ID"] != "":
			info.Scheduler, info.Job, info.Step = Slurm, env["SLURM_JOB_ID"], cmp.Or(info.Step, env["SLURM_STEP_ID"])
		case cgroup.Job != "":
			continue
		case env["PBS_JOBID"] != "":
			info.Scheduler, info.Job = PBS, env["PBS_JOBID"]
		case env["LSB_JOBID"] != "":
			info.Scheduler, info.Job = LSF, env["LSB_JOBID"]
		default:
			continue
		}
		info.JobByEnvironment = cgroup.Job == "" && cgroup.PodUID != ""
		return
	}
}
