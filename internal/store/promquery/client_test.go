package promquery

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	firstPause, patience = time.Millisecond, 0
	m.Run()
}

const seven = `"data":{"resultType":"vector","result":[{"metric":{},"value":[1,"7"]}]}}`

func serve(t *testing.T, terminal io.Writer, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	address, err := url.Parse(server.URL)
	require.NoError(t, err)
	c, err := New(address, server.Client(), terminal)
	require.NoError(t, err)
	return c
}

func TestTroubleThatPassesIsTriedAgain(t *testing.T) {
	var requests atomic.Int32
	c := serve(t, nil, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "up", r.FormValue("query"))
		switch requests.Add(1) {
		case 1:
			http.Error(w, "slow down", http.StatusTooManyRequests)
		case 2:
			http.Error(w, "restarting", http.StatusServiceUnavailable)
		case 3:
			w.Header().Set("Content-Length", "1000")
			fmt.Fprint(w, `{"status":`)
		default:
			fmt.Fprint(w, `{"status":"success",`+seven)
		}
	})
	answer, err := c.Instant(t.Context(), "up", time.Now())
	require.NoError(t, err)
	assert.InDelta(t, 7, float64(answer[0].Value), 0)
	assert.Equal(t, 4, c.Requests())
}

func TestAServerThatAsksForAPauseGetsIt(t *testing.T) {
	var first time.Time
	c := serve(t, nil, func(w http.ResponseWriter, r *http.Request) {
		if first.IsZero() || r.FormValue("query") != "1" {
			first = time.Now()
			w.Header().Set("Retry-After", r.FormValue("query"))
			http.Error(w, "slow down", http.StatusTooManyRequests)
			return
		}
		assert.GreaterOrEqual(t, time.Since(first), time.Second)
		fmt.Fprint(w, `{"status":"success",`+seven)
	})
	_, err := c.Instant(t.Context(), "1", time.Now())
	require.NoError(t, err)

	_, err = c.Instant(t.Context(), "3600", time.Now())
	require.ErrorContains(t, err, "slow down")
	assert.Equal(t, 3, c.Requests(), "an hour is not waited for")
}

func TestARefusalNamesItsCauseAndCannotSteerATerminal(t *testing.T) {
	for _, c := range []struct {
		code, requests int
		body, want     string
	}{
		{401, 1, "no org id\n", "it answers 401 Unauthorized: no org id; give the credentials"},
		{200, 1, "<html>Sign in", "sign-in page, give the credentials"},
		{404, 1, "<html>", "it answers 404 Not Found; give the URL"},
		{400, 1, `{"status":"error","errorType":"bad_data","error":"bad \u001b[2J query"}`, "bad \uFFFD[2J query"},
		{422, 1, `{"status":"error","error":"query=\"up{a=\\\"` + strings.Repeat("b", 999) + `\\\"}\": it is bad"}`, "query=…: it is bad"},
		{502, maxTries, "\x1b]0;title\a", "502 Bad Gateway"},
		{503, 1, `{"status":"error","error":"query timed out in expression evaluation"}`, "too large"},
		{200, 1, `{"status":"success","data":{"resultType":"scalar","result":[1,"1"]}}`, "is no vector"},
		{200, 1, `{"status":"success",` + strings.Replace(seven, `"7"`, `"NaN"`, 1), "every value of its answer is NaN"},
		{422, 1, `{"status":"error","error":"rpc error: exceeded series limit: limit 100 violated (got 101)"}`, "too large"},
	} {
		client := serve(t, nil, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.code)
			fmt.Fprint(w, c.body)
		})
		_, err := client.Instant(t.Context(), "up", time.Now())
		require.ErrorIs(t, err, ErrUnreachable)
		assert.Contains(t, err.Error(), c.want)
		assert.NotContains(t, err.Error(), "\x1b")
		assert.Equal(t, c.requests, client.Requests(), c.want)
	}
}

