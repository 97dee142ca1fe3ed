package nvmlsource

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// session is the time from one successful Init to its Shutdown.
type session struct {
	lib     nvml.Interface
	options *Options
	notices *notice.Board
	began   time.Time
	version string
	has     [numCalls]bool
	boards  []*board
	// broken says that the driver has gone from under the library.
	broken  atomic.Bool
	stop    chan struct{}
	workers sync.WaitGroup
}

const defaultLibrary = "libnvidia-ml.so.1"

// maxBoards bounds the threads that a driver's count can make us start.
const maxBoards = 64

// loading serializes Init and Shutdown, in which go-nvml writes package variables.
var loading sync.Mutex

// openSession initializes the driver and starts a worker per board. Its error
// is a message for users.
func openSession(lib nvml.Interface, options *Options, notices *notice.Board) (*session, error) {
	if err := checkLibrary(options.LibraryPath); err != nil {
		return nil, err
	}
	loading.Lock()
	ret := lib.Init()
	loading.Unlock()
	if ret != nvml.SUCCESS {
		return nil, explainInit(ret)
	}
	s := &session{lib: lib, options: options, notices: notices, began: time.Now(), stop: make(chan struct{})}
	for c := range numCalls {
		s.has[c] = exports(lib.Extensions().LookupSymbol, calls[c].symbol)
	}
	s.version, _ = lib.SystemGetDriverVersion()
	if corruptsProcessLists(s.version) {
		s.has[callComputeList], s.has[callGraphicsList], s.has[callMPSList] = false, false, false
		notices.Warn(fmt.Sprintf("Driver %s writes past the end of its process lists, so GPU processes are left out. Upgrade to 535.98 or later.", s.version))
	}
	count, ret := lib.DeviceGetCount()
	if ret != nvml.SUCCESS || count == 0 {
		s.close()
		if ret != nvml.SUCCESS {
			return nil, explainInit(ret)
		}
		return nil, errors.New("the NVIDIA driver shows no GPU. In a job, ask the scheduler for one; in a container, start it with --gpus all")
	}
	for index := range min(count, maxBoards) {
		b := newBoard(s, index)
		s.boards = append(s.boards, b)
		s.workers.Go(b.work)
	}
	return s, nil
}

// close waits for the workers, for ever if one hangs: unloading the library
// under a call would crash.
func (s *session) close() {
	close(s.stop)
	s.workers.Wait()
	loading.Lock()
	defer loading.Unlock()
	_ = s.lib.Shutdown()
}

// outdated reports whether initializing again could help, and is safe.
func (s *session) outdated() bool {
	working := 0
	for _, b := range s.boards {
		if b.stuck() {
			return false
		}
		if !b.down.Load() {
			working++
		}
	}
	count, ret := s.lib.DeviceGetCount()
	return s.broken.Load() || working == 0 || ret != nvml.SUCCESS || min(count, maxBoards) != len(s.boards)
}

// exports reports whether the library has a symbol in a version that go-nvml binds.
func exports(lookup func(string) error, symbol string) bool {
	if lookup(symbol) == nil {
		return true
	}
	switch {
	case strings.HasSuffix(symbol, "RunningProcesses"):
		return lookup(symbol+"_v3") == nil || lookup(symbol+"_v2") == nil
	case symbol == "nvmlInit", symbol == "nvmlDeviceGetCount", symbol == calls[callHandle].symbol, symbol == calls[callWaitEvent].symbol:
		return lookup(symbol+"_v2") == nil
	default:
		return false
	}
}

// checkLibrary finds out why a library cannot be used. Init would hide the
// loader's reason, and would end the process on a library that is not NVML.
func checkLibrary(path string) error {
	lib := dl.New(path, dl.RTLD_LAZY|dl.RTLD_LOCAL)
	if err := lib.Open(); err != nil {
		return fmt.Errorf("the NVIDIA driver's library was not found (%w). Install the driver, start the container with --gpus all, or set nvml.library_path", err)
	}
	defer lib.Close()
	for _, symbol := range []string{"nvmlInit", "nvmlShutdown", "nvmlDeviceGetCount", "nvmlSystemGetDriverVersion"} {
		if !exports(lib.Lookup, symbol) {
			return fmt.Errorf("%s is not NVML: it lacks %s. Point nvml.library_path at the driver's %s", path, symbol, defaultLibrary)
		}
	}
	return nil
}

// explainInit goes by the code, since go-nvml's text changes once the library is loaded.
func explainInit(ret nvml.Return) error {
	switch ret {
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return errors.New("the NVIDIA kernel module is not loaded. Run `modprobe nvidia` as root, and check nvidia-smi")
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return errors.New("the NVIDIA library and kernel module have different versions, as after a driver upgrade. Reload the module or reboot, then restart the collector")
	case nvml.ERROR_NO_PERMISSION:
		return errors.New("this user may not open /dev/nvidiactl. Add the user to the group that owns it, often video")
	case nvml.ERROR_OPERATING_SYSTEM:
		return errors.New("a device cgroup blocks the GPUs. Start the container with --gpus all, or run outside the job")
	default:
		return fmt.Errorf("the NVIDIA driver fails with NVML error %d. Check nvidia-smi, and dmesg for NVRM lines", int32(ret))
	}
}

// corruptsProcessLists reports whether a driver writes larger list entries than
// its ABI says, as 535.43 to 535.86 do. Reading them would overrun Go's heap.
func corruptsProcessLists(version string) bool {
	rest, ok := strings.CutPrefix(version, "535.")
	first, _, _ := strings.Cut(rest, ".")
	minor, err := strconv.Atoi(first)
	return ok && err == nil && minor >= 43 && minor < 98
}
