package nvmlsource

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// session is the time from one successful Init to its Shutdown.
type session struct {
	lib     nvml.Interface
	options *Options
	notices *notice.Board
	began   time.Time
	version string
	has     [numCalls]bool
	workers []*worker
	xids    *xidInbox
	// uuids maps the handle of each identified GPU to its UUID.
	uuids sync.Map
	// counted is when the GPUs were last counted.
	counted pace.Clock
	// broken says that the driver has gone from under the library.
	broken     atomic.Bool
	stop       chan struct{}
	goroutines sync.WaitGroup
}

const defaultLibrary = "libnvidia-ml.so.1"

// maxGPUs bounds the threads that a driver's count can make us start.
const maxGPUs = 64

// openSession initializes the driver and starts a worker per physical GPU.
func openSession(lib nvml.Interface, options *Options, notices *notice.Board, xids *xidInbox) (*session, *OpenError) {
	err := checkLibrary(options.LibraryPath)
	if err != nil {
		return nil, err
	}
	loading.Lock()
	ret := lib.Init()
	loading.Unlock()
	if ret != nvml.SUCCESS {
		return nil, explainInit(ret)
	}
	s := &session{lib: lib, options: options, notices: notices, xids: xids, began: time.Now(), stop: make(chan struct{})}
	loading.Lock()
	for c := range numCalls {
		s.has[c] = exports(lib.Extensions().LookupSymbol, calls[c].symbol)
	}
	loading.Unlock()
	version, _ := lib.SystemGetDriverVersion()
	s.version, _ = text.Label(version)
	if corruptsProcessLists(s.version) {
		s.has[callComputeList], s.has[callGraphicsList], s.has[callMPSList] = false, false, false
		notices.Report(notice.Notice{
			Key:     "nvml.corrupt_lists",
			Problem: "Driver " + s.version + " writes past the end of its process lists, so GPU processes are left out.",
			Remedy:  "Upgrade to 535.98 or later.",
		})
	}
	count, ret := lib.DeviceGetCount()
	if ret != nvml.SUCCESS || count == 0 {
		s.close()
		if ret != nvml.SUCCESS {
			return nil, explainInit(ret)
		}
		return nil, errNoGPU
	}
	for index := range min(count, maxGPUs) {
		w := newWorker(s, index)
		s.workers = append(s.workers, w)
		s.goroutines.Go(w.work)
	}
	return s, nil
}

// close waits for the workers, for ever if one hangs: unloading the library
// under a call would crash.
func (s *session) close() {
	close(s.stop)
	s.goroutines.Wait()
	for _, w := range s.workers {
		w.mu.Lock()
		w.noteLate(false)
		w.mu.Unlock()
	}
	loading.Lock()
	defer loading.Unlock()
	_ = s.lib.Shutdown()
}

// outdated reports whether initializing again could help, and is safe.
func (s *session) outdated() bool {
	working := 0
	for _, w := range s.workers {
		if w.stuck() {
			return false
		}
		if !w.down.Load() {
			working++
		}
	}
	if s.broken.Load() || working == 0 {
		return true
	}
	if !s.counted.Due(time.Now(), clamp(s.options.Interval, retryEvery, layoutEvery)) {
		return false
	}
	count, ret := s.lib.DeviceGetCount()
	return ret != nvml.SUCCESS || min(count, maxGPUs) != len(s.workers)
}

// exports reports whether the library has a symbol in a version that go-nvml binds.
func exports(lookup func(string) error, symbol string) bool {
	if lookup(symbol) == nil {
		return true
	}
	switch {
	case strings.HasSuffix(symbol, "RunningProcesses"):
		return lookup(symbol+"_v3") == nil || lookup(symbol+"_v2") == nil
	case symbol == "nvmlInit", symbol == "nvmlDeviceGetCount",
		symbol == calls[callHandle].symbol, symbol == calls[callWaitEvent].symbol:
		return lookup(symbol+"_v2") == nil
	default:
		return false
	}
}

// checkLibrary finds out why a library cannot be used. Init would hide the
// loader's reason, and would end the process on a library that is not NVML.
func checkLibrary(path string) *OpenError {
	lib := dl.New(path, dl.RTLD_LAZY|dl.RTLD_LOCAL)
	err := lib.Open()
	if err != nil {
		const remedy = "Install the driver, start the container with --gpus all, or "
		return &OpenError{
			Cause:     fmt.Sprintf("the NVIDIA driver's library was not found (%v)", err),
			Remedy:    remedy + "set nvml.library_path.",
			CLIRemedy: remedy + "add the library's folder to LD_LIBRARY_PATH.",
		}
	}
	defer lib.Close()
	for _, symbol := range []string{"nvmlInit", "nvmlShutdown", "nvmlDeviceGetCount", "nvmlSystemGetDriverVersion"} {
		if !exports(lib.Lookup, symbol) {
			return &OpenError{
				Cause:     fmt.Sprintf("%s is not NVML: it lacks %s", path, symbol),
				Remedy:    "Point nvml.library_path at the driver's " + defaultLibrary + ".",
				CLIRemedy: "Put the folder of the driver's " + defaultLibrary + " first in LD_LIBRARY_PATH.",
			}
		}
	}
	return nil
}

// corruptsProcessLists reports whether a driver writes larger list entries than
// its ABI says, as 535.43 to 535.86 do. Reading them would overrun Go's heap.
func corruptsProcessLists(version string) bool {
	rest, ok := strings.CutPrefix(version, "535.")
	first, _, _ := strings.Cut(rest, ".")
	minor, err := strconv.Atoi(first)
	return ok && err == nil && minor >= 43 && minor < 98
}
