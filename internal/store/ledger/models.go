package ledger

import (
	"context"
	"fmt"
	"strings"

	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// unknownProfile stands in the model of an instance whose source gives none.
const unknownProfile = " MIG "

func modelOf(labels model.Metric) string {
	name := value(labels, schema.AttrHWModel)
	if value(labels, schema.AttrHWParent) != "" && gpu.Profile(name) == "" {
		return accounting.BoardOf(name) + unknownProfile
	}
	return name
}

// findModels notes each host's GPUs. The server's index knows them, so no sample is read.
func findModels(ctx context.Context, client *promquery.Client, l *accounting.Ledger) error {
	series, err := client.Series(ctx, []string{promquery.Selector("", named(schema.HWGPUMemoryLimit))}, l.Period.From, l.Period.To)
	partitioned := map[string]bool{}
	for _, labels := range series {
		partitioned[value(model.Metric(labels), schema.AttrHWParent)] = true
	}
	for _, set := range series {
		labels := model.Metric(set)
		host, name := l.Clusters.HostName(labels), modelOf(labels)
		if l.Boards[host] == nil {
			l.Boards[host], l.Offered[host] = map[string]string{}, map[string]bool{}
		}
		// A GPU that was replaced has its successor's index.
		index := value(labels, schema.AttrGPUIndex)
		l.Boards[host][index] = max(l.Boards[host][index], accounting.BoardOf(name))
		if !partitioned[value(labels, schema.AttrHWID)] {
			l.Offered[host][name] = true
		}
	}
	return err
}

// describe counts each MIG instance as its share of a GPU, and notes what the tallies tell of their hosts.
func describe(l *accounting.Ledger) {
	for h, t := range l.Tallies {
		if strings.HasSuffix(h.Model, unknownProfile) {
			t.Inferred = t.Held()
			t.Scale(1 / float64(gpu.SlicesOf(h.Model)))
		}
		t.Scale(gpu.ShareOfBoard(h.Model))
		l.Simulated, l.Named[h.Host] = l.Simulated || strings.HasPrefix(h.Model, "Simulated"), true
		if _, watched := l.Covered[h.Host]; !watched && t.Held() >= 1 {
			l.Unwatched[h.Host] = true
		}
	}
}

// findPeaks notes the most VRAM that one process of each job has had on each host.
func (r *reader) findPeaks() error {
	type jobOnHost struct{ job, pod, host string }
	tallies := map[jobOnHost]*accounting.Tally{}
	for h, t := range r.ledger.Tallies {
		if h.Job+h.PodUID != "" && t.Held() >= 1 {
			tallies[jobOnHost{h.Job, h.PodUID, h.Host}] = t
		}
	}
	query := fmt.Sprintf("max by (%s, %s) (%s)", promquery.PlaceLabels, labelList(schema.AttrHPCJobID, schema.AttrK8sPodUID),
		over("max_over_time", r.onHosts(named(schema.ProcessGPUMemoryUsage)), r.ledger.Period.Length()))
	return r.ask(r.ledger.Period.To, query, func(labels model.Metric, bytes float64) {
		key := jobOnHost{job: value(labels, schema.AttrHPCJobID), host: r.clusters.HostName(labels)}
		if key.job == "" {
			key.pod = value(labels, schema.AttrK8sPodUID)
		}
		if t := tallies[key]; t != nil {
			t.Peaks = append(t.Peaks, bytes)
		}
	})
}
