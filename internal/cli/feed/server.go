package feed

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/common/config"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Server is where a remote feed reads.
type Server struct {
	URL    *url.URL
	Client *http.Client
}

// ErrNoURL says that an address cannot be a server's.
var ErrNoURL = errors.New("no http or https URL")

// requestTimeout bounds each request.
const requestTimeout = 30 * time.Second

// NewServer checks an address, which may lack its scheme. httpConfig is empty,
// or the path of a file with Prometheus's HTTP client configuration.
func NewServer(address, httpConfig string) (Server, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return Server{}, ErrNoURL
	}
	settings := &config.HTTPClientConfig{FollowRedirects: true, ProxyConfig: config.ProxyConfig{ProxyFromEnvironment: true}}
	if httpConfig != "" {
		settings, _, err = config.LoadHTTPConfigFile(httpConfig)
	}
	if err != nil {
		return Server{}, fmt.Errorf("--http-config: %s", text.MaskSecrets(text.MaskYAMLExcerpts(err.Error())))
	}
	client, err := config.NewClientFromConfig(*settings, "gpuproc")
	if err != nil {
		return Server{}, fmt.Errorf("--http-config: %s", text.MaskSecrets(err.Error()))
	}
	client.Timeout = requestTimeout
	return Server{URL: u, Client: client}, nil
}

// unreachable describes a failed request. A server's answer and a URL can hold anything.
func unreachable(err error) error {
	cause, _ := text.Label(text.MaskSecrets(err.Error()))
	return fmt.Errorf("%w: %s", ErrUnreachable, cause)
}

// poll calls read once per interval, or with 0 just once. A server that has answered once may fail for a while.
func poll(ctx context.Context, f Feed, interval time.Duration, notices *notice.Board, read func() error) error {
	const key = "feed.unreachable"
	if interval == 0 {
		return outcome(ctx, read())
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for first := true; ; first = false {
		switch err := read(); {
		case err == nil:
			notices.Resolve(key)
		case first || ctx.Err() != nil || !errors.Is(err, ErrUnreachable):
			return outcome(ctx, err)
		default:
			notices.Report(notice.Notice{
				Key: key, Problem: fmt.Sprintf("No data comes from %s.", f.Name()), Remedy: "gpuproc keeps trying.",
			}, zap.Error(err))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}
