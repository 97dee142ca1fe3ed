//go:build dist

package dist

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func shell(t *testing.T, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = testkit.Path("dist")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s: %s", script, out)
	return string(out)
}

func TestEveryWayToInstallRunsTheMainJob(t *testing.T) {
	testkit.NeedRoot(t)
	assert.Equal(t, 4, strings.Count(shell(t, "sha256sum -c SHA256SUMS"), ": OK"))
	for name, way := range map[string]struct{ prefix, script string }{
		"tarball": {"usr/local", `mkdir -p "$1/usr/local"; tar -xzf gpuproc*.tar.gz -C "$1/usr/local" --strip-components 1`},
		"deb":     {"usr", `mkdir -p "$1/var/lib/dpkg"; dpkg --root="$1" --force-depends --install gpuproc*.deb`},
		"rpm":     {"usr", `rpm --root "$1" --nodeps --install gpuproc*.rpm`},
		"clone":   {"usr/local", `git clone -q "file://$2" "$1/clone"; make -C "$1/clone" install DESTDIR="$1"; rm -rf "$1/clone"`},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			shell(t, way.script, root, testkit.Path(""))
			prefix := filepath.Join(root, way.prefix)
			commit := strings.TrimSpace(shell(t, "git describe --tags --always | sed 's/^v//'"))
			for _, program := range []string{"gpuproc", "otelcol-gpu"} {
				assert.Contains(t, shell(t, `"$1" --version`, prefix+"/bin/"+program), commit)
				shell(t, `bash -n "$1"`, prefix+"/share/bash-completion/completions/"+program)
			}

			// It starts as its unit says, with the unit's capabilities and no more.
			unit, err := os.ReadFile(prefix + "/lib/systemd/system/gpuproc.service")
			require.NoError(t, err)
			setting := func(key string) string {
				_, rest, _ := strings.Cut(string(unit), "\n"+key+"=")
				value, _, _ := strings.Cut(rest, "\n")
				return value
			}
			capabilities := strings.ToLower(strings.NewReplacer("CAP_", "+", " ", ",").Replace(setting("AmbientCapabilities")))
			config := root + setting("Environment=GPUPROC_CONFIG")
			command := strings.Fields(root + strings.NewReplacer("${GPUPROC_CONFIG}", config, "$GPUPROC_ARGS", "").Replace(setting("ExecStart")))
			require.NoError(t, os.Chmod(filepath.Dir(root), 0o755))
			host, address := testkit.NewHost(t, "h100"), testkit.Address(t)
			job := host.Run("python3", "train.py").On(0, 1, sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40})
			cmd := testkit.Command(host, "setpriv", append([]string{"--reuid=65534", "--regid=65534", "--clear-groups", "--no-new-privs",
				"--inh-caps=" + capabilities, "--ambient-caps=" + capabilities}, command...)...)
			cmd.Env, cmd.Dir = append(cmd.Env, "GPUPROC_LISTEN="+address, "GPUPROC_INTERVAL=200ms"), "/"
			testkit.Start(t, cmd)
			testkit.Eventually(t, "the score and another user's IO", func() bool {
				page := testkit.Get("http://" + address + "/metrics")
				return strings.Contains(page, "\nprocess_io_bytes_total{") && strings.Contains(page, job.ID) && strings.Contains(page, "} 0.6225\n")
			})
			out, err := testkit.Command(host, prefix+"/bin/gpuproc", "top", "--once").Output()
			require.NoError(t, err)
			assert.Contains(t, string(out), "tensor-heavy compute")

			moved := strings.ReplaceAll(string(unit), "=/usr/", "="+root+"/usr/")
			here := testkit.WriteFiles(t, t.TempDir(), map[string]string{"gpuproc.service": moved})
			assert.Empty(t, shell(t, `systemd-analyze verify "$1"`, here+"/gpuproc.service"))
			shell(t, `systemd-analyze security --offline=true --threshold=35 "$1"`, here+"/gpuproc.service")
		})
	}
}

func TestTheReleaseRunsOnGlibc217(t *testing.T) {
	for _, program := range []string{"gpuproc", "otelcol-gpu"} {
		file, err := elf.Open(testkit.Path("build/release/" + program))
		require.NoError(t, err)
		symbols, err := file.ImportedSymbols()
		require.NoError(t, err)
		require.NotEmpty(t, symbols)
		for _, symbol := range symbols {
			if version, ok := strings.CutPrefix(symbol.Version, "GLIBC_2."); ok {
				minor, _ := strconv.Atoi(strings.Split(version, ".")[0])
				assert.LessOrEqual(t, minor, 17, symbol.Name)
			}
		}
		require.NoError(t, file.Close())
		// The sysroot has that glibc's own loader and libraries.
		assert.Contains(t, shell(t, `lib=$(echo "$1"/*/sysroot/lib64); "$lib"/ld-2.17.so --library-path "$lib" "$2" --version`,
			testkit.Path(".tools/cc"), testkit.Path("build/release/"+program)), "version")
	}
}
