package inferencereceiver

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/inference/discover"
	"github.com/gpuproc/gpuproc/internal/inference/engine"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// scraper fetches one engine's page. One scrape runs at a time.
type scraper struct {
	client *http.Client
	finder discover.Finder
	// listed is the URL of a listed engine, and server the process of a discovered one.
	listed *url.URL
	server *discover.Server

	// behind is the process of a listed engine. Looking for it is dear, so it is tried less and less often.
	behind    *discover.Server
	searching pace.Clock
	patience  time.Duration
	buffer    bytes.Buffer
}

// result is the outcome of a scrape.
type result struct {
	// at is the time of the round in which it counted.
	at   time.Time
	page *engine.Page
	err  error
	host string
	port int
	// pid is 0 unless the engine runs on this host.
	pid     int
	started time.Time
	info    identity.Info
}

// starting reports whether an engine of this host was surely not serving yet.
func (r *result) starting() bool {
	return r.info.Engine != "" && (errors.Is(r.err, discover.ErrNotListening) || errors.Is(r.err, promtext.StatusError(http.StatusServiceUnavailable)))
}

func portOf(u *url.URL) int {
	if port, err := strconv.Atoi(u.Port()); err == nil {
		return port
	}
	port, _ := net.LookupPort("tcp", u.Scheme)
	return port
}

// sameServer follows old vLLM from /metrics to /metrics/, and nobody anywhere else.
func sameServer(next *http.Request, before []*http.Request) error {
	if len(before) > 3 || next.URL.Host != before[0].URL.Host {
		return http.ErrUseLastResponse
	}
	return nil
}

func (s *scraper) scrape(ctx context.Context) (r result) {
	u, server := s.listed, s.server
	if u == nil {
		address, err := server.Address()
		if err != nil {
			return result{err: err, port: server.Ports[0], pid: server.PID, started: server.Started, info: server.Info}
		}
		u = &url.URL{Scheme: "http", Host: address.String(), Path: server.Path}
	}
	var peer *net.TCPAddr
	trace := &httptrace.ClientTrace{GotConn: func(c httptrace.GotConnInfo) { peer, _ = c.Conn.RemoteAddr().(*net.TCPAddr) }}
	header, err := promtext.Fetch(httptrace.WithClientTrace(ctx, trace), s.client, u.String(), &s.buffer)
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err // the URL may hold a key
	}
	if r.host, r.port, r.err = u.Hostname(), portOf(u), err; err == nil {
		r.page, r.err = engine.Parse(s.buffer.Bytes())
	}
	if started, err := strconv.ParseFloat(header.Get("Process-Start-Time-Unix"), 64); err == nil && r.page != nil {
		r.page.Started = opt.Some(started)
	}
	if server == nil {
		server = s.resolve(peer, r.port)
	}
	if server != nil {
		r.pid, r.started, r.info = server.PID, server.Started, server.Info
	}
	return r
}

func (s *scraper) resolve(peer *net.TCPAddr, port int) *discover.Server {
	if s.behind != nil && !s.behind.Listens() {
		s.behind, s.patience = nil, 0
	}
	// A peer on another port is a proxy.
	if s.behind == nil && peer != nil && peer.Port == port && s.searching.Due(time.Now(), s.patience) {
		s.behind, s.patience = s.finder.Behind(peer.AddrPort()), min(max(4*s.patience, 10*time.Second), time.Hour)
	}
	return s.behind
}
