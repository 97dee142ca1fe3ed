package discover

import (
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/gpuproc/gpuproc/internal/inference/launch"
)

// maxConfig bounds what is read of a server's file of options.
const maxConfig = 1 << 20

// errConfig quotes nothing, since the file is another user's.
var errConfig = errors.New("the file that its --config names cannot be read as YAML")

// readLaunch reads a server's command line, its environment and its file of options.
func (f Finder) readLaunch(pid int) (launch.Launch, error) {
	l := launch.Launch{Command: f.Command(pid), Env: map[string]string{}}
	p, err := f.FS.Proc(pid)
	if err == nil {
		variables, _ := p.Environ()
		for _, variable := range variables {
			if name, value, _ := strings.Cut(variable, "="); slices.Contains(launch.Variables, name) {
				l.Env[name] = strings.Clone(value) // or it would keep the whole environment
			}
		}
	}
	name := l.ConfigFile()
	if name == "" {
		return l, nil
	}
	// The path is one of the server's own mount namespace.
	directory := "cwd/"
	if path.IsAbs(name) {
		directory = "root"
	}
	content, err := readRegular(f.FS.Path(pid, directory+name))
	if err == nil {
		err = l.AddConfig(content)
	}
	if err != nil {
		return l, errConfig
	}
	return l, nil
}

// readRegular opens no pipe or device, since that can block or have effects.
func readRegular(name string) ([]byte, error) {
	info, err := os.Stat(name)
	if err != nil || !info.Mode().IsRegular() {
		return nil, errConfig
	}
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxConfig))
}
