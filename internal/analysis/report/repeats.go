package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// addUpStages makes one period of each marked stage that came more than once. It is for jobs: an engine's quantiles do not add up.
func addUpStages(stages []Period) (all []Period) {
	times := map[string][]Period{}
	for _, p := range stages {
		times[p.repeats] = append(times[p.repeats], p)
	}
	for _, p := range stages {
		switch same := times[p.repeats]; {
		case p.repeats == "" || len(same) == 1:
			all = append(all, p)
		case len(same) > 1:
			all, times[p.repeats] = append(all, addUp(same)), nil
		}
	}
	return all
}

// perCount has the values that are a ratio to one of the command's counts. A rate is the inverse of such a ratio.
var perCount = map[string]string{
	"steps_per_second": "steps", "joules_per_step": "steps", "tokens_per_second": "tokens", "joules_per_1000_tokens": "tokens",
}

func addUp(times []Period) Period {
	sum := Period{Name: times[0].Name, repeats: times[0].repeats, From: times[0].From, To: times[len(times)-1].To}
	sum.Absent = map[string]string{}
	for _, p := range times {
		sum.Spans = append(sum.Spans, Span{p.From, p.To})
		sum.Budget, sum.Classes = sum.Budget.plus(p.Budget), sum.Classes.plus(p.Classes)
		sum.Partial, sum.Estimated = union(sum.Partial, p.Partial), union(sum.Estimated, p.Estimated)
		maps.Copy(sum.Absent, p.Absent)
	}
	slices.SortStableFunc(sum.Classes, func(a, b Value) int { return cmp.Compare(b.Number, a.Number) })
	for _, key := range slices.Concat(CostKeys, OptionalCostKeys) {
		if value, isWhole := addUpValue(times, key); value.OK {
			sum.Cost.set(key, value)
			delete(sum.Absent, key)
			if !isWhole {
				sum.markPartial(sum.Cost, key)
			}
		}
	}
	return sum
}

// addUpValue adds up a total, or weighs a mean by its time and a ratio by its count.
// It is not whole if over a hundredth of the time, or of the count, lacks it.
func addUpValue(times []Period, key string) (value opt.Float, isWhole bool) {
	isRate, isMean := strings.HasSuffix(key, "_per_second"), IsRatio(key) || perCount[key] != ""
	var known, all float64
	for _, p := range times {
		weight, v := p.To.Sub(p.From).Seconds(), p.Cost.Get(key)
		if count := perCount[key]; count != "" {
			weight = p.Cost.Get(count).Value
		}
		if isRate {
			v = opt.Some(1).Over(v)
		}
		if isMean {
			v = v.Times(weight)
		}
		value, all = value.Sum(v), all+weight
		if v.OK || key == "steps" || key == "tokens" { // A time without a count had none.
			known += weight
		}
	}
	if isMean {
		value = value.Over(opt.Some(known))
	}
	if isRate {
		value = opt.Some(1).Over(value)
	}
	return value, known >= 0.99*all
}

func (vs Values) plus(more Values) Values {
	for _, v := range more {
		if at := slices.IndexFunc(vs, func(own Value) bool { return own.Key == v.Key }); at >= 0 {
			vs[at].Number += v.Number
		} else {
			vs = append(vs, v)
		}
	}
	return vs
}

func union(keys, more []string) []string {
	for _, key := range more {
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}
