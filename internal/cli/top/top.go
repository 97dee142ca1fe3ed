// Package top shows a feed in the terminal: as a dashboard, as one plain
// snapshot, or as CSV.
package top

import (
	"context"
	"errors"
	"os"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Options configure the views.
type Options struct {
	// Poll is the time between two snapshots.
	Poll time.Duration
	// History is the samples kept for charts.
	History int
	// Focus names the GPU to start on, if any.
	Focus string
	// Host and GPUs narrow down what the feed gives. Empty means all.
	Host string
	GPUs gpu.Selection
	// Visible names what has narrowed the GPUs down, if anything has.
	Visible string
	// replay says that the feed is not live, and still that the screen has no keys.
	replay, still bool
}

// watch runs a feed, and hands the snapshots of each batch to show.
func watch(ctx context.Context, source feed.Feed, options Options, log *zap.Logger, show func([]*live.Snapshot) error) error {
	state := live.NewState()
	_, stored := source.(*feed.Prometheus)
	return source.Run(ctx, log, func(batch pmetric.Metrics) error {
		var chosen []*live.Snapshot
		for _, s := range state.Apply(batch) {
			if stored && s.At.Before(s.Heard) {
				s.Heard = s.At // A server also answers with the last samples of a host that has gone silent.
			}
			if options.Host == "" || options.Host == s.Host {
				chosen = append(chosen, s.Only(options.GPUs))
			}
		}
		if len(chosen) == 0 {
			return nil
		}
		return show(chosen)
	})
}

// Run shows the dashboard until the user quits or ctx ends.
func Run(ctx context.Context, source feed.Feed, options Options) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	options.replay = !source.Live()
	updates := make(chan []*live.Snapshot)
	settings := []tea.ProgramOption{tea.WithFPS(20), tea.WithoutSignalHandler()}
	if os.Getenv("NO_COLOR") != "" { // any value counts, where Bubble Tea wants a true one
		settings = append(settings, tea.WithColorProfile(colorprofile.ASCII))
	}
	program := tea.NewProgram(newModel(options, updates), settings...)

	watched := make(chan error, 1)
	go func() {
		defer close(updates)
		log := pipeline.Logger(func(w pipeline.Warning) { program.Send(noticeMsg(w.Text)) })
		err := watch(ctx, source, options, log, func(snapshots []*live.Snapshot) error {
			select {
			case updates <- snapshots:
			case <-ctx.Done():
			}
			return nil
		})
		watched <- err
		if err != nil {
			stop()
		}
	}()
	defer context.AfterFunc(ctx, program.Quit)()
	_, err := program.Run()
	stop()
	return errors.Join(<-watched, err)
}
