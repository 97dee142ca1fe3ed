package report

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/report/curves"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

const host, pid, id = schema.AttrHostName, schema.AttrProcessPID, schema.AttrHWID

// subject is what a report is about: an engine or a job, and its GPUs.
type subject struct {
	data *curves.Data
	run  curves.Window
	// engine is one of the engine's series, or nil for a job.
	engine *curves.Series
	// owns says which process series are the subject's.
	owns func(*curves.Series) bool
	// gpus has one series of each GPU.
	gpus curves.Set
	// several says that the processes belong to more than one job.
	several bool
	// watched says that the data is of one command from start to end.
	watched bool
}

func alike(a *curves.Series, keys ...string) func(*curves.Series) bool {
	return func(b *curves.Series) bool {
		return !slices.ContainsFunc(keys, func(key string) bool { return a.Get(key) != b.Get(key) })
	}
}

var engineKeys = []string{host, schema.AttrServerAddress, schema.AttrServerPort}

func (s *subject) ofEngine(m *schema.Metric) curves.Set {
	return s.data.Of(m).Where(alike(s.engine, engineKeys...))
}

func (s *subject) ofProcesses(m ...*schema.Metric) curves.Set { return s.data.Of(m...).Where(s.owns) }

func (s *subject) ofGPU(g *curves.Series, m ...*schema.Metric) curves.Set {
	return s.data.Of(m...).Where(alike(g, host, id))
}

func (s *subject) ofGPUs(m *schema.Metric) (set curves.Set) {
	for _, g := range s.gpus {
		set = append(set, s.ofGPU(g, m)...)
	}
	return set
}

// presence are the metrics that a process has only while it is on a GPU.
var presence = []*schema.Metric{schema.ProcessGPUMemoryUsage}

func deviceOf(s *curves.Series) *gpu.Device {
	index, err := strconv.Atoi(s.Get(schema.AttrGPUIndex))
	if err != nil {
		index = -1
	}
	return &gpu.Device{ID: s.Get(id), Index: index}
}

// holds reports whether a series fits the host, job and pod that are asked for.
func (sel *Selector) holds(s *curves.Series) bool {
	pod := sel.Pod[strings.LastIndexByte(sel.Pod, '/')+1:]
	return (sel.Host == "" || s.Get(host) == sel.Host) && (sel.Job == "" || s.Get(schema.AttrHPCJobID) == sel.Job) &&
		(pod == "" || s.Get(schema.AttrK8sPodName) == pod || (len(pod) >= 8 && strings.HasPrefix(s.Get(schema.AttrK8sPodUID), pod)))
}

// Narrows reports whether an engine or a job is named.
func (sel *Selector) Narrows() bool {
	return sel.Job != "" || sel.Pod != "" || len(sel.GPUs) > 0 || sel.Port != ""
}

// names reports whether an engine is at the address that is asked for.
func (sel *Selector) names(s *curves.Series) bool {
	local := func(name string) bool {
		return name == "localhost" || net.ParseIP(name).IsLoopback() || net.ParseIP(name).IsUnspecified()
	}
	address := s.Get(schema.AttrServerAddress)
	return sel.Port == "" || (sel.Port == s.Get(schema.AttrServerPort) &&
		(sel.Address == "" || strings.EqualFold(sel.Address, address) || (local(address) && (local(sel.Address) || sel.Address == s.Get(host)))))
}

// engines returns a subject for each engine that answered during the run.
func engines(data *curves.Data, run curves.Window) (all []*subject) {
	answering := data.Of(schema.InferenceTokens, schema.InferenceRequestsRunning, schema.GenAIServerRequestDuration).In(run)
	for _, group := range answering.By(engineKeys...) {
		s := &subject{data: data, run: run, engine: group[0]}
		pids := map[string]bool{}
		for _, series := range append(group, s.ofEngine(schema.InferenceStatus).In(run)...) {
			pids[series.Get(schema.AttrInferenceServerPID)] = true
		}
		delete(pids, "")
		s.owns = func(p *curves.Series) bool {
			return p.Get(host) == s.engine.Get(host) && (pids[p.Get(schema.AttrInferenceServerPID)] || pids[p.Get(pid)])
		}
		s.useGPUsOf(s.ofProcesses(presence...).In(run))
		all = append(all, s)
	}
	return all
}

