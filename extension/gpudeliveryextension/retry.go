package gpudeliveryextension

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gpuproc/gpuproc/internal/format/text"
)

// failure is a kind of answer for which the stock exporters drop the batch.
type failure int

const (
	// noFailure is every answer that the exporter handles well by itself.
	noFailure failure = iota
	// badCredentials, badEndpoint and loginPage have nothing to do with the batch, so it waits until someone mends them.
	badCredentials
	badEndpoint
	loginPage
	// tooManyRequests is an answer that only the OTLP exporter over HTTP always retries.
	tooManyRequests
	// serverError may be caused by the batch, which must then not block the queue for ever.
	serverError
)

var remedies = map[failure]string{
	badCredentials:  "check the exporter's credentials",
	badEndpoint:     "check the exporter's endpoint",
	loginPage:       "that is a redirect or a web page, so check the exporter's endpoint and credentials",
	tooManyRequests: "check the backend's limits",
	serverError:     "check the backend's log",
}

// retryPolicy decides for one exporter, which sends one batch at a time.
type retryPolicy struct {
	serverErrorTimeout time.Duration

	mu sync.Mutex
	// failingSince is the time of the first in an unbroken run of server errors.
	failingSince time.Time
}

// shouldRetry records an answer, and says whether the batch should wait in the queue.
func (p *retryPolicy) shouldRetry(kind failure) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if kind != serverError {
		p.failingSince = time.Time{}
		return kind != noFailure
	}
	if p.failingSince.IsZero() {
		p.failingSince = time.Now()
	}
	if time.Since(p.failingSince) <= p.serverErrorTimeout {
		return true
	}
	// This batch is given up, and the next one gets the whole timeout again.
	p.failingSince = time.Time{}
	return false
}

// retryingTransport turns an answer into a transport error, which every exporter retries.
type retryingTransport struct {
	next   http.RoundTripper
	policy *retryPolicy
}

func (t *retryingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil {
		t.policy.shouldRetry(noFailure)
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices { // The exporters log such an answer.
		reason := withoutCredentials(readReason(response), request)
		response.Body, response.ContentLength = io.NopCloser(strings.NewReader(reason)), int64(len(reason))
	}
	kind := httpFailure(response)
	if response.StatusCode == http.StatusTooManyRequests && request.Header.Get("X-Prometheus-Remote-Write-Version") != "" {
		kind = tooManyRequests
	}
	if !t.policy.shouldRetry(kind) {
		return response, nil
	}
	return nil, fmt.Errorf("the backend answered %s, and the backlog waits; %s: %q", response.Status, remedies[kind], readReason(response))
}

func httpFailure(response *http.Response) failure {
	code := response.StatusCode
	if code == http.StatusOK && strings.HasPrefix(response.Header.Get("Content-Type"), "text/html") {
		return loginPage
	}
	switch code {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther: // The client would follow these without the points.
		return loginPage
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired:
		return badCredentials
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		return badEndpoint
	case http.StatusBadRequest:
		if isUnknownPath(response) {
			return badEndpoint
		}
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return noFailure
	}
	if code >= http.StatusInternalServerError || code == http.StatusRequestTimeout {
		return serverError
	}
	return noFailure
}

// isUnknownPath recognizes the 400 that VictoriaMetrics has in place of a 404. The body stays readable.
func isUnknownPath(response *http.Response) bool {
	reason := readReason(response)
	response.Body, response.ContentLength = io.NopCloser(strings.NewReader(reason)), int64(len(reason))
	return strings.Contains(reason, "unsupported path requested")
}

// readReason returns the start of a response's body, and closes it.
func readReason(response *http.Response) string {
	defer response.Body.Close()
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024)) // the status says enough if the body breaks off
	return string(reason)
}

// withoutCredentials hides the request's own credentials in an answer that repeats them.
func withoutCredentials(answer string, request *http.Request) string {
	_, password, _ := request.BasicAuth()
	secrets := []string{password}
	for name, values := range request.Header {
		if !publicHeader.MatchString(name) {
			for _, value := range values {
				secrets = append(secrets, value[strings.LastIndexByte(value, ' ')+1:])
			}
		}
	}
	for _, values := range request.URL.Query() {
		secrets = append(secrets, values...)
	}
	for _, secret := range secrets {
		if len(secret) > 3 {
			answer = strings.ReplaceAll(answer, secret, text.Mask)
		}
	}
	return answer
}

// publicHeader matches the headers of the protocols, and the tenant. A backend may ask for its credential under any other name.
var publicHeader = regexp.MustCompile(`(?i)^(accept|content-|user-agent$|x-prometheus-|x-scope-orgid$)`)

var grpcFailures = map[codes.Code]failure{
	codes.Unauthenticated:  badCredentials,
	codes.PermissionDenied: badCredentials,
	codes.Unimplemented:    badEndpoint,
	codes.Internal:         serverError,
	codes.Unknown:          serverError,
}

// intercept is retryingTransport for gRPC, where exporters retry the code Unavailable.
func (p *retryPolicy) intercept(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	kind := grpcFailures[status.Code(err)]
	// The same code refuses a message that is too large, which no retry mends. With details, the server names a delay.
	s := status.Convert(err)
	if s.Code() == codes.ResourceExhausted && len(s.Details()) == 0 && !strings.Contains(s.Message(), "larger than max") {
		kind = tooManyRequests
	}
	if !p.shouldRetry(kind) {
		return err
	}
	return status.Errorf(codes.Unavailable, "the backlog waits; %s: %v", remedies[kind], err)
}
