package gpu

import (
	"cmp"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// MaxHolders bounds the holders that are reported for one GPU.
const MaxHolders = 256

// NoScheduler is the scheduler of a holder that is a user outside any job or pod.
const NoScheduler = "none"

// Holder is a job, a pod or a user that a GPU can be allocated to. What is not known is empty.
type Holder struct {
	Scheduler, Job, User             string
	Account, Partition, QOS, JobName string
	// ArrayJob is the id that all tasks of a job array share, and ArrayTask the index of this one.
	ArrayJob, ArrayTask        string
	PodUID, PodName, Namespace string
	// Cluster is no attribute. The reader of a server that has several sets it, since each numbers its own jobs.
	Cluster string
}

// HolderOf returns the holder that a point's attributes name.
func HolderOf(attribute func(key string) string) Holder {
	return Holder{
		Scheduler: attribute(schema.AttrHPCScheduler),
		Job:       attribute(schema.AttrHPCJobID),
		User:      attribute(schema.AttrProcessOwner),
		Account:   attribute(schema.AttrHPCJobAccount),
		Partition: attribute(schema.AttrHPCJobPartition),
		QOS:       attribute(schema.AttrHPCJobQOS),
		JobName:   attribute(schema.AttrHPCJobName),
		ArrayJob:  attribute(schema.AttrHPCJobArrayID),
		ArrayTask: attribute(schema.AttrHPCJobArrayTask),
		PodUID:    attribute(schema.AttrK8sPodUID),
		PodName:   attribute(schema.AttrK8sPodName),
		Namespace: attribute(schema.AttrK8sNamespaceName),
	}
}

// JobID returns the id by which the scheduler's commands mean this job alone.
// An array's task is ARRAY_TASK: the last task's own number is the array's, which to scancel means all of its tasks.
func (h Holder) JobID() string {
	if h.ArrayJob != "" && h.ArrayTask != "" {
		return h.ArrayJob + "_" + h.ArrayTask
	}
	return h.Job
}

// String names the holder for people.
func (h Holder) String() string {
	switch {
	case h.Job != "":
		return strings.TrimSpace(h.User + " job " + h.JobID())
	case h.Scheduler == NoScheduler:
		return h.User
	default:
		return "pod " + strings.TrimPrefix(h.Namespace+"/"+cmp.Or(h.PodName, h.PodUID[:min(len(h.PodUID), 8)]), "/")
	}
}

// ShortHost returns a host's name as a scheduler has it: without a domain or a port.
func ShortHost(name string) string {
	name, _, _ = strings.Cut(strings.ToLower(name), ":")
	if strings.Trim(name, "0123456789.") != "" {
		name, _, _ = strings.Cut(name, ".")
	}
	return name
}
