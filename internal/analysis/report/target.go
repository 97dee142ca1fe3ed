package report

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/timerange"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

const host, pid, id = schema.AttrHostName, schema.AttrProcessPID, schema.AttrHWID

// target is what a report is about: an engine or a job, and its GPUs.
type target struct {
	data *timerange.Data
	run  timerange.Window
	// engine is one of the engine's series, or nil for a job.
	engine *timerange.Series
	// owns says which process series are the target's.
	owns func(*timerange.Series) bool
	// gpus has one series of each GPU.
	gpus timerange.Set
	// several says that the processes belong to more than one job.
	several bool
	// watched says that the data is of one command from start to end.
	watched bool
	// trust is partial if any value may lack data that left no gap behind.
	trust timerange.Coverage
}

func alike(a *timerange.Series, keys ...string) func(*timerange.Series) bool {
	return func(b *timerange.Series) bool {
		return !slices.ContainsFunc(keys, func(key string) bool { return a.Get(key) != b.Get(key) })
	}
}

var engineKeys = []string{host, schema.AttrServerAddress, schema.AttrServerPort}

func (s *target) ofEngine(m *schema.Metric) timerange.Set {
	return s.data.Of(m).Where(alike(s.engine, engineKeys...))
}

func (s *target) ofProcesses(m ...*schema.Metric) timerange.Set { return s.data.Of(m...).Where(s.owns) }

func (s *target) ofGPU(g *timerange.Series, m ...*schema.Metric) timerange.Set {
	return s.data.Of(m...).Where(alike(g, host, id))
}

func (s *target) ofGPUs(m *schema.Metric) timerange.Set {
	return s.ofEachGPU(func(g *timerange.Series) timerange.Set { return s.ofGPU(g, m) })
}

func (s *target) ofEachGPU(of func(g *timerange.Series) timerange.Set) (set timerange.Set) {
	for _, g := range s.gpus {
		set = append(set, of(g)...)
	}
	return set
}

// presence are the metrics that a process has only while it is on a GPU.
var presence = []*schema.Metric{schema.ProcessGPUMemoryUsage}

func deviceOf(s *timerange.Series) *gpu.Device { return new(s.Device()) }

// holds reports whether a series fits the host, job and pod that are asked for.
func (sel *Selector) holds(s *timerange.Series) bool {
	pod := sel.Pod[strings.LastIndexByte(sel.Pod, '/')+1:]
	return (sel.Host == "" || s.Get(host) == sel.Host) && (sel.Job == "" || s.Get(schema.AttrHPCJobID) == sel.Job) &&
		(pod == "" || s.Get(schema.AttrK8sPodName) == pod || (len(pod) >= 8 && strings.HasPrefix(s.Get(schema.AttrK8sPodUID), pod)))
}

// Narrows reports whether an engine or a job is named.
func (sel *Selector) Narrows() bool {
	return sel.Job != "" || sel.Pod != "" || len(sel.GPUs) > 0 || sel.Port != ""
}

// names reports whether an engine is at the address that is asked for.
func (sel *Selector) names(s *timerange.Series) bool {
	local := func(name string) bool {
		return name == "localhost" || net.ParseIP(name).IsLoopback() || net.ParseIP(name).IsUnspecified()
	}
	address := s.Get(schema.AttrServerAddress)
	return sel.Port == "" || (sel.Port == s.Get(schema.AttrServerPort) &&
		(sel.Address == "" || strings.EqualFold(sel.Address, address) || (local(address) && (local(sel.Address) || sel.Address == s.Get(host)))))
}

// engines returns a target for each engine that answered during the run.
func engines(data *timerange.Data, run timerange.Window) (all []*target) {
	answering := data.Of(schema.InferenceTokens, schema.InferenceRequestsRunning, schema.GenAIServerRequestDuration).In(run)
	for _, group := range answering.By(engineKeys...) {
		s := &target{data: data, run: run, engine: group[0]}
		pids := map[string]bool{}
		for _, series := range append(group, s.ofEngine(schema.InferenceStatus).In(run)...) {
			pids[series.Get(schema.AttrInferenceServerPID)] = true
		}
		delete(pids, "")
		s.owns = func(p *timerange.Series) bool {
			return p.Get(host) == s.engine.Get(host) && (pids[p.Get(schema.AttrInferenceServerPID)] || pids[p.Get(pid)])
		}
		s.useGPUsOf(s.ofProcesses(presence...).In(run))
		all = append(all, s)
	}
	return all
}

