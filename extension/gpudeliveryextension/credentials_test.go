package gpudeliveryextension

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnAnswerRepeatsNoHeaderThatMayBeACredential(t *testing.T) {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/metrics", nil)
	request.Header = http.Header{"Uptrace-Dsn": {"hunter2"}, "X-Scope-Orgid": {"gpus"}, "Content-Encoding": {"snappy"}}
	assert.Equal(t, "bad *** of gpus in snappy", withoutCredentials("bad hunter2 of gpus in snappy", request))
}
