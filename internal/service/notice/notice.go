// Package notice makes trouble visible: one log line for each cause, and a
// count of its repeats.
package notice

import (
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"
)

// Source is a value of gpuproc.source: what could not be read.
type Source string

// The sources.
const (
	Driver    Source = "driver"
	Process   Source = "process"
	Host      Source = "host"
	Scheduler Source = "scheduler"
)

// Limit is a value of gpuproc.limit.
type Limit string

// The limits.
const (
	Processes     Limit = "processes"
	ProcessGroups Limit = "process_groups"
	LabelLength   Limit = "label_length"
	HostDevices   Limit = "host_devices"
	XidCodes      Limit = "xid_codes"
	Allocations   Limit = "allocations"
)

// maxCauses bounds the memory of what has been logged. A cause is forgotten, and so logged again
// if it comes back, once between one and two times this many others have been reported since.
const maxCauses = 1024

// Board logs and counts. It is safe for concurrent use.
type Board struct {
	log *zap.Logger

	mu sync.Mutex
	// said holds the causes that were reported lately. When it is full it becomes saidBefore.
	said, saidBefore map[string]struct{}
	errors           map[Source]int
	overflow         map[Limit]int
	lag              time.Duration
}

// NewBoard returns a board that writes to log.
func NewBoard(log *zap.Logger) *Board {
	return &Board{log: log, said: map[string]struct{}{}, errors: map[Source]int{}, overflow: map[Limit]int{}}
}

func (b *Board) first(cause string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, said := b.said[cause]; said {
		return false
	}
	_, saidBefore := b.saidBefore[cause]
	if len(b.said) >= maxCauses {
		b.said, b.saidBefore = map[string]struct{}{}, b.said
	}
	b.said[cause] = struct{}{}
	return !saidBefore
}

// CountLag adds to the time by which a scheduler's jobs were seen late.
func (b *Board) CountLag(lag time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lag += lag
}

// Lag returns all that CountLag has added.
func (b *Board) Lag() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lag
}

// TakeCounts returns what was counted since the last call.
func (b *Board) TakeCounts() (errors map[Source]int, overflow map[Limit]int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	errors, overflow = maps.Clone(b.errors), maps.Clone(b.overflow)
	clear(b.errors)
	clear(b.overflow)
	return errors, overflow
}
