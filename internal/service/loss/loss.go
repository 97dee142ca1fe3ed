// Package loss counts the points that this process has dropped, so that the count can travel with its other points.
// The Collector's own metrics have it too, but they take a port, and a scrape that hosts which push do not get.
package loss

import "sync/atomic"

// Cause is a value of gpuproc.drop.cause.
type Cause string

// The causes.
const (
	// Export is a backend's refusal, or a failed write of a recording.
	Export Cause = "export"
	// Queue is a full queue or disk, and Memory the memory limiter. Both refuse points, which a sender may bring again.
	Queue  Cause = "queue"
	Memory Cause = "memory"
	// DamagedQueue counts 1 for a file, since its points cannot be counted.
	DamagedQueue Cause = "damaged_queue"
)

// Causes lists them all.
var Causes = []Cause{Export, Queue, Memory, DamagedQueue}

var counts = map[Cause]*atomic.Int64{Export: {}, Queue: {}, Memory: {}, DamagedQueue: {}}

// Add counts dropped points.
func Add(cause Cause, points int64) { counts[cause].Add(points) }

// Count returns the points that were dropped since the process began.
func Count(cause Cause) int64 { return counts[cause].Load() }
