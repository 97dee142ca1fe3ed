// Package promquery asks a Prometheus, or a server with its query API, such as VictoriaMetrics, Mimir or Thanos.
// It retries what can be retried, splits what the server refuses for its size, and keeps the server's warnings.
package promquery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
)

// Client is safe for concurrent use. Its errors name the server, are safe to print, and
// wrap ErrUnreachable, or else context.Canceled.
type Client struct {
	name      string
	api       v1.API
	transport *transport

	mu       sync.Mutex
	warnings []string
}

// requestTimeout is a little longer than the time after which Prometheus ends a query itself.
const requestTimeout = 130 * time.Second

// New returns a client. terminal, unless it is nil, shows a line of progress while queries take long.
func New(address *url.URL, httpClient *http.Client, terminal io.Writer) (*Client, error) {
	patient := *httpClient
	patient.Timeout, patient.Transport = requestTimeout, bounded{cmp.Or(httpClient.Transport, http.DefaultTransport)}
	c := &Client{name: "the Prometheus at " + address.Host}
	// For its cache, VictoriaMetrics would move the times of a range to multiples of the step. Other servers ignore this.
	uncached := *address
	uncached.RawQuery = strings.TrimPrefix(address.RawQuery+"&nocache=1", "&")
	plain, err := api.NewClient(api.Config{Address: uncached.String(), Client: &patient})
	if err != nil {
		return nil, c.describe(context.Background(), err)
	}
	c.transport = &transport{Client: plain, warn: c.warn, progress: &progress{terminal: terminal, server: c.name}}
	c.api = v1.NewAPI(c.transport)
	return c, nil
}

// Name names the server in a sentence, with no credentials.
func (c *Client) Name() string { return c.name }

// Requests returns how many requests were sent, with those that were tried again.
func (c *Client) Requests() int { return int(c.transport.requests.Load()) }

// Instant evaluates a query at one time. It cannot split the query; see SplitTime and SplitList.
func (c *Client) Instant(ctx context.Context, query string, at time.Time) (model.Vector, error) {
	return answerAs[model.Vector](ctx, c)(c.api.Query(ctx, query, at))
}

// Samples hands over the stored samples of a selector, in parts that are in the order of time. Parts may share the
// samples at their edges, and the first may begin up to a second early.
func (c *Client) Samples(ctx context.Context, selector string, from, to time.Time, each func(model.Matrix) error) error {
	return SplitTime(from, to, time.Second, func(from, to time.Time) error {
		matrix, err := c.Window(ctx, selector, from, to)
		if err != nil {
			return err
		}
		return each(matrix)
	})
}

// Window is Samples in one query.
func (c *Client) Window(ctx context.Context, selector string, from, to time.Time) (model.Matrix, error) {
	query := selector + "[" + Duration((to.Sub(from) + time.Second - 1).Truncate(time.Second)) + "]"
	return answerAs[model.Matrix](ctx, c)(c.api.Query(ctx, query, to))
}

// Range evaluates a query at from and at each step after it, up to to. It asks in parts if it must.
// A query frontend may move the times of a range to multiples of the step, unless from is one; see Align.
func (c *Client) Range(ctx context.Context, query string, from, to time.Time, step time.Duration) (model.Matrix, error) {
	var whole model.Matrix
	known := map[model.Fingerprint]*model.SampleStream{}
	err := splitCount(0, int(to.Sub(from)/step)+1, func(first, end int) error {
		r := v1.Range{Start: from.Add(time.Duration(first) * step), End: from.Add(time.Duration(end-1) * step), Step: step}
		part, err := answerAs[model.Matrix](ctx, c)(c.api.QueryRange(ctx, query, r))
		for _, s := range part {
			key := s.Metric.Fingerprint()
			if earlier := known[key]; earlier != nil {
				earlier.Values = append(earlier.Values, s.Values...)
			} else {
				known[key], whole = s, append(whole, s)
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return whole, nil
}

// Series returns the labels of the series that fit any of some selectors. A server looks them up in its index,
// which knows times only roughly, so a series may have no sample in the range.
func (c *Client) Series(ctx context.Context, selectors []string, from, to time.Time) ([]model.LabelSet, error) {
	var all []model.LabelSet
	known := map[model.Fingerprint]bool{}
	err := SplitTime(from, to, time.Hour, func(from, to time.Time) error {
		found, warnings, _, err := c.api.Series(ctx, selectors, from, to)
		c.warn(warnings...)
		for _, labels := range found {
			if key := labels.Fingerprint(); !known[key] {
				known[key], all = true, append(all, labels)
			}
		}
		return c.describe(ctx, err)
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

func answerAs[T model.Value](ctx context.Context, c *Client) func(model.Value, v1.Warnings, v1.Infos, error) (T, error) {
	return func(answer model.Value, warnings v1.Warnings, _ v1.Infos, err error) (T, error) {
		c.warn(warnings...)
		typed, ok := answer.(T)
		if err == nil && !ok {
			err = errors.New("its answer is no " + typed.Type().String())
		}
		if err == nil && isAllNaN(answer) {
			err = errors.New("every value of its answer is NaN; check what stands between gpuproc and the collectors' series")
		}
		return typed, c.describe(ctx, err)
	}
}

// isAllNaN reports whether an answer has values, and none is a number. It would otherwise read as if nothing had happened.
func isAllNaN(answer model.Value) bool {
	isNumber := func(v model.SampleValue) bool { return !math.IsNaN(float64(v)) }
	switch series := answer.(type) {
	case model.Vector:
		return len(series) > 0 && !slices.ContainsFunc(series, func(s *model.Sample) bool { return isNumber(s.Value) })
	case model.Matrix:
		return len(series) > 0 && !slices.ContainsFunc(series, func(s *model.SampleStream) bool {
			return len(s.Values) == 0 || slices.ContainsFunc(s.Values, func(p model.SamplePair) bool { return isNumber(p.Value) })
		})
	}
	return false
}

const maxWarnings = 4

func (c *Client) warn(warnings ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, warning := range warnings {
		// These remark on a query, such as on a counter's name, and say nothing of missing data.
		if strings.HasPrefix(warning, "PromQL info:") {
			continue
		}
		sentence := fmt.Sprintf("An answer of %s may lack series or samples. It warns: %s.", c.name, strings.TrimSuffix(clean(warning), "."))
		if len(c.warnings) < maxWarnings && !slices.Contains(c.warnings, sentence) {
			c.warnings = append(c.warnings, sentence)
		}
	}
}

// TakeWarnings returns, as whole sentences, the server's warnings of partial answers since the last call.
// If there are any, every value that was worked out from those answers is partial.
func (c *Client) TakeWarnings() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	warnings := c.warnings
	c.warnings = nil
	return warnings
}
