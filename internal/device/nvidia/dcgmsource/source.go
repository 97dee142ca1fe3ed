// Package dcgmsource reads GPUs from a running `dcgmi dmon`.
package dcgmsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Options configure a Source.
type Options struct {
	// Command is dcgmi, and Host its --host.
	Command, Host string
	// GPUs selects what is read. Other GPUs are only named, and always Late.
	GPUs gpu.Selection
	// Interval is the time between full rounds.
	Interval time.Duration
	// ProfilingOnly is for a source that adds to NVML's values.
	ProfilingOnly bool
}

// fields returns the ids to ask of a model. Those of the score come first, and the supplementary ones apart.
func (o *Options) fields(model string) (essential, supplementary []int) {
	rank := func(d dcgm.Definition) uint { return uint(slices.Index(dcgm.Profiling, d.Field)) } // Others come last.
	definitions := slices.Clone(dcgm.Definitions)
	slices.SortStableFunc(definitions, func(a, b dcgm.Definition) int { return cmp.Compare(rank(a), rank(b)) })
	for _, d := range definitions {
		switch {
		case o.ProfilingOnly && !slices.Contains(dcgm.Profiling, d.Field):
		case (d.Field == gpu.C2CReceive || d.Field == gpu.C2CTransmit) && !nvidia.UsesC2C(model):
		case slices.Contains(dcgm.Supplementary, d):
			supplementary = append(supplementary, d.ID)
		default:
			essential = append(essential, d.ID)
		}
	}
	return essential, supplementary
}

// Source is a device.Source on dcgmi.
type Source struct {
	options Options
	notices *notice.Board
	// period is dmon's own.
	period    time.Duration
	converter dcgm.Converter
	stop      context.CancelFunc
	done      chan struct{}

	mu     sync.Mutex
	latest map[string]*entry
	others []gpu.Device
}

// entry is a device's last row, and the sums of its rates and ratios since the last full round.
type entry struct {
	dcgm.Sample
	at    time.Time
	means [gpu.NumFields]opt.Mean
}

// New starts a source. It keeps trying until dcgmi works.
func New(options Options, notices *notice.Board) *Source {
	ctx, stop := context.WithCancel(context.Background())
	s := &Source{
		options: options, notices: notices, period: min(options.Interval, time.Second),
		stop: stop, done: make(chan struct{}), latest: map[string]*entry{},
	}
	go s.supervise(ctx)
	return s
}

const (
	firstRetry = 500 * time.Millisecond
	lastRetry  = 30 * time.Second
	// layoutEvery is how often new or removed MIG instances are looked for.
	layoutEvery = time.Minute
)

func (s *Source) supervise(ctx context.Context) {
	defer close(s.done)
	for wait := firstRetry; ; wait = min(2*wait, lastRetry) {
		began := time.Now()
		err := s.runStreams(ctx)
		if time.Since(began) > lastRetry {
			wait = firstRetry
			s.notices.Resolve(keyFailed) // It has worked for a while, so this is a new failure.
		}
		if ctx.Err() == nil && !errors.Is(err, errRetry) {
			s.complain(err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

// The keys of the notices that dcgmi does not work.
const keyMissing, keyFailed = "dcgmi.missing", "dcgmi.failed"

func (s *Source) complain(err error) {
	lost := "No GPU can be read"
	if s.options.ProfilingOnly {
		lost = "Profiling counters are missing"
	}
	n := notice.Notice{
		Key:     keyFailed,
		Problem: fmt.Sprintf("%s while %s fails; it is tried again.", lost, s.options.Command),
		Remedy:  "Check that `dcgmi discovery -l` works; `systemctl start nvidia-dcgm` starts its host engine.",
	}
	if errors.Is(err, exec.ErrNotFound) {
		if s.options.ProfilingOnly {
			return // most hosts have no DCGM, and the processor says what that costs
		}
		n.Key = keyMissing
		n.Remedy = "Install NVIDIA's datacenter-gpu-manager package, or set dcgm.command."
		n.CLIRemedy = "Install NVIDIA's datacenter-gpu-manager package, and put dcgmi on the PATH."
	}
	s.notices.ReportFailure(notice.Driver, n, zap.Error(err))
}

// runStreams runs a stream per model until one fails or the devices change.
func (s *Source) runStreams(ctx context.Context) error {
	devices, err := s.options.discover(ctx)
	if err != nil {
		return err
	}
	streams := s.plan(devices)
	if len(streams) == 0 {
		return fmt.Errorf("none of DCGM's %d GPUs is selected", len(devices))
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for _, st := range streams {
		running.Go(func() { cancel(st.run(ctx)) })
	}
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(layoutEvery):
			now, err := s.options.discover(ctx)
			if err == nil && !maps.EqualFunc(now, devices, func(a, b gpu.Device) bool { return a.ID == b.ID }) {
				return errRetry
			}
		}
	}
}

func (s *Source) plan(devices map[dcgm.Entity]gpu.Device) map[string]*stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	streams := map[string]*stream{}
	s.others = nil
	for entity, d := range devices {
		if !s.options.GPUs.Has(&d) {
			s.others = append(s.others, d)
			continue
		}
		if streams[d.Model] == nil {
			streams[d.Model] = &stream{Source: s, model: d.Model, devices: map[dcgm.Entity]gpu.Device{}}
		}
		streams[d.Model].devices[entity] = d
	}
	return streams
}

func (s *Source) store(d gpu.Device, row *dcgm.Row) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.latest[d.ID]
	if e == nil {
		e = &entry{}
		s.latest[d.ID] = e
	}
	e.Sample, e.at = dcgm.Sample{Device: d, Fields: row.Fields}, time.Now()
	for f := range gpu.NumFields {
		if unit := gpu.Specs[f].Metric.Unit; unit == "1" || unit == "By/s" {
			e.means[f].Add(row.Fields[f])
		}
	}
}

// Read implements device.Source. A GPU whose rows have stopped is left out, so its series end.
func (s *Source) Read(_ context.Context, round device.Round) []device.Reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	var samples []dcgm.Sample
	for id, e := range s.latest {
		if round.Now.Sub(e.at) > 2*s.period+time.Second {
			delete(s.latest, id)
			continue
		}
		sample := e.Sample
		for f := gpu.Field(0); round.Full && f < gpu.NumFields; f++ {
			sample.Fields[f] = e.means[f].Take().Or(sample.Fields[f])
		}
		samples = append(samples, sample)
	}
	readings := s.converter.Readings(samples, round.Now)
	for _, d := range s.others {
		if len(samples) > 0 && device.Find(readings, d.ID) == nil {
			readings = append(readings, device.Reading{Device: d, Late: true})
		}
	}
	return readings
}

// Close implements device.Source.
func (s *Source) Close(ctx context.Context) {
	s.stop()
	select {
	case <-s.done:
	case <-ctx.Done():
	}
}
