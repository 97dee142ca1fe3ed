package report

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/inference/launch"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

const (
	serverPID, serverPort = schema.AttrInferenceServerPID, schema.AttrServerPort
	engineName, modelName = schema.AttrInferenceEngine, schema.AttrGenAIRequestModel
	jobID, rank, role     = schema.AttrHPCJobID, schema.AttrInferenceRank, schema.AttrInferenceRole
)

var engineKeys = []string{host, schema.AttrServerAddress, serverPort}

// processKey identifies a process among many hosts.
type processKey struct{ host, pid string }

func keyOf(s *timerange.Series, attribute string) processKey {
	return processKey{host: s.Host, pid: s.Get(attribute)}
}

// endpoint is a metrics endpoint of an engine.
type endpoint struct {
	// Series is any one of its series.
	*timerange.Series
	// servers are the processes that were behind it, one after the other, and info is what they said of themselves.
	servers map[processKey]bool
	info    timerange.Set
	// up is from its first answer to its last.
	up timerange.Window
}

func addressOf(s *timerange.Series) string {
	return net.JoinHostPort(cmp.Or(s.Get(schema.AttrServerAddress), "localhost"), s.Get(serverPort))
}

func newEndpoint(data *timerange.Data, run timerange.Window, group timerange.Set) *endpoint {
	e := &endpoint{Series: group[0], servers: map[processKey]bool{}, up: group.Span()}
	status := data.Of(schema.InferenceStatus).Where(alike(e.Series, engineKeys...)).In(run)
	if up := status.With(schema.AttrInferenceState, "up"); len(up) > 0 {
		e.up = up.Span()
	}
	for _, s := range slices.Concat(group, status) {
		if s.Get(serverPID) != "" {
			e.servers[keyOf(s, serverPID)] = true
		}
	}
	e.info = data.Of(schema.InferenceServerInfo).In(run).Where(alike(e.Series, engineKeys...))
	return e
}

// deploymentName is equal for the endpoints of one deployment, also if a server has restarted.
func (e *endpoint) deploymentName() string {
	if scope := e.info.Get(schema.AttrInferenceDeploymentScope); scope == "" || (scope == launch.ScopeServer && e.info.Get(rank) == "") {
		return e.Host + " " + addressOf(e.Series)
	}
	return e.info.Get(schema.AttrInferenceDeployment)
}

// deployment is the servers that make tokens together, and their processes.
type deployment struct {
	data      *timerange.Data
	run       timerange.Window
	endpoints []*endpoint
	// info has the series of all its servers, also of those that count no tokens.
	info timerange.Set
	// adopted are the GPU processes that no server of it is an ancestor of, such as actors on Ray.
	adopted map[processKey]bool
	// doubts are the reasons for which its GPUs may be others than those that were found.
	doubts []string
}

// findDeployments joins the endpoints that answered during the run with the servers and processes that work for them.
func findDeployments(data *timerange.Data, run timerange.Window, sel *Selector) (all []*deployment) {
	answering := data.Of(schema.InferenceTokens, schema.InferenceRequestsRunning, schema.GenAIServerRequestDuration).In(run)
	byName := map[string]*deployment{}
	for _, group := range answering.By(engineKeys...) {
		e := newEndpoint(data, run, group)
		d := byName[e.deploymentName()]
		if d == nil {
			d = &deployment{data: data, run: run, adopted: map[processKey]bool{}}
			byName[e.deploymentName()], all = d, append(all, d)
		}
		d.endpoints = append(d.endpoints, e)
	}
	for _, d := range all {
		var names []string
		for _, e := range d.endpoints {
			for _, s := range e.info {
				names = append(names, s.Get(schema.AttrInferenceDeployment))
			}
		}
		d.info = data.Of(schema.InferenceServerInfo).In(run).With(schema.AttrInferenceDeployment, names...)
	}
	if sel.Port == "" && sel.Pod == "" {
		all = joinRestarts(all)
	}
	adoptStrays(data, run, all)
	return all
}

func (d *deployment) lead() *endpoint { return d.endpoints[0] }

// up is from the first answer of any endpoint to the last.
func (d *deployment) up() timerange.Window {
	w := timerange.Never
	for _, e := range d.endpoints {
		w = w.Hull(e.up)
	}
	return w
}

func (d *deployment) hasServer(key processKey) bool {
	return key.pid != "" && (slices.ContainsFunc(d.endpoints, func(e *endpoint) bool { return e.servers[key] }) ||
		slices.ContainsFunc(d.info, func(s *timerange.Series) bool { return keyOf(s, serverPID) == key }))
}

// rankInTitle finds the data-parallel rank in the title of one of vLLM's workers.
var rankInTitle = regexp.MustCompile(`_DP(\d+)`)

