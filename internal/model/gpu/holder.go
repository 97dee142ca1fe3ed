package gpu

import (
	"cmp"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Holder is a job or a pod that a GPU can be allocated to.
type Holder struct {
	Scheduler, Job, User       string
	PodUID, PodName, Namespace string
}

// HolderOf returns the holder that a point's attributes name.
func HolderOf(attribute func(key string) string) Holder {
	return Holder{
		attribute(schema.AttrHPCScheduler), attribute(schema.AttrHPCJobID), attribute(schema.AttrProcessOwner),
		attribute(schema.AttrK8sPodUID), attribute(schema.AttrK8sPodName), attribute(schema.AttrK8sNamespaceName),
	}
}

// String names the holder for people.
func (h Holder) String() string {
	if h.Job != "" {
		return strings.TrimSpace(h.User + " job " + h.Job)
	}
	return "pod " + strings.TrimPrefix(h.Namespace+"/"+cmp.Or(h.PodName, h.PodUID[:min(len(h.PodUID), 8)]), "/")
}
