// Package testkit runs the built binaries on simulated hosts, for tests and benchmarks.
package testkit

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience is how long a test waits for something that must happen. It only
// bounds a failure; no test passes or fails by being fast.
const Patience = 60 * time.Second

var root = sync.OnceValue(func() string {
	dir, _ := os.Getwd()
	for ; dir != "/"; dir = filepath.Dir(dir) {
		_, err := os.Stat(filepath.Join(dir, "builder-config.yaml"))
		if err == nil {
			break
		}
	}
	return dir
})

// Path returns the path of a file in the checkout.
func Path(name string) string { return filepath.Join(root(), name) }

// Binary returns the path of one of our built programs. It lies in bin, or in the directory GPUPROC_BIN.
func Binary(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(cmp.Or(os.Getenv("GPUPROC_BIN"), Path("bin")), name)
	require.FileExists(t, path, "build it with `make bin/%s`, or run `make test`", name)
	return path
}

// Need skips a test that this machine cannot run. With GPUPROC_NO_SKIP set, as in CI, it fails instead.
func Need(t testing.TB, have bool, what string) {
	t.Helper()
	switch {
	case have:
	case os.Getenv("GPUPROC_NO_SKIP") != "":
		t.Fatalf("this test needs %s", what)
	default:
		recordSkip(t, what)
		t.Skipf("this test needs %s", what) //nolint:forbidigo // This is the one place that skips.
	}
}

// recordSkip adds to the file GPUPROC_SKIP_LOG, which `make test` prints at its end.
func recordSkip(t testing.TB, what string) {
	t.Helper()
	path := os.Getenv("GPUPROC_SKIP_LOG")
	if path == "" {
		return
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	require.NoError(t, err)
	_, err = fmt.Fprintf(file, "%s needs %s\n", t.Name(), what)
	require.NoError(t, errors.Join(err, file.Close()))
}

// NeedRoot is Need for tests that change users or namespaces.
func NeedRoot(t testing.TB) { t.Helper(); Need(t, os.Geteuid() == 0, "root") }

// Program returns the path of an outside program that the test needs.
func Program(t testing.TB, name string) string {
	t.Helper()
	tools := Path(".tools")
	for _, dir := range []string{"", "/usr/sbin/", tools + "/launchers/", tools + "/usr/bin/", tools + "/conda/bin/"} {
		path, err := exec.LookPath(dir + name)
		if err == nil {
			return path
		}
	}
	Need(t, false, name)
	return ""
}

// Eventually waits until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// AwaitText waits until a text matches a pattern.
func AwaitText(t testing.TB, pattern string, text func() string) {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(Patience); !wanted.MatchString(text()); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s in:\n%s", pattern, text())
		}
	}
}

var ports atomic.Int32

// Address returns a free address on localhost. Its port lies below the kernel's
// own range, so that no connection takes it before the test does.
func Address(t testing.TB) string {
	t.Helper()
	for range 1000 {
		address := "127.0.0.1:" + strconv.Itoa(10000+(os.Getpid()*200+int(ports.Add(1)))%20000)
		listener, err := net.Listen("tcp", address)
		if err == nil {
			require.NoError(t, listener.Close())
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}

// WriteFiles writes files, by their paths below dir.
func WriteFiles(t testing.TB, dir string, files map[string]string) string {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
	return dir
}

// Setenv is t.Setenv for NAME=value.
func Setenv(t testing.TB, variable string) {
	t.Helper()
	name, value, _ := strings.Cut(variable, "=")
	t.Setenv(name, value)
}
