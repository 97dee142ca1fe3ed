package samples

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// Selector chooses hosts by the first of its fields that is set. The zero value chooses all.
type Selector struct {
	// Hosts are names, for a caller that has found them itself.
	Hosts     []string
	Host, Job string
	// Pod is a name, with or without its namespace, or the beginning of a UID.
	Pod string
	// Port is an engine's.
	Port string
	// Holder is a job, an array or one of its tasks as 12_3, or a pod.
	Holder string
	User   string
}

// matchers returns label matchers, of which a series must fit one.
func (s Selector) matchers() []string {
	pod := s.Pod[strings.LastIndexByte(s.Pod, '/')+1:]
	switch {
	case len(s.Hosts) > 0:
		return []string{promquery.OneOf(promquery.Instance, s.Hosts...), promquery.OneOf(promquery.ExportedInstance, s.Hosts...)}
	case s.Host != "":
		return Selector{Hosts: []string{s.Host, s.Host[strings.IndexByte(s.Host, '/')+1:]}}.matchers()
	case s.Job != "":
		return []string{promquery.Equal(promquery.LabelOf(schema.AttrHPCJobID), s.Job)}
	case pod != "":
		return []string{
			promquery.Equal(promquery.LabelOf(schema.AttrK8sPodName), pod), promquery.Prefix(promquery.LabelOf(schema.AttrK8sPodUID), pod),
		}
	case s.Port != "":
		return []string{promquery.Equal(promquery.LabelOf(schema.AttrServerPort), s.Port)}
	case s.Holder != "":
		array, _, _ := strings.Cut(s.Holder, "_")
		return slices.Concat(Selector{Job: s.Holder}.matchers(), Selector{Pod: s.Holder}.matchers(),
			[]string{promquery.Equal(promquery.LabelOf(schema.AttrHPCJobArrayID), array)})
	case s.User != "":
		return []string{promquery.Equal(promquery.LabelOf(schema.AttrProcessOwner), s.User)}
	default:
		return []string{""}
	}
}

// Hosts are the chosen ones.
type Hosts struct {
	promquery.Hosts
	// names has those by which views know them, which tell apart the namesakes of several clusters.
	names    map[string]bool
	Clusters promquery.Clusters
}

// Has reports whether the host that views know by a name is among them.
func (h *Hosts) Has(name string) bool { return h.names[name] }

// matcher keeps a fleet's other series from being fetched. It is empty for so many hosts that a server would refuse it.
func (h *Hosts) matcher() string { return h.Matcher(12 << 10) }

// signsOfLife returns a matcher of some metrics of which any host with a GPU or an engine has one. A GPU that is lost has only its status.
func signsOfLife(more ...*schema.Metric) string {
	var names []string
	for _, m := range append(more, schema.InferenceTokens, schema.InferenceServerInfo, schema.HWPower, schema.HWStatus) {
		names = append(names, promquery.NameOf(m))
	}
	return promquery.OneOf(model.MetricNameLabel, names...)
}

// ErrNoSeries says that a Prometheus has nothing of the chosen hosts.
var ErrNoSeries = errors.New("no gpuproc series fits in that time; check the time range and the choice of engine or job, " +
	"and that the collector's metrics reach this Prometheus")

// FindHosts returns the chosen hosts that have data in a time range.
func (r *Reader) FindHosts(ctx context.Context, from, to time.Time) (*Hosts, error) {
	found, err := r.findSeries(ctx, from, to)
	if err != nil {
		return nil, err
	}
	if s := r.Selector; !r.Live && s.Host == "" && s.Job+s.Pod+s.Port != "" {
		found = append(found, r.restOfDeployments(ctx, found, from, to)...)
	}
	if len(found) == 0 {
		return nil, ErrNoSeries
	}

	hosts := &Hosts{Hosts: promquery.Hosts{Label: promquery.Instance}, names: map[string]bool{}}
	labelled := false
	for _, labels := range found {
		hosts.Names, labelled = append(hosts.Names, promquery.Host(labels)), labelled || labels[promquery.Cluster] != ""
		if labels[promquery.ExportedInstance] != "" {
			hosts.Label = promquery.ExportedInstance
		}
	}
	hosts.Names = slices.Compact(slices.Sorted(slices.Values(hosts.Names)))
	if labelled {
		hosts.Clusters, err = r.Client.Clusters(ctx, promquery.Selector("", promquery.Heartbeat, hosts.matcher(), r.Matchers), from, to, to)
		hosts.Clusters.Qualify = r.Selector.Job+r.Selector.Pod != "" // Each cluster has its own of that name.
	}
	for _, labels := range found {
		if name := hosts.Clusters.HostName(model.Metric(labels)); !strings.Contains(r.Selector.Host, "/") || name == r.Selector.Host {
			hosts.names[name] = true
		}
	}
	if err == nil && len(hosts.names) == 0 {
		return nil, ErrNoSeries
	}
	return hosts, err
}

// Others returns the hosts beside the present ones that had data in a time range. There are none if hosts were chosen.
func (r *Reader) Others(ctx context.Context, hosts *Hosts, from, to time.Time) (names []string, err error) {
	if !slices.Equal(r.Selector.matchers(), []string{""}) {
		return nil, nil
	}
	const patience = 5 * time.Second // A view waits for this before its first frame.
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	found, err := r.Client.Places(ctx, []string{promquery.Selector("", promquery.Heartbeat, r.Matchers)}, from, to)
	for _, labels := range found {
		if name := hosts.Clusters.HostName(model.Metric(labels)); name != "" && !hosts.Has(name) {
			names = append(names, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}

// findSeries returns the labels of some series of each chosen host. A server's index also lists the processes of jobs that ended
// earlier that day, of which there can be too many, so it is asked only for a time range.
func (r *Reader) findSeries(ctx context.Context, from, to time.Time) (found []model.LabelSet, err error) {
	var selectors []string
	for _, m := range r.Selector.matchers() {
		signs := signsOfLife(schema.ProcessGPUMemoryUsage, schema.GPUAllocation)
		if m == "" || r.Selector.Host != "" || len(r.Selector.Hosts) > 0 {
			signs = signsOfLife()
		}
		selectors = append(selectors, promquery.Selector("", signs, m, r.Matchers))
	}
	if !r.Live {
		return r.Client.Series(ctx, selectors, from, to)
	}
	return r.Client.Places(ctx, selectors, from, to)
}
