package exportersource

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

func TestNoCredentialOfTheURLIsLogged(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer server.Close()
	for _, format := range []string{
		"http://%s/metrics?token=hunter2", "http://hunter2@%s/metrics", "http://bob:hunter2@%s/metrics",
		"http://bob:hunter2 x@%s/metrics", "hunter2:x@%s/metrics",
	} {
		core, logs := observer.New(zap.WarnLevel)
		source := New(server.Client(), fmt.Sprintf(format, server.Listener.Addr()), time.Second, notice.NewBoard(zap.New(core)))
		assert.Empty(t, source.Read(t.Context(), device.Round{Now: time.Now()}))
		source.Close(t.Context())
		require.Equal(t, 1, logs.Len(), format)
		entry := logs.All()[0]
		assert.NotEmpty(t, entry.ContextMap()["error"])
		assert.NotContains(t, fmt.Sprint(entry.Message, entry.ContextMap()), "hunter2")
	}
}
