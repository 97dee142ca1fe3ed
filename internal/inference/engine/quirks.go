package engine

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/host/identity"
)

const (
	// sglangRealtime rises with every decode step, and sglangGenerated only when a request ends.
	sglangRealtime, sglangGenerated = "sglang/realtime_tokens_total", "sglang/generation_tokens_total"
	// dynamoStages counts the requests in each stage of the frontend, for all models together.
	dynamoStages = "dynamo/stage_requests"
)

// selectSamples drops the samples that the rules must not read.
func selectSamples(samples promtext.Page, hints Hints) {
	keep := func(family, label string, values ...string) {
		samples[family] = slices.DeleteFunc(samples[family], func(s promtext.Sample) bool { return !slices.Contains(values, s.Label(label)) })
	}
	keep(dynamoStages, "stage", "preprocess", "route", "dispatch")
	keep(sglangRealtime, "mode", "decode")
	// The realtime counter lacks the ranks on other nodes, and each request's first token. Where that
	// leaves it far behind the count of ended requests, it is not the engine's output.
	const slack, leastShare = 1000, 0.75
	if hints.SeveralNodes || sumOf(samples[sglangRealtime])+slack < leastShare*sumOf(samples[sglangGenerated]) {
		delete(samples, sglangRealtime)
	}
}

func sumOf(samples []promtext.Sample) (sum float64) {
	for _, s := range samples {
		sum += s.Value().Value
	}
	return sum
}

// withoutPriorities drops SGLang's series per priority where the sum stands beside them. That holds for
// gauges only: on a counter, the series without a priority is one more part.
func withoutPriorities(lines []promtext.Sample) []promtext.Sample {
	sums := slices.DeleteFunc(slices.Clone(lines), func(s promtext.Sample) bool { return s.Label("priority") != "" })
	if len(sums) > 0 {
		return sums
	}
	return lines
}

// separateDynamoQueue takes the waiting requests out of the running ones, since Dynamo counts them in both.
// A model whose queue is not known gets no count of running requests.
func (s *Scrape) separateDynamoQueue() {
	if s.Engine != identity.Dynamo {
		return
	}
	var active []*Series
	queues := map[string]float64{}
	s.Series = slices.DeleteFunc(s.Series, func(one *Series) bool {
		switch one.Metric {
		case running:
			active = append(active, one)
		case waiting:
			queues[one.Model] = one.gauge()
		}
		return one.Metric == running || one.family == dynamoStages
	})
	shared, hasShared := queues[""]
	busy := len(slices.DeleteFunc(slices.Clone(active), func(one *Series) bool { return one.gauge() == 0 }))
	for _, one := range active {
		queue, known := queues[one.Model]
		if !known && hasShared && (busy == 1 || shared == 0 || one.gauge() == 0) {
			queue, known = min(shared, one.gauge()), true
			s.Series = append(s.Series, &Series{Metric: waiting, Model: one.Model, parts: map[string][]float64{"": {queue}}})
		}
		if known || one.gauge() == 0 {
			one.parts = map[string][]float64{"": {max(one.gauge()-queue, 0)}}
			s.Series = append(s.Series, one)
		}
	}
}

// IsBlank reports whether every value is 0. That is all that vLLM-Omni gives with its statistics off.
func (s *Scrape) IsBlank() bool {
	for _, one := range s.Series {
		for _, part := range one.parts {
			if slices.Max(part) > 0 {
				return false
			}
		}
	}
	return true
}
