// Package scrapes knows how often this process's metrics endpoints are scraped.
package scrapes

import (
	"maps"
	"sync"
	"time"
)

const (
	// longest is the most time between two scrapes that still count as regular.
	longest    = 2*time.Minute + 5*time.Second
	maxClients = 64
)

// Log holds the clients that scrape. The zero value is ready, and safe for concurrent use.
type Log struct {
	mu      sync.Mutex
	clients map[string]client
}

type client struct {
	last     time.Time
	interval time.Duration
}

// Endpoints is the log of this process.
var Endpoints Log

// Note records a client's scrape.
func (l *Log) Note(name string, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forget(now)
	before, known := l.clients[name]
	switch {
	case known:
		// Two servers behind one address take turns, so the longer of their gaps only fades.
		l.clients[name] = client{last: now, interval: max(now.Sub(before.last), before.interval*9/10)}
	case l.clients == nil:
		l.clients = map[string]client{name: {last: now}}
	case len(l.clients) < maxClients:
		l.clients[name] = client{last: now}
	}
}

// Interval returns that of the slowest regular client, or 0 if there is none.
func (l *Log) Interval(now time.Time) (slowest time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forget(now)
	for _, c := range l.clients {
		slowest = max(slowest, c.interval)
	}
	return slowest
}

// Within returns how long a value must be served for a client of that interval to see it, although a scrape can be late.
func Within(interval time.Duration) time.Duration { return interval * 5 / 4 }

func (l *Log) forget(now time.Time) {
	maps.DeleteFunc(l.clients, func(_ string, c client) bool { return now.Sub(c.last) > longest })
}
