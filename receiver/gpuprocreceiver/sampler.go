package gpuprocreceiver

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/faults"
	"github.com/gpuproc/gpuproc/internal/host/hoststat"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
	"github.com/gpuproc/gpuproc/internal/host/track"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/emit"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/scheduler/alloc"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
	"github.com/gpuproc/gpuproc/internal/service/loss"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// sampler is the loop that reads a live host. Whatever can block runs beside it.
type sampler struct {
	*gpuReceiver
	step      time.Duration
	source    device.Source
	tracker   *track.Tracker
	registry  *series.Registry
	gpus      *gpuSeries
	held      *allocationSeries
	processes *processSeries
	host      *hostSeries
	// listed is the driver's last word on each GPU's processes, for rounds in which it is late.
	listed      map[string]processList
	collections int
	// warm says that the first sample has been taken.
	warm bool
}

type processList struct {
	processes  []device.Process
	incomplete bool
}

func newSampler(ctx context.Context, r *gpuReceiver, host component.Host) (*sampler, error) {
	cfg := r.cfg
	fs, err := proc.Open(cfg.RootPath)
	if err != nil {
		return nil, fmt.Errorf("root_path: %w; mount the host's /proc under it", err)
	}
	patterns, err := cfg.patterns()
	if err != nil {
		return nil, err
	}
	r.matcher = track.NewMatcher(fs, patterns)
	r.schedulers = alloc.New(slurm.Options{Root: cfg.RootPath, Node: cfg.Slurm.NodeName, Poll: cfg.Slurm.PollInterval}, r.Notices)
	registry := series.NewRegistry(r.Scope, cfg.Linger)
	step := cfg.CollectionInterval / time.Duration(cfg.samplesPerCollection())
	s := &sampler{
		gpuReceiver: r, registry: registry, step: step,
		tracker: track.NewTracker(track.Options{
			FS: fs, Users: identity.NewUsers(cfg.RootPath), Limit: cfg.Processes.Limit, HostNamespace: proc.InHostNamespace(),
			Allowances: !r.Scope.Disabled[schema.ProcessCPULimit.Index], IOWaits: !r.Scope.Disabled[schema.ProcessIOWaitTime.Index],
			Waits: !r.Scope.Disabled[schema.ProcessWaitTime.Index], Network: !r.Scope.Disabled[schema.ProcessNetworkIO.Index],
		}, r.Notices),
		gpus:      newGPUSeries(registry, r.Resource, fs.Boot(), r.Notices),
		held:      newAllocationSeries(registry, r.Resource, r.Notices),
		processes: newProcessSeries(registry, r.Resource, &r.Scope.Disabled, energySharer{lag: cfg.CollectionInterval, cadence: step}),
		host:      newHostSeries(registry, r.Resource, cfg, fs.Boot(), r.Notices),
	}
	s.gpus.cadence = s.step
	if cfg.Processes.CPUByName {
		s.host.groups = hoststat.NewGroups(fs, r.Notices)
	}
	source, err := r.newSource(ctx, host)
	if err != nil {
		return nil, err
	}
	s.source = faults.Keep(source, faults.Options{
		Directory: cfg.StateDirectory, PublicDirectory: os.Getenv("RUNTIME_DIRECTORY"), ReadOnly: cfg.StateReadOnly, RootPath: cfg.RootPath,
	}, r.Notices)
	return s, nil
}

const (
	// warmUp lies between the first reading and the first points, since rates need two readings.
	warmUp = 110 * time.Millisecond
	// longestWait bounds a sample's wait for the driver, and again for processes' names.
	longestWait = 500 * time.Millisecond
	// groupsEvery is the least time between two readings of every process.
	groupsEvery = time.Second
)

func (s *sampler) run(ctx context.Context) error {
	var helpers sync.WaitGroup
	helpers.Go(func() { s.matcher.Run(ctx) })
	helpers.Go(func() { s.schedulers.Run(ctx) })
	if groups := s.host.groups; groups != nil {
		helpers.Go(func() { groups.Run(ctx, max(s.cfg.CollectionInterval, groupsEvery)) })
	}
	s.loop(ctx)

	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), emit.StopWithin)
	defer cancel()
	s.source.Close(closing)
	s.tracker.Close(closing)
	helpers.Wait()
	return nil
}

