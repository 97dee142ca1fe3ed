// Package top shows a feed in the terminal: as a dashboard, as one plain
// snapshot, as JSON or as CSV.
package top

import (
	"context"
	"errors"
	"os"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"

	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/analysis/stacks"
	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/pipeline"
	"github.com/gpuproc/gpuproc/internal/cli/trouble"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/host/inspect"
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
	// Host, GPUs and Filter narrow down what the feed gives. Empty means all.
	Host   string
	GPUs   gpu.Selection
	Filter live.Filter
	// Visible names what has narrowed the GPUs down, if anything has.
	Visible string
	// Inspector and Service say more about the processes. They are only for a feed of this host, and may be nil.
	Inspector *inspect.Inspector
	Service   feed.Feed
	// Warn, if set, takes the feed's warnings. The dashboard shows them itself.
	Warn func(pipeline.Warning)
	// wholeJobs says that the feed has all hosts of its jobs.
	wholeJobs bool
	// notices keeps those of the feed, if the caller needs them.
	notices *trouble.Log
	// replay says that the feed is not live, and still that the screen has no keys.
	replay, still bool
	// showsEnd says that the latest snapshot stays on show, so a file's end gets a last verdict, and a server's past is loaded.
	showsEnd bool
}

func (o *Options) describe(source feed.Feed) {
	_, stored := source.(*feed.Prometheus)
	o.replay, o.wholeJobs = !source.Live(), stored && o.Host == "" && len(o.GPUs) == 0
}

// serverPast is the time that a screen first loads from a server, for its charts and findings.
const serverPast = 15 * time.Minute

func (o *Options) details(p *live.Process) inspect.Details {
	if o.Inspector == nil {
		return inspect.Details{}
	}
	return o.Inspector.Details(p.PID, p.Started)
}

// pythonLine says at which line of the user's a process is, or why that cannot be read.
func (o *Options) pythonLine(p *live.Process) string {
	if o.Inspector == nil {
		return ""
	}
	switch s := o.Inspector.Stack(p.PID, p.Started); {
	case s.Problem != "":
		return unit.Dash + " (" + s.Problem + ")"
	case len(s.Frames) > 0:
		line := stacks.Line(s.Frames)
		return join(line.Where(), line.Source)
	}
	return ""
}

// narrow applies a filter, whose words may also be in a process's details.
func (o *Options) narrow(s *live.Snapshot, f live.Filter) *live.Snapshot {
	return s.Where(f, func(p *live.Process) string {
		d := o.details(p)
		return d.Command + "\n" + d.Directory + "\n" + d.Notebook
	})
}

// Run shows the dashboard until the user quits or ctx ends.
func Run(ctx context.Context, source feed.Feed, options Options) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	options.describe(source)
	options.showsEnd, options.notices = true, &trouble.Log{}
	updates := make(chan []*live.Snapshot)
	settings := []tea.ProgramOption{tea.WithFPS(20), tea.WithoutSignalHandler()}
	if os.Getenv("NO_COLOR") != "" { // any value counts, where Bubble Tea wants a true one
		settings = append(settings, tea.WithColorProfile(colorprofile.ASCII))
	}
	m := newModel(options, updates)
	m.gathers = !isThisHost(source)
	program := tea.NewProgram(m, settings...)
	options.Warn = func(w pipeline.Warning) { program.Send(noticeMsg(w.Text)) }

	watched := make(chan error, 1)
	go func() {
		defer close(updates)
		err := watch(ctx, source, options, func(snapshots []*live.Snapshot) error {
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