func TestAPartialAnswerLeavesOneWarning(t *testing.T) {
	for head, want := range map[string]int{
		`"warnings":["a store is down"]`: 1, `"isPartial":true`: 1, `"isPartial":false`: 0, `"warnings":["PromQL info: no counter"]`: 0,
	} {
		c := serve(t, nil, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"status":"success",`+head+","+seven) })
		for range 2 {
			_, err := c.Instant(t.Context(), "up", time.Now())
			require.NoError(t, err)
		}
		assert.Len(t, c.TakeWarnings(), want, head)
		assert.Empty(t, c.TakeWarnings())
	}
}

func TestARangeThatIsTooLargeComesInParts(t *testing.T) {
	limit := 30
	c := serve(t, nil, func(w http.ResponseWriter, r *http.Request) {
		start, _ := strconv.Atoi(r.FormValue("start"))
		end, _ := strconv.Atoi(r.FormValue("end"))
		var values []string
		for at := start; at <= end; at += 10 {
			values = append(values, fmt.Sprintf(`[%d,"%d"]`, at, at))
		}
		if len(values) > limit {
			w.WriteHeader(http.StatusUnprocessableEntity)
			fmt.Fprint(w, `{"status":"error","errorType":"execution","error":"query processing would load too many samples into memory"}`)
			return
		}
		fmt.Fprintf(w, `{"status":"success","data":{"resultType":"matrix","result":[{"metric":{},"values":[%s]}]}}`, strings.Join(values, ","))
	})
	answer, err := c.Range(t.Context(), "up", time.Unix(1000, 0), time.Unix(2005, 0), 10*time.Second)
	require.NoError(t, err)
	require.Len(t, answer, 1)
	require.Len(t, answer[0].Values, 101)
	for i, pair := range answer[0].Values {
		assert.InDelta(t, 1000+10*i, float64(pair.Value), 0)
	}
	assert.Equal(t, 2+4, c.Requests())

	limit = 0
	_, err = c.Range(t.Context(), "up", time.Unix(1000, 0), time.Unix(2005, 0), 10*time.Second)
	assert.ErrorIs(t, err, ErrTooLarge)
}

func TestSplitTimeLeavesNothingOut(t *testing.T) {
	var parts []string
	require.NoError(t, SplitTime(time.Unix(0, 0), time.Unix(250, 0), time.Minute, func(from, to time.Time) error {
		if to.Sub(from) > 2*time.Minute {
			return ErrTooLarge
		}
		parts = append(parts, fmt.Sprint(from.Unix(), "-", to.Unix()))
		return nil
	}))
	assert.Equal(t, []string{"0-120", "120-240", "240-250"}, parts)
}

func TestALongQueryShowsProgressUntilItIsStopped(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var terminal bytes.Buffer
	c := serve(t, &terminal, func(_ http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseForm())
		stop()
		<-r.Context().Done()
	})
	_, err := c.Instant(ctx, "up", time.Now())
	require.ErrorIs(t, err, context.Canceled)
	assert.Regexp(t, `query 1 to the Prometheus at .*\r\x1b\[K$`, terminal.String())
}

func TestUsersTextStaysText(t *testing.T) {
	assert.Equal(t, `up{a="x\"} or {y\n",b=~"1\\.2|a\\|b",c=~"\\(.*"}`,
		Selector("up", Equal("a", "x\"} or {y\n"), "", OneOf("b", "a|b", "1.2", "a|b"), Prefix("c", "(")))
}

func TestAnAnswerWithoutEndIsRefusedOnce(t *testing.T) {
	client := serve(t, nil, func(w http.ResponseWriter, r *http.Request) {
		for blanks := make([]byte, 1<<20); r.Context().Err() == nil; {
			_, _ = w.Write(blanks)
		}
	})
	_, err := client.Instant(t.Context(), "up", time.Now())
	require.ErrorContains(t, err, "256 MiB")
	assert.Equal(t, 1, client.Requests())
}
