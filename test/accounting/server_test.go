package accounting

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// frontend answers as a server does, but for what change makes of each answer.
func frontend(t *testing.T, server *testkit.Prometheus, change func(query, answer string) (int, string)) string {
	t.Helper()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseForm())
		status, answer := change(r.Form.Get("query"), testkit.Get(server.URL+r.URL.Path+"?"+r.Form.Encode()))
		w.WriteHeader(status)
		fmt.Fprint(w, answer)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestAServersLimitsAndWarnings(t *testing.T) {
	t.Parallel()
	span := clustersim.Last(3*time.Hour, time.Now().Add(9*time.Minute))
	history := clustersim.Generate(clustersim.Options{Seed: 6, Span: span, Hosts: 3, Jobs: 20})
	history.Hosts = append(history.Hosts, clustersim.Host{Name: "spare", GPUs: 1})
	history.Interval = 30
	server := testkit.ServeHistory(t, "prometheus", history)
	update := keepUp(t, server, history, time.Now().Unix())

	limited := frontend(t, server, func(query, answer string) (int, string) {
		if query != "" && (!strings.Contains(query, "instance") || strings.Contains(query, `instance=~"gpu001|gpu002`)) {
			return http.StatusUnprocessableEntity, `{"status": "error", "errorType": "execution", "error": "too many samples"}`
		}
		return http.StatusOK, answer
	})
	update()
	gpus := ask(t, nil, "gpus", "--prometheus", limited)
	require.Len(t, gpus.Rows, 3*8+1)
	assert.Equal(t, "free", gpus.Rows[3*8].State)

	warning := frontend(t, server, func(_, answer string) (int, string) {
		return http.StatusOK, strings.Replace(answer, "{", `{"warnings": ["a store is down"],`, 1)
	})
	update()
	gpus = ask(t, nil, "gpus", "--prometheus", warning)
	assert.Equal(t, "unknown", gpus.Rows[3*8].State)
	assert.Contains(t, gpus.kinds(), "partial_answer")
	usage := ask(t, nil, "usage", "--from", "-1h", "--prometheus", warning)
	assert.Contains(t, usage.Rows[0].Partial, "gpu_hours")
	assert.Contains(t, usage.kinds(), "partial_answer")
}