// owns reports whether a process series is of the deployment. Where a server has a
// port for each rank, only the ranks whose tokens are counted belong to it.
func (d *deployment) owns(p *timerange.Series) bool {
	if d.adopted[keyOf(p, pid)] {
		return true
	}
	if !d.hasServer(keyOf(p, serverPID)) && !d.hasServer(keyOf(p, pid)) {
		return false
	}
	if d.lead().info.Get(rank) == "" {
		return true
	}
	own := rankInTitle.FindStringSubmatch(p.Get(schema.AttrProcessTitle))
	return own == nil || slices.ContainsFunc(d.endpoints, func(e *endpoint) bool { return e.info.Get(rank) == own[1] })
}

func (d *deployment) onGPUs() timerange.Set { return d.data.Of(presence...).In(d.run).Where(d.owns) }

func (d *deployment) job() string {
	return cmp.Or(d.info.Get(jobID), d.data.Of(schema.ProcessCPUTime, schema.ProcessGPUMemoryUsage).Where(d.owns).Get(jobID))
}

// joinRestarts makes one deployment of an engine and of the one that took its place at another address.
func joinRestarts(all []*deployment) (joined []*deployment) {
	slices.SortStableFunc(all, func(a, b *deployment) int { return cmp.Compare(a.up().From, b.up().From) })
	for _, d := range all {
		if at := slices.IndexFunc(joined, d.replaces); at >= 0 {
			joined[at].endpoints, joined[at].info = append(joined[at].endpoints, d.endpoints...), append(joined[at].info, d.info...)
		} else {
			joined = append(joined, d)
		}
	}
	return joined
}

// replaces reports whether the same model began to be served on the same GPUs, in the same job, after another had ended.
func (d *deployment) replaces(earlier *deployment) bool {
	if d.up().From < earlier.up().To || !alike(d.lead().Series, host, engineName, modelName)(earlier.lead().Series) {
		return false
	}
	now, before := d.onGPUs(), earlier.onGPUs()
	wasUsed := func(p *timerange.Series) bool { return slices.ContainsFunc(before, alike(p, host, id)) }
	return d.job() == earlier.job() && (len(now)+len(before) == 0 || slices.ContainsFunc(now, wasUsed))
}

// adoptStrays gives each engine process that has no known server to the one deployment that can be meant.
func adoptStrays(data *timerange.Data, run timerange.Window, all []*deployment) {
	servers := map[processKey]bool{}
	for _, s := range data.Of(schema.InferenceServerInfo, schema.InferenceStatus, schema.InferenceTokens) {
		servers[keyOf(s, serverPID)] = s.Get(serverPID) != ""
	}
	strays := data.Of(presence...).In(run).Where(func(p *timerange.Series) bool {
		return p.Get(engineName) != "" && !servers[keyOf(p, serverPID)]
	})
	claimants := map[*timerange.Series][]*deployment{}
	for _, d := range all {
		for _, p := range d.claims(strays) {
			claimants[p] = append(claimants[p], d)
		}
	}
	for _, p := range strays {
		for _, d := range claimants[p] {
			if len(claimants[p]) == 1 {
				d.adopted[keyOf(p, pid)] = true
			} else {
				d.doubt("it cannot be told which of several engines some workers belong to, so those are left out")
			}
		}
	}
}

func isOnRay(p *timerange.Series) bool {
	return p.Get(serverPID) == "" && strings.HasPrefix(p.Get(schema.AttrProcessTitle), "ray::")
}

// claims returns the strays that may work for the deployment.
func (d *deployment) claims(strays timerange.Set) timerange.Set {
	lead, job := d.lead(), d.job()
	strays = strays.In(d.up()).With(engineName, lead.Get(engineName)).Where(func(p *timerange.Series) bool {
		return job == "" || p.Get(jobID) == "" || p.Get(jobID) == job
	})
	if len(lead.servers) == 0 || len(strays) == 0 {
		return nil
	}
	found, named, declared := d.foundGPUs(), d.namedGPUs(), d.info.Get(schema.AttrInferenceExecutor) == launch.Ray
	if actors := strays.Where(isOnRay); len(actors) > 0 && (declared || found < max(named, 1)) {
		near := actors.Where(func(p *timerange.Series) bool { return p.Host == lead.Host || (job != "" && p.Get(jobID) == job) })
		if len(near) > 0 && found+gpusAtOnce(near) >= named {
			actors = near
		}
		total := found + gpusAtOnce(actors)
		if (named > 0 && total > named) || (named == 0 && (!declared || len(actors) > len(near))) {
			d.doubt("nothing shows that all of the Ray workers that are counted work for this engine")
		}
		return actors
	}

	// What is left are servers on hosts that do not discover engines, or in data from before servers described themselves.
	scope := d.info.Get(schema.AttrInferenceDeploymentScope)
	if scope == launch.ScopeServer || (named > 0 && found >= named && lead.Get(engineName) != identity.Dynamo) {
		return nil
	}
	others := strays.Where(func(p *timerange.Series) bool {
		if job != "" || p.Get(serverPID) == "" {
			return p.Get(serverPID) != "" && p.Get(jobID) == job
		}
		return (scope != "" || lead.Get(engineName) == identity.Dynamo) && p.Get(modelName) == lead.Get(modelName)
	})
	if len(others) > 0 && scope != launch.ScopeJob {
		d.doubt("some servers that are counted do not say which deployment they belong to")
	}
	return others
}

