package inferencereceiver

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/inference/discover"
)

// nim answers at NIM's path alone, and notes what it is asked.
type nim struct{ asked []string }

func (n *nim) RoundTrip(request *http.Request) (*http.Response, error) {
	n.asked = append(n.asked, request.URL.Path)
	response := &http.Response{StatusCode: http.StatusNotFound, Body: io.NopCloser(strings.NewReader("generation_tokens_total 7\n"))}
	if request.URL.Path == "/v1/metrics" {
		response.StatusCode = http.StatusOK
	}
	return response, nil
}

func TestAListedNIMIsFoundAtItsOwnPath(t *testing.T) {
	server := &nim{}
	s := &scraper{client: &http.Client{Transport: server}, listed: &url.URL{Scheme: "http", Host: "nim.invalid:8000", Path: "/metrics"}}
	for range 2 {
		r := s.scrape(t.Context())
		require.NoError(t, r.err)
		assert.Equal(t, identity.NIM, r.scrape.Engine)
	}
	assert.Equal(t, []string{"/metrics", "/v1/metrics", "/v1/metrics"}, server.asked)
}

func TestEachTroubleHasItsStateAndRemedy(t *testing.T) {
	for name, row := range map[string]struct {
		engine        string
		err           error
		age           time.Duration
		answered      bool
		state, remedy string
	}{
		"an answer":              {engine: identity.VLLM, state: up},
		"a young server":         {engine: identity.VLLM, err: discover.ErrNotListening, state: loading},
		"an old, silent one":     {engine: identity.VLLM, err: discover.ErrNotListening, age: time.Hour, state: loading, remedy: "another port"},
		"one that has stopped":   {engine: identity.VLLM, err: discover.ErrNotListening, answered: true, state: down, remedy: "that it runs"},
		"another user's":         {engine: identity.VLLM, err: discover.ErrForbidden, state: noMetrics, remedy: "CAP_SYS_PTRACE"},
		"one on a pod's lo":      {engine: identity.VLLM, err: discover.ErrUnreachable, state: noMetrics, remedy: "0.0.0.0"},
		"Triton's other port":    {engine: identity.Triton, err: promtext.StatusError(404), state: noMetrics, remedy: "--metrics-port"},
		"llama.cpp's switch off": {engine: identity.LlamaCpp, err: promtext.StatusError(501), state: noMetrics, remedy: "with --metrics"},
	} {
		now, target := time.Now(), newTarget(&scraper{})
		if row.answered {
			target.answer.at = now
		}
		server := discover.Server{Info: identity.Info{Engine: row.engine}, Started: now.Add(-row.age)}
		state, remedy := target.judge(&result{at: now, err: row.err, server: server})
		assert.Equal(t, row.state, state, name)
		assert.Contains(t, remedy.collector, row.remedy, name)
		assert.Equal(t, row.remedy == "", remedy.collector == "", name)
	}
}
