package stacks

import (
	"maps"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// Loader describes the input for which a job's GPUs wait the most.
type Loader struct {
	Rank
	// IsDataLoader says that it is PyTorch's DataLoader, and InThreads that other threads of the rank run it.
	IsDataLoader, InThreads bool
	// Made is the line that makes it, if the user's files have only one such. Read is the line that takes its batches.
	Made, Read stack.Frame
	// Loop is "training" or "evaluation" where a framework's loop takes the batches, so that Read is the same for all loaders.
	Loop string
	// Workers is how many processes load for one rank.
	Workers int
	// Sleeping is the share of the wait in which the loading code slept, as it does for a disk or a server.
	// Restarting is the share in which workers were started or stopped.
	Sleeping, Restarting float64
	// Seconds is the GPU time that the rank with the greatest loss lost to it.
	Seconds float64
}

// Loader describes the loader behind some costs. ok is false if none of them is for input.
func (s *Samples) Loader(costs []Cost) (l Loader, ok bool) {
	// A job may have several, as for training and validation. The frames above the loader's own tell them apart.
	type identity struct {
		pid    int
		caller string
	}
	identify := func(m *moment) identity {
		var caller strings.Builder
		for _, f := range m.trainer {
			if f.part == DataLoading {
				break
			}
			caller.WriteString(f.File + f.Source + f.Function)
		}
		return identity{m.pid, caller.String()}
	}
	seconds := map[identity]float64{}
	var worst identity
	costs = slices.DeleteFunc(slices.Clone(costs), func(c Cost) bool { return c.Part != DataLoading })
	for _, c := range costs {
		id := identify(c.moment)
		if seconds[id] += c.Seconds - c.PeerSeconds; seconds[id] > seconds[worst] {
			worst = id
		}
	}
	l = Loader{Rank: s.ranks[int32(worst.pid)], Seconds: seconds[worst]}
	workers, inDataLoader := map[int]float64{}, func(f *place) bool { return strings.Contains(f.File, "/torch/utils/data/") }
	for _, c := range costs {
		m, share := c.moment, (c.Seconds-c.PeerSeconds)/l.Seconds
		if m.pid == worst.pid && m.restarts() && l.WorkersStarted > 0 {
			l.Restarting += share
		}
		if identify(m) != worst {
			continue
		}
		if l.Read.Line == 0 {
			outside := m.trainer
			if at := slices.IndexFunc(outside, func(f *place) bool { return f.part == DataLoading }); at > 0 {
				outside = outside[:at]
			}
			read, _ := outside.line()
			l.Read, l.Loop = read.Frame, outside.inLibrary().loop()
		}
		l.IsDataLoader = l.IsDataLoader || m.trainer.has(inDataLoader) || m.other.has(inDataLoader)
		l.InThreads = l.InThreads || (len(m.other) > 0 && strings.HasSuffix(m.other[0].File, "/threading.py"))
		if !m.restarts() {
			workers[int(m.workers)] += share
		}
		if m.sleeps() && !m.restarts() && (len(m.other) > 0 || !m.trainer.waitsForInput()) {
			l.Sleeping += share
		}
	}
	for _, n := range slices.Sorted(maps.Keys(workers)) {
		if workers[n] > workers[l.Workers] {
			l.Workers = n
		}
	}
	l.Restarting, l.Sharing = min(l.Restarting, 1), max(l.Sharing, 1)
	if len(s.loaders) == 1 && l.IsDataLoader {
		l.Made = s.loaders[0]
	}
	return l, l.Seconds > 0
}

// restarts reports whether a DataLoader's workers were being started or stopped, or had not yet got to a batch.
func (m *moment) restarts() bool {
	if len(m.other) > 0 {
		return m.other.has(func(f *place) bool { return f.worker || f.opaque }) && !m.other.has(func(f *place) bool { return f.fetches })
	}
	return m.trainer.has(func(f *place) bool { return f.restarts })
}
