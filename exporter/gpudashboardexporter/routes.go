package gpudashboardexporter

import (
	"context"
	"embed"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gpuproc/gpuproc/internal/analysis/history"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

//go:embed web/*.html web/*.css web/*.js web/*.svg
var web embed.FS

func (d *dashboard) routes(local bool) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(dynamoGauges{d})
	page, _ := fs.Sub(web, "web")
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	mux.HandleFunc("GET /ws", d.stream)
	mux.Handle("GET /", http.FileServerFS(page))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A web site can point its own name at 127.0.0.1, and would then be of the same origin.
		if local && !isLocal((&url.URL{Host: r.Host}).Hostname()) {
			http.Error(w, "This dashboard listens on localhost and answers only to that name. "+
				"Open it as localhost, or let it listen on another address.", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache")
		mux.ServeHTTP(w, r)
	})
}

func isLocal(name string) bool {
	return strings.EqualFold(name, "localhost") || net.ParseIP(name).IsLoopback()
}

// hello is the first message to a browser.
type hello struct {
	Host    string  `json:"host"`
	Window  int64   `json:"window"`
	TopN    int     `json:"topN"`
	Classes []class `json:"classes"`
	history.Layout
}

type class struct {
	Name       string `json:"name"`
	Label      string `json:"label"`
	Bottleneck string `json:"bottleneck"`
}

// stalled is how long a browser may take over one message before it is dropped.
const stalled = 10 * time.Second

// stream sends the history and then each new frame. Accept refuses other origins.
func (d *dashboard) stream(w http.ResponseWriter, r *http.Request) {
	select {
	case d.browsers <- struct{}{}:
		defer func() { <-d.browsers }()
	default:
		full := notice.Notice{Key: "dashboard.full", Problem: "The dashboard has reached its limit of 32 browsers.", Remedy: "Close one."}
		d.notices.Report(full)
		http.Error(w, full.Problem+" "+full.Remedy, http.StatusServiceUnavailable)
		return
	}
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // Accept has answered
	}
	defer func() { _ = conn.CloseNow() }()
	ctx := conn.CloseRead(r.Context())
	send := func(write func(context.Context) error) bool {
		ctx, cancel := context.WithTimeout(ctx, stalled)
		defer cancel()
		return write(ctx) == nil
	}
	var cursor history.Cursor
	for greeted, pinged := "?", time.Now(); ; {
		if host := d.latest.Load().Host; host != greeted {
			greeted = host
			send(func(ctx context.Context) error { return wsjson.Write(ctx, conn, d.hello(host)) })
		}
		// The kernel's buffers would hide a stalled browser for minutes.
		if time.Since(pinged) > stalled {
			pinged = time.Now()
			if !send(conn.Ping) {
				return
			}
		}
		message, more := d.history.Next(&cursor)
		if message != nil {
			if !send(func(ctx context.Context) error { return conn.Write(ctx, websocket.MessageText, message) }) {
				return
			}
			continue
		}
		select {
		case <-more:
		case <-ctx.Done():
			return
		}
	}
}

func (d *dashboard) hello(host string) hello {
	h := hello{Host: host, Window: d.cfg.Window.Milliseconds(), TopN: d.cfg.TopN, Layout: history.CurrentLayout}
	for c := range classify.NumClasses {
		h.Classes = append(h.Classes, class{c.String(), c.Label(), c.Bottleneck()})
	}
	return h
}
