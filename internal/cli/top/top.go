// Package top shows a pipeline in the terminal: as a dashboard, as one plain
// snapshot, or as CSV.
package top

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/format/gpucsv"
)

// Options configure the views.
type Options struct {
	// Poll is the time between two snapshots.
	Poll time.Duration
	// History is the samples kept for charts.
	History int
	// Focus names the GPU to start on, if any.
	Focus string
	// Visible names what has narrowed the GPUs down, if anything has.
	Visible string
	Replay  bool
	// still is for a screen without keys.
	still bool
}

// Run shows the dashboard until the user quits or ctx ends.
func Run(ctx context.Context, cfg pipeline.Config, options Options) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	feed := make(chan *live.Snapshot)
	settings := []tea.ProgramOption{tea.WithFPS(20), tea.WithoutSignalHandler()}
	if os.Getenv("NO_COLOR") != "" { // any value counts, where Bubble Tea wants a true one
		settings = append(settings, tea.WithColorProfile(colorprofile.ASCII))
	}
	program := tea.NewProgram(newModel(options, feed), settings...)
	watched := make(chan error, 1)
	go func() {
		defer close(feed)
		log := pipeline.Logger(func(line string) { program.Send(noticeMsg(line)) })
		err := pipeline.Watch(ctx, cfg, log, func(s *live.Snapshot) error {
			select {
			case feed <- s:
			case <-ctx.Done():
			}
			return nil
		})
		if watched <- err; err != nil {
			stop()
		}
	}()
	defer context.AfterFunc(ctx, program.Quit)()
	_, err := program.Run()
	stop()
	return errors.Join(<-watched, err)
}

var errNoGPU = errors.New("no GPU to show; see the lines above, or run `gpuproc doctor`. --show-all ignores the environment's choice of GPUs")

// How long a live source gets to show a GPU, and then to bring what needs two readings.
const gpusWithin, scoresWithin = 10 * time.Second, 2 * time.Second

// settled passes on the snapshots from the first that is worth keeping, and ends
// the watch with an error if there is no GPU.
func settled(ctx context.Context, cfg pipeline.Config, options Options, log *zap.Logger, show func(*live.Snapshot) error) error {
	var first time.Time
	began, seen, passing := time.Now(), 0, options.Replay
	err := pipeline.Watch(ctx, cfg, log, func(s *live.Snapshot) error {
		if !s.Collected {
			return nil
		} else if len(s.GPUs) == 0 {
			if seen == 0 && !options.Replay && (s.DriverFailed || time.Since(began) > gpusWithin) {
				return errNoGPU
			}
			return nil
		}
		if seen++; seen == 1 {
			first = s.At
		}
		if passing = passing || scored(s) || s.At.Sub(first) >= scoresWithin; !passing {
			return nil
		}
		return show(s)
	})
	if err == nil && seen == 0 && ctx.Err() == nil {
		return errNoGPU
	}
	return err
}

func scored(s *live.Snapshot) bool {
	return !slices.ContainsFunc(s.GPUs, func(g live.GPU) bool { return !g.Score.OK && !g.Partitioned })
}

// Once writes one snapshot as plain text, width columns wide.
func Once(ctx context.Context, cfg pipeline.Config, options Options, log *zap.Logger, out io.Writer, width int) error {
	options.still = true
	m, seen := newModel(options, nil), 0
	err := settled(ctx, cfg, options, log, func(s *live.Snapshot) error {
		// Processes' rates need a second reading, and a file's first tick often lacks its counters.
		if m.take(s); seen == 0 {
			seen++
			return nil
		}
		return pipeline.ErrDone
	})
	if err != nil || seen == 0 {
		return err
	} else if m.notice != "" {
		return errors.New(m.notice)
	}
	_, err = fmt.Fprintln(out, m.still(width))
	return quiet(err)
}

func (m *model) still(width int) string {
	height := 2*len(m.now.GPUs) + len(m.jobs("")) + 8
	if m.screen == focusScreen {
		height = len(focused) + len(m.jobs(m.chosen)) + 8
	}
	c := newCanvas(width, height)
	if m.drawHeader(c); m.screen == focusScreen {
		m.drawFocus(c.below(2))
	} else {
		m.drawTable(c.below(3))
	}
	return strings.TrimRight(c.render(false), "\n")
}

// Export writes CSV until the input ends, ctx ends or out is closed, or with once, one tick of it.
func Export(ctx context.Context, cfg pipeline.Config, options Options, log *zap.Logger, out *gpucsv.Writer, once bool) error {
	return quiet(settled(ctx, cfg, options, log, func(s *live.Snapshot) error {
		if err := writeRows(out, s); err != nil || !once {
			return err
		}
		return pipeline.ErrDone
	}))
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
