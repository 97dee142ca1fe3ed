package job

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// The labels that the queries use. The Helm chart adds the workload's.
var (
	idLabel, indexLabel, modelLabel = promquery.LabelOf(schema.AttrHWID), promquery.LabelOf(schema.AttrGPUIndex), promquery.LabelOf(schema.AttrHWModel)
	parentLabel, classLabel         = promquery.LabelOf(schema.AttrHWParent), promquery.LabelOf(schema.AttrGPUWorkloadClass)

	jobLabel, ownerLabel  = promquery.LabelOf(schema.AttrHPCJobID), promquery.LabelOf(schema.AttrProcessOwner)
	arrayLabel, taskLabel = promquery.LabelOf(schema.AttrHPCJobArrayID), promquery.LabelOf(schema.AttrHPCJobArrayTask)
	nameLabel             = promquery.LabelOf(schema.AttrHPCJobName)
	accountLabel          = promquery.LabelOf(schema.AttrHPCJobAccount)
	partitionLabel        = promquery.LabelOf(schema.AttrHPCJobPartition)

	podLabel, uidLabel            = promquery.LabelOf(schema.AttrK8sPodName), promquery.LabelOf(schema.AttrK8sPodUID)
	namespaceLabel, workloadLabel = promquery.LabelOf(schema.AttrK8sNamespaceName), "k8s_workload_name"

	pidLabel, titleLabel   = promquery.LabelOf(schema.AttrProcessPID), promquery.LabelOf(schema.AttrProcessTitle)
	rankLabel, engineLabel = promquery.LabelOf(schema.AttrProcessRank), promquery.LabelOf(schema.AttrInferenceEngine)
)

// clusterLabel is the usual name by which a server tells clusters apart.
const clusterLabel = "cluster"

var (
	deviceLabels = []string{idLabel, indexLabel, modelLabel, parentLabel}
	// holderLabels say whose a process or an allocation is, and holderDetails what else an allocation knows of its holder.
	holderLabels  = []string{jobLabel, uidLabel, podLabel, namespaceLabel}
	holderDetails = []string{arrayLabel, taskLabel, ownerLabel, nameLabel, accountLabel, partitionLabel, workloadLabel, clusterLabel}
)

func with(labels []string, more ...string) []string { return slices.Concat(labels, more) }

func selector(m *schema.Metric, matchers ...string) string {
	return promquery.Selector(promquery.NameOf(m), matchers...)
}

func attribute(name, value string) string { return promquery.Equal(promquery.LabelOf(name), value) }

var generalTask = attribute(schema.AttrHWGPUTask, "general")
