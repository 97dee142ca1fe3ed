package gpuclassifyprocessor

import (
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/processor/gpuclassifyprocessor/internal/round"
)

// healthHistory remembers what one GPU's earlier rounds mean for its health. Its times are the GPU's counted time,
// which no clock step affects.
type healthHistory struct {
	// recovery is how long an error counts where no reset can be seen.
	recovery time.Duration

	energy, corrected, uncorrected, replays, linkErrors counter
	ecc, xid, linkError                                 incident
	// xidCounts holds only Xids that call for a reset, so it has a few entries at most.
	xidCounts map[int]round.XidCount
	lastXid   opt.Float
	// mostLinksUp is the most NVLinks that were ever up together.
	mostLinksUp float64
	// symptoms holds the beginning of each one that the last round showed.
	symptoms [classify.NumSymptoms]incident
	// firstLook is the first round with a utilization. A GPU that was late has rounds of counters before it.
	firstLook incident
	// recentReplays holds the last minute's PCIe replays, oldest first.
	recentReplays []replayBurst
}

// counter is the last value of one of the driver's counters.
type counter struct {
	last opt.Float
	at   time.Duration
}

// change returns the change since the last value, which is negative after a restart, and 0 if it is unknown.
func (c *counter) change(value opt.Float, now time.Duration) float64 {
	if !value.OK {
		return 0
	}
	last := c.last.Or(value)
	c.last, c.at = value, now
	return value.Value - last.Value
}

// incident is the latest occurrence of an error.
type incident struct {
	happened bool
	at       time.Duration
	// kept says that the receiver reports it as a fault, and so will also say when it ends.
	kept bool
}

func (i incident) within(d, now time.Duration) bool { return i.happened && now-i.at < d }

func (i *incident) recall(fault opt.Float, now time.Duration) {
	if fault.OK && !i.happened {
		*i = incident{happened: true, at: now}
	}
}

// follow takes the receiver's word on a fault. A round with any readings has all of the GPU's faults.
func (i *incident) follow(v *gpu.Values, fault gpu.Field, now time.Duration) {
	switch {
	case v.Get(fault).OK:
		*i = incident{happened: true, at: now, kept: true}
	case i.kept && hasReadings(v):
		*i = incident{}
	}
}

type replayBurst struct {
	at    time.Duration
	count float64
}

// observe adds a round. It may be given the same round again with more points.
func (h *healthHistory) observe(r *round.Round, peers classify.Peers, now time.Duration) classify.History {
	v, fresh := &r.Values, incident{happened: true, at: now}
	energy := h.energy.change(v.Get(gpu.Energy), now)
	corrected := h.corrected.change(v.Get(gpu.ECCCorrected), now)
	uncorrected := h.uncorrected.change(v.Get(gpu.ECCUncorrected), now)
	if energy < 0 || corrected < 0 || uncorrected < 0 {
		h.noteReset(v, now)
	}
	// Errors that a restarted counter shows came after the reset.
	if uncorrected > 0 || (uncorrected < 0 && h.uncorrected.last.Value > 0) {
		h.ecc = fresh
	}
	counted, reported := h.hasNewXidCount(r, now), h.hasNewLastXid(r, now)
	if counted || reported {
		h.xid = fresh
	}
	if h.linkErrors.change(v.Get(gpu.NVLinkErrors), now) > 0 {
		h.linkError = fresh
	}
	h.xid.follow(v, gpu.FaultXid, now)
	h.ecc.follow(v, gpu.FaultECC, now)
	// An error from before this processor's start counts as if it had happened then.
	h.linkError.recall(v.Get(gpu.FaultNVLinkErrors), now)
	h.firstLook.recall(v.Get(gpu.Utilization), now)
	linksUp := v.Get(gpu.NVLinksUp)
	h.mostLinksUp = max(h.mostLinksUp, linksUp.Value)

	// The energy counter is the one that is never 0 before a reset, so only with it is a reset sure to be seen.
	holds := func(i incident) bool {
		return i.kept || (i.happened && h.energy.last.AtLeast(1)) || i.within(h.recovery, now)
	}
	return classify.History{
		UncorrectedECC:    holds(h.ecc),
		ResetXid:          holds(h.xid),
		NVLinkDegraded:    linksUp.Below(h.mostLinksUp) || h.linkError.within(h.recovery, now),
		ReplaysLastMinute: h.countReplays(v.Get(gpu.PCIeReplays), now),
		XidsWatched:       r.LastXid.OK || len(r.XidCounts) > 0,
		Peers:             peers,
		Passing:           h.passing(classify.SymptomsOf(v, peers), now),
	}
}

