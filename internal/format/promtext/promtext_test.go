package promtext

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func beginsWithA(name []byte) bool { return bytes.HasPrefix(name, []byte("a")) }

func TestOnlyTheWantedLinesAreRead(t *testing.T) {
	page, err := Parse([]byte("# TYPE a wrong\nother{ 1\r\na{x=\"1\",y=\"2\"} 3\r\na_nan -nan\na{x=\"1\",y=\"4\"} +Inf"), beginsWithA)
	require.NoError(t, err)
	require.Len(t, page, 1)
	first, second := page["a"][0], page["a"][1]
	assert.Equal(t, opt.Some(3), first.Value())
	assert.False(t, second.Value().OK)
	assert.Equal(t, map[string]string{"x": "1", "y": "2"}, maps.Collect(first.Labels()))
	assert.Equal(t, []string{"4", ""}, []string{second.Label("y"), second.Label("z")})
	assert.NotEqual(t, first.Key(), second.Key())
	assert.Equal(t, first.Key("y"), second.Key("y"))
}

func TestAMalformedLineIsNamedOrSkipped(t *testing.T) {
	scrape := []byte("a_before 1\na_bad{x=1} 2\na_nan NaN 1700000000000\na_after 3 # {trace_id=\"a\"} 1\n")
	_, err := Parse(scrape, beginsWithA)
	require.ErrorContains(t, err, `"a_bad"`)

	page, skipped := ParseLenient(scrape, beginsWithA)
	assert.Equal(t, map[string]bool{"a_bad": true, "a_nan": true}, skipped)
	assert.Len(t, page["a_before"], 1)
	assert.Empty(t, page["a_nan"])
	require.Len(t, page["a_after"], 1)
	assert.Equal(t, opt.Some(3), page["a_after"][0].Value())
}

type answer struct {
	status int
	body   string
}

func (a answer) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: a.status, Body: io.NopCloser(strings.NewReader(a.body))}, nil
}

func TestFetch(t *testing.T) {
	buffer := bytes.NewBufferString("the last scrape")
	fetch := func(a answer) error {
		_, err := Fetch(t.Context(), &http.Client{Transport: a}, "http://engine.invalid/metrics", buffer)
		return err
	}
	require.NoError(t, fetch(answer{status: http.StatusOK, body: "a 1\n"}))
	assert.Equal(t, "a 1\n", buffer.String())
	require.ErrorIs(t, fetch(answer{status: http.StatusNotFound}), StatusError(http.StatusNotFound))
	require.ErrorContains(t, fetch(answer{status: http.StatusOK, body: strings.Repeat("#", MaxPage+1)}), "16 MiB")
	assert.Zero(t, buffer.Cap(), "so large a buffer is not kept")
}