func (s *subject) useGPUsOf(set curves.Set) {
	s.gpus = nil
	for _, group := range set.By(host, id) {
		s.gpus = append(s.gpus, group[0])
	}
	slices.SortFunc(s.gpus, func(a, b *curves.Series) int {
		return cmp.Or(cmp.Compare(a.Get(host), b.Get(host)), gpu.Compare(deviceOf(a), deviceOf(b)))
	})
}

func (s *subject) address() string {
	return net.JoinHostPort(s.engine.Get(schema.AttrServerAddress), s.engine.Get(schema.AttrServerPort))
}

// ErrAmbiguous says that several engines fit.
var ErrAmbiguous = errors.New("several engines fit, and a report is about one. Choose it with --endpoint, --pod, --job, --gpus or --host")

// choose finds the one engine that is meant, or else the job.
func choose(data *curves.Data, run curves.Window, o *Options) (*subject, error) {
	own := func(s *curves.Series) bool { return o.Own[s.Get(pid)] }
	onListed := func(s *curves.Series) bool { return o.GPUs.Has(deviceOf(s)) }
	all := slices.DeleteFunc(engines(data, run), func(s *subject) bool {
		return !o.names(s.engine) || !slices.ContainsFunc(append(s.ofProcesses(schema.ProcessCPUTime), s.engine), o.holds) ||
			(len(s.gpus) > 0 && !slices.ContainsFunc(s.gpus, onListed) && o.Port == "")
	})
	// A command that starts an engine, or uses a GPU itself, is no mere load generator.
	launched := slices.DeleteFunc(slices.Clone(all), func(s *subject) bool { return !o.Own[s.engine.Get(schema.AttrInferenceServerPID)] })
	trains := slices.ContainsFunc(data.Of(presence...), own)
	if len(launched) > 0 || (trains && o.Port == "") {
		all = launched
	}
	if placed := slices.DeleteFunc(slices.Clone(all), func(s *subject) bool { return len(s.gpus) == 0 }); len(o.GPUs) > 0 && len(placed) > 0 {
		all = placed
	}
	boards := data.Of(schema.HWPower, schema.HWGPUMemoryUsage, schema.HWGPUUtilization, schema.GPUWorkloadTime).In(run).Where(onListed)
	switch {
	case len(all) > 1:
		return nil, fmt.Errorf("%w:%s", ErrAmbiguous, list(all))
	case len(all) == 1:
		if len(o.GPUs) > 0 {
			all[0].useGPUsOf(boards.Where(alike(all[0].engine, host)))
		}
		return all[0], nil
	case o.Port != "":
		return nil, fmt.Errorf("no engine on port %s gave metrics during the run; check --endpoint%s", o.Port, list(engines(data, run)))
	}

	s := &subject{data: data, run: run, owns: func(p *curves.Series) bool { return o.holds(p) && (!trains || own(p)) }}
	processes := s.ofProcesses(presence...).In(run).Where(onListed)
	s.several = !trains && len(processes.By(schema.AttrHPCJobID, schema.AttrK8sPodUID)) > 1
	switch {
	case trains:
		s.useGPUsOf(processes)
	case o.Job != "" || o.Pod != "":
		s.useGPUsOf(append(processes, data.Of(schema.GPUAllocation).In(run).Where(o.holds).Where(onListed)...))
	case o.Own == nil || len(o.GPUs) > 0:
		s.useGPUsOf(boards.Where(o.holds))
	}
	if len(s.gpus) == 0 && o.Own == nil && len(data.Of(schema.NemoPayloadLines)) == 0 {
		return nil, errors.New("no engine and no GPU fits in that time; check the time range, and --job, --pod, --gpus and --host")
	}
	return s, nil
}

func list(all []*subject) (lines string) {
	for _, s := range all {
		lines += fmt.Sprintf("\n  --endpoint %s  %s %s on %s", s.address(), s.engine.Get(schema.AttrInferenceEngine), s.engine.Get(schema.AttrGenAIRequestModel), s.engine.Get(host))
		for _, g := range s.gpus {
			lines += ", GPU " + deviceOf(g).Name()
		}
	}
	return lines
}