func (d *deployment) doubt(reason string) {
	if !slices.Contains(d.doubts, reason) {
		d.doubts = append(d.doubts, reason)
	}
}

// mostAtOnce returns the largest sum of a value over the groups that existed at one time, so that a restart counts once.
func mostAtOnce(groups []timerange.Set, value func(timerange.Set) float64) (most int) {
	spans := make([]timerange.Window, len(groups))
	for i, group := range groups {
		spans[i] = group.Span()
	}
	for _, begun := range spans {
		var sum float64
		for i, span := range spans {
			if span.From <= begun.From && span.To >= begun.From {
				sum += value(groups[i])
			}
		}
		most = max(most, int(sum))
	}
	return most
}

// gpusAtOnce counts a GPU once for each server that uses it, as their command lines do.
func gpusAtOnce(processes timerange.Set) int {
	return mostAtOnce(processes.By(host, id, serverPID), func(timerange.Set) float64 { return 1 })
}

func (d *deployment) foundGPUs() int { return gpusAtOnce(d.onGPUs()) }

// namedGPUs returns how many GPUs the servers' command lines ask for, or 0 if they do not say.
func (d *deployment) namedGPUs() int {
	keys := []string{host, serverPID, serverPort}
	named := d.data.Of(schema.InferenceServerGpus).Where(func(s *timerange.Series) bool {
		return slices.ContainsFunc(d.info, alike(s, keys...))
	})
	return mostAtOnce(named.By(keys...), func(server timerange.Set) float64 { return server.Peak().Value })
}

// narrowTo leaves only the endpoints that are asked for, if each endpoint takes whole requests on GPUs of its own.
func (d *deployment) narrowTo(sel *Selector) {
	asked := slices.DeleteFunc(slices.Clone(d.endpoints), func(e *endpoint) bool { return !sel.names(e.Series) })
	if sel.Port == "" || len(asked) == 0 || d.info.Get(role) != "" {
		return
	}
	d.endpoints, d.info = asked, nil
	for _, e := range asked {
		d.info = append(d.info, e.info...)
	}
}

// counting returns a series of each endpoint whose tokens count. A prefill instance sees every request
// that a decode instance sees, and gives one token of it.
func (d *deployment) counting() (set timerange.Set) {
	for _, e := range d.endpoints {
		if !d.prefills(e) {
			set = append(set, e.Series)
		}
	}
	if len(set) == 0 {
		for _, e := range d.endpoints {
			set = append(set, e.Series)
		}
	}
	return set
}

func (d *deployment) prefills(e *endpoint) bool {
	if e.info.Get(role) != launch.PrefillOrDecode {
		return e.info.Get(role) == launch.Prefill
	}
	of := func(m *schema.Metric) timerange.Set { return d.data.Of(m).Where(alike(e.Series, engineKeys...)) }
	requests := of(schema.GenAIServerRequestDuration).Part(reader.CountPart).Increase(d.run).Or(of(schema.InferenceRequests).Increase(d.run))
	return of(schema.InferenceTokens).With(schema.AttrGenAITokenType, "output").Increase(d.run).Over(requests).Below(1.5)
}

// checkServers adds the doubts that the servers themselves raise.
func (d *deployment) checkServers() {
	if d.info.Get(schema.AttrInferenceDeploymentScope) == launch.ScopeName && len(d.info.By(host)) > 1 {
		d.doubt("its servers on several hosts have nothing in common but the name " + d.info.Get(schema.AttrInferenceDeployment))
	}
}

// missingParts returns what the deployment is known to lack, whichever GPUs are named.
func (d *deployment) missingParts() (reasons []string) {
	servers := func(roles ...string) int { return len(d.info.With(role, roles...).By(host, serverPID)) }
	either := servers(launch.PrefillOrDecode)
	if prefill, decode := servers(launch.Prefill), servers(launch.Decode); prefill+decode+either > 0 &&
		min(prefill, 1)+min(decode, 1)+either < 2 {
		reasons = append(reasons, "only one half of a disaggregated deployment was found")
	}
	for _, server := range d.info.By(host, serverPID, serverPort) {
		port := server.Get(serverPort)
		answered := func(e *endpoint) bool { return e.servers[keyOf(server[0], serverPID)] && e.Get(serverPort) == port }
		if port != "" && !slices.ContainsFunc(d.endpoints, answered) && server.Span().Overlaps(d.up()) {
			reasons = append(reasons, "its server on port "+port+" of "+server[0].Host+" gave no metrics")
		}
	}
	return reasons
}
