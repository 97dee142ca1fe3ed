// Package promtext reads the wanted samples of a scrape in Prometheus's text format.
package promtext

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"net/http"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// Sample is one line of a scrape.
type Sample struct{ metric *dto.Metric }

// Label returns a label's value, or "".
func (s Sample) Label(name string) string {
	for _, pair := range s.metric.GetLabel() {
		if pair.GetName() == name {
			return pair.GetValue()
		}
	}
	return ""
}

// Labels yields the name and the value of each label.
func (s Sample) Labels() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for _, pair := range s.metric.GetLabel() {
			if !yield(pair.GetName(), pair.GetValue()) {
				return
			}
		}
	}
}

// Key is equal for samples whose labels are, but for some.
func (s Sample) Key(except ...string) string {
	var key []byte
	for _, pair := range s.metric.GetLabel() {
		if !slices.Contains(except, pair.GetName()) {
			key = append(append(append(append(key, pair.GetName()...), 0), pair.GetValue()...), 0)
		}
	}
	return string(key)
}

// Value returns the sample's value. A NaN or an infinity has none.
func (s Sample) Value() opt.Float {
	v := s.metric.GetUntyped().GetValue()
	return opt.Float{Value: v, OK: !math.IsInf(v, 0) && !math.IsNaN(v)}
}

// Page holds samples by the name on their lines, so a histogram is three entries.
type Page map[string][]Sample

// Name returns the metric name with which a line starts.
func Name(line []byte) []byte {
	return line[:max(bytes.IndexAny(line, "{ \t"), 0)]
}

// Parse reads the lines whose name is wanted, and fails on a malformed one. The parser sees nothing else:
// that saves most of its time, and real endpoints have wrong or repeated TYPE lines, titles and the
// value -nan, each of which it would refuse.
func Parse(text []byte, wanted func(name []byte) bool) (Page, error) {
	var kept bytes.Buffer
	for line := range bytes.Lines(text) {
		line = bytes.TrimSpace(line)
		if wanted(Name(line)) && !bytes.EqualFold(line[max(len(line)-3, 0):], []byte("nan")) {
			kept.Write(line)
			kept.WriteByte('\n')
		}
	}
	page := Page{}
	err := page.add(kept.Bytes())
	if err != nil {
		return nil, err
	}
	return page, nil
}

// ParseLenient is Parse for a scrape in which one bad line must not cost the others. It leaves out the
// lines that are malformed or have no value, and returns their names. An OpenMetrics exemplar is ignored.
func ParseLenient(text []byte, wanted func(name []byte) bool) (page Page, skipped map[string]bool) {
	var kept bytes.Buffer
	for line := range bytes.Lines(text) {
		line = bytes.TrimSpace(line)
		if wanted(Name(line)) {
			sample, _, _ := bytes.Cut(line, []byte(" # {"))
			kept.Write(sample)
			kept.WriteByte('\n')
		}
	}
	page, skipped = Page{}, map[string]bool{}
	err := page.add(kept.Bytes())
	if err != nil {
		for line := range bytes.Lines(kept.Bytes()) {
			err = page.add(line)
			if err != nil {
				skipped[string(Name(line))] = true
			}
		}
	}
	for name, samples := range page {
		page[name] = slices.DeleteFunc(samples, func(s Sample) bool { return !s.Value().OK })
		if len(page[name]) < len(samples) {
			skipped[name] = true
		}
	}
	return page, skipped
}

// add adds all samples of some lines, or none.
func (p Page) add(lines []byte) error {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(lines))
	if fault, ok := errors.AsType[expfmt.ParseError](err); ok {
		line := bytes.Split(lines, []byte("\n"))[max(fault.Line-1, 0)]
		return fmt.Errorf("a line of %.80q is not Prometheus text: %.200s", Name(line), fault.Msg)
	}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			p[name] = append(p[name], Sample{metric: m})
		}
	}
	return err
}

// MaxPage is the longest scrape that is read.
const MaxPage = 16 << 20

// StatusError is an HTTP status other than 200.
type StatusError int

func (s StatusError) Error() string {
	return fmt.Sprintf("the answer is %d %s", int(s), http.StatusText(int(s)))
}

// Fetch reads a metrics endpoint into buffer, and returns the response's header.
func Fetch(ctx context.Context, client *http.Client, url string, buffer *bytes.Buffer) (http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "text/plain;version=0.0.4")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, StatusError(response.StatusCode)
	}
	buffer.Reset()
	_, err = buffer.ReadFrom(io.LimitReader(response.Body, MaxPage+1))
	if buffer.Len() > MaxPage {
		*buffer = bytes.Buffer{}
		return nil, errors.New("the answer is longer than the limit of 16 MiB")
	}
	return response.Header, err
}
