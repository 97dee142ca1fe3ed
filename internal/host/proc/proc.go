// Package proc reads processes from a /proc.
package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// FS is a mounted /proc.
type FS struct {
	procfs.FS
	dir string

	mu sync.Mutex
	// boot is the time of the boot as the kernel gave it at bootRead.
	boot, bootRead time.Time
	// kept counts the files that handles hold open.
	kept atomic.Int32
}

// Open returns the /proc under root.
func Open(root string) (*FS, error) {
	dir := filepath.Join(root, "proc")
	inner, err := procfs.NewFS(dir)
	if err != nil {
		return nil, err
	}
	stat, err := inner.Stat()
	if err != nil {
		return nil, err
	}
	return &FS{FS: inner, dir: dir, boot: time.Unix(int64(stat.BootTime), 0), bootRead: time.Now()}, nil
}

// CheckRoot says what is wrong with a value of root_path.
func CheckRoot(root string) error {
	_, err := os.Stat(filepath.Join(root, "proc/stat"))
	if err != nil || !filepath.IsAbs(root) {
		const remedy = "give the absolute path at which the host's / is mounted, or leave it out"
		return fmt.Errorf("root_path: %q holds no proc/stat; %s", root, remedy)
	}
	return nil
}

// Boot returns when the host started. A step of the clock moves that time too, so it is read again after one.
func (f *FS) Boot() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now := time.Now(); pace.Step(f.bootRead, now).Abs() >= pace.SmallestStep {
		stat, err := f.Stat()
		if err == nil {
			f.boot, f.bootRead = time.Unix(int64(stat.BootTime), 0), now
		}
	}
	return f.boot
}

// Path returns the path of one of a process's files.
func (f *FS) Path(pid int, name string) string { return f.dir + "/" + strconv.Itoa(pid) + "/" + name }

// Gone reports whether an error says that there is no such process, or that hidepid hides it.
func Gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }

// Exists asks the kernel, which knows the processes that /proc hides.
func Exists(pid int) bool {
	_, err := unix.Getsid(pid)
	return !errors.Is(err, unix.ESRCH)
}

// hostPIDNamespace is the kernel's PROC_PID_INIT_INO.
const hostPIDNamespace = 0xEFFFFFFC

// InHostNamespace reports whether this process sees the host's PIDs.
func InHostNamespace() bool {
	var st unix.Stat_t
	return unix.Stat("/proc/self/ns/pid", &st) == nil && st.Ino == hostPIDNamespace
}

// PIDs lists every process.
func (f *FS) PIDs() ([]int, error) { return numbersIn(f.dir) }

func numbersIn(dir string) ([]int, error) {
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	names, err := d.Readdirnames(0)
	return numbers(names), err
}

func numbers(words []string) []int {
	found := make([]int, 0, len(words))
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			found = append(found, n)
		}
	}
	return found
}

// Children lists the processes that the main thread has started, or with
// allThreads, that any thread has.
func (h *Handle) Children(allThreads bool) []int {
	var buffer [1024]byte
	list, _ := h.read(childrenFile, buffer[:])
	children := numbers(strings.Fields(string(list)))
	if allThreads {
		threads, _ := numbersIn(h.fs.Path(h.pid, "task"))
		for _, thread := range slices.DeleteFunc(threads, func(id int) bool { return id == h.pid }) {
			children = append(children, (&Handle{fs: h.fs, pid: thread}).Children(false)...)
		}
	}
	return children
}

// ListsChildren reports whether the kernel was built with CONFIG_PROC_CHILDREN.
func ListsChildren() bool {
	_, err := os.Stat(fmt.Sprintf("/proc/self/task/%d/children", os.Getpid()))
	return err == nil
}

// HoldsGPU reports whether a process has one of the driver's device files open.
func (f *FS) HoldsGPU(pid int) bool {
	p, err := f.Proc(pid)
	if err != nil {
		return false
	}
	targets, _ := p.FileDescriptorTargets()
	return slices.ContainsFunc(targets, func(target string) bool { return strings.Contains(target, "/dev/nvidia") })
}
