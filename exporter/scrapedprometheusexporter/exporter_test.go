package scrapedprometheusexporter

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/service/scrapes"
)

func TestAScraperIsKnownAgainOnANewConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wrap, err := middleware{}.GetHTTPHandler(t.Context())
		require.NoError(t, err)
		handler, err := wrap(t.Context(), http.NotFoundHandler())
		require.NoError(t, err)
		for _, port := range []string{"4001", "4002", "4003"} {
			time.Sleep(40 * time.Second)
			request, answer := httptest.NewRequest(http.MethodGet, "/metrics", nil), httptest.NewRecorder()
			request.RemoteAddr = "192.0.2.1:" + port
			handler.ServeHTTP(answer, request)
			assert.Equal(t, http.StatusNotFound, answer.Code)
		}
		assert.Equal(t, 40*time.Second, scrapes.Endpoints.Interval(time.Now()))
	})
}
