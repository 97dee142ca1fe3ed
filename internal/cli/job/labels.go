package job

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/cli/feed"
	"github.com/gpuproc/gpuproc/internal/cli/promquery"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// The labels that the queries use. The Helm chart adds the workload's.
var (
	idLabel, indexLabel, modelLabel = feed.LabelOf(schema.AttrHWID), feed.LabelOf(schema.AttrGPUIndex), feed.LabelOf(schema.AttrHWModel)
	parentLabel, classLabel         = feed.LabelOf(schema.AttrHWParent), feed.LabelOf(schema.AttrGPUWorkloadClass)

	jobLabel, ownerLabel  = feed.LabelOf(schema.AttrHPCJobID), feed.LabelOf(schema.AttrProcessOwner)
	arrayLabel, taskLabel = feed.LabelOf(schema.AttrHPCJobArrayID), feed.LabelOf(schema.AttrHPCJobArrayTask)
	nameLabel             = feed.LabelOf(schema.AttrHPCJobName)
	accountLabel          = feed.LabelOf(schema.AttrHPCJobAccount)
	partitionLabel        = feed.LabelOf(schema.AttrHPCJobPartition)

	podLabel, uidLabel            = feed.LabelOf(schema.AttrK8sPodName), feed.LabelOf(schema.AttrK8sPodUID)
	namespaceLabel, workloadLabel = feed.LabelOf(schema.AttrK8sNamespaceName), "k8s_workload_name"

	pidLabel, titleLabel   = feed.LabelOf(schema.AttrProcessPID), feed.LabelOf(schema.AttrProcessTitle)
	rankLabel, engineLabel = feed.LabelOf(schema.AttrProcessRank), feed.LabelOf(schema.AttrInferenceEngine)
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
	return promquery.Selector(feed.NameOf(m), matchers...)
}

func attribute(name, value string) string { return promquery.Equal(feed.LabelOf(name), value) }

var generalTask = attribute(schema.AttrHWGPUTask, "general")
