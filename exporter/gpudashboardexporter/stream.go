package gpudashboardexporter

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/coder/websocket"

	"github.com/gpuproc/gpuproc/internal/analysis/history"
	"github.com/gpuproc/gpuproc/internal/classify"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// hello is the first message to a browser. It comes again when it changes, and as a sign of life.
type hello struct {
	Host string `json:"host"`
	// Hosts counts them all. A browser that has chosen none of several gets Tiles, and no frames.
	Hosts  int            `json:"hosts"`
	Tiles  []history.Tile `json:"tiles,omitempty"`
	Source source         `json:"source"`
	// Trouble is what is wrong with the dashboard or its source at present.
	Trouble []string `json:"trouble,omitempty"`
	// Down says that the source cannot be reached, so that all is stale.
	Down    bool    `json:"down,omitempty"`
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

// view returns the hello of a browser that asks for a host, or for none, and the history that it is shown, if any.
func (d *dashboard) view(name string) (greeting hello, shown *history.History) {
	greeting = hello{Host: name, Window: d.cfg.Window.Milliseconds(), TopN: d.cfg.TopN, Layout: history.CurrentLayout}
	for c := range classify.NumClasses {
		greeting.Classes = append(greeting.Classes, class{c.String(), c.Label(), c.Bottleneck()})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	greeting.Hosts, greeting.Source = len(d.hosts), d.source
	greeting.Trouble, greeting.Down = d.source.state()
	if len(d.hosts) >= maxHosts {
		greeting.Trouble = append(greeting.Trouble, tooManyHosts.Problem)
	}
	h := d.hosts[name]
	if name == "" && len(d.hosts) == 1 {
		h = d.first
	}
	switch {
	case h != nil:
		greeting.Host, shown = h.latest.Host, h.history
		greeting.Trouble = append(greeting.Trouble, h.history.Trouble()...)
		if h.unsaved != "" {
			greeting.Trouble = append(greeting.Trouble, h.unsaved)
		}
	case len(d.hosts) == 0 && name == "":
		shown = d.saved
	case len(d.hosts) > 0 && name != "":
		greeting.Trouble = append(greeting.Trouble, "Nothing has been heard of a host of this name.")
	}
	return greeting, shown
}

const (
	// stalled is how long a browser may take over one message before it is dropped.
	stalled = 10 * time.Second
	// lookEvery is how often a browser's hello is brought up to date.
	lookEvery = 500 * time.Millisecond
)

var tooManyBrowsers = notice.Notice{
	Key: "dashboard.full", Problem: fmt.Sprintf("The dashboard has reached its limit of %d browsers.", maxBrowsers), Remedy: "Close one.",
}

// stream serves one browser. Accept refuses other origins.
func (d *dashboard) stream(w http.ResponseWriter, r *http.Request) {
	select {
	case d.browsers <- struct{}{}:
		defer func() { <-d.browsers }()
	default:
		d.notices.Report(tooManyBrowsers)
		http.Error(w, tooManyBrowsers.Problem+" "+tooManyBrowsers.Remedy, http.StatusServiceUnavailable)
		return
	}
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // Accept has answered
	}
	defer func() { _ = conn.CloseNow() }()
	b := browser{dashboard: d, conn: conn, host: r.URL.Query().Get("host"), pinged: time.Now()}
	_ = b.serve(conn.CloseRead(r.Context())) // a browser that goes away is no fault
}

// browser is one WebSocket, and what it has been sent.
type browser struct {
	*dashboard
	conn *websocket.Conn
	// host is the one that it asks for, or empty.
	host    string
	greeted []byte
	pinged  time.Time
	shown   *history.History
	cursor  history.Cursor
}

// serve sends the newest frames, then the earlier ones, and each new one as it comes.
func (b *browser) serve(ctx context.Context) error {
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	err := b.greet(ctx)
	for err == nil {
		var more <-chan struct{}
		more, err = b.catchUp(ctx)
		if err != nil {
			break
		}
		select {
		case <-more:
		case <-look.C:
			err = b.greet(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// catchUp sends every frame that the browser lacks, and returns a channel that closes when there is another.
func (b *browser) catchUp(ctx context.Context) (<-chan struct{}, error) {
	for b.shown != nil {
		message, more := b.shown.Next(&b.cursor)
		if message == nil {
			return more, nil
		}
		err := b.send(ctx, message)
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (b *browser) greet(ctx context.Context) error {
	// The kernel's buffers would hide a stalled browser for minutes.
	if time.Since(b.pinged) > stalled {
		b.pinged, b.greeted = time.Now(), nil
		ctx, cancel := context.WithTimeout(ctx, stalled)
		defer cancel()
		err := b.conn.Ping(ctx)
		if err != nil {
			return err
		}
	}
	greeting, shown := b.view(b.host)
	if b.host == "" && greeting.Hosts > 1 {
		greeting.Tiles = b.tiles()
	}
	if shown != b.shown {
		b.shown, b.cursor = shown, history.Cursor{NewestFirst: true}
	}
	message, err := json.Marshal(greeting)
	if err != nil || bytes.Equal(message, b.greeted) {
		return err
	}
	b.greeted = message
	return b.send(ctx, message)
}

func (b *browser) send(ctx context.Context, message []byte) error {
	ctx, cancel := context.WithTimeout(ctx, stalled)
	defer cancel()
	return b.conn.Write(ctx, websocket.MessageText, message)
}
