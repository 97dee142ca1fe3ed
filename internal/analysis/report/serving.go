package report

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/report/curves"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
)

func (s *subject) tokens(kind string) curves.Set {
	return s.ofEngine(schema.InferenceTokens).With(schema.AttrGenAITokenType, kind)
}

// progress returns the engine's work so far at each scrape.
func (s *subject) progress() []curves.Point {
	if output := s.tokens("output"); len(output) > 0 {
		return output.Points()
	}
	return s.ofEngine(schema.GenAIServerRequestDuration).With(curves.Part, "+Inf").Points()
}

// rests reports whether the engine was at rest just before (side -1) or after
// (side 1) the interval that ends at point i. Where the data stops there, an
// interval with clearly less work than its other neighbour is taken for a sign.
func rests(points []curves.Point, i, side int) bool {
	rate := func(i int) opt.Float {
		if i < 1 || i >= len(points) {
			return opt.Float{}
		}
		return opt.Some((points[i].Total - points[i-1].Total) / (points[i].At - points[i-1].At))
	}
	if next := rate(i + side); next.OK {
		return next.Value == 0
	}
	return !rate(i).Over(rate(i - side)).AtLeast(0.75)
}

// counted returns the window over which to take counters. An edge lies between
// two scrapes. If the engine rests after the later one, all that it shows was
// done by the edge; if it rested before the earlier one, none of it was.
func (s *subject) counted(w curves.Window) curves.Window {
	points := s.progress()
	snap := func(t, burst float64) float64 {
		i := slices.IndexFunc(points, func(p curves.Point) bool { return p.At >= t })
		if i <= 0 || points[i].At == t {
			return t
		}
		switch before, after := rests(points, i, -1), rests(points, i, 1); {
		case before && after:
			return min(max(burst, points[i-1].At), points[i].At)
		case before:
			return points[i-1].At
		case after:
			return points[i].At
		default:
			return t
		}
	}
	// A burst between two scrapes belongs to the run, but a stage gets only its part of it.
	if w == s.run {
		return curves.Window{From: snap(w.From, curves.Always.From), To: snap(w.To, curves.Always.To)}
	}
	return curves.Window{From: snap(w.From, w.From), To: snap(w.To, w.To)}
}

// servingWindow returns the part of the run from the first token to the last.
// The first and the last scrape interval are seldom full, so each is cut to the
// time that its tokens take at the rate between them.
func (s *subject) servingWindow() curves.Window {
	points, counted := s.progress(), s.counted(s.run)
	var rises []int
	for i := 1; i < len(points); i++ {
		if points[i].Total > points[i-1].Total && points[i].At > counted.From && points[i-1].At < counted.To {
			rises = append(rises, i)
		}
	}
	if len(rises) == 0 {
		return s.run
	}
	first, second, lastButOne, last := points[rises[0]-1], points[rises[0]], points[rises[len(rises)-1]-1], points[rises[len(rises)-1]]
	w := curves.Window{From: first.At, To: last.At}
	if rate := (lastButOne.Total - second.Total) / (lastButOne.At - second.At); len(rises) > 2 {
		if first.At >= s.run.From && (first == points[0] || rests(points, rises[0], -1)) {
			w.From = max(w.From, second.At-(second.Total-first.Total)/rate)
		}
		if last.At <= s.run.To && (last == points[len(points)-1] || rests(points, rises[len(rises)-1], 1)) {
			w.To = min(w.To, lastButOne.At+(last.Total-lastButOne.Total)/rate)
		}
	}
	// Some engines count a request's tokens only at its end, and it ran before that.
	running := s.ofEngine(schema.InferenceRequestsRunning)
	for _, p := range slices.Backward(running.Points()) {
		if p.At < first.At && running.Increase(curves.Window{From: p.At, To: min(first.At, w.From)}).Value <= 1e-9 {
			break
		} else if p.At < first.At {
			w.From = p.At
		}
	}
	return w.Within(s.run)
}

// SummaryKeys are inference-perf's, in its order, and then ours.
var SummaryKeys = []string{
	"prompt_tokens_per_second", "output_tokens_per_second", "requests_per_second",
	"avg_request_latency", "median_request_latency", "p90_request_latency", "p99_request_latency",
	"avg_time_to_first_token", "median_time_to_first_token", "p90_time_to_first_token", "p99_time_to_first_token",
	"avg_time_per_output_token", "median_time_per_output_token", "p90_time_per_output_token", "p99_time_per_output_token",
	"total_requests", "avg_prompt_tokens", "avg_output_tokens", "avg_queue_length", "avg_kv_cache_utilization",
}

func (s *subject) summarize(p *Period, counted, active curves.Window) {
	const unreported, noRequest = "the engine does not report it", "no request ended"
	put := func(key string, v opt.Float, known bool) {
		if known {
			p.put(&p.Summary, key, v, noRequest)
		} else {
			p.put(&p.Summary, key, v, unreported)
		}
	}
	input, output, length := s.tokens("input").Increase(counted), s.tokens("output").Increase(counted), opt.Some(active.Length())
	requests := s.ofEngine(schema.GenAIServerRequestDuration).Distribution(counted).Count().Or(s.ofEngine(schema.InferenceRequests).Increase(counted))
	put("prompt_tokens_per_second", input.Over(length), false)
	put("output_tokens_per_second", output.Over(length), false)
	put("requests_per_second", requests.Over(length), false)
	for _, h := range []struct {
		name   string
		metric *schema.Metric
	}{
		{"request_latency", schema.GenAIServerRequestDuration},
		{"time_to_first_token", schema.GenAIServerTimeToFirstToken},
		{"time_per_output_token", schema.GenAIServerTimePerOutputToken},
	} {
		d := s.ofEngine(h.metric).Distribution(counted)
		put("avg_"+h.name, d.Mean(), d.Count().OK)
		for i, prefix := range []string{"median_", "p90_", "p99_"} {
			v, coarse := d.Quantile([]float64{0.5, 0.9, 0.99}[i])
			if put(prefix+h.name, v, d.Count().OK); coarse {
				p.Coarse = append(p.Coarse, prefix+h.name)
			}
		}
	}
	put("total_requests", requests, false)
	put("avg_prompt_tokens", input.Over(requests), input.OK && requests.OK)
	put("avg_output_tokens", output.Over(requests), output.OK && requests.OK)
	put("avg_queue_length", s.ofEngine(schema.InferenceRequestsWaiting).Rate(active), false)
	put("avg_kv_cache_utilization", s.ofEngine(schema.InferenceKVCacheUtilization).Mean(active), false)
}