// settles is longer than a receiver repeats a clock or a link's state between two readings of them.
const settles = 3 * time.Second

// passing returns the symptoms that are too young to count. One that the first look shows is of any age.
func (h *healthHistory) passing(shown classify.Symptoms, now time.Duration) (young classify.Symptoms) {
	for s := range shown {
		began := &h.symptoms[s]
		if !shown[s] || !began.happened {
			*began = incident{happened: shown[s], at: now}
		}
		young[s] = began.at > h.firstLook.at && began.within(settles, now)
	}
	return young
}

// noteReset forgets the errors from before a reset of the GPU or a reload of the driver. An error of this very
// round stays, since it may have come after the reset.
func (h *healthHistory) noteReset(v *gpu.Values, now time.Duration) {
	for _, i := range []*incident{&h.ecc, &h.xid, &h.linkError} {
		if i.at != now {
			*i = incident{}
		}
	}
	// A reset into MIG mode switches all links off.
	if v.Get(gpu.NVLinksUp).Below(1) {
		h.mostLinksUp = 0
	}
}

// hasNewXidCount reads gpu.xid.
func (h *healthHistory) hasNewXidCount(r *round.Round, now time.Duration) (found bool) {
	for _, count := range r.XidCounts {
		last, seen := h.xidCounts[count.Code]
		switch {
		case seen:
			found = found || count.Count != last.Count || !count.Start.Equal(last.Start)
		case h.stillCounts(count, r, now):
			found = true
		case now == 0:
			continue // The energy counter may yet come in the rest of the first round.
		}
		if h.xidCounts == nil {
			h.xidCounts = map[int]round.XidCount{}
		}
		h.xidCounts[count.Code] = count
	}
	return found
}

// stillCounts decides about a code that is seen for the first time. It may date from before this processor
// started. Then it counts if the energy counter has run since before it, or, without one, if it is recent.
func (h *healthHistory) stillCounts(count round.XidCount, r *round.Round, now time.Duration) bool {
	age := r.At.Sub(count.Start)
	switch {
	case count.Start.IsZero(), age <= now:
		return true
	case !r.EnergyStart.IsZero():
		return !r.EnergyStart.After(count.Start)
	default:
		return age < h.recovery
	}
}

// hasNewLastXid reads DCGM's field, which keeps the latest code for good, so that only a change shows a new error.
// The row may be absent until the first Xid. If it comes together with other new fields, as in the first round,
// its age is unknown and it is ignored.
func (h *healthHistory) hasNewLastXid(r *round.Round, now time.Duration) bool {
	if !r.LastXid.OK {
		return false
	}
	changed := r.LastXid != h.lastXid
	if !h.lastXid.OK {
		changed = now > 0 && !r.Gained
	}
	h.lastXid = r.LastXid
	return changed && nvidia.XidNeedsReset(int(r.LastXid.Value))
}

// replayResolution bounds recentReplays: replays within it are kept as one burst.
const replayResolution = 2 * time.Second

// countReplays returns the replays of the last minute. Those of a longer step are taken to be evenly spread.
func (h *healthHistory) countReplays(value opt.Float, now time.Duration) (sum float64) {
	step := now - h.replays.at
	added := h.replays.change(value, now) / max(step.Minutes(), 1)
	if added > 0 {
		if n := len(h.recentReplays); n == 0 || now-h.recentReplays[n-1].at >= replayResolution {
			h.recentReplays = append(h.recentReplays, replayBurst{at: now})
		}
		h.recentReplays[len(h.recentReplays)-1].count += added
	}
	h.recentReplays = slices.DeleteFunc(h.recentReplays, func(b replayBurst) bool { return now-b.at >= time.Minute })
	for _, burst := range h.recentReplays {
		sum += burst.count
	}
	return sum
}
