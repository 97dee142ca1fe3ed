package jobsearch

import (
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// The labels that the queries use. The Helm chart adds the workload's.
var (
	idLabel, engineLabel = promquery.LabelOf(schema.AttrHWID), promquery.LabelOf(schema.AttrInferenceEngine)

	jobLabel, ownerLabel  = promquery.LabelOf(schema.AttrHPCJobID), promquery.LabelOf(schema.AttrProcessOwner)
	arrayLabel, taskLabel = promquery.LabelOf(schema.AttrHPCJobArrayID), promquery.LabelOf(schema.AttrHPCJobArrayTask)
	nameLabel             = promquery.LabelOf(schema.AttrHPCJobName)
	accountLabel          = promquery.LabelOf(schema.AttrHPCJobAccount)
	partitionLabel        = promquery.LabelOf(schema.AttrHPCJobPartition)

	podLabel, uidLabel            = promquery.LabelOf(schema.AttrK8sPodName), promquery.LabelOf(schema.AttrK8sPodUID)
	namespaceLabel, workloadLabel = promquery.LabelOf(schema.AttrK8sNamespaceName), "k8s_workload_name"
)

const clusterLabel = promquery.Cluster

var (
	// holderLabels say whose a process or an allocation is, and holderDetails what else an allocation knows of its holder.
	holderLabels  = []string{jobLabel, uidLabel, podLabel, namespaceLabel}
	holderDetails = []string{arrayLabel, taskLabel, ownerLabel, nameLabel, accountLabel, partitionLabel, workloadLabel}
)

func selector(m *schema.Metric, matchers ...string) string {
	return promquery.Selector(promquery.NameOf(m), matchers...)
}
