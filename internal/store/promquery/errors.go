package promquery

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	v1 "github.com/prometheus/client_golang/api/prometheus/v1"

	"github.com/gpuproc/gpuproc/internal/format/text"
)

var (
	// ErrUnreachable says that a server could not be read.
	ErrUnreachable = errors.New("cannot be read")
	// ErrTooLarge says that a server has refused a query for its size, or has given up on it.
	ErrTooLarge = errors.New("the query is too large for it")
)

// sizeRefusal matches what Prometheus, VictoriaMetrics, Mimir and Thanos say of a query that is past one of their limits.
// None of them has a status code for it.
var sizeRefusal = regexp.MustCompile(`(?i)too many (samples|points|series|chunks)|exceeded maximum resolution|query timed out` +
	`|-search\.max(Samples|Unique|Series|Points|Memory|Response|QueryLen|QueryDuration)|not enough memory|timeseries exceeds` +
	`|err-mimir-max-|time range exceeds the limit|exceeded \w+ limit|larger than max|limit \d+ violated|(deadline|timeout) exceeded`)

// echo matches a query that a server repeats in its error, where it would crowd out the cause.
var echo = regexp.MustCompile(`"(\\.|[^"\\])*\{(\\.|[^"\\])*"`)

// statusError is an answer with a status that the query API does not use for a query's faults.
type statusError struct {
	code    int
	message string
}

func newStatusError(code int, body []byte) *statusError {
	var answer struct{ Error string }
	_ = json.Unmarshal(body, &answer) // a proxy's answer is plain text
	message := cmp.Or(answer.Error, string(body[:min(len(body), 4096)]))
	if strings.HasPrefix(strings.TrimSpace(message), "<") {
		message = ""
	}
	return &statusError{code: code, message: message}
}

func (e *statusError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("it answers %d %s: %s", e.code, http.StatusText(e.code), e.message), ": ")
}

func isTooLarge(err error) bool {
	if status, ok := errors.AsType[*statusError](err); ok {
		return status.code == http.StatusRequestEntityTooLarge || status.code == http.StatusRequestURITooLong ||
			sizeRefusal.MatchString(status.message)
	}
	refusal, ok := errors.AsType[*v1.Error](err)
	return ok && sizeRefusal.MatchString(echo.ReplaceAllString(refusal.Msg, "")+refusal.Detail)
}

func remedyFor(err error) string {
	status, _ := errors.AsType[*statusError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	refusal, _ := errors.AsType[*v1.Error](err)
	switch {
	case refusal != nil && refusal.Type == v1.ErrBadResponse:
		return "; check that the URL is a query API's, and if it leads to a sign-in page, give the credentials in --http-config"
	case untrusted:
		return "; name its CA under tls_config in --http-config"
	case status == nil:
		return ""
	case status.code == http.StatusUnauthorized, status.code == http.StatusForbidden:
		return "; give the credentials, and any tenant header, in --http-config"
	case status.code == http.StatusNotFound:
		return "; give the URL that comes before /api/v1/query"
	default:
		return ""
	}
}

// describe returns the error of a request as users see it, or nil for nil.
func (c *Client) describe(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.Canceled):
		return fmt.Errorf("the query was stopped: %w", ctx.Err())
	case isTooLarge(err):
		return fmt.Errorf("%s %w: %w (%s); ask for less, or raise that limit", c.name, ErrUnreachable, ErrTooLarge, clean(err.Error()))
	default:
		return fmt.Errorf("%s %w: %s%s", c.name, ErrUnreachable, clean(err.Error()), remedyFor(err))
	}
}

// clean makes a server's words safe to show. They can hold anything, and so can a URL.
func clean(words string) string {
	label, _ := text.Label(text.MaskSecrets(strings.Join(strings.Fields(echo.ReplaceAllString(words, "…")), " ")))
	return label
}
