package gpudeliveryextension

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"go.opentelemetry.io/otel/metric"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

const protobuf = "application/x-protobuf"

// splittingTransport halves a refused OTLP request by host, until only the hosts at fault are refused.
// A backend refuses a whole request for one host's points, such as those with a time in the future.
type splittingTransport struct {
	next    http.RoundTripper
	notices *notice.Board
	refused metric.Int64Counter
}

func (t *splittingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if !isOTLPMetrics(request) {
		return t.next.RoundTrip(request)
	}
	response, err := t.next.RoundTrip(request)
	if err != nil || !isRefusal(response) {
		return response, err
	}
	hosts, err := decodeByHost(request)
	if err != nil || len(hosts) == 0 {
		return response, nil //nolint:nilerr // The backend's own answer says more than our failure to split.
	}
	split := &splitRequest{transport: t, original: request, hosts: hosts}
	failed, err := split.narrow(slices.Sorted(maps.Keys(hosts)), refusalOf(response, request))
	if failed != nil || err != nil {
		// The exporter sends the whole batch again. Backends ignore the points that they already have.
		return failed, err
	}
	return split.result(response)
}

func isOTLPMetrics(request *http.Request) bool {
	encoding := request.Header.Get("Content-Encoding")
	return strings.HasSuffix(request.URL.Path, "/v1/metrics") && request.Header.Get("Content-Type") == protobuf &&
		(encoding == "" || encoding == "gzip") && request.GetBody != nil
}

func isRefusal(response *http.Response) bool {
	return response.StatusCode == http.StatusBadRequest && !isUnknownPath(response) || response.StatusCode == http.StatusRequestEntityTooLarge
}

// refusalOf returns a refusal's reason, or its status if it gives none. The reason is logged, and may repeat the request's credentials.
func refusalOf(response *http.Response, request *http.Request) string {
	return cmp.Or(withoutCredentials(readReason(response), request), response.Status)
}

func decodeByHost(request *http.Request) (map[string]pmetric.Metrics, error) {
	body, err := request.GetBody()
	if err == nil && request.Header.Get("Content-Encoding") == "gzip" {
		body, err = gzip.NewReader(body)
	}
	if err != nil {
		return nil, err
	}
	encoded, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	decoded := pmetricotlp.NewExportRequest()
	err = decoded.UnmarshalProto(encoded)
	if err != nil {
		return nil, err
	}
	hosts := map[string]pmetric.Metrics{}
	for _, resource := range decoded.Metrics().ResourceMetrics().All() {
		name := ""
		if value, ok := resource.Resource().Attributes().Get("host.name"); ok {
			name = value.AsString()
		}
		if _, ok := hosts[name]; !ok {
			hosts[name] = pmetric.NewMetrics()
		}
		resource.MoveTo(hosts[name].ResourceMetrics().AppendEmpty())
	}
	return hosts, nil
}

// splitRequest is one refused request while it is sent again in parts.
type splitRequest struct {
	transport *splittingTransport
	original  *http.Request
	hosts     map[string]pmetric.Metrics

	refusedHosts  []string
	refusedPoints int
	lastReason    string
}

// narrow finds the hosts at fault among some that were refused together.
// It stops at an answer that is neither a success nor a refusal, and returns it.
func (s *splitRequest) narrow(names []string, reason string) (*http.Response, error) {
	if len(names) == 1 {
		s.recordRefusal(names[0], reason)
		return nil, nil
	}
	for half := range slices.Chunk(names, (len(names)+1)/2) {
		response, err := s.send(half)
		switch {
		case err != nil:
			return nil, err
		case isRefusal(response):
			failed, err := s.narrow(half, refusalOf(response, s.original)) //nolint:bodyclose // A failed response goes to the caller.
			if failed != nil || err != nil {
				return failed, err
			}
		case response.StatusCode < http.StatusMultipleChoices:
			readReason(response)
		default:
			return response, nil
		}
	}
	return nil, nil
}

func (s *splitRequest) send(names []string) (*http.Response, error) {
	// Protobuf messages that are joined decode as one, with their repeated fields joined.
	var body bytes.Buffer
	var writer io.Writer = &body
	compressor := gzip.NewWriter(&body)
	isCompressed := s.original.Header.Get("Content-Encoding") == "gzip"
	if isCompressed {
		writer = compressor
	}
	for _, name := range names {
		encoded, err := pmetricotlp.NewExportRequestFromMetrics(s.hosts[name]).MarshalProto()
		if err != nil {
			return nil, err
		}
		_, _ = writer.Write(encoded) // a bytes.Buffer takes everything
	}
	if isCompressed {
		_ = compressor.Close()
	}
	request, err := http.NewRequestWithContext(s.original.Context(), s.original.Method, s.original.URL.String(), &body)
	if err != nil {
		return nil, err
	}
	request.Header, request.Host = s.original.Header.Clone(), s.original.Host
	return s.transport.next.RoundTrip(request)
}

func (s *splitRequest) recordRefusal(host, reason string) {
	s.refusedHosts = append(s.refusedHosts, host)
	s.refusedPoints += s.hosts[host].DataPointCount()
	s.lastReason = reason
	problem := fmt.Sprintf("The backend refuses the points of host %q, which are dropped: %q.", host, reason)
	if collected, ok := collectionTime(s.hosts[host]); ok {
		const layout = time.RFC3339
		problem += fmt.Sprintf(" They are from %s, and here it is %s.", collected.Format(layout), time.Now().UTC().Format(layout))
	}
	s.transport.notices.Report(notice.Notice{
		Key:     "delivery.refused/" + host,
		Problem: problem,
		Remedy:  "Check that host's clock, and the backend's limits.",
	})
}

// collectionTime returns the time of a gauge's point. All points of one collection have the same.
func collectionTime(metrics pmetric.Metrics) (time.Time, bool) {
	for _, resource := range metrics.ResourceMetrics().All() {
		for _, scope := range resource.ScopeMetrics().All() {
			for _, metric := range scope.Metrics().All() {
				if metric.Type() == pmetric.MetricTypeGauge && metric.Gauge().DataPoints().Len() > 0 {
					return metric.Gauge().DataPoints().At(0).Timestamp().AsTime(), true
				}
			}
		}
	}
	return time.Time{}, false
}

// result rewrites the first answer, whose body has been read, to say what became of the whole batch.
func (s *splitRequest) result(response *http.Response) (*http.Response, error) {
	if len(s.refusedHosts) == len(s.hosts) {
		response.Body, response.ContentLength = io.NopCloser(strings.NewReader(s.lastReason)), int64(len(s.lastReason))
		return response, nil
	}
	answer := pmetricotlp.NewExportResponse()
	if len(s.refusedHosts) > 0 {
		s.transport.refused.Add(s.original.Context(), int64(s.refusedPoints))
		answer.PartialSuccess().SetRejectedDataPoints(int64(s.refusedPoints))
		answer.PartialSuccess().SetErrorMessage(fmt.Sprintf("the backend refused the hosts %q", s.refusedHosts))
	}
	encoded, err := answer.MarshalProto()
	if err != nil {
		return nil, err
	}
	response.StatusCode, response.Status = http.StatusOK, "200 OK"
	response.Header = http.Header{"Content-Type": {protobuf}}
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(encoded)), int64(len(encoded))
	return response, nil
}
