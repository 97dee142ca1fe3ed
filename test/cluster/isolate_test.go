//go:build dist

package cluster

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

const isolatedVariable = "GPUPROC_TEST_ISOLATED"

// tools is where scripts/cluster-deps has put the programs.
var tools = testkit.Path(".tools/kubernetes")

// isolate runs the calling test again in namespaces and cgroups of its own, and returns true only there.
// When that run ends, the kernel ends every process that it has started.
func isolate(t *testing.T) (inside bool) {
	t.Helper()
	if os.Getenv(isolatedVariable) != "" {
		return true
	}
	testkit.NeedRoot(t)
	_, err := os.Stat("/sys/fs/cgroup/memory/cgroup.procs")
	testkit.Need(t, err == nil, "cgroup v1")
	require.DirExists(t, tools+"/debian", "run `make cluster-test`")

	const enter = `for cgroup in $CGROUPS; do echo $$ > "$cgroup/cgroup.procs"; done
		exec unshare --pid --fork --kill-child --mount-proc --net --uts --ipc --cgroup sh "$@"`
	cmd := exec.Command("sh", "-ec", enter, "sh", "testdata/isolate.sh",
		os.Args[0], "-test.v", "-test.timeout=12m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), isolatedVariable+"=1", "CGROUPS="+strings.Join(newCgroups(t), " "),
		"PATH="+tools+"/bin:"+tools+"/debian/usr/bin:"+os.Getenv("PATH")+":/usr/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: "+t.Name()+" ")
	t.Logf("%s", out)
	return false
}

// newCgroups makes a child of this process's cgroup in every hierarchy, so that its limits still apply.
func newCgroups(t *testing.T) (cgroups []string) {
	t.Helper()
	for line := range strings.Lines(readFile(t, "/proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		hierarchy := strings.TrimPrefix(fields[1], "name=")
		if hierarchy == "" {
			hierarchy = "unified"
		}
		parent := filepath.Join("/sys/fs/cgroup", hierarchy, fields[2])
		cgroup, err := os.MkdirTemp(parent, "gpuproc-test-")
		require.NoError(t, err)
		t.Cleanup(func() {
			testkit.Eventually(t, "the end of "+cgroup, func() bool { return removeCgroup(cgroup) == nil })
		})
		require.NoError(t, os.Chmod(cgroup, 0o755))
		if hierarchy == "cpuset" {
			for _, name := range []string{"/cpuset.cpus", "/cpuset.mems"} {
				require.NoError(t, os.WriteFile(cgroup+name, []byte(readFile(t, parent+name)), 0))
			}
		}
		cgroups = append(cgroups, cgroup)
	}
	return cgroups
}

func removeCgroup(root string) error {
	var directories []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			directories = append(directories, path)
		}
		return err
	})
	for _, directory := range slices.Backward(directories) {
		err := syscall.Rmdir(directory)
		if err != nil {
			return err
		}
	}
	return err
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// try runs a shell script in the checkout, and returns its output.
func try(script string, args ...string) (string, error) {
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = testkit.Path("")
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func run(t *testing.T, script string, args ...string) string {
	t.Helper()
	out, err := try(script, args...)
	require.NoError(t, err, "%s: %s", script, out)
	return out
}

// patience is longer than testkit's, since a control plane starts slowly on a busy machine.
const patience = 4 * time.Minute

// await calls a check until it returns no error.
func await(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			require.NoError(t, err)
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// awaitOutput returns a script's output once it succeeds and has some.
func awaitOutput(t *testing.T, script string, args ...string) (out string) {
	t.Helper()
	await(t, func() (err error) {
		out, err = try(script, args...)
		if err != nil || out == "" {
			return fmt.Errorf("%s %q printed %q", script, args, out)
		}
		return nil
	})
	return out
}