func (s *target) useGPUsOf(set timerange.Set) {
	s.gpus = nil
	for _, group := range set.By(host, id) {
		s.gpus = append(s.gpus, group[0])
	}
	// A MIG instance is a part of its physical GPU, so the two must not be added up.
	physical := s.gpus.Where(func(g *timerange.Series) bool { return !deviceOf(g).Instance() })
	s.gpus = s.gpus.Where(func(g *timerange.Series) bool {
		d := deviceOf(g)
		holds := func(p *timerange.Series) bool {
			return p.Host == g.Host && (d.Index < 0 || d.Index == deviceOf(p).Index)
		}
		return !d.Instance() || !slices.ContainsFunc(physical, holds)
	})
	slices.SortFunc(s.gpus, func(a, b *timerange.Series) int {
		return cmp.Or(cmp.Compare(a.Get(host), b.Get(host)), gpu.Compare(deviceOf(a), deviceOf(b)))
	})
}

func (s *target) address() string {
	return net.JoinHostPort(s.engine.Get(schema.AttrServerAddress), s.engine.Get(schema.AttrServerPort))
}

// ErrAmbiguous says that several engines fit.
var ErrAmbiguous = errors.New("several engines fit, and a report is about one. Choose it with --endpoint, --pod, --job, --gpus or --host")

// choose finds the one engine that is meant, or else the job.
func choose(data *timerange.Data, run timerange.Window, o *Options) (*target, error) {
	own := func(s *timerange.Series) bool { return o.Own[s.Get(pid)] }
	onListed := func(s *timerange.Series) bool { return o.GPUs.Has(deviceOf(s)) }
	all := slices.DeleteFunc(engines(data, run), func(s *target) bool {
		return !o.names(s.engine) || !slices.ContainsFunc(append(s.ofProcesses(schema.ProcessCPUTime), s.engine), o.holds) ||
			(len(s.gpus) > 0 && !slices.ContainsFunc(s.gpus, onListed) && o.Port == "")
	})
	// A command that starts an engine, or uses a GPU itself, is no mere load generator.
	launched := slices.DeleteFunc(slices.Clone(all), func(s *target) bool { return !o.Own[s.engine.Get(schema.AttrInferenceServerPID)] })
	trains := slices.ContainsFunc(data.Of(presence...), own)
	if len(launched) > 0 || (trains && o.Port == "") {
		all = launched
	}
	if placed := slices.DeleteFunc(slices.Clone(all), func(s *target) bool { return len(s.gpus) == 0 }); len(o.GPUs) > 0 && len(placed) > 0 {
		all = placed
	}
	listed := data.Of(schema.HWPower, schema.HWGPUMemoryUsage, schema.HWGPUUtilization, schema.GPUWorkloadTime).In(run).Where(onListed)
	switch {
	case len(all) > 1:
		return nil, fmt.Errorf("%w:%s", ErrAmbiguous, list(all))
	case len(all) == 1:
		if len(o.GPUs) > 0 {
			all[0].useGPUsOf(listed.Where(alike(all[0].engine, host)))
		}
		return all[0], nil
	case o.Port != "":
		return nil, fmt.Errorf("no engine on port %s gave metrics during the run; check --endpoint%s", o.Port, list(engines(data, run)))
	}

	s := &target{data: data, run: run, owns: func(p *timerange.Series) bool { return o.holds(p) && (!trains || own(p)) }}
	processes := s.ofProcesses(presence...).In(run).Where(onListed)
	s.several = !trains && len(processes.By(schema.AttrHPCJobID, schema.AttrK8sPodUID)) > 1
	switch {
	case trains:
		s.useGPUsOf(processes)
	case o.Job != "" || o.Pod != "":
		s.useGPUsOf(append(processes, data.Of(schema.GPUAllocation).In(run).Where(o.holds).Where(onListed)...))
	case o.Own == nil || len(o.GPUs) > 0:
		s.useGPUsOf(listed.Where(o.holds))
	}
	if len(s.gpus) == 0 && o.Own == nil && len(data.Of(schema.NemoPayloadLines)) == 0 {
		return nil, errors.New("no engine and no GPU fits in that time; check the time range, and --job, --pod, --gpus and --host")
	}
	return s, nil
}

func list(all []*target) (lines string) {
	for _, s := range all {
		lines += fmt.Sprintf("\n  --endpoint %s  %s %s on %s", s.address(), s.engine.Get(schema.AttrInferenceEngine), s.engine.Get(schema.AttrGenAIRequestModel), s.engine.Get(host))
		for _, g := range s.gpus {
			lines += ", GPU " + deviceOf(g).Name()
		}
	}
	return lines
}
