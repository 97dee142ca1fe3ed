package proc

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// RunQueueWait returns how long the main thread has been ready to run without a CPU.
func (h *Handle) RunQueueWait() (time.Duration, error) {
	var buffer [128]byte
	line, err := h.read(schedstatFile, buffer[:])
	if err != nil {
		return 0, err
	}
	// A kernel that keeps no scheduler statistics writes "0 0 0".
	fields := strings.Fields(string(line))
	if len(fields) < 3 || fields[2] == "0" {
		return 0, fmt.Errorf("%s holds no statistics: %q", h.path(schedstatFile), string(line))
	}
	nanoseconds, err := strconv.ParseInt(fields[1], 10, 64)
	return time.Duration(nanoseconds), err
}

// Sleep is what a sleeping thread waits for.
type Sleep int

// The kinds of sleep.
const (
	// OtherSleep includes poll, pipes and locks, in which a worker waits for work.
	OtherSleep Sleep = iota
	// NetworkSleep is a blocking call on a TCP socket or on a FUSE file system.
	NetworkSleep
	// TimerSleep is a call of sleep.
	TimerSleep
)

// Sleep returns what the main thread sleeps in. Without permission it is always OtherSleep.
func (h *Handle) Sleep() Sleep {
	var buffer [128]byte
	function, _ := h.read(wchanFile, buffer[:])
	return sleepIn(function)
}

// sleepIn classifies a kernel function. The compiler may have added a suffix such as ".constprop.0".
func sleepIn(function []byte) Sleep {
	name, _, _ := bytes.Cut(function, []byte("."))
	switch string(name) {
	case "hrtimer_nanosleep", "do_nanosleep":
		return TimerSleep
	// A socket's reader shows as wait_woken on most kernels. So does a terminal's, which no data loader is.
	case "wait_woken", "sk_wait_data", "inet_wait_for_connect", "sk_stream_wait_memory", "request_wait_answer":
		return NetworkSleep
	default:
		return OtherSleep
	}
}
