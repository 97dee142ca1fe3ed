package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	// SlurmNode is the name of a test's host and of its cluster's first node.
	SlurmNode = "gpu0007"
	// SecondSlurmNode is a node with a slurmd of its own on that host.
	SecondSlurmNode = "gpu0008"
)

const slurmNamespaces = "GPUPROC_TEST_SLURM_NAMESPACES"

// enterSlurmNamespaces runs as PID 1 of new namespaces. Of the machine's cgroups it shows only the one in $FREEZER, if any.
// Without an address other than 127.0.0.1, getaddrinfo finds none for SLURM. The shell stays to reap orphans.
const enterSlurmNamespaces = `hostname ` + SlurmNode + `
ip link set lo up && ip address add 192.0.2.1/32 dev lo
mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /sys/fs/cgroup
[ -z "$FREEZER" ] || { mkdir /sys/fs/cgroup/freezer && mount -t cgroup -o freezer cgroup /sys/fs/cgroup/freezer; }
"$@" & wait $!`

// InSlurmNamespaces runs the calling test or benchmark again in namespaces of its own, where a cluster can use SLURM's
// usual ports and touches nothing else. inside is true only there. Outside, output is what that run printed.
func InSlurmNamespaces(t testing.TB, cgroups bool) (inside bool, output string) {
	t.Helper()
	if os.Getenv(slurmNamespaces) != "" {
		return true, ""
	}
	NeedRoot(t)
	for _, name := range []string{"slurmctld", "slurmd", "munged", "ip"} {
		Program(t, name)
	}
	freezer := ""
	if cgroups {
		freezer = newFreezerCgroup(t)
	}
	pattern := "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	args := []string{"-test.v", "-test.timeout=5m", "-test.run=" + pattern}
	if _, ok := t.(*testing.B); ok {
		args = []string{"-test.run=^$", "-test.benchtime=1x", "-test.bench=" + pattern}
	}
	const unshare = `[ -z "$FREEZER" ] || echo $$ > "$FREEZER/cgroup.procs"
		exec unshare --pid --fork --kill-child --mount-proc --net --uts --ipc --cgroup sh -ec "$0" sh "$@"`
	cmd := exec.Command("sh", append([]string{"-ec", unshare, enterSlurmNamespaces, os.Args[0]}, args...)...)
	cmd.Env = append(os.Environ(), slurmNamespaces+"=1", "FREEZER="+freezer, "PATH="+os.Getenv("PATH")+":/usr/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), t.Name())
	require.NotContains(t, string(out), "--- SKIP")
	return false, string(out)
}

// newFreezerCgroup makes a child of this process's cgroup, and removes it with all below it when the test ends.
func newFreezerCgroup(t testing.TB) string {
	t.Helper()
	own, err := os.ReadFile("/proc/self/cgroup")
	require.NoError(t, err)
	path := regexp.MustCompile(`(?m)^\d+:freezer:(.*)$`).FindSubmatch(own)
	Need(t, path != nil, "the freezer of cgroup v1")
	cgroup, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/freezer", string(path[1])), "gpuproc-test-")
	require.NoError(t, err)
	t.Cleanup(func() {
		Eventually(t, "the end of "+cgroup, func() bool { return exec.Command("find", cgroup, "-depth", "-type", "d", "-delete").Run() == nil })
	})
	return cgroup
}

// SlurmOptions describe a cluster.
type SlurmOptions struct {
	// GPUs is the number of GPUs of each node.
	GPUs int
	// Nodes is the number of nodes that are defined. Only SlurmNode runs, and with TwoNodes SecondSlurmNode as well.
	Nodes    int
	TwoNodes bool
	// Shards is the number of shards of each GPU.
	Shards int
	// Accounts holds what follows `sacctmgr add`, such as "account physics". With any, slurmdbd and its database run too.
	Accounts []string
	// Conf holds further lines of slurm.conf.
	Conf string
}

// Slurm is a real SLURM cluster.
type Slurm struct {
	t testing.TB
	// Dir has the configuration, and is the working directory of the commands and jobs.
	Dir string
	// Env makes a program ask this cluster.
	Env []string
	// Controller is slurmctld.
	Controller *Process
}

const slurmConf = `ClusterName=test
SlurmctldHost=NODE(127.0.0.1)
SlurmctldPort=6817
AuthInfo=socket=DIR/munge.socket
SlurmUser=root
StateSaveLocation=DIR
SlurmdSpoolDir=DIR/%n
SlurmdPidFile=DIR/%n.pid
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SlurmdTimeout=0
SchedulerParameters=batch_sched_delay=0,bf_interval=1
DefMemPerCPU=1000
MailProg=/bin/true
GresTypes=gpu,shard
`

const slurmdbdConf = `AuthInfo=socket=DIR/munge.socket
DbdHost=localhost
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
`

// StartSlurm starts a cluster in dir, and waits for its node. It must be called inside InSlurmNamespaces.
func StartSlurm(t testing.TB, dir string, options SlurmOptions) *Slurm {
	t.Helper()
	require.NotEmpty(t, os.Getenv(slurmNamespaces), "call InSlurmNamespaces first")
	s := &Slurm{t: t, Dir: dir, Env: []string{"SLURM_CONF=" + dir + "/slurm.conf", "PATH=" + os.Getenv("PATH")}}
	conf := slurmConf + options.Conf + "\n"
	if len(options.Accounts) > 0 {
		conf += "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStoragePass=DIR/munge.socket\n"
	}
	// Nothing listens on the port of the nodes that do not run.
	gres, gresConf := fmt.Sprint("gpu:h100:", options.GPUs), fmt.Sprintf("Name=gpu Type=h100 File=%s/nvidia[0-%d]\n", dir, options.GPUs-1)
	if shards := options.Shards * options.GPUs; shards > 0 {
		gres, gresConf = fmt.Sprint(gres, ",shard:", shards), fmt.Sprintf("%sName=shard Count=%d\n", gresConf, shards)
	}
	conf += "NodeName=DEFAULT CPUs=16 RealMemory=64000 Gres=" + gres + "\nNodeName=NODE NodeAddr=127.0.0.1\n"
	nodes := []string{SlurmNode}
	if options.TwoNodes {
		nodes, conf = append(nodes, SecondSlurmNode), conf+"NodeName="+SecondSlurmNode+" NodeHostname=second NodeAddr=127.0.0.1 Port=6828\n"
	}
	if options.Nodes > 1 {
		addresses := strings.Repeat(",127.0.0.1", options.Nodes-1)[1:]
		conf += fmt.Sprintf("NodeName=down[1-%d] NodeAddr=%s Port=9 State=DOWN\n", options.Nodes-1, addresses)
	}
	fill := strings.NewReplacer("NODE", SlurmNode, "DIR", dir).Replace
	files := map[string]string{
		"slurm.conf":    fill(conf + "PartitionName=main Nodes=ALL Default=YES\n"),
		"slurmdbd.conf": fill(slurmdbdConf),
		"gres.conf":     gresConf,
		"cgroup.conf":   "CgroupPlugin=cgroup/v1\n",
		"munge.key":     strings.Repeat("a key for this test only ", 4),
	}
	for i := range options.GPUs {
		files[fmt.Sprint("nvidia", i)] = ""
	}
	WriteFiles(t, dir, files)
	s.daemon("munged", "--foreground", "--force", "--socket="+dir+"/munge.socket", "--key-file="+dir+"/munge.key",
		"--pid-file="+dir+"/munge.pid", "--seed-file="+dir+"/munge.seed")
	Eventually(t, "munged", func() bool { _, err := os.Stat(dir + "/munge.socket"); return err == nil })
	if len(options.Accounts) > 0 {
		require.NoError(t, os.Chmod(dir+"/slurmdbd.conf", 0o600))
		s.Run("mariadb-install-db", "--no-defaults", "--user=root", "--datadir="+dir+"/database", "--force", "--skip-test-db", "--debug-no-sync")
		s.daemon("mariadbd", "--no-defaults", "--user=root", "--datadir="+dir+"/database", "--socket="+dir+"/database.socket",
			"--bind-address=127.0.0.1", "--skip-grant-tables", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync",
		).Await("ready for connections")
		s.daemon("slurmdbd", "-D").Await("started")
		for _, entry := range append([]string{"cluster test"}, options.Accounts...) {
			s.Run("sacctmgr", strings.Fields("--immediate add "+entry)...)
		}
	}
	s.Controller = s.daemon("slurmctld", "-D")
	for _, node := range nodes {
		s.daemon("slurmd", "-D", "-N", node)
	}
	Eventually(t, "idle nodes", func() bool {
		state, _ := s.command("sinfo", "--noheader", "--nodes="+strings.Join(nodes, ","), "--format=%t").Output()
		return strings.TrimSpace(string(state)) == "idle"
	})
	return s
}

func (s *Slurm) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(Program(s.t, name), args...)
	cmd.Env, cmd.Dir = s.Env, s.Dir
	return cmd
}

func (s *Slurm) daemon(name string, args ...string) *Process {
	return Start(s.t, s.command(name, args...))
}

// Run runs one of SLURM's commands, which must succeed, and returns its output.
func (s *Slurm) Run(name string, args ...string) string {
	s.t.Helper()
	cmd, complaints := s.command(name, args...), new(strings.Builder)
	cmd.Stderr = complaints
	out, err := cmd.Output()
	require.NoError(s.t, err, "%s %q: %s%s", name, args, out, complaints)
	return strings.TrimSpace(string(out))
}

// Submit submits a shell script, and returns the job's id.
func (s *Slurm) Submit(script string, options ...string) string {
	s.t.Helper()
	return s.Run("sbatch", append([]string{"--parsable", "--output=/dev/null", "--wrap", script}, options...)...)
}
