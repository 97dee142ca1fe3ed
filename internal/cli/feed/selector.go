package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

const maxHosts = 32

// Selector chooses hosts by the first of its fields that is set. The zero value chooses all.
type Selector struct {
	Host, Job string
	// Pod is a name, with or without its namespace, or the beginning of a UID.
	Pod string
	// Port is an engine's.
	Port string
}

// matchers returns label matchers, of which a series must fit one.
func (s Selector) matchers() []string {
	equal := func(label, value string) string { return label + "=" + strconv.Quote(value) }
	pod := s.Pod[strings.LastIndexByte(s.Pod, '/')+1:]
	switch {
	case s.Host != "":
		return []string{equal(instanceLabel, s.Host), equal(exportedInstanceLabel, s.Host)}
	case s.Job != "":
		return []string{equal(LabelOf(schema.AttrHPCJobID), s.Job)}
	case pod != "":
		byUID := LabelOf(schema.AttrK8sPodUID) + "=~" + strconv.Quote(regexp.QuoteMeta(pod)+".*")
		return []string{equal(LabelOf(schema.AttrK8sPodName), pod), byUID}
	case s.Port != "":
		return []string{equal(LabelOf(schema.AttrServerPort), s.Port)}
	default:
		return []string{""}
	}
}

// findHosts returns a matcher of the chosen hosts, so that a fleet's other series are never fetched.
func (q *querier) findHosts(ctx context.Context, from, to time.Time) (matcher string, err error) {
	var names, selectors []string
	// A GPU that is lost has only its status.
	signs := []*schema.Metric{
		schema.InferenceTokens, schema.InferenceServerInfo,
		schema.ProcessGPUMemoryUsage, schema.GPUAllocation, schema.HWPower, schema.HWStatus,
	}
	for _, m := range signs {
		names = append(names, NameOf(m))
	}
	for _, m := range q.Selector.matchers() {
		selectors = append(selectors, fmt.Sprintf(`{__name__=~%q,%s}`, strings.Join(names, "|"), m))
	}
	found, warnings, _, err := q.api.Series(ctx, selectors, from, to)
	if err != nil {
		return "", fmt.Errorf("%s %w", q.Name(), unreachable(err))
	}
	q.reportWarnings(warnings)
	if q.Selector.Host == "" && q.Selector != (Selector{}) {
		found = append(found, q.restOfDeployments(ctx, found, from, to)...)
	}

	hosts, label := map[string]bool{}, instanceLabel
	for _, labels := range found {
		hosts[regexp.QuoteMeta(string(cmp.Or(labels[exportedInstanceLabel], labels[instanceLabel])))] = true
		if labels[exportedInstanceLabel] != "" {
			label = exportedInstanceLabel
		}
	}
	switch {
	case len(hosts) == 0:
		return "", errors.New("no gpuproc series fits in that time; check the time range and the choice of engine or job, " +
			"and that the collector's metrics reach this Prometheus")
	case len(hosts) > maxHosts:
		return "", fmt.Errorf("%d hosts fit, and the limit is %d; choose one with --host", len(hosts), maxHosts)
	}
	return label + "=~" + strconv.Quote(strings.Join(slices.Sorted(maps.Keys(hosts)), "|")), nil
}
