package report

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/timerange"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

var engineKeys = []string{host, schema.AttrServerAddress, schema.AttrServerPort}

func (s *target) ofEngine(m *schema.Metric) timerange.Set {
	return s.data.Of(m).Where(alike(s.engine, engineKeys...))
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

func (s *target) address() string {
	return net.JoinHostPort(s.engine.Get(schema.AttrServerAddress), s.engine.Get(schema.AttrServerPort))
}

// ErrAmbiguous says that several engines fit.
var ErrAmbiguous = errors.New("several engines fit, and a report is about one. Choose it with --endpoint, --pod, --job, --gpus or --host")

// chooseEngine finds the one engine that is meant. It returns nil if the report is about a job.
func chooseEngine(data *timerange.Data, run timerange.Window, o *Options) (*target, error) {
	all := slices.DeleteFunc(engines(data, run), func(s *target) bool {
		return !o.names(s.engine) || !slices.ContainsFunc(append(s.ofProcesses(schema.ProcessCPUTime), s.engine), o.holds) ||
			(len(s.gpus) > 0 && !slices.ContainsFunc(s.gpus, o.isListed) && o.Port == "")
	})
	// A command that starts an engine, or uses a GPU itself, is no mere load generator.
	launched := slices.DeleteFunc(slices.Clone(all), func(s *target) bool { return !o.Own[s.engine.Get(schema.AttrInferenceServerPID)] })
	trains := slices.ContainsFunc(data.Of(presence...), o.isOwn)
	if len(launched) > 0 || (trains && o.Port == "") {
		all = launched
	}
	if placed := slices.DeleteFunc(slices.Clone(all), func(s *target) bool { return len(s.gpus) == 0 }); len(o.GPUs) > 0 && len(placed) > 0 {
		all = placed
	}
	switch {
	case len(all) > 1:
		return nil, fmt.Errorf("%w:%s", ErrAmbiguous, list(all))
	case len(all) == 1:
		if len(o.GPUs) > 0 {
			all[0].useGPUsOf(o.listedGPUs(data, run).Where(alike(all[0].engine, host)))
		}
		return all[0], nil
	case o.Port != "":
		return nil, fmt.Errorf("no engine on port %s gave metrics during the run; check --endpoint%s", o.Port, list(engines(data, run)))
	}
	return nil, nil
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
