package promquery

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/prometheus/client_golang/api"
)

const (
	maxTries = 6
	// longestRetrying bounds the time after which a request is still tried again, whatever Retry-After asks for.
	longestRetrying = 90 * time.Second
)

// firstPause doubles with each try. It is a variable for the tests.
var firstPause = 250 * time.Millisecond

var (
	// passing are the statuses of trouble that may pass.
	passing = []int{
		http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
	}
	// brokenConnection is what a server that restarts causes.
	brokenConnection = []error{syscall.ECONNRESET, syscall.EPIPE, io.EOF, io.ErrUnexpectedEOF}
)

// transport sends the API client's requests, again if need be. Every query only reads, so that is safe.
type transport struct {
	api.Client
	warn     func(...string)
	progress *progress
	requests atomic.Int64
	// answered says that the server exists. Until then, a refused connection means a wrong address.
	answered atomic.Bool
}

// MaxAnswer is the most bytes of one answer, uncompressed. Queries are made to need a few megabytes.
const MaxAnswer = 256 << 20

// bounded ends an answer that goes on past MaxAnswer.
type bounded struct{ http.RoundTripper }

// RoundTrip implements http.RoundTripper.
func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, MaxAnswer)
	}
	return response, err
}

type answer struct {
	response *http.Response
	body     []byte
}

// Do implements api.Client.
func (t *transport) Do(ctx context.Context, request *http.Request) (*http.Response, []byte, error) {
	defer t.progress.begin()()
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.Multiplier = firstPause, 2
	a, err := backoff.Retry(ctx, func() (answer, error) { return t.try(ctx, request) },
		backoff.WithBackOff(pauses), backoff.WithMaxTries(maxTries), backoff.WithMaxElapsedTime(longestRetrying))
	if gaveUp := backoff.AsRetryError(err); gaveUp != nil {
		return a.response, nil, gaveUp.LastErr
	}
	// The cluster version of VictoriaMetrics has a key of its own for this, which comes before the data.
	if bytes.Contains(a.body[:min(len(a.body), 64)], []byte(`"isPartial":true`)) {
		t.warn("some storage nodes did not answer")
	}
	return a.response, a.body, nil
}

func (t *transport) try(ctx context.Context, request *http.Request) (a answer, err error) {
	request = request.Clone(ctx)
	if request.GetBody != nil {
		request.Body, _ = request.GetBody() // it reads a string
	}
	t.requests.Add(1)
	a.response, a.body, err = t.Client.Do(ctx, request) //nolint:bodyclose // It has read and closed the body.
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		return a, backoff.Permanent(fmt.Errorf("its answer is longer than the limit of %d MiB; ask for fewer hosts or less time", MaxAnswer>>20))
	}
	if err != nil {
		restarts := t.answered.Load() && errors.Is(err, syscall.ECONNREFUSED)
		if restarts || slices.ContainsFunc(brokenConnection, func(cause error) bool { return errors.Is(err, cause) }) {
			return a, err
		}
		return a, backoff.Permanent(err)
	}
	t.answered.Store(true)

	code := a.response.StatusCode
	if code/100 == 2 || code == http.StatusBadRequest || code == http.StatusUnprocessableEntity {
		return a, nil
	}
	err = newStatusError(code, a.body)
	if !slices.Contains(passing, code) || isTooLarge(err) {
		return a, backoff.Permanent(err)
	}
	if seconds, _ := strconv.ParseUint(a.response.Header.Get("Retry-After"), 10, 31); seconds > 0 {
		return a, backoff.RetryAfter(time.Duration(seconds)*time.Second, err)
	}
	return a, err
}
