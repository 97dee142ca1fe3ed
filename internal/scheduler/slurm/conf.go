package slurm

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// maxConfFiles bounds the files that one configuration includes, since they can include each other.
const maxConfFiles = 256

// confLine holds the keys of one line of a configuration file, in lower case, and their values.
type confLine map[string]string

// confDir returns the directory of SLURM's configuration on the host whose / is at root, or "".
func confDir(root string) string {
	dirs := []string{"/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/run/slurm/conf", "/var/spool/slurmd/conf-cache"}
	scontrol, err := exec.LookPath("scontrol")
	if err == nil {
		// An installation under a prefix, such as /opt/slurm, has its configuration there.
		dirs = append([]string{filepath.Join(scontrol, "../../etc")}, dirs...)
	}
	if conf := os.Getenv("SLURM_CONF"); conf != "" {
		dirs = []string{filepath.Dir(conf)}
	}
	for _, name := range []string{confName(), "gres.conf"} {
		for _, dir := range dirs {
			_, err := os.Stat(filepath.Join(root, dir, name))
			if err == nil {
				return dir
			}
		}
	}
	return ""
}

func confName() string { return filepath.Base(cmp.Or(os.Getenv("SLURM_CONF"), "slurm.conf")) }

// confReader reads a configuration file and those that it includes.
type confReader struct {
	root, dir string
	cluster   string
	files     int
	lines     []confLine
	// err is the first file that could not be read. The lines of the others still count.
	err error
}

func readConf(root, name string) ([]confLine, error) {
	r := confReader{root: root, dir: confDir(root)}
	if r.dir == "" {
		return nil, fmt.Errorf("%s is in none of the usual places", name)
	}
	r.include(name)
	return r.lines, r.err
}

func (r *confReader) include(path string) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(r.dir, path)
	}
	r.files++
	if r.files > maxConfFiles {
		r.err = cmp.Or(r.err, fmt.Errorf("more than %d files are included", maxConfFiles))
		return
	}
	content, err := os.ReadFile(filepath.Join(r.root, path))
	r.err = cmp.Or(r.err, err)
	for line := range strings.Lines(strings.NewReplacer("\\\r\n", " ", "\\\n", " ").Replace(string(content))) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) > 1 && strings.EqualFold(words[0], "include") {
			r.include(strings.ReplaceAll(words[1], "%c", r.cluster))
			continue
		}
		keys := confLine{}
		for _, word := range words {
			key, value, _ := strings.Cut(word, "=")
			keys[strings.ToLower(key)] = strings.Trim(value, `"`)
		}
		r.cluster = cmp.Or(strings.ToLower(keys["clustername"]), r.cluster)
		r.lines = append(r.lines, keys)
	}
}

// containsJobs reports whether every job gets a cgroup on each of its nodes as it starts, even without a step there.
func containsJobs(root string) bool {
	lines, _ := readConf(root, confName())
	var flags, tracker string
	for _, line := range lines {
		flags, tracker = cmp.Or(line["prologflags"], flags), cmp.Or(line["proctracktype"], tracker)
	}
	flags = strings.ToLower(flags)
	// These flags imply Contain, and cgroups are the default way to track processes.
	contains := strings.Contains(flags, "contain") || strings.Contains(flags, "x11") || strings.Contains(flags, "runinjob")
	return contains && (tracker == "" || strings.HasSuffix(tracker, "cgroup"))
}
