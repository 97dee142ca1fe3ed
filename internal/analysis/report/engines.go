package report

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/evidence"
	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// engineTarget is the part of a target that only an engine has.
type engineTarget struct {
	deployment *deployment
	// counting has a series of each endpoint whose tokens count.
	counting timerange.Set
	// unsure holds the reasons for which the GPUs may not be all that made the tokens.
	unsure []string
	// silence is the state of an engine that never gave metrics, or "".
	silence string
	// downtime is when the engine was restarting.
	downtime timerange.Windows
	// held is all of its time, and spans say what that went to.
	held  timerange.Window
	spans []judge.Span
	// lag is Source.Lag.
	lag float64
	// named says that the user has named the GPUs, so they count with or without a process.
	named bool
}

func (s *target) ofEngine(m *schema.Metric) timerange.Set {
	return s.data.Of(m).Where(func(one *timerange.Series) bool { return slices.ContainsFunc(s.counting, alike(one, engineKeys...)) })
}

// names reports whether an engine is at the address that is asked for.
func (sel *Selector) names(s *timerange.Series) bool {
	local, address := evidence.IsLocal, s.Get(schema.AttrServerAddress)
	return sel.Port == "" || (sel.Port == s.Get(serverPort) &&
		(sel.Address == "" || strings.EqualFold(sel.Address, address) || (local(address) && (local(sel.Address) || sel.Address == s.Host))))
}

// engines returns a target for each deployment that answered during the run.
func engines(data *timerange.Data, run timerange.Window, sel *Selector) (all []*target) {
	for _, d := range findDeployments(data, run, sel) {
		d.narrowTo(sel)
		d.checkServers()
		all = append(all, d.target())
	}
	return all
}

func (d *deployment) target() *target {
	s := &target{data: d.data, run: d.run, owns: d.owns}
	s.deployment, s.counting = d, d.counting()
	s.engine = s.counting[0]
	s.useGPUsOf(d.onGPUs())
	return s
}

// silentEngines returns a target for each server of a known engine that was loading, or gave no metrics.
func silentEngines(data *timerange.Data, run timerange.Window) (all []*target) {
	status := data.Of(schema.InferenceStatus).In(run).Where(func(s *timerange.Series) bool { return s.Get(engineName) != "" })
	for _, server := range status.By(host, serverPID) {
		latest := server[len(server)-1]
		state := latest.Get(schema.AttrInferenceState)
		if latest.Get(serverPID) == "" || state == "down" || len(server.With(schema.AttrInferenceState, "up")) > 0 {
			continue
		}
		e := &endpoint{Series: latest, servers: map[processKey]bool{keyOf(latest, serverPID): true}}
		s := (&deployment{data: data, run: run, endpoints: []*endpoint{e}}).target()
		s.silence, all = state, append(all, s)
	}
	return all
}

func (s *target) address() string { return addressOf(s.engine) }

// ErrAmbiguous says that several engines fit.
var ErrAmbiguous = errors.New("several engines fit, and a report is about one. Choose it with --endpoint, --pod, --job, --gpus or --host")

// chooseEngine finds the one engine that is meant. It returns nil if the report is about a job.
func chooseEngine(data *timerange.Data, run timerange.Window, o *Options) (*target, error) {
	if o.AsJob {
		return nil, nil
	}
	all := o.fitting(data, engines(data, run, &o.Selector))
	if len(all) == 0 {
		all = slices.DeleteFunc(o.fitting(data, silentEngines(data, run)), func(s *target) bool { return !o.meansSilent(s) })
		if len(all) > 1 {
			all = nil
		}
	}
	switch {
	case len(all) > 1:
		return nil, fmt.Errorf("%w:%s", ErrAmbiguous, list(all))
	case len(all) == 1:
		all[0].settleGPUs(o)
		all[0].downtime = all[0].findDowntime()
		return all[0], nil
	case o.Port != "":
		others := list(engines(data, run, &Selector{}))
		return nil, fmt.Errorf("no engine on port %s gave metrics during the run; check --endpoint%s", o.Port, others)
	}
	return nil, nil
}