func (s *sampler) loop(ctx context.Context) {
	s.host.readCPU(ctx)
	s.sample(ctx, device.Round{Now: time.Now(), Full: true}, longestWait)
	select {
	case <-ctx.Done():
	case <-time.After(warmUp):
	}
	ticker := time.NewTicker(s.step)
	defer ticker.Stop()
	for tick := 0; ctx.Err() == nil; tick++ {
		round := device.Round{Now: time.Now(), Full: tick%s.cfg.samplesPerCollection() == 0}
		readings := s.sample(ctx, round, min(s.step/2, longestWait))
		if round.Full && ctx.Err() == nil {
			s.collect(ctx, round.Now, readings)
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

// sample reads GPUs and processes, and adds up what must not be missed between
// collections. It returns the readings of all GPUs, selected or not.
func (s *sampler) sample(ctx context.Context, round device.Round, wait time.Duration) []device.Reading {
	reading, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	readings := s.source.Read(reading, round)

	var pids []int
	listed := make(map[string]processList, len(readings))
	for i := range readings {
		r := &readings[i]
		r.ProcessesLate = r.ProcessesLate || r.Late
		if r.ProcessesLate {
			r.Processes, r.Unlisted = s.listed[r.ID].processes, s.listed[r.ID].incomplete
		}
		if s.selected(r) {
			listed[r.ID] = processList{r.Processes, r.Unlisted}
			for _, p := range r.Processes {
				pids = append(pids, p.PID)
			}
		}
	}
	s.listed = listed
	s.explainLimits(readings)

	naming, cancel := context.WithTimeout(ctx, wait/2)
	defer cancel()
	s.processes.begin(s.tracker.Update(naming, round, pids, s.matcher.Found()), round.Now)
	for _, p := range s.tracker.All() {
		p.Info.Job = s.schedulers.JobOf(&p.Info)
	}
	used := make(map[string]energy, len(readings))
	for i := range readings {
		if r := &readings[i]; s.selected(r) {
			used[r.ID] = s.gpus.sample(r, round.Now)
			s.processes.sample(r, used[r.ID], round.Now, s.tracker.Get)
		}
	}
	holders := s.schedulers.Holders(round.Now, readings, s.infoOf)
	// The first sample only starts the counters, and stands for no time.
	if s.warm {
		s.held.sample(readings, used, holders)
	}
	s.warm = true
	return readings
}

func (s *sampler) infoOf(pid int) identity.Info {
	if p := s.tracker.Get(pid); p != nil {
		return p.Info
	}
	return identity.Info{}
}

func (s *sampler) selected(r *device.Reading) bool { return gpu.Selection(s.cfg.GPUs).Has(&r.Device) }

var inHostNamespace, listsChildren = sync.OnceValue(proc.InHostNamespace), sync.OnceValue(proc.ListsChildren)

// explainLimits waits for a GPU, since without one neither limit matters.
func (s *sampler) explainLimits(readings []device.Reading) {
	if len(readings) > 0 && !inHostNamespace() {
		s.Notices.Report(track.OutsideNamespaceNotice)
	}
	if len(readings) > 0 && !listsChildren() {
		s.Notices.Report(notice.Notice{
			Key:     "process.no_children",
			Problem: "This kernel lists no process's children (CONFIG_PROC_CHILDREN), so descendants are not tracked.",
			Remedy:  "Name them in processes.match.", CLIRemedy: "Only the processes on a GPU are shown.",
		})
	}
}

// checkSelection waits for the slowest GPUs to have said who they are.
func (s *sampler) checkSelection(readings []device.Reading) {
	s.collections++
	if s.collections < 3 || len(readings) == 0 {
		return
	}
	for _, entry := range s.cfg.GPUs {
		if !slices.ContainsFunc(readings, func(r device.Reading) bool { return r.Is(entry) }) {
			s.Notices.Report(notice.Notice{
				Key: "gpu.not_found/" + entry, Problem: fmt.Sprintf("gpus: no GPU here is %q.", entry),
				Remedy: "Use an index or a UUID that `nvidia-smi -L` prints.",
			})
		}
	}
}

// collect emits one batch.
func (s *sampler) collect(ctx context.Context, now time.Time, readings []device.Reading) {
	s.checkSelection(readings)
	readings = slices.DeleteFunc(readings, func(r device.Reading) bool { return !s.selected(&r) })
	s.gpus.collect(readings)
	describing, cancel := context.WithTimeout(ctx, min(s.step/4, longestWait/2))
	defer cancel()
	s.held.collect(readings, now, func(key gpu.Holder) (gpu.Holder, bool) { return s.schedulers.Describe(describing, key) })
	s.processes.collect(s.tracker.All(), readings, now)
	s.host.collect(ctx, now)
	s.collectUnreadable(readings)
	emit.SetLosses(s.registry.Group(s.Resource, series.Labels{}), loss.Causes...)
	s.Collect(ctx, s.registry, now)
}

// collectUnreadable says what the other series leave out, so that a reader elsewhere does not take that for none.
func (s *sampler) collectUnreadable(readings []device.Reading) {
	set := func(source notice.Source, more ...series.Label) {
		labels := series.NewLabels(series.Str(schema.AttrGpuprocSource, string(source))).With(more...)
		s.registry.Group(s.Resource, series.Labels{}).Set(schema.GpuprocUnreadable, labels, opt.Some(1))
	}
	if s.schedulers.Incomplete() {
		set(notice.Scheduler)
	}
	for i := range readings {
		if r := &readings[i]; r.Unlisted {
			set(notice.Process, series.Int(schema.AttrGPUIndex, r.Index))
		}
	}
	for _, index := range device.FailedUnidentified(s.source) {
		if gpu.Selection(s.cfg.GPUs).Has(&gpu.Device{Index: index}) {
			set(notice.Driver, series.Int(schema.AttrGPUIndex, index))
		}
	}
}
