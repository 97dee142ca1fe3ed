package gpuclassifyprocessor

import (
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// maxPodAttributes bounds the attributes that one pod can make the processor remember.
const maxPodAttributes = 64

// pod holds the attributes of a pod's allocation on one GPU, with those that an earlier processor has added,
// such as its workload and labels.
type pod struct {
	labels series.Labels
	// enriched says that there are such additions.
	enriched bool
	// absent counts the GPU's batches since the pod last had a point.
	absent int
}

// describesPod reports whether a point's attribute is about its holder, and not about the GPU or the value.
func describesPod(key string) bool {
	return !strings.HasPrefix(key, "hw.") && !strings.HasPrefix(key, "gpu.") && key != schema.AttrHostName
}

// pinPod is pinPodAttributes for a point of the batch. A lingering counter does not bring back a GPU that has gone.
func (b *batch) pinPod(from *sender, p pmetric.NumberDataPoint) {
	if !from.ofPod || from.host == nil {
		return
	}
	if d := from.host.devices[ownKey(p)]; d != nil {
		d.pinPodAttributes(from.resource.Resource().Attributes(), p.Attributes())
	}
}

// pinPodAttributes gives a point of a pod's allocation the attributes that the pod had when it was first described.
// A pod's labels can be edited while it runs, and a counter that moved to new attributes would be counted twice.
func (d *device) pinPodAttributes(resource, point pcommon.Map) {
	uid := series.Text(point, schema.AttrK8sPodUID)
	if uid == "" {
		return
	}
	p := d.pods[uid]
	if p == nil {
		if len(d.pods) >= maxHolders {
			return
		}
		if d.pods == nil {
			d.pods = map[string]*pod{}
		}
		p = &pod{}
		d.pods[uid] = p
	}
	if !p.enriched {
		p.labels, p.enriched = d.describePod(resource, point)
	}
	p.absent = 0
	point.RemoveIf(func(key string, _ pcommon.Value) bool { return describesPod(key) })
	p.labels.PutInto(point)
}

// describePod collects a pod's attributes from its point, and those of its resource that are not merely the host's.
func (d *device) describePod(resource, point pcommon.Map) (labels series.Labels, enriched bool) {
	values := map[string]string{}
	for key, value := range resource.All() {
		_, ofHost := d.host.resource.Attributes().Get(key)
		if !ofHost || strings.HasPrefix(key, "k8s.") {
			values[key] = value.AsString()
		}
	}
	for key, value := range point.All() {
		values[key] = value.AsString()
	}
	labels = series.HolderLabels(gpu.HolderOf(func(key string) string {
		value := values[key]
		delete(values, key)
		return value
	}))
	var added []series.Label
	for key, value := range values {
		if describesPod(key) {
			value, _ = text.Label(value)
			added = append(added, series.Str(key, value))
		}
	}
	slices.SortFunc(added, func(a, b series.Label) int { return strings.Compare(a.Key, b.Key) })
	return labels.With(added[:min(len(added), maxPodAttributes)]...), len(added) > 0
}

// holderLabels returns the attributes of the holder that a point of gpu.allocation names.
func (d *device) holderLabels(point pcommon.Map) series.Labels {
	if p := d.pods[series.Text(point, schema.AttrK8sPodUID)]; p != nil {
		return p.labels
	}
	return series.HolderLabels(gpu.HolderOf(func(key string) string { return series.Text(point, key) }))
}

// forgetPodsAfter is the number of batches without a point after which a pod is forgotten. Its lingering counters are points too.
const forgetPodsAfter = 10

func (d *device) forgetPods() {
	for uid, p := range d.pods {
		p.absent++
		if p.absent > forgetPodsAfter {
			delete(d.pods, uid)
		}
	}
}
