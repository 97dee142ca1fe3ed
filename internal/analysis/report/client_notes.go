package report

import (
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/host/identity"
)

// NoteClient says that a load generator's requests failed, or that its file may be of another run.
const NoteClient NoteKind = "client"

// clientFacts is what a load generator's file says of itself.
type clientFacts struct {
	// date is when it was written, on the client's clock and without a zone.
	name, model, date string
	succeeded, failed float64
}

func (f *clientFile) facts(name string, values Values) clientFacts {
	facts := clientFacts{name: name, succeeded: values.Get("total_requests").Value}
	// Early versions of `vllm bench serve` do not count the failures.
	facts.failed = max(f.Failures.Count, f.number("failed").Value, f.number("num_prompts").Value-facts.succeeded)
	facts.date, _ = f.flat["date"].(string)
	model, _ := f.flat["model_id"].(string)
	facts.model, _ = text.Label(identity.ModelName(model))
	return facts
}

func (r *Report) clientNotes(files []clientFacts) (notes []Note) {
	add := func(format string, args ...any) {
		notes = append(notes, Note{Kind: NoteClient, Text: fmt.Sprintf(format, args...)})
	}
	for _, f := range files {
		if f.failed > 0 {
			add("In %s, %.0f of %.0f requests failed. The client's values are of the others.", f.name, f.failed, f.failed+f.succeeded)
		}
		var signs []string
		if written, ok := r.writtenOutside(f.date); ok {
			signs = append(signs, "it is dated "+written.Format(time.DateTime)+" on the client's clock")
		}
		if r.Engine != nil && r.Engine.Model != "" && f.model != "" && !strings.EqualFold(path.Base(f.model), path.Base(r.Engine.Model)) {
			signs = append(signs, fmt.Sprintf("its model is %s, where the engine's is %s", f.model, r.Engine.Model))
		}
		if len(signs) > 0 {
			add("%s may be of another run: %s.", f.name, strings.Join(signs, ", and "))
		}
	}
	return firstNotes(notes)
}

// writtenOutside reports whether a date lies outside the run, both as local time and as UTC.
func (r *Report) writtenOutside(date string) (written time.Time, outside bool) {
	// A client saves its results some time after its last request.
	const early, late = time.Minute, 10 * time.Minute
	for _, zone := range []*time.Location{time.Local, time.UTC} {
		var err error
		written, err = time.ParseInLocation("20060102-150405", date, zone)
		if err != nil || r.Start.IsZero() || (written.After(r.Start.Add(-early)) && written.Before(r.To.Add(late))) {
			return written, false
		}
	}
	return written, true
}
