package gpudeliveryextension

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"go.opentelemetry.io/otel/metric/noop"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// backend answers each request with the status that it returns for the request's hosts.
type backend func(hosts map[string]pmetric.Metrics) int

func (b backend) RoundTrip(request *http.Request) (*http.Response, error) {
	hosts, err := decodeByHost(request)
	if err != nil {
		return nil, err
	}
	recorder := httptest.NewRecorder()
	http.Error(recorder, "the reason", b(hosts))
	return recorder.Result(), nil
}

// newSender returns a function that sends one point for each of some hosts, through the default middleware.
func newSender(t *testing.T, next backend) (func(hosts ...string) (code int, body []byte, err error), *observer.ObservedLogs) {
	t.Helper()
	core, logs := observer.New(zap.WarnLevel)
	m := &middleware{config: NewFactory().CreateDefaultConfig().(*Config), notices: notice.NewBoard(zap.New(core))}
	m.refused = noop.Int64Counter{}
	wrap, err := m.GetHTTPRoundTripper(t.Context())
	require.NoError(t, err)
	transport, err := wrap(t.Context(), next)
	require.NoError(t, err)
	return func(hosts ...string) (int, []byte, error) {
		batch := pmetricotlp.NewExportRequest()
		for _, host := range hosts {
			resource := batch.Metrics().ResourceMetrics().AppendEmpty()
			resource.Resource().Attributes().PutStr("host.name", host)
			point := resource.ScopeMetrics().AppendEmpty().Metrics().AppendEmpty().SetEmptyGauge().DataPoints().AppendEmpty()
			point.SetTimestamp(pcommon.NewTimestampFromTime(time.Date(2040, 1, 2, 0, 0, 0, 0, time.UTC)))
		}
		encoded, err := batch.MarshalProto()
		require.NoError(t, err)
		request, err := http.NewRequest(http.MethodPost, "http://backend/v1/metrics", bytes.NewReader(encoded))
		require.NoError(t, err)
		request.Header.Set("Content-Type", protobuf)
		response, err := transport.RoundTrip(request)
		if err != nil {
			return 0, nil, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return response.StatusCode, body, err
	}, logs
}

func TestHowLongABatchWaits(t *testing.T) {
	const day = 24 * time.Hour
	twoHours := 2*time.Hour + 15*time.Second
	for code, want := range map[int]time.Duration{
		200: 0, 307: 0, 302: day, 400: 0, 429: 0, 503: 0, 401: day, 403: day, 404: day, 500: twoHours, 507: twoHours,
	} {
		synctest.Test(t, func(t *testing.T) {
			send, _ := newSender(t, func(map[string]pmetric.Metrics) int { return code })
			for batch := range 2 {
				began := time.Now()
				for time.Since(began) < day {
					got, _, err := send("a")
					if err == nil {
						assert.Equal(t, code, got)
						break
					}
					require.ErrorContains(t, err, fmt.Sprint("answered ", code))
					time.Sleep(15 * time.Second)
				}
				assert.Equal(t, want, time.Since(began), "status %d, batch %d", code, batch)
			}
		})
	}
}

func TestALoginPageIsNoSuccess(t *testing.T) {
	page := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/html; charset=utf-8"}}}
	assert.Equal(t, loginPage, httpFailure(page))
}

func TestEachOutageGetsTheWholeTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := &retryPolicy{serverErrorTimeout: 10 * time.Minute}
		assert.True(t, policy.shouldRetry(serverError))
		assert.False(t, policy.shouldRetry(noFailure))
		time.Sleep(time.Hour)
		assert.True(t, policy.shouldRetry(serverError))
	})
}

func TestGRPCCodesThatAreRetried(t *testing.T) {
	for code, want := range map[codes.Code]codes.Code{
		codes.OK: codes.OK, codes.InvalidArgument: codes.InvalidArgument,
		codes.Unauthenticated: codes.Unavailable, codes.PermissionDenied: codes.Unavailable, codes.Internal: codes.Unavailable,
		codes.ResourceExhausted: codes.Unavailable,
	} {
		invoke := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
			return status.Error(code, "no")
		}
		policy := &retryPolicy{serverErrorTimeout: time.Minute}
		assert.Equal(t, want, status.Code(policy.intercept(t.Context(), "Export", nil, nil, nil, invoke)), code)
	}
}

func TestRefusedHostsCostNoOtherHostsPoints(t *testing.T) {
	var arrived []string
	send, logs := newSender(t, func(hosts map[string]pmetric.Metrics) int {
		for _, name := range []string{"b", "f"} {
			if _, ok := hosts[name]; ok {
				return http.StatusBadRequest
			}
		}
		for name, metrics := range hosts {
			for range metrics.DataPointCount() {
				arrived = append(arrived, name)
			}
		}
		return http.StatusOK
	})
	code, body, err := send("a", "b", "c", "d", "e", "f", "g", "a", "b")
	require.NoError(t, err)
	assert.Equal(t, http.StatusOK, code)
	assert.ElementsMatch(t, []string{"a", "a", "c", "d", "e", "g"}, arrived)
	answer := pmetricotlp.NewExportResponse()
	require.NoError(t, answer.UnmarshalProto(body))
	assert.EqualValues(t, 3, answer.PartialSuccess().RejectedDataPoints())

	code, _, err = send("b")
	require.NoError(t, err)
	assert.Equal(t, http.StatusBadRequest, code)
	require.Equal(t, 2, logs.Len(), "each host is named once")
	assert.Regexp(t, `host "b".*the reason.*2040-01-02.*clock`, logs.All()[0].Message)
}

func TestARequestThatIsTooLargeArrivesInParts(t *testing.T) {
	arrived := 0
	send, logs := newSender(t, func(hosts map[string]pmetric.Metrics) int {
		if len(hosts) > 2 {
			return http.StatusRequestEntityTooLarge
		}
		arrived += len(hosts)
		return http.StatusOK
	})
	code, _, err := send("a", "b", "c", "d", "e")
	require.NoError(t, err)
	assert.Equal(t, http.StatusOK, code)
	assert.Equal(t, 5, arrived)
	assert.Empty(t, logs.All())
}

func TestAnOutageDuringTheSplitKeepsTheBatch(t *testing.T) {
	send, logs := newSender(t, func(hosts map[string]pmetric.Metrics) int {
		if len(hosts) == 2 {
			return http.StatusBadRequest
		}
		return http.StatusServiceUnavailable
	})
	code, _, err := send("a", "b")
	require.NoError(t, err)
	assert.Equal(t, http.StatusServiceUnavailable, code)
	assert.Empty(t, logs.All())
}