// fitting returns the engines that the options allow.
func (o *Options) fitting(data *timerange.Data, all []*target) []*target {
	all = slices.DeleteFunc(all, func(s *target) bool {
		d := s.deployment
		named := slices.ContainsFunc(d.endpoints, func(e *endpoint) bool { return o.names(e.Series) })
		series := slices.Concat(s.ofProcesses(schema.ProcessCPUTime, schema.ProcessGPUMemoryUsage), s.counting, d.info)
		return !named || !slices.ContainsFunc(series, o.holds) || (len(s.gpus) > 0 && !slices.ContainsFunc(s.gpus, o.isListed) && o.Port == "")
	})
	// A command that starts an engine, or uses a GPU itself, is no mere load generator.
	launched := slices.DeleteFunc(slices.Clone(all), func(s *target) bool { return !o.launched(s) })
	trains := slices.ContainsFunc(data.Of(presence...), o.isOwn)
	if len(launched) > 0 || (trains && o.Port == "") {
		all = launched
	}
	placed := slices.DeleteFunc(slices.Clone(all), func(s *target) bool { return len(s.gpus) == 0 })
	if len(o.GPUs) > 0 && len(placed) > 0 {
		return placed
	}
	return all
}

func (o *Options) launched(s *target) bool {
	return slices.ContainsFunc(s.counting, func(e *timerange.Series) bool { return o.Own[e.Get(serverPID)] })
}

// meansSilent reports whether a report is about an engine without metrics, and not about a job beside it.
func (o *Options) meansSilent(s *target) bool {
	others := s.data.Of(presence...).In(s.run).Where(func(p *timerange.Series) bool { return o.holds(p) && o.isListed(p) && !s.owns(p) })
	return o.Port != "" || (len(others) == 0 && (len(s.gpus) > 0 || o.launched(s)))
}

// settleGPUs takes the GPUs that --gpus names, and notes why they may not be all.
func (s *target) settleGPUs(o *Options) {
	d := s.deployment
	found, named := d.foundGPUs(), d.namedGPUs()
	s.unsure = slices.Concat(d.doubts, d.missingParts())
	s.named = len(o.GPUs) > 0
	if s.named {
		// An index means a GPU on each of the deployment's hosts, and a UUID one on any host.
		hosts := slices.Concat(s.counting, d.info, s.gpus)
		uuids := slices.DeleteFunc(slices.Clone(o.GPUs), func(entry string) bool { _, err := strconv.Atoi(entry); return err == nil })
		s.useGPUsOf(o.listedGPUs(s.data, s.run).Where(func(g *timerange.Series) bool {
			return uuids.Names(deviceOf(g)) || slices.ContainsFunc(hosts, alike(g, host))
		}))
		if len(s.gpus) > len(d.onGPUs().By(host, id)) {
			s.unsure = nil
		} else {
			s.unsure = d.missingParts()
		}
		found = len(s.gpus)
	}
	if len(s.gpus) > 0 && (found < named || (found > named && named > 0 && d.info.Get(rank) != "" && len(o.GPUs) == 0)) {
		s.unsure = append(s.unsure, fmt.Sprintf("its command line names %d GPUs, and the count here is %d", named, found))
	}
}

// describeEngine returns the engine's entry in the report.
func (s *target) describeEngine() *Engine {
	e := &Engine{Name: s.engine.Get(engineName), Model: s.engine.Get(modelName), Host: s.engine.Host, Address: s.address()}
	for _, one := range s.deployment.endpoints {
		e.Servers = append(e.Servers, Server{Host: one.Host, Address: addressOf(one.Series), Role: one.info.Get(role)})
	}
	for _, worker := range s.deployment.info.With(serverPort, "").By(host, serverPID) {
		e.Servers = append(e.Servers, Server{Host: worker[0].Host, Role: worker.Get(role)})
	}
	if len(e.Servers) == 1 {
		e.Servers = nil
	}
	return e
}

// Server is one of the servers of a deployment that has several.
type Server struct {
	Host string `json:"host"`
	// Address is absent for one without a metrics endpoint.
	Address string `json:"address,omitempty"`
	Role    string `json:"role,omitempty"`
}

func list(all []*target) (lines string) {
	for _, s := range all {
		lines += fmt.Sprintf("\n  --endpoint %s  %s %s on %s", s.address(), s.engine.Get(engineName), s.engine.Get(modelName), s.engine.Host)
		for _, g := range s.gpus {
			lines += ", " + s.gpuLabel(g)
		}
	}
	return lines
}
