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

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/trouble"
	"github.com/gpuproc/gpuproc/internal/format/gpucsv"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

var errNoGPU = errors.New("no GPU to show; see the lines above, or run `gpuproc doctor`. " +
	"--show-all ignores the environment's choice of GPUs")

// How long this host gets to show a GPU, and then to bring what needs two readings.
const gpusWithin, scoresWithin = 10 * time.Second, 2 * time.Second

// settled passes on the collections that have GPUs, and ends with an error if there
// is none. Of this host it leaves out the first ones, which lack profiling counters or a GPU that is late.
func settled(ctx context.Context, source feed.Feed, options Options, show func(*live.Snapshot) error) error {
	local := isThisHost(source)
	warmingUp := local
	began := time.Now()
	var first time.Time
	options.notices = &trouble.Log{}

	err := watch(ctx, source, options, func(snapshots []*live.Snapshot) error {
		for _, s := range snapshots {
			if warmingUp && options.notices.Awaits(s) && time.Since(began) < gpusWithin {
				continue
			}
			if first.IsZero() && len(s.GPUs) == 0 && source.Live() && (local && s.DriverFailed || time.Since(began) > gpusWithin) {
				return errNoGPU
			}
			if !s.Collected || (len(s.GPUs) == 0 && local) {
				continue
			}
			if first.IsZero() && len(s.GPUs) > 0 {
				first = s.At
			}
			warmingUp = warmingUp && !scored(s) && s.At.Sub(first) < scoresWithin
			if warmingUp {
				continue
			}
			err := show(s)
			if err != nil {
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
	return !slices.ContainsFunc(s.GPUs, func(g live.GPU) bool { return !g.Score.OK && !g.Partitioned && g.UUID() != "" })
}

// serviceWithin is how long one snapshot waits for the rates that only the host's service has.
const serviceWithin = 2 * time.Second

// present returns a model with the present of each host, or the end of a file. It is nil if ctx has ended before.
func present(ctx context.Context, source feed.Feed, options Options) (*model, error) {
	options.describe(source)
	options.still, options.showsEnd = true, true
	m := newModel(options, nil)
	collections, began := 0, time.Now()
	err := settled(ctx, source, options, func(s *live.Snapshot) error {
		m.update(s)
		collections++
		lacksRate := func(p live.Process) bool { return p.IOTotal[0].OK && !p.IO[0].OK }
		waits := s.Supplemented && slices.ContainsFunc(s.Processes, lacksRate) && time.Since(began) < serviceWithin
		// The rates of processes need a second reading. A file and a server's one answer end by themselves.
		if isThisHost(source) && collections >= 2 && !waits {
			return feed.ErrEnough
		}
		return nil
	})
	switch {
	case err != nil || collections == 0:
		return nil, err
	case m.notice != "":
		return nil, errors.New(m.notice)
	case len(m.hostsByName()) == 0:
		return nil, errNotHeld(source, options.Filter)
	}
	m.tick(time.Now())
	return m, nil
}

func errNotHeld(source feed.Feed, f live.Filter) error {
	return fmt.Errorf("%s shows no GPU held by %s now; `gpuproc jobs` also lists the jobs that have ended", source.Name(), wantedBy(f))
}

// fullHosts is the most hosts that Once shows in full. Of more, it shows only the table of hosts.
const fullHosts = 8

// Once writes one snapshot as plain text, width columns wide: the present, or the end of a file.
func Once(ctx context.Context, source feed.Feed, options Options, out io.Writer, width int) error {
	m, err := present(ctx, source, options)
	if m == nil {
		return err
	}
	var parts []string
	hosts, chosen := m.hostsByName(), m.screen
	if len(hosts) > 1 {
		m.screen = hostsScreen
		parts, m.screen = append(parts, m.still(width)), chosen
	}
	if len(hosts) > fullHosts {
		hosts, parts = nil, append(parts, "--host NAME shows a host's GPUs and processes.")
	}
	for _, h := range hosts {
		m.showHost(h)
		parts = append(parts, m.still(width))
	}
	_, err = fmt.Fprintln(out, strings.Join(parts, "\n\n"))
	return quiet(err)
}

func (m *model) still(width int) string {
	height, top, draw := 2*len(m.now.GPUs)+len(m.jobs(""))+8, 3, m.drawTable
	switch {
	case m.screen == hostsScreen:
		height, draw = len(m.hosts)+4, m.drawHosts
	case len(m.now.GPUs) == 0:
		draw = func(c canvas) { c.text(0, 0, plain, "No GPU is read on this host.") }
	case m.screen == focusScreen:
		height, top, draw = len(focused)+len(m.jobs(m.chosen))+8, 2, m.drawFocus
	}
	problems := m.problemLines(width)
	c := newCanvas(width, height+len(problems))
	m.drawHeader(c)
	for y, line := range problems {
		c.text(0, 2+y, plain, line)
	}
	draw(c.below(top + len(problems)))
	parts := []string{strings.TrimRight(c.render(false), "\n")}
	if findings := m.findingLines(width); len(findings) > 0 {
		parts = append(parts, strings.Join(findings, "\n"))
	}
	return strings.Join(parts, "\n\n")
}

// Export writes CSV until the feed or ctx ends or out is closed. With once it writes one collection: the present,
// or the end of a file. The CSV has no column for the host, so a second host is refused.
func Export(ctx context.Context, source feed.Feed, options Options, out *gpucsv.Writer, once bool) error {
	var latest *live.Snapshot
	err := settled(ctx, source, options, func(s *live.Snapshot) error {
		s = options.narrow(s, options.Filter)
		if len(s.GPUs) == 0 {
			if once && isThisHost(source) {
				return feed.ErrEnough
			}
			return nil
		}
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
	if err == nil && latest == nil && ctx.Err() == nil {
		return errNotHeld(source, options.Filter)
	}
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
			row.Set(gpu.Energy, opt.Float{})
		}
		err := out.Write(&row)
		if err != nil {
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
