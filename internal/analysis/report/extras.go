package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuproc/gpuproc/internal/inference/payload"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/reader"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

const stage, replica = schema.AttrInferenceStage, schema.AttrInferenceReplica

func byName(rows []Labelled) []Labelled {
	slices.SortFunc(rows, func(a, b Labelled) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

func (s *target) omniStages(active timerange.Window) (rows []Labelled) {
	t := s.tally(s.run, active)
	all := slices.Concat(
		s.ofEngine(schema.InferenceStageRequestDuration), s.ofEngine(schema.InferenceStageTokens), s.ofEngine(schema.InferenceAudioDuration),
		s.ofEngine(schema.InferenceDiffusionDuration),
	)
	for _, group := range all.By(stage, replica) {
		of := func(m *schema.Metric) timerange.Set { return s.ofEngine(m).Where(alike(group[0], stage, replica)) }
		requests, waiting := of(schema.InferenceStageRequestDuration), of(schema.InferenceStageRequestsWaiting)
		row := Labelled{Name: group.Get(stage) + "/" + group.Get(replica)}
		row.add("requests", t.count(requests.Part(reader.CountPart)))
		row.add("avg_latency", t.mean(requests))
		row.add("avg_queue_length", t.judge(waiting.Mean(active), waiting))
		row.add("output_tokens", t.count(of(schema.InferenceStageTokens).With(schema.AttrGenAITokenType, "output")))
		row.add("audio_seconds", t.count(of(schema.InferenceAudioDuration).Part(reader.SumPart)))
		row.add("audio_frames", t.count(of(schema.InferenceAudioFrames)))
		row.add("skipped_requests", t.count(of(schema.InferenceAudioSkippedRequests)))
		row.add("avg_underrun_time", t.mean(of(schema.InferenceAudioUnderrun)))
		row.add("avg_diffusion_time", t.mean(of(schema.InferenceDiffusionDuration).With(schema.AttrInferenceDiffusionPhase, "execute")))
		row.add("avg_batch_size", t.mean(of(schema.InferenceStageBatchSize)))
		row.add("avg_real_time_factor", t.mean(of(schema.InferenceAudioRealTimeFactor)))
		rows = append(rows, row)
	}
	return byName(rows)
}

func (s *target) omniTransfers(active timerange.Window) (rows []Labelled) {
	t := s.tally(s.run, active)
	keys := []string{stage, replica, schema.AttrInferenceTransferStage, schema.AttrInferenceTransferReplica}
	for _, group := range s.ofEngine(schema.InferenceTransferSize).By(keys...) {
		row := Labelled{Name: fmt.Sprintf("%s/%s to %s/%s", group.Get(keys[0]), group.Get(keys[1]), group.Get(keys[2]), group.Get(keys[3]))}
		row.add("transfers", t.count(group.Part(reader.CountPart)))
		row.add("bytes", t.count(group.Part(reader.SumPart)))
		times := s.ofEngine(schema.InferenceTransferDuration).Where(alike(group[0], keys...))
		for _, phase := range []string{"send", "in_flight", "receive"} {
			row.add("avg_"+phase+"_time", t.mean(times.With(schema.AttrInferenceTransferPhase, phase)))
		}
		rows = append(rows, row)
	}
	return byName(rows)
}

// add sets a value that not every row has.
func (row *Labelled) add(key string, v timerange.Measure) {
	if v.OK {
		row.put(&row.Figures, key, v, "")
	}
}

// addPayloads takes the logs that name no other job, pod or host than the one asked for.
func (s *target) addPayloads(r *Report, sel *Selector) {
	of := func(m *schema.Metric) timerange.Set {
		return s.data.Of(m).Where(func(log *timerange.Series) bool {
			return sel.holds(log) || (log.Get(schema.AttrHPCJobID)+log.Get(schema.AttrK8sPodUID) == "" && (&Selector{Host: sel.Host}).holds(log))
		})
	}
	// A watched command's last lines are counted after it has ended.
	w := s.run
	if s.watched {
		w = timerange.Always
	}
	const boundary, kind = schema.AttrNemoPayloadBoundary, schema.AttrNemoPayloadKind
	for _, sizes := range of(schema.NemoPayloadSize).In(w).By(boundary) {
		row := Labelled{Name: sizes.Get(boundary)}
		physical, logical := sizes.With(kind, "physical_media").Increase(w).Float, sizes.With(kind, "logical_media").Increase(w).Float
		row.Figures.set("calls", of(schema.NemoPayloadItems).With(boundary, row.Name).With(kind, "calls").Increase(w).Float)
		row.Figures.set("serialized_bytes", sizes.With(kind, "serialized").Increase(w).Float)
		row.Figures.set("physical_media_bytes", physical)
		row.Figures.set("logical_media_bytes", logical)
		row.Figures.set("physical_to_logical", payload.Ratio(physical, logical))
		row.Figures.set("max_shard_bytes", of(schema.NemoPayloadMaxShardSize).With(boundary, row.Name).Peak())
		r.Payloads = byName(append(r.Payloads, row))
	}
	unread := of(schema.NemoPayloadLines).With(schema.AttrNemoPayloadOutcome, "malformed", "deduplicated", "over_limit")
	if lost := unread.Increase(w); lost.AtLeast(0.5) {
		text := fmt.Sprintf("%.0f payload lines were malformed or dropped by Ray, so the payloads are too low.", lost.Value)
		r.Notes = append(r.Notes, Note{Kind: NotePayload, Text: text})
	}
}
