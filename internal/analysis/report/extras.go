package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/report/curves"
	"github.com/gpuproc/gpuproc/internal/inference/payload"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

const stage, replica = schema.AttrInferenceStage, schema.AttrInferenceReplica

func byName(rows []Labelled) []Labelled {
	slices.SortFunc(rows, func(a, b Labelled) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

func (s *subject) omniStages() (rows []Labelled) {
	w := s.counted(s.run)
	all := slices.Concat(s.ofEngine(schema.InferenceStageRequestDuration), s.ofEngine(schema.InferenceStageTokens), s.ofEngine(schema.InferenceAudioDuration))
	for _, group := range all.By(stage, replica) {
		of := func(m *schema.Metric) curves.Set { return s.ofEngine(m).Where(alike(group[0], stage, replica)) }
		row, requests := Labelled{Name: group.Get(stage) + "/" + group.Get(replica)}, of(schema.InferenceStageRequestDuration).Distribution(w)
		row.Figures.set("requests", requests.Count())
		row.Figures.set("avg_latency", requests.Mean())
		row.Figures.set("avg_queue_length", of(schema.InferenceStageRequestsWaiting).Mean(w))
		row.Figures.set("output_tokens", of(schema.InferenceStageTokens).With(schema.AttrGenAITokenType, "output").Increase(w))
		row.Figures.set("audio_seconds", of(schema.InferenceAudioDuration).Distribution(w).Sum)
		row.Figures.set("avg_real_time_factor", of(schema.InferenceAudioRealTimeFactor).Distribution(w).Mean())
		rows = append(rows, row)
	}
	return byName(rows)
}

func (s *subject) omniTransfers() (rows []Labelled) {
	w, keys := s.counted(s.run), []string{stage, replica, schema.AttrInferenceTransferStage, schema.AttrInferenceTransferReplica}
	for _, group := range s.ofEngine(schema.InferenceTransferSize).By(keys...) {
		row := Labelled{Name: fmt.Sprintf("%s/%s to %s/%s", group.Get(keys[0]), group.Get(keys[1]), group.Get(keys[2]), group.Get(keys[3]))}
		row.Figures.set("transfers", group.Distribution(w).Count())
		row.Figures.set("bytes", group.Distribution(w).Sum)
		for _, phase := range []string{"send", "in_flight", "receive"} {
			times := s.ofEngine(schema.InferenceTransferDuration).Where(alike(group[0], keys...)).With(schema.AttrInferenceTransferPhase, phase)
			row.Figures.set("avg_"+phase+"_time", times.Distribution(w).Mean())
		}
		rows = append(rows, row)
	}
	return byName(rows)
}

// addPayloads takes the logs that name no other job, pod or host than the one asked for.
func (s *subject) addPayloads(r *Report, sel *Selector) {
	of := func(m *schema.Metric) curves.Set {
		return s.data.Of(m).Where(func(log *curves.Series) bool {
			return sel.holds(log) || (log.Get(schema.AttrHPCJobID)+log.Get(schema.AttrK8sPodUID) == "" && (&Selector{Host: sel.Host}).holds(log))
		})
	}
	// A watched command's last lines are counted after it has ended.
	w := s.run
	if s.watched {
		w = curves.Always
	}
	const boundary, kind = schema.AttrNemoPayloadBoundary, schema.AttrNemoPayloadKind
	for _, sizes := range of(schema.NemoPayloadSize).In(w).By(boundary) {
		row := Labelled{Name: sizes.Get(boundary)}
		physical, logical := sizes.With(kind, "physical_media").Increase(w), sizes.With(kind, "logical_media").Increase(w)
		row.Figures.set("calls", of(schema.NemoPayloadItems).With(boundary, row.Name).With(kind, "calls").Increase(w))
		row.Figures.set("serialized_bytes", sizes.With(kind, "serialized").Increase(w))
		row.Figures.set("physical_media_bytes", physical)
		row.Figures.set("logical_media_bytes", logical)
		row.Figures.set("physical_to_logical", payload.Ratio(physical, logical))
		row.Figures.set("max_shard_bytes", of(schema.NemoPayloadMaxShardSize).With(boundary, row.Name).Peak())
		r.Payloads = byName(append(r.Payloads, row))
	}
	if lost := of(schema.NemoPayloadLines).With(schema.AttrNemoPayloadOutcome, "malformed", "deduplicated", "over_limit").Increase(w); lost.AtLeast(0.5) {
		r.Notes = append(r.Notes, fmt.Sprintf("%.0f payload lines were malformed or dropped by Ray, so the payloads are too low.", lost.Value))
	}
}
