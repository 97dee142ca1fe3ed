package dcgm

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// maxHolders bounds the pods and jobs that a page can name for one GPU.
const maxHolders = 256

// ParsePage reads one scrape of dcgm-exporter.
func ParsePage(content []byte) ([]Sample, error) {
	page, err := promtext.Parse(content, func(name []byte) bool { _, ok := ByName(string(name)); return ok })
	if err != nil {
		return nil, err
	}
	var samples []Sample
	positions := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(page)) {
		column, _ := ByName(name)
		for _, row := range page[name] {
			labels := Labels(func(name string) string { label, _ := text.Label(row.Label(name)); return label })
			device := labels.Device()
			if device.ID == "" {
				continue
			}
			at, known := positions[device.ID]
			if !known {
				if len(samples) == gpu.MaxDevices {
					return nil, fmt.Errorf("the page has more than %d GPUs, which is more than one host's", gpu.MaxDevices)
				}
				at, positions[device.ID], samples = len(samples), len(samples), append(samples, Sample{Device: device})
			}
			s := &samples[at]
			if s.Model == "" {
				s.Model = device.Model
			}
			// A shared GPU repeats each row per pod or job. Where a row has no pod, it is the whole GPU's.
			if value := column.Convert(row.Value()); !s.Fields[column.Field].OK || (value.OK && labels.Pod() == "") {
				s.Fields[column.Field] = value
			}
			holder := gpu.Holder{Job: labels.Job(), PodName: labels.Pod(), Namespace: labels.Namespace(), PodUID: labels("pod_uid")}
			if holder != (gpu.Holder{}) && len(s.Holders) < maxHolders && !slices.Contains(s.Holders, holder) {
				s.Holders = append(s.Holders, holder)
			}
		}
	}
	return samples, nil
}
