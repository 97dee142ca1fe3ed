package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// NoteCachedInput says that the engine's count of input tokens may lack some, and NoteDisagreement that it differs from the client's.
const (
	NoteCachedInput  NoteKind = "cached_input"
	NoteDisagreement NoteKind = "client_disagrees"
)

var cachedInputNote = Note{Kind: NoteCachedInput, Text: "llama.cpp may not count the input tokens that its prompt cache has, " +
	"so values per input token are partial. With --requests they are held against the client's count."}

// markCachedInput marks what rests on the count of input tokens.
func (p *Period) markCachedInput() {
	p.markPartial(p.Summary, "prompt_tokens_per_second", "avg_prompt_tokens")
	p.markPartial(p.Cost, inputMoneyKey)
}

// agreement is by how much the client's values and the engine's may differ without a word.
const agreement = 0.02

func differ(ours, theirs opt.Float) bool {
	return ours.OK && theirs.Value > 0 && math.Abs(ours.Value-theirs.Value) > agreement*theirs.Value
}

// compareWithClient says where and why the client's counts differ from the engine's, and marks what rests on those.
func (r *Report) compareWithClient() {
	if r.Engine == nil {
		return
	}
	var notes []Note
	compared, confirmed := 0, 0
	compare := func(p *Period, client Values) {
		if client == nil || p.EngineTime == nil {
			return
		}
		said, inputAgrees := r.disagreements(p, client)
		for _, text := range said {
			if p.Name != "" {
				text = "In " + p.Name + ": " + text
			}
			notes = append(notes, Note{Kind: NoteDisagreement, Text: text, From: p.From, To: p.To})
		}
		if compared++; inputAgrees {
			confirmed++
			r.confirmInput(p)
		}
	}
	compare(&r.Period, r.Client)
	for i := range r.Stages {
		compare(&r.Stages[i], r.Stages[i].ClientSummary)
	}
	if r.Client == nil && compared > 0 && confirmed == len(r.Stages) {
		r.confirmInput(&r.Period)
	}
	if compared > 0 && (r.Client != nil || compared == len(r.Stages)) && (confirmed == compared || len(notes) > 0) {
		r.Notes = slices.DeleteFunc(r.Notes, func(n Note) bool { return n.Kind == NoteCachedInput })
	}
	r.Notes = append(r.Notes, firstNotes(notes)...)
}

// confirmInput takes back markCachedInput. A mark that the data's coverage has caused stays.
func (r *Report) confirmInput(p *Period) {
	p.Partial = slices.DeleteFunc(p.Partial, func(key string) bool {
		isOfInput := key == "prompt_tokens_per_second" || key == "avg_prompt_tokens" || key == inputMoneyKey
		return r.Engine.Name == identity.LlamaCpp && isOfInput && !p.Coverage.Get(key).OK && !slices.Contains(p.Partial, "gpu_seconds")
	})
}

func (r *Report) disagreements(p *Period, client Values) (said []string, inputAgrees bool) {
	requests, outputRate := client.Get("total_requests"), p.Summary.Get(SweepAxis)
	theirOutput, theirInput := client.Get("avg_output_tokens").Times(requests.Value), client.Get("avg_prompt_tokens").Times(requests.Value)
	output := p.Cost.Get("output_tokens")
	input := p.Summary.Get("prompt_tokens_per_second").Over(outputRate).Times(output.Value)
	switch {
	case differ(output, theirOutput):
		why := "The engine served other requests too, such as a warm-up or another client's, or the client counts tokens in its text."
		if output.Value < theirOutput.Value {
			why = "Some of the client's requests lie outside this time or went to another server, or it counts tokens in its text."
		}
		said = append(said, fmt.Sprintf("The engine counted %.0f output tokens, and the client %.0f. %s", output.Value, theirOutput.Value, why))
		p.markEstimated(p.Summary, SweepAxis, "prompt_tokens_per_second", "requests_per_second")
		p.markEstimated(p.Cost, append([]string{"output_tokens", inputMoneyKey}, perOutputTokenKeys...)...)
	case differ(outputRate, client.Get(SweepAxis)) && theirOutput.Value > 0:
		ours, theirs := output.Value/outputRate.Value, theirOutput.Value/client.Get(SweepAxis).Value
		why := "The client's time has its rests between requests too."
		if ours > theirs {
			why = "The engine's time is known only to a scrape, or it had requests before or after the client's."
		}
		said = append(said, fmt.Sprintf("The engine's rate is over the %s in which it had requests, and the client's over %s. %s",
			lengthOf(ours), lengthOf(theirs), why))
		p.markEstimated(p.Summary, SweepAxis, "prompt_tokens_per_second", "requests_per_second")
		p.markEstimated(p.Cost, append([]string{inputMoneyKey}, perOutputTokenKeys...)...)
	}
	// Where the output differs, only the input that goes with each output token can be compared.
	if !differ(input.Over(output), theirInput.Over(theirOutput)) {
		return said, input.OK && theirInput.Value > 0 && theirOutput.Value > 0
	}
	why := "The engine counts what its chat template and its tokenizer add, or served other requests too."
	if input.Value < theirInput.Value {
		why = "It does not count those that its prompt cache has, or the client has another tokenizer."
		p.markCachedInput()
	}
	p.markEstimated(p.Summary, "prompt_tokens_per_second", "avg_prompt_tokens")
	p.markEstimated(p.Cost, inputMoneyKey)
	text := fmt.Sprintf("The engine counted %.0f input tokens, and the client %.0f. %s", input.Value, theirInput.Value, why)
	if money := p.Cost.Get(inputMoneyKey).Times(input.Value).Over(theirInput); money.OK {
		text += fmt.Sprintf(" By the client's count, a million cost %.4g.", money.Value)
	}
	return append(said, text), false
}
