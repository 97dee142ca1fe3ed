package live

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// Model is the state of the first host that it hears from. Only one goroutine may use it.
type Model struct {
	// Strangers counts the metrics of other hosts, which are left out.
	Strangers int

	host  string
	heard bool
	// at is the time of the host's newest point, and step the distance of the last two collections.
	at, collected pcommon.Timestamp
	step          time.Duration
	gpus          map[string]*gpuState
	processes     map[int]*processState
	system        systemState
	engines       map[engineKey]*engineState
	driverFailed  bool
}

// NewModel returns a model of nothing.
func NewModel() *Model {
	return &Model{gpus: map[string]*gpuState{}, processes: map[int]*processState{}, system: newSystemState(), engines: map[engineKey]*engineState{}}
}

// Apply takes a batch and returns the state after it.
func (m *Model) Apply(batch pmetric.Metrics) *Snapshot {
	for rm, metric := range series.Metrics(batch) {
		host := series.Text(rm.Resource().Attributes(), schema.AttrHostName)
		if !m.heard {
			m.host, m.heard = host, true
		}
		known := schema.Lookup(metric.Name())
		switch points, ok := series.Points(metric); {
		case host != m.host:
			m.Strangers++
		case ok && known != nil:
			m.take(known, points)
		case known == schema.GenAIServerTimeToFirstToken && metric.Type() == pmetric.MetricTypeHistogram:
			m.takeFirstTokens(metric.Histogram().DataPoints())
		}
	}
	collected := m.at > m.collected
	if collected {
		if m.collected != 0 {
			m.step = time.Duration(m.at - m.collected)
		}
		m.collected = m.at
	}
	s := &Snapshot{Host: text.Clean(m.host), At: m.at.AsTime(), DriverFailed: m.driverFailed, Collected: collected, Engines: m.engineList()}
	s.GPUs, s.Processes, s.System = m.gpuList(), m.processList(), m.system.now(m)
	return s
}

func (m *Model) take(metric *schema.Metric, points pmetric.NumberDataPointSlice) {
	var take func(*point)
	switch fields := gpu.FieldsOf(metric.Name); metric {
	case schema.GPURealUtilization, schema.GPUWorkloadState, schema.GPUHealth, schema.GPUAllocation:
		take = func(p *point) { m.takeVerdict(metric, p) }
	case schema.ProcessGPUMemoryUsage, schema.ProcessGPUUtilization, schema.ProcessGPUPCIeThroughput,
		schema.ProcessMemoryUsage, schema.ProcessCPUTime, schema.ProcessDiskIO, schema.ProcessIO:
		take = func(p *point) { m.takeProcess(metric, p) }
	case schema.SystemCPUUtilization, schema.SystemMemoryUsage, schema.SystemNetworkIO, schema.SystemDiskIO, schema.ProcessGroupCPUUtilization:
		take = func(p *point) { m.system.take(metric, p) }
	case schema.InferenceStatus, schema.InferenceTokens, schema.InferenceRequestsRunning, schema.InferenceRequestsWaiting, schema.InferenceKVCacheUtilization:
		take = func(p *point) { m.takeEngine(metric, p) }
	case schema.GpuprocErrors:
		take = func(p *point) { m.driverFailed = m.driverFailed || p.raw(schema.AttrGpuprocSource) == "driver" }
	default:
		if len(fields) == 0 {
			return
		}
		take = func(p *point) { m.takeField(fields, p) }
	}
	var p point
	for _, each := range points.All() {
		if p = pointOf(each); metric.Component == schema.HWPower.Component {
			m.at = max(m.at, p.at)
		}
		take(&p)
	}
}

// forgotten reports whether something has been silent for too long. A collector
// that was stopped has written no end markers.
func (m *Model) forgotten(heard pcommon.Timestamp) bool {
	return m.at > heard && time.Duration(m.at-heard) > min(max(10*time.Second, 3*m.step), 5*time.Minute)
}
