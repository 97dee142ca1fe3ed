package report

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/inference/engine"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// NoteCachedInput says that the engine's count of input tokens may lack some.
const NoteCachedInput NoteKind = "cached_input"

const cachedInputReason = "this llama.cpp does not count cached input; update it, or give the client's count with --requests"

var cachedInputNote = Note{Kind: NoteCachedInput, Text: "This llama.cpp does not count the input tokens that its prompt cache has, " +
	"so its input is partial and has no price. Update it, or give the client's count with --requests."}

var inputKeys = []string{"prompt_tokens_per_second", "avg_prompt_tokens"}

func (s *target) omitsCached() bool {
	return engine.OmitsCached(s.engine.Get(engineName)) && len(s.ofEngine(schema.InferencePromptCacheTokens)) == 0
}

// markCachedInput marks the input as a part, and takes away its price, which could be any number of times too high.
func (p *Period) markCachedInput() {
	p.omitsCached = true
	p.markPartial(p.Summary, inputKeys...)
	if !p.Cost.Get(outputMoneyKey).OK && !p.Cost.Get(inputMoneyKey).OK {
		return
	}
	isPrice := func(key string) bool { return key == inputMoneyKey }
	hasPrice := func(v Value) bool { return isPrice(v.Key) }
	p.Cost, p.Coverage = slices.DeleteFunc(p.Cost, hasPrice), slices.DeleteFunc(p.Coverage, hasPrice)
	p.Partial, p.Estimated = slices.DeleteFunc(p.Partial, isPrice), slices.DeleteFunc(p.Estimated, isPrice)
	p.put(nil, inputMoneyKey, timerange.Measure{}, cachedInputReason)
}

// takeClientsInput prices the input of an engine that omits what is cached, by the input that the client sent for each output token.
func (p *Period) takeClientsInput(theirInput, theirOutput opt.Float) {
	input, output := p.counts()
	ours, theirs := input.Over(output), theirInput.Over(theirOutput)
	if !p.omitsCached || !ours.OK || theirs.Value <= 0 {
		return
	}
	if !differ(ours, theirs) && !slices.Contains(p.Partial, SweepAxis) {
		p.Partial = slices.DeleteFunc(p.Partial, func(key string) bool { return slices.Contains(inputKeys, key) && !p.Coverage.Get(key).OK })
	}
	money := p.Cost.Get(outputMoneyKey).Over(opt.Some(max(ours.Value, theirs.Value)))
	if !money.OK {
		return
	}
	delete(p.Absent, inputMoneyKey)
	after := slices.IndexFunc(p.Cost, func(v Value) bool { return v.Key == outputMoneyKey })
	p.Cost = slices.Insert(p.Cost, after+1, Value{inputMoneyKey, money.Value})
	if slices.Contains(p.Partial, outputMoneyKey) {
		p.markPartial(p.Cost, inputMoneyKey)
	}
	if slices.Contains(p.Estimated, outputMoneyKey) || differ(output, theirOutput) {
		p.markEstimated(p.Cost, inputMoneyKey)
	}
}
