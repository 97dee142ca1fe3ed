package gpudashboardexporter

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/history"
	"github.com/gpuproc/gpuproc/internal/analysis/live"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

const (
	maxHosts = 128
	// furtherHostBytes bounds the history of each host after the first.
	furtherHostBytes = 4 << 20
)

// host is one host's part of the dashboard.
type host struct {
	history  *history.History
	latest   *live.Snapshot
	problems []string
	// framed is the time of its latest frame.
	framed time.Time
	// collects says that it has more than engines.
	collects bool
	// unsaved says why its history is not saved, if the user would expect that.
	unsaved string
}

// wantsFrame reports whether a snapshot becomes a frame. Engines ride on their host's collections, if it has any.
func (h *host) wantsFrame(s *live.Snapshot) bool {
	const leastStep = 900 * time.Millisecond
	return s.Collected || (!h.collects && len(s.Engines) > 0 && s.Settled && s.At.Sub(h.framed).Abs() >= leastStep)
}

// add takes a snapshot. The caller holds mu.
func (d *dashboard) add(s *live.Snapshot) {
	var problems []string
	if d.source.review != nil {
		s, problems = d.source.review(s)
	}
	if s == nil {
		return
	}
	h := d.hosts[s.Host]
	if h == nil {
		h = d.admit(s)
	}
	if h == nil || !h.wantsFrame(s) {
		return
	}
	h.collects = h.collects || s.Collected
	problems = append(problems, sentences(s)...)
	h.latest, h.problems, h.framed = s, problems, s.At
	h.history.Add(s, problems...)
}

// admit returns a new host, or nil if there is no room for it.
func (d *dashboard) admit(s *live.Snapshot) *host {
	if len(d.hosts) >= maxHosts {
		maps.DeleteFunc(d.hosts, func(_ string, h *host) bool { return h != d.first && time.Since(h.latest.Heard) > d.cfg.Window })
	}
	if len(d.hosts) >= maxHosts {
		d.notices.Report(tooManyHosts)
		return nil
	}
	h := &host{history: history.New(d.cfg.Window, furtherHostBytes, d.notices), latest: s}
	if d.first == nil {
		d.first, h.history = h, d.newHistory()
	}
	d.hosts[s.Host] = h
	if d.saved == nil {
		return h
	}
	owner, same := d.saved.Owner(s)
	switch {
	case same:
		d.keep()
		h.history, d.saved, d.first.unsaved = d.saved, nil, ""
	case h == d.first:
		foreign := notice.Notice{
			Key:     "history.foreign",
			Problem: fmt.Sprintf("The history file is that of %s, so it is left as it is, and the history of %s is not saved.", owner, s.Host),
			Remedy:  "Give each host a history file of its own, or delete that one.",
		}
		d.notices.Report(foreign)
		h.unsaved = foreign.Problem + " " + foreign.Remedy
	}
	return h
}

var tooManyHosts = notice.Notice{
	Key:     "dashboard.other_hosts",
	Problem: fmt.Sprintf("The dashboard has reached its limit of %d hosts, so further ones are left out.", maxHosts),
	Remedy:  "Use Grafana for a fleet.",
}

func (d *dashboard) newHistory() *history.History {
	return history.New(d.cfg.Window, history.MaxBytes, d.notices)
}

func (d *dashboard) loadHistory() (err error) {
	path := d.cfg.historyPath()
	if path == "" {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.saved, err = history.Load(path, d.newHistory)
	if !errors.Is(err, history.ErrNoHistory) {
		return err
	}
	// Only the dashboard writes a file of the default name, so that one is a history that a crash has wiped.
	info, statErr := os.Stat(path)
	if d.cfg.HistoryFile == "" && statErr == nil && info.Mode().IsRegular() {
		d.saved = history.SetAside(path, err, d.newHistory())
		return nil
	}
	return fmt.Errorf("%w; name a new file for the history, or none", err)
}

func (d *dashboard) firstSnapshot() *live.Snapshot {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.first == nil {
		return nil
	}
	return d.first.latest
}

// tiles sums up every host, by name.
func (d *dashboard) tiles() []history.Tile {
	d.mu.Lock()
	defer d.mu.Unlock()
	var tiles []history.Tile
	_, down := d.source.state()
	for _, name := range slices.Sorted(maps.Keys(d.hosts)) {
		h := d.hosts[name]
		tile := history.NewTile(h.latest, h.problems)
		allowed := history.Overdue(h.latest.Step) + time.Duration(d.source.Lag)*time.Millisecond
		if silence := time.Since(h.latest.Heard); (silence > allowed || down) && !d.source.Ended {
			tile.Silence = max(silence.Milliseconds(), 1)
		}
		tiles = append(tiles, tile)
	}
	return tiles
}
