package report

import (
	"encoding/json"
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/gpuproc/gpuproc/internal/analysis/stacks"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
)

// Event is a fact of a watched run that no metric shows. Events travel in batches beside
// the metrics, also while watching, so a run's recording gives the same report as the run.
type Event struct {
	Kind   EventKind
	At     time.Time
	Text   string
	Number float64
}

// EventKind says what an event's text and number mean. Recordings store these names, so they never change.
type EventKind string

// The kinds of events.
const (
	// EventStart begins a run. Its text is the command's program, if there is a command.
	EventStart EventKind = "start"
	// EventVisibleGPU names a GPU that the command's environment allows. Without one, it allows all.
	EventVisibleGPU EventKind = "visible_gpu"
	// EventContainer says that the watcher is in a PID namespace, where the driver may give PIDs of the host.
	EventContainer EventKind = "container"
	// EventProcess has a PID of the run as its text, and its parent's as its number. That of a root is 0.
	EventProcess EventKind = "process"
	// EventStage, EventSteps and EventTokens are the lines of GPUPROC_MARKS, and EventBadMark says what was wrong with one.
	EventStage   EventKind = "stage"
	EventSteps   EventKind = "steps"
	EventTokens  EventKind = "tokens"
	EventBadMark EventKind = "bad_mark"
	// EventFromZero says that the steps and tokens began at 0, so they are no resumed job's.
	EventFromZero EventKind = "from_zero"
	// EventBuffered says that lines of the kind in its text have come out of a buffer, so their times are late.
	EventBuffered EventKind = "buffered"
	// EventMarksCut says that the command wrote more lines than could be read.
	EventMarksCut EventKind = "marks_cut"
	// EventExit has the command's exit status.
	EventExit EventKind = "exit"
	// EventEnd ends the run.
	EventEnd EventKind = "end"
	// EventSurvivor has the PID of a process that outlived the command, and the bytes of VRAM that it kept.
	EventSurvivor EventKind = "survivor"
)

const (
	eventScope  = "gpuproc report"
	eventMetric = "gpuproc.run.event"
	eventKind   = "event.kind"
	eventText   = "event.text"
	stackMetric = "gpuproc.run.stacks"
	stackChunk  = "stacks.chunk"
)

// runBatch returns a batch of one gauge, which other readers of a recording pass over.
func runBatch(name string) (pmetric.Metrics, pmetric.NumberDataPointSlice) {
	batch := pmetric.NewMetrics()
	scope := batch.ResourceMetrics().AppendEmpty().ScopeMetrics().AppendEmpty()
	scope.Scope().SetName(eventScope)
	metric := scope.Metrics().AppendEmpty()
	metric.SetName(name)
	return batch, metric.SetEmptyGauge().DataPoints()
}

// EventBatch writes events as a point each.
func EventBatch(events ...Event) pmetric.Metrics {
	batch, points := runBatch(eventMetric)
	for _, e := range events {
		p := points.AppendEmpty()
		p.SetTimestamp(pcommon.NewTimestampFromTime(e.At))
		p.SetDoubleValue(e.Number)
		p.Attributes().PutStr(eventKind, string(e.Kind))
		if e.Text != "" {
			p.Attributes().PutStr(eventText, e.Text)
		}
	}
	return batch
}

// StackBatch writes stack samples as one point, whose value is their number.
func StackBatch(at time.Time, chunk stacks.Chunk) pmetric.Metrics {
	batch, points := runBatch(stackMetric)
	content, _ := json.Marshal(chunk) // It has no value that JSON lacks.
	p := points.AppendEmpty()
	p.SetTimestamp(pcommon.NewTimestampFromTime(at))
	p.SetIntValue(int64(len(chunk.Samples)))
	p.Attributes().PutStr(stackChunk, string(content))
	return batch
}

func pointsOf(batch pmetric.Metrics, name string) (all []pmetric.NumberDataPointSlice) {
	for _, resource := range batch.ResourceMetrics().All() {
		for _, scope := range resource.ScopeMetrics().All() {
			if scope.Scope().Name() != eventScope {
				continue
			}
			for _, metric := range scope.Metrics().All() {
				if metric.Name() == name && metric.Type() == pmetric.MetricTypeGauge {
					all = append(all, metric.Gauge().DataPoints())
				}
			}
		}
	}
	return all
}

func eventsOf(batch pmetric.Metrics) (events []Event) {
	for _, points := range pointsOf(batch, eventMetric) {
		events = appendEvents(events, points)
	}
	return events
}

func chunksOf(batch pmetric.Metrics) (chunks []stacks.Chunk) {
	for _, points := range pointsOf(batch, stackMetric) {
		for _, p := range points.All() {
			var chunk stacks.Chunk
			if json.Unmarshal([]byte(series.Text(p.Attributes(), stackChunk)), &chunk) != nil {
				chunk = stacks.Chunk{Problem: "a part of the run, since the recording is damaged"}
			}
			chunks = append(chunks, chunk)
		}
	}
	return chunks
}

func appendEvents(events []Event, points pmetric.NumberDataPointSlice) []Event {
	for _, p := range points.All() {
		number := p.DoubleValue()
		if p.Flags().NoRecordedValue() || math.IsNaN(number) || math.IsInf(number, 0) {
			continue
		}
		label, _ := text.Label(series.Text(p.Attributes(), eventText))
		kind := EventKind(series.Text(p.Attributes(), eventKind))
		events = append(events, Event{Kind: kind, At: p.Timestamp().AsTime(), Text: label, Number: number})
	}
	return events
}
