package sim

import (
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

//go:embed csrc
var sources embed.FS

// compile builds one file of csrc with the C compiler and returns the result's
// path. Results are kept by the hash of what they are made from. hidden lists
// symbols, or patterns of them, that a library must not export.
func compile(source, output string, hidden []string) (string, error) {
	hash := sha256.New()
	fmt.Fprintln(hash, source, output, hidden)
	files, _ := fs.Glob(sources, "csrc/*")
	for _, name := range files {
		text, _ := sources.ReadFile(name)
		hash.Write(text)
	}
	cache := filepath.Join(os.TempDir(), fmt.Sprintf("gpusim-cache-%d", os.Getuid()))
	result := filepath.Join(cache, fmt.Sprintf("%x", hash.Sum(nil)[:8]), output)
	_, err := os.Stat(result)
	if err == nil {
		return result, nil
	}
	err = os.MkdirAll(filepath.Dir(result), 0o755)
	if err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(cache, "build")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	err = os.CopyFS(work, sources)
	if err != nil {
		return "", err
	}

	args := []string{"-O2", "-Wall", "-Wextra", "-o", output, "csrc/" + source, "-lm", "-lpthread"}
	if strings.Contains(output, ".so") {
		script := "{ global: *; };"
		if len(hidden) > 0 {
			script = "{ local: " + strings.Join(hidden, "; ") + "; };"
		}
		err := os.WriteFile(filepath.Join(work, "symbols"), []byte(script), 0o600)
		if err != nil {
			return "", err
		}
		args = append(args, "-shared", "-fPIC", "-Wl,--version-script=symbols,-soname,"+output)
	}
	cc := exec.Command(cmp.Or(os.Getenv("CC"), "cc"), args...)
	cc.Dir = work
	out, err := cc.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("compiling %s needs a C compiler as cc or in CC: %w\n%s", source, err, out)
	}
	return result, os.Rename(filepath.Join(work, output), result)
}

// Library returns the path of a simulated libnvidia-ml.so.1 that lacks the
// symbols in missing, as an old driver does.
func Library(missing ...string) (string, error) {
	return compile("nvml.c", "libnvidia-ml.so.1", missing)
}
