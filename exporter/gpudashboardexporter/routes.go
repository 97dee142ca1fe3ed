package gpudashboardexporter

import (
	"embed"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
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
	files := http.FileServerFS(page)
	mux.Handle("GET /", files)
	// A browser would otherwise find the modules one round trip per level of imports.
	modules, _ := fs.Glob(page, "*.js")
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		for _, module := range modules {
			w.Header().Add("Link", "<"+module+">; rel=modulepreload")
		}
		files.ServeHTTP(w, r)
	})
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
