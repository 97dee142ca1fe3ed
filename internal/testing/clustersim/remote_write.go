package clustersim

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/golang/snappy"
	"google.golang.org/protobuf/encoding/protowire"
)

// stalenessMarker is the NaN with which Prometheus ends a series.
var stalenessMarker = math.Float64frombits(0x7ff0000000000002)

type sample struct {
	at    int64
	value float64
}

// remoteWriter sends series in requests of a few megabytes. After an error it does nothing.
// It encodes the protocol's three messages itself, since their Go types come with the whole of Prometheus.
type remoteWriter struct {
	ctx             context.Context
	url             string
	request, series []byte
	samples         int
	err             error
}

const requestBytes = 4 << 20

func appendBytes(b []byte, field protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, field, protowire.BytesType), content)
}

func (w *remoteWriter) add(l labels, samples []sample) {
	if len(samples) == 0 {
		return
	}
	w.series = w.series[:0]
	byName := func(a, b labels) int { return strings.Compare(a[0], b[0]) }
	message := make([]byte, 0, 128)
	for _, pair := range slices.SortedFunc(slices.Chunk(l, 2), byName) {
		if pair[1] != "" {
			message = appendBytes(appendBytes(message[:0], 1, []byte(pair[0])), 2, []byte(pair[1]))
			w.series = appendBytes(w.series, 1, message)
		}
	}
	for _, s := range samples {
		message = protowire.AppendFixed64(protowire.AppendTag(message[:0], 1, protowire.Fixed64Type), math.Float64bits(s.value))
		message = protowire.AppendVarint(protowire.AppendTag(message, 2, protowire.VarintType), uint64(s.at*1000))
		w.series = appendBytes(w.series, 2, message)
	}
	w.request, w.samples = appendBytes(w.request, 1, w.series), w.samples+len(samples)
	if len(w.request) > requestBytes {
		w.flush()
	}
}

func (w *remoteWriter) flush() {
	if w.err == nil && len(w.request) > 0 {
		w.err = w.post()
	}
	w.request = w.request[:0]
}

func (w *remoteWriter) post() error {
	request, err := http.NewRequestWithContext(w.ctx, http.MethodPost, w.url, bytes.NewReader(snappy.Encode(nil, w.request)))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/x-protobuf")
	request.Header.Set("Content-Encoding", "snappy")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		answer, _ := io.ReadAll(io.LimitReader(response.Body, 1000))
		return fmt.Errorf("%s answers %s: %s", w.url, response.Status, answer)
	}
	return nil
}
