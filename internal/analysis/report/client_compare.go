package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// NoteDisagreement says that the engine's counts differ from the client's.
const NoteDisagreement NoteKind = "client_disagrees"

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
	compare := func(p *Period, client Values) (compared bool) {
		if client == nil || p.EngineTime == nil {
			return false
		}
		for _, text := range p.disagreements(client) {
			if p.Name != "" {
				text = "In " + p.Name + ": " + text
			}
			notes = append(notes, Note{Kind: NoteDisagreement, Text: text, From: p.From, To: p.To})
		}
		return true
	}
	whole, stages := compare(&r.Period, r.Client), 0
	var input, output opt.Float
	for i := range r.Stages {
		if stage := &r.Stages[i]; compare(stage, stage.ClientSummary) {
			stages++
			input, output = input.Sum(tokensOf(stage.ClientSummary, "prompt")), output.Sum(tokensOf(stage.ClientSummary, "output"))
		}
	}
	if !whole && stages > 0 && stages == len(r.Stages) {
		whole = true
		r.takeClientsInput(input, output)
	}
	if whole && r.Absent[inputMoneyKey] != cachedInputReason {
		r.Notes = slices.DeleteFunc(r.Notes, func(n Note) bool { return n.Kind == NoteCachedInput })
	}
	r.Notes = append(r.Notes, firstNotes(notes)...)
}

// tokensOf returns a client's count of prompt or output tokens.
func tokensOf(client Values, kind string) opt.Float {
	return client.Get("avg_" + kind + "_tokens").Times(client.Get("total_requests").Value)
}

// counts returns the engine's input and output tokens.
func (p *Period) counts() (input, output opt.Float) {
	output = p.Cost.Get("output_tokens")
	return p.Summary.Get("prompt_tokens_per_second").Over(p.Summary.Get(SweepAxis)).Times(output.Value), output
}

func (p *Period) disagreements(client Values) (said []string) {
	outputRate, theirInput, theirOutput := p.Summary.Get(SweepAxis), tokensOf(client, "prompt"), tokensOf(client, "output")
	input, output := p.counts()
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
	p.takeClientsInput(theirInput, theirOutput)
	// Where the output differs, only the input that goes with each output token can be compared.
	if !differ(input.Over(output), theirInput.Over(theirOutput)) {
		return said
	}
	text := fmt.Sprintf("The engine counted %.0f input tokens, and the client %.0f. ", input.Value, theirInput.Value)
	switch fewer := input.Over(output).Value < theirInput.Over(theirOutput).Value; {
	case fewer && p.omitsCached:
		return append(said, text+"It does not count those that its prompt cache has, so their price is by the client's count.")
	case fewer:
		text += "The client has another tokenizer, or some of its requests went elsewhere."
	default:
		text += "The engine counts what its chat template and its tokenizer add, or served other requests too."
	}
	p.markEstimated(p.Summary, "prompt_tokens_per_second", "avg_prompt_tokens")
	p.markEstimated(p.Cost, inputMoneyKey)
	if money := p.Cost.Get(inputMoneyKey).Times(input.Value).Over(theirInput); money.OK {
		text += fmt.Sprintf(" By the client's count, a million cost %.4g.", money.Value)
	}
	return append(said, text)
}
