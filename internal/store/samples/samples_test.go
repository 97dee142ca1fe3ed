package samples

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

var now = time.Unix(1_800_000_000, 0)

// fleet is a server with the hosts h1 to h3 and, until an hour ago, h4. It refuses the samples of more than one series at once.
func fleet(t *testing.T) *promquery.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query, kind := r.FormValue("query"), "matrix"
		var results []string
		for _, host := range []string{"h1", "h2", "h3", "h4"} {
			if strings.HasPrefix(query, "group by") && (host != "h4" || strings.Contains(query, "[86400s]")) {
				kind, results = "vector", append(results, fmt.Sprintf(`{"metric":{"instance":%q},"value":[%d,"1"]}`, host, now.Unix()))
			}
			for _, name := range []string{"watts", "bytes"} {
				if kind == "matrix" && strings.Contains(query, host) && strings.Contains(query, name) {
					results = append(results, fmt.Sprintf(`{"metric":{"__name__":%q,"instance":%q},"values":[[%d,"1"]]}`, name, host, now.Unix()))
				}
			}
		}
		if kind == "matrix" && len(results) > 1 {
			http.Error(w, "too many series", http.StatusRequestEntityTooLarge)
			return
		}
		fmt.Fprintf(w, `{"status":"success","data":{"resultType":%q,"result":[%s]}}`, kind, strings.Join(results, ","))
	}))
	t.Cleanup(server.Close)
	address, err := url.Parse(server.URL)
	require.NoError(t, err)
	client, err := promquery.New(address, server.Client(), nil)
	require.NoError(t, err)
	return client
}

func TestAServerThatLimitsSeriesStillGivesEachHostInOnePiece(t *testing.T) {
	r := Reader{Client: fleet(t), Names: []string{"bytes", "watts"}, Live: true}
	hosts, err := r.FindHosts(t.Context(), now.Add(-time.Minute), now)
	require.NoError(t, err)
	var pieces []string
	n, err := r.Read(t.Context(), hosts, now.Add(-time.Minute), now, func(matrix model.Matrix) error {
		pieces = append(pieces, fmt.Sprint(matrix[0].Metric["instance"], ":", len(matrix)))
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"h1:2", "h2:2", "h3:2"}, pieces)
	assert.Equal(t, 6, n)
}

func TestHostsThatHaveGoneAreNamedUnlessOthersWereChosen(t *testing.T) {
	for user, want := range map[string][]string{"": {"h4"}, "ada": nil} {
		r := Reader{Client: fleet(t), Selector: Selector{User: user}, Live: true}
		hosts, err := r.FindHosts(t.Context(), now.Add(-time.Minute), now)
		require.NoError(t, err)
		gone, err := r.Others(t.Context(), hosts, now.Add(-24*time.Hour), now)
		require.NoError(t, err)
		assert.Equal(t, want, gone, user)
	}
}

func TestAHostOfAClusterThatTheServerLacksIsNotFound(t *testing.T) {
	r := Reader{Client: fleet(t), Selector: Selector{Host: "east/h1"}, Live: true}
	_, err := r.FindHosts(t.Context(), now.Add(-time.Minute), now)
	assert.ErrorIs(t, err, ErrNoSeries)
}
