package top

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/format/gpucsv"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

var errNoGPU = errors.New("no GPU to show; see the lines above, or run `gpuproc doctor`. " +
	"--show-all ignores the environment's choice of GPUs")

// How long this host gets to show a GPU, and then to bring what needs two readings.
const gpusWithin, scoresWithin = 10 * time.Second, 2 * time.Second

// settled passes on the collections that have GPUs, and ends with an error if there
// is none. Of this host it leaves out the first ones, which lack profiling counters.
func settled(ctx context.Context, source feed.Feed, options Options, log *zap.Logger, show func(*live.Snapshot) error) error {
	local := isThisHost(source)
	warmingUp := local
	began := time.Now()
	var first time.Time

	err := watch(ctx, source, options, log, func(snapshots []*live.Snapshot) error {
		for _, s := range snapshots {
			if first.IsZero() && len(s.GPUs) == 0 && source.Live() && (local && s.DriverFailed || time.Since(began) > gpusWithin) {
				return errNoGPU
			}
			if !s.Collected || len(s.GPUs) == 0 {
				continue
			}
			if first.IsZero() {
				first = s.At
			}
			warmingUp = warmingUp && !scored(s) && s.At.Sub(first) < scoresWithin
			if warmingUp {
				continue
			}
			if err := show(s); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && first.IsZero() && ctx.Err() == nil {
		return errNoGPU
	}
	return err
}

func scored(s *live.Snapshot) bool {
	return !slices.ContainsFunc(s.GPUs, func(g live.GPU) bool { return !g.Score.OK && !g.Partitioned })
}

// Once writes one snapshot of each host as plain text, width columns wide: the present, or the end of a file.
func Once(ctx context.Context, source feed.Feed, options Options, log *zap.Logger, out io.Writer, width int) error {
	options.still, options.replay = true, !source.Live()
	m := newModel(options, nil)
	collections := 0
	err := settled(ctx, source, options, log, func(s *live.Snapshot) error {
		m.update(s)
		collections++
		// The rates of processes need a second reading. A file and a server's one answer end by themselves.
		if isThisHost(source) && collections == 2 {
			return feed.ErrEnough
		}
		return nil
	})
	switch {
	case err != nil || collections == 0:
		return err
	case m.notice != "":
		return errors.New(m.notice)
	}

	var screens []string
	for _, name := range m.hostNames() {
		m.showHost(name)
		m.tick(time.Now())
		screens = append(screens, m.still(width))
	}
	_, err = fmt.Fprintln(out, strings.Join(screens, "\n\n"))
	return quiet(err)
}

func (m *model) still(width int) string {
	height := 2*len(m.now.GPUs) + len(m.jobs("")) + 8
	if m.screen == focusScreen {
		height = len(focused) + len(m.jobs(m.chosen)) + 8
	}
	c := newCanvas(width, height)
	m.drawHeader(c)
	if m.screen == focusScreen {
		m.drawFocus(c.below(2))
	} else {
		m.drawTable(c.below(3))
	}
	return strings.TrimRight(c.render(false), "\n")
}

// Export writes CSV until the feed or ctx ends or out is closed. With once it writes one collection: the present,
// or the end of a file. The CSV has no column for the host, so a second host is refused.
func Export(ctx context.Context, source feed.Feed, options Options, log *zap.Logger, out *gpucsv.Writer, once bool) error {
	var latest *live.Snapshot
	err := settled(ctx, source, options, log, func(s *live.Snapshot) error {
		if latest != nil && s.Host != latest.Host {
			return fmt.Errorf("%s has the hosts %s and %s, and a CSV is of one; choose it with --host", source.Name(), latest.Host, s.Host)
		}
		latest = s
		switch {
		case !once:
			return writeRows(out, s)
		case isThisHost(source):
			return feed.ErrEnough
		}
		return nil
	})
	if err == nil && once && latest != nil {
		err = writeRows(out, latest)
	}
	return quiet(err)
}

func isThisHost(source feed.Feed) bool {
	_, local := source.(*feed.Local)
	return local && source.Live()
}

// writeRows writes the GPUs that the snapshot has new readings of.
func writeRows(out *gpucsv.Writer, s *live.Snapshot) error {
	for i := range s.GPUs {
		g := &s.GPUs[i]
		if !g.Fresh {
			continue
		}
		row := gpucsv.Row{
			Device: g.Device, Values: g.Values, At: g.At,
			Score: g.Score, Status: g.Class.Label(), Health: g.Health.Level, ReplayRate: g.ReplayRate,
		}
		// A CSV has no way to mark an estimate, and a replay works it out again from the power.
		if g.EnergyEstimated {
			row.Values.Set(gpu.Energy, opt.Float{})
		}
		if err := out.Write(&row); err != nil {
			return err
		}
	}
	return nil
}

// quiet takes a closed pipe for the reader's word that it has enough.
func quiet(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}
