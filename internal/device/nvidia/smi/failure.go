package smi

import (
	"regexp"
	"strconv"
	"strings"
)

// Failure is a GPU for which nvidia-smi has printed an error in place of its values.
type Failure struct {
	// Index is -1 and Address empty where the message does not give them.
	Index   int
	Address string
}

// handleError matches "GPU1: 0000:3B:00.0: Unknown Error", and "GPU 0000:3B:00.0: GPU is lost" of older drivers.
var handleError = regexp.MustCompile(`(?i)for gpu ?(?:(\d{1,3}): )?(?:[[:xdigit:]]{4,8}:([[:xdigit:]]{2}:[[:xdigit:]]{2}\.\d))?`)

// ParseFailure reads the message with which nvidia-smi says that it cannot reach a GPU.
func ParseFailure(line string) (f Failure, ok bool) {
	_, rest, found := strings.Cut(line, "Unable to determine the device handle")
	if !found {
		return f, false
	}
	f.Index = -1
	if parts := handleError.FindStringSubmatch(rest); parts != nil {
		f.Address = strings.ToUpper(parts[2])
		if index, err := strconv.Atoi(parts[1]); err == nil && index <= maxIndex {
			f.Index = index
		}
	}
	return f, true
}

// Names reports whether the message is about the GPU with this index or bus id.
func (f Failure) Names(index int, address string) bool {
	if f.Address != "" && address != "" {
		return strings.HasSuffix(strings.ToUpper(address), f.Address)
	}
	return f.Index >= 0 && f.Index == index
}
