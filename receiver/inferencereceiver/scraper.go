package inferencereceiver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/inference/discover"
	"github.com/gpuproc/gpuproc/internal/inference/engine"
	"github.com/gpuproc/gpuproc/internal/inference/launch"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// scraper reads one metrics endpoint. One scrape runs at a time.
type scraper struct {
	client *http.Client
	finder discover.Finder
	// listed is the URL of a listed engine, and found the process of a discovered one.
	listed *url.URL
	found  *discover.Server

	// behind is the process of a listed engine. Looking for it is costly, so it is tried less and less often.
	behind    *discover.Server
	searching pace.Clock
	patience  time.Duration
	buffer    bytes.Buffer
	// path replaces that of the listed URL.
	path string
	// engine is that of the last scrape, if it succeeded.
	engine string
	// counts says that the engine has shown a value other than 0.
	counts bool
}

// result is the outcome of a scrape.
type result struct {
	// at is the time of the round in which it counted.
	at     time.Time
	scrape *engine.Scrape
	err    error
	host   string
	port   int
	// server is the zero value unless the engine runs on this host.
	server discover.Server
}

// starting reports whether an engine of this host was surely not serving yet.
func (r *result) starting() bool {
	unavailable := promtext.StatusError(http.StatusServiceUnavailable)
	return r.server.Info.Engine != "" && (errors.Is(r.err, discover.ErrNotListening) || errors.Is(r.err, unavailable))
}

var errNoStatistics = errors.New("its statistics are off, so every value is 0")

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
	last := s.engine
	s.engine = ""
	u, server := s.listed, s.found
	if u == nil {
		address, err := server.Address()
		if err != nil {
			return result{err: err, port: cmp.Or(server.Ports...), server: *server}
		}
		u = &url.URL{Scheme: "http", Host: address.String(), Path: server.Path}
	}
	var peer *net.TCPAddr
	trace := &httptrace.ClientTrace{GotConn: func(c httptrace.GotConnInfo) { peer, _ = c.Conn.RemoteAddr().(*net.TCPAddr) }}
	header, err := s.fetch(httptrace.WithClientTrace(ctx, trace), u)
	r = result{host: u.Hostname(), port: portOf(u), err: err}
	if server == nil {
		server = s.resolve(peer, r.port)
	}
	if server != nil {
		r.server = *server
	}
	if err != nil {
		return r
	}
	r.scrape, r.err = engine.Parse(s.buffer.Bytes(), engine.Hints{Engine: last, SeveralNodes: r.server.Launch.SeveralNodes()})
	if r.err != nil {
		return r
	}
	s.engine, s.counts = r.scrape.Engine, s.counts || !r.scrape.IsBlank()
	if !s.counts && r.server.Launch.MayLackStatistics() {
		r.scrape, r.err = nil, errNoStatistics
		return r
	}
	if started, err := strconv.ParseFloat(header.Get("Process-Start-Time-Unix"), 64); err == nil {
		r.scrape.Started = opt.Some(started)
	}
	return r
}

// fetch tries NIM's path if a listed engine has nothing at the usual one, and keeps it if it answers.
func (s *scraper) fetch(ctx context.Context, u *url.URL) (http.Header, error) {
	asked := *u
	asked.Path = cmp.Or(s.path, u.Path)
	header, err := promtext.Fetch(ctx, s.client, asked.String(), &s.buffer)
	if errors.Is(err, promtext.StatusError(http.StatusNotFound)) {
		s.path = ""
		if s.listed != nil && asked.Path == "/metrics" {
			asked.Path = launch.NIMPath
			nimHeader, nimErr := promtext.Fetch(ctx, s.client, asked.String(), &s.buffer)
			if nimErr == nil {
				s.path, header, err = launch.NIMPath, nimHeader, nil
			}
		}
	}
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err // the URL may hold a key
	}
	return header, err
}

func (s *scraper) resolve(peer *net.TCPAddr, port int) *discover.Server {
	if s.behind != nil && !s.behind.Listens() {
		s.behind, s.patience = nil, 0
	}
	// A peer on another port is a proxy.
	if s.behind != nil || peer == nil || peer.Port != port {
		return s.behind
	}
	due := s.searching.Due(time.Now(), s.patience)
	if due {
		s.behind, s.patience = s.finder.Behind(peer.AddrPort()), min(max(4*s.patience, 10*time.Second), time.Hour)
	}
	return s.behind
}
