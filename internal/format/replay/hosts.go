package replay

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/smi"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// hostCheck finds the logs of several hosts in one file, which would otherwise be averaged: each has a GPU 0.
type hostCheck struct {
	// identities holds what has come twice of each GPU, and seen what has come once.
	identities map[string]identity
	seen       map[[4]string]bool
	// began is the time at which the log began, or last stepped back. covered is the time that it had covered before that step.
	began   time.Time
	covered struct{ from, to time.Time }
	// joined says that the step came with a header, in a log that does not have one for each reading. headed says that the latest tick
	// had one.
	joined, headed bool
	turns
}

// identity is what does not change about a GPU.
type identity struct{ model, address, uuid string }

func severalHosts(format string, args ...any) error {
	return fmt.Errorf(format+", as in the logs of several hosts; split the file by host", args...)
}

// identify refuses a log in which a GPU's rows describe one card again and again, and another one too.
// A single row that differs is only damaged.
func (h *hostCheck) identify(d gpu.Device, row *smi.Row) error {
	if h.identities == nil {
		h.identities, h.seen = map[string]identity{}, map[[4]string]bool{}
	}
	known, now := h.identities[d.ID], identity{model: row.Model, address: row.Address, uuid: row.UUID}
	if now == known {
		return nil
	}
	key := [4]string{d.ID, now.model, now.address, now.uuid}
	if !h.seen[key] {
		if len(h.seen) < 8*gpu.MaxDevices {
			h.seen[key] = true
		}
		return nil
	}
	for _, pair := range [...][2]string{{known.model, now.model}, {known.address, now.address}, {known.uuid, now.uuid}} {
		if pair[0] != "" && pair[1] != "" && !strings.EqualFold(pair[0], pair[1]) {
			return severalHosts("GPU %s is %.40q here and %.40q above", d.Name(), pair[1], pair[0])
		}
	}
	h.identities[d.ID] = identity{
		model: cmp.Or(known.model, now.model), address: cmp.Or(known.address, now.address), uuid: cmp.Or(known.uuid, now.uuid),
	}
	return nil
}

// observe refuses a log that goes through the same time twice. A clock that steps back repeats only the last of it.
func (h *hostCheck) observe(last, next *tick) error {
	headed := last == nil || next.block != last.block
	switch {
	case last == nil:
		h.began = next.at
	case !next.at.After(last.at):
		h.covered.from, h.covered.to, h.began, h.joined = h.began, last.at, next.at, headed && !h.headed
	case !h.covered.to.IsZero():
		from, to := latest(h.began, h.covered.from), earliest(next.at, h.covered.to)
		const most = 0.8
		if again := to.Sub(from); again > 0 && (h.joined || again.Seconds() > most*h.covered.to.Sub(h.covered.from).Seconds()) {
			return severalHosts("the times from %s come a second time", from.Format(time.TimeOnly))
		}
	}
	h.headed = headed
	return h.addTurn(next)
}

func latest(a, b time.Time) time.Time {
	return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare)
}

func earliest(a, b time.Time) time.Time {
	return slices.MinFunc([]time.Time{a, b}, time.Time.Compare)
}
