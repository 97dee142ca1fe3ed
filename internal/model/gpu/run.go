package gpu

import (
	"regexp"
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Run is a scheduler's record of one allocation. A job has several if it was requeued, resized or is heterogeneous.
type Run struct {
	Holder
	// State is the scheduler's word for how it stands today, such as TIMEOUT.
	State, ExitCode string
	// Eligible is since when it could have started, and zero for the later part of a run. End is zero while it goes on.
	Eligible, Start, End time.Time
	// Seconds is how long it has held its GPUs. It keeps them while it is Suspended.
	Seconds, Suspended float64
	Nodes              []string
	// GPUs counts its GPUs or MIG instances by the scheduler's name of their model, which may be empty. A shard is a fraction.
	GPUs map[string]float64
	// TimeLimit is in seconds, and both memories are the host's, in bytes.
	TimeLimit, CPUs, Memory, CPUSeconds, PeakMemory opt.Float
}

var (
	migProfile = regexp.MustCompile(`(?i)(\d)g\.\d+gb`)
	fourSlices = regexp.MustCompile(`(?i)(\b|_)(A30|RTX[ _]?PRO[ _]?6000)(\b|_)`)
)

// ShareOfBoard returns how much of a GPU a model stands for: 3/7 for "A100 MIG 3g.20gb", and 1 for a name without a profile.
func ShareOfBoard(model string) float64 {
	m := migProfile.FindStringSubmatch(model)
	if m == nil {
		return 1
	}
	slices, _ := strconv.Atoi(m[1])
	return min(float64(slices)/float64(SlicesOf(model)), 1)
}

// SlicesOf returns into how many MIG instances a model can be cut at most, if it can be at all.
func SlicesOf(model string) int {
	if fourSlices.MatchString(model) {
		return 4
	}
	return 7
}

// Profile returns the MIG profile in a model's name, such as 3g.20gb, or "".
func Profile(model string) string { return migProfile.FindString(model) }
