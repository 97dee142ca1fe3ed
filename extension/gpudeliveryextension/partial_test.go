package gpudeliveryextension

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

type tally struct {
	noop.Int64Counter
	points int64
}

func (c *tally) Add(_ context.Context, points int64, _ ...metric.AddOption) { c.points += points }

func TestAPartialSuccessOverHTTPIsCounted(t *testing.T) {
	for _, c := range []struct {
		contentType, body string
		want              int64
	}{
		{protobuf, "\x0a\x07\x08\x05\x12\x03old", 5},
		{protobuf, "\x0a\x06\x12\x04warn", 0},
		{protobuf, "", 0},
		{"application/json", `{"partialSuccess": {"rejectedDataPoints": "7"}}`, 7},
		{"text/plain", "OK", 0},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", c.contentType)
			_, _ = io.WriteString(w, c.body)
		}))
		t.Cleanup(server.Close)
		refused := &tally{}
		wrap, err := (&middleware{config: &Config{}, refused: refused}).GetHTTPRoundTripper(t.Context())
		require.NoError(t, err)
		client := server.Client()
		client.Transport, err = wrap(t.Context(), client.Transport)
		require.NoError(t, err)
		response, err := client.Post(server.URL+"/v1/metrics", protobuf, http.NoBody)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, c.body, string(body), "the exporter logs the backend's reason")
		assert.Equal(t, c.want, refused.points, c.body)
	}
}

type rejectsThree struct {
	pmetricotlp.UnimplementedGRPCServer
}

func (*rejectsThree) Export(context.Context, pmetricotlp.ExportRequest) (pmetricotlp.ExportResponse, error) {
	answer := pmetricotlp.NewExportResponse()
	answer.PartialSuccess().SetRejectedDataPoints(3)
	return answer, nil
}

func TestAPartialSuccessOverGRPCIsCounted(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	pmetricotlp.RegisterGRPCServer(server, &rejectsThree{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	refused := &tally{}
	options, err := (&middleware{config: &Config{}, refused: refused}).GetGRPCClientOptions(t.Context())
	require.NoError(t, err)
	conn, err := grpc.NewClient(listener.Addr().String(), append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	defer conn.Close()
	_, err = pmetricotlp.NewGRPCClient(conn).Export(t.Context(), pmetricotlp.NewExportRequest())
	require.NoError(t, err)
	assert.EqualValues(t, 3, refused.points)
}
