package gpudeliveryextension

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"

	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"go.opentelemetry.io/otel/metric"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
)

// maxAnswer is as much of an answer as the exporter reads.
const maxAnswer = 64 << 10

// partialCounter counts the points that an OTLP backend rejects in a partial success. The exporters log them, and count them as sent.
type partialCounter struct {
	next    http.RoundTripper
	refused metric.Int64Counter
}

func (c partialCounter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(request)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices || !strings.HasSuffix(request.URL.Path, "/v1/metrics") {
		return response, err
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswer)) // the backend has the points even if its answer breaks off
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	decode := pmetricotlp.ExportResponse.UnmarshalProto
	if strings.HasPrefix(response.Header.Get("Content-Type"), "application/json") {
		decode = pmetricotlp.ExportResponse.UnmarshalJSON
	}
	c.count(request.Context(), decode, body)
	return response, nil
}

// intercept is RoundTrip for gRPC. The reply's type is internal to the Collector, so it is read through its encoding.
func (c partialCounter) intercept(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	if err != nil || !strings.HasSuffix(method, ".MetricsService/Export") {
		return err
	}
	encoded, err := encoding.GetCodecV2("proto").Marshal(reply)
	if err == nil {
		c.count(ctx, pmetricotlp.ExportResponse.UnmarshalProto, encoded.Materialize())
		encoded.Free()
	}
	return nil
}

func (c partialCounter) count(ctx context.Context, decode func(pmetricotlp.ExportResponse, []byte) error, body []byte) {
	answer := pmetricotlp.NewExportResponse()
	if decode(answer, body) == nil && answer.PartialSuccess().RejectedDataPoints() > 0 {
		c.refused.Add(ctx, answer.PartialSuccess().RejectedDataPoints())
	}
}
