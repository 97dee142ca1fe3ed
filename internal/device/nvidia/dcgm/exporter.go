package dcgm

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// maxHolders bounds the pods and jobs that a scrape can name for one GPU. It is one too many, so that the limit is logged.
const maxHolders = gpu.MaxHolders + 1

// Exporter reads successive scrapes of one dcgm-exporter.
type Exporter struct {
	// fullUtilization is what the exporter's GPU_UTIL_RATIO has been seen to run to: 1, 100, or 0 for unknown.
	fullUtilization float64
}

// ParsePage reads a single scrape of dcgm-exporter.
func ParsePage(content []byte) ([]Sample, error) { return new(Exporter).Parse(content) }

// Parse reads the next scrape.
func (e *Exporter) Parse(content []byte) ([]Sample, error) {
	if !utf8.Valid(content) { // One model's name would otherwise cost the whole scrape.
		content = bytes.ToValidUTF8(content, []byte("\uFFFD"))
	}
	scrape, err := promtext.Parse(content, func(name []byte) bool { _, ok := ByName(string(name)); return ok })
	if err != nil {
		return nil, err
	}
	var samples []Sample
	positions := map[string]int{}
	names := slices.Sorted(maps.Keys(scrape))
	for _, row := range scrape[utilizationRatio] {
		e.learn(row.Value())
	}
	// ambiguous holds the positions of the GPUs whose utilization is a GPU_UTIL_RATIO of 1.
	ambiguous := map[int]bool{}
	for _, name := range names {
		column, _ := ByName(name)
		for _, row := range scrape[name] {
			labels := Labels(func(name string) string { label, _ := text.Label(row.Label(name)); return label })
			device := labels.Device()
			if device.ID == "" {
				continue
			}
			at, known := positions[device.ID]
			if !known {
				if len(samples) == gpu.MaxDevices {
					return nil, fmt.Errorf("the endpoint has more than %d GPUs, which is more than one host's", gpu.MaxDevices)
				}
				at, positions[device.ID], samples = len(samples), len(samples), append(samples, Sample{Device: device})
			}
			s := &samples[at]
			if s.Model == "" {
				s.Model = device.Model
			}
			// A shared GPU repeats each row per pod or job. Where a row has no pod, it is the whole GPU's.
			value := column.Convert(row.Value())
			if name == utilizationRatio && s.Fields[gpu.Utilization].OK && len(scrape[utilizationPercent]) > 0 {
				continue // The old name has only one unit.
			}
			if !s.Fields[column.Field].OK || (value.OK && labels.Pod() == "") {
				s.Fields[column.Field] = value
				if column.Field == gpu.Utilization {
					ambiguous[at] = name == utilizationRatio && row.Value() == opt.Some(1)
				}
			}
			holder := gpu.Holder{Job: labels.Job(), PodName: labels.Pod(), Namespace: labels.Namespace(), PodUID: labels("pod_uid")}
			if holder != (gpu.Holder{}) && len(s.Holders) < maxHolders && !slices.Contains(s.Holders, holder) {
				s.Holders = append(s.Holders, holder)
			}
		}
	}
	for at, isOne := range ambiguous {
		if isOne {
			samples[at].Fields[gpu.Utilization] = e.meaningOfOne(&samples[at], names)
		}
	}
	return samples, nil
}

// DCGM 4.6 gives the name utilizationRatio to a field that runs to 100, and dcgm-exporter 4.9 to one that runs to 1.
// The first has only whole numbers, so the two differ only in what 1 means.
const (
	utilizationRatio   = "DCGM_FI_DEV_GPU_UTIL_RATIO"
	utilizationPercent = "DCGM_FI_DEV_GPU_UTIL"
)

func (e *Exporter) learn(raw opt.Float) {
	switch {
	case raw.Below(1) && raw.Value > 0:
		e.fullUtilization = 1
	case raw.Below(101) && raw.Value > 1:
		e.fullUtilization = 100
	}
}

// Convert is Column.Convert for rows that come one at a time. A GPU_UTIL_RATIO of 1 is taken
// for 100% until the exporter has shown its scale, since that never makes a busy GPU idle.
func (e *Exporter) Convert(metric string, column Column, raw opt.Float) opt.Float {
	if metric == utilizationRatio {
		e.learn(raw)
		if raw == opt.Some(1) && e.fullUtilization > 0 {
			return opt.Some(1 / e.fullUtilization)
		}
	}
	return column.Convert(raw)
}

// meaningOfOne goes by the best evidence: other values of the metric, the GPU's graphics activity, and the units
// of the exporter's other metrics. Without any, the utilization is left out.
func (e *Exporter) meaningOfOne(s *Sample, names []string) opt.Float {
	graphics := s.Fields[gpu.Graphics]
	// hasUnits reports whether a field that DCGM does not keep in base units comes under its new name, or its old one.
	hasUnits := func(renamed bool) bool {
		return slices.ContainsFunc(essential, func(d Definition) bool {
			name := d.Name
			if renamed {
				name = d.renamed
			}
			return d.scale != 1 && d.Field != gpu.Utilization && slices.ContainsFunc(names, func(metric string) bool {
				return strings.TrimSuffix(metric, "_total") == "DCGM_FI_"+name
			})
		})
	}
	switch {
	case e.fullUtilization > 0:
		return opt.Some(1 / e.fullUtilization)
	case graphics.AtLeast(0.5):
		return opt.Some(1)
	case graphics.Value > 0 && graphics.Below(0.05): // Exactly 0 may be a stuck counter.
		return opt.Some(percent)
	case hasUnits(true):
		return opt.Some(1)
	case hasUnits(false):
		return opt.Some(percent)
	default:
		return opt.Float{}
	}
}
