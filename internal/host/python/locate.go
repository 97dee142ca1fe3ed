package python

import (
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/prometheus/procfs"
)

// image is what a program or a library says of the interpreter in it. The addresses count from where it is loaded.
type image struct {
	runtime, codeType uint64
	// version is the address of Py_Version. The versions before 3.11 lack it, and have their number in minor.
	version uint64
	minor   int
}

type fileID struct{ device, inode uint64 }

// maxImages bounds the files that are remembered.
const maxImages = 256

// locate finds the interpreter of a process, in its program or else in a libpython, and where that is loaded.
func (r *Reader) locate(pid int) (found image, base uint64, err error) {
	process, err := r.fs.Proc(pid)
	if err != nil {
		return found, 0, err
	}
	program, err := os.Readlink(r.fs.Path(pid, "exe"))
	if err != nil {
		return found, 0, err
	}
	maps, err := process.ProcMaps()
	if err != nil {
		return found, 0, err
	}
	for _, m := range maps {
		path := r.fs.Path(pid, "root"+m.Pathname)
		if m.Pathname == program {
			path = r.fs.Path(pid, "exe")
		} else if !strings.HasPrefix(filepath.Base(m.Pathname), "libpython") {
			continue
		}
		if m.Offset != 0 {
			continue
		}
		found, err = r.imageOf(m, path)
		if err != nil || found.runtime != 0 {
			return found, uint64(m.StartAddr), err
		}
	}
	if name := filepath.Base(program); len(maps) > 0 && (strings.HasPrefix(name, "python") || strings.HasPrefix(name, "pypy")) {
		return found, 0, errUnknownLayout
	}
	return found, 0, ErrNotPython
}

func (r *Reader) imageOf(m *procfs.ProcMap, path string) (image, error) {
	id := fileID{m.Dev, m.Inode}
	if known, ok := r.images[id]; ok {
		return known, nil
	}
	found, err := readImage(path)
	if errors.Is(err, fs.ErrNotExist) && strings.HasSuffix(path, " (deleted)") {
		return found, fmt.Errorf("%w: its libpython was replaced after it started", ErrVersion)
	}
	if err == nil && len(r.images) < maxImages {
		r.images[id] = found
	}
	return found, err
}

func readImage(path string) (found image, err error) {
	file, err := elf.Open(path)
	if err != nil {
		return found, err
	}
	defer file.Close()
	if file.Class != elf.ELFCLASS64 || file.Data != elf.ELFDATA2LSB {
		return found, nil
	}
	var start uint64
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_LOAD {
			start = segment.Vaddr - segment.Off
			break
		}
	}
	symbols, _ := file.DynamicSymbols() // A static program has none.
	for _, symbol := range symbols {
		if symbol.Section == elf.SHN_UNDEF {
			continue
		}
		switch symbol.Name {
		case "_PyRuntime":
			found.runtime = symbol.Value - start
		case "PyCode_Type":
			found.codeType = symbol.Value - start
		case "Py_Version":
			found.version = symbol.Value - start
		case "Py_NewRef": // new in 3.10
			found.minor = 10
		case "PyFrame_GetCode": // new in 3.9
			found.minor = max(found.minor, 9)
		}
	}
	return found, nil
}
