package gpuprocreceiver

import (
	"context"
	"time"
)

const (
	// longestPause is the longest gap that is played. Recordings are added to, days apart.
	longestPause = time.Minute
	// maxPacedSources bounds the memory of a pacer. Past it, each source loses one pause.
	maxPacedSources = 1 << 14
)

// pacer spaces the frames of a replay. It goes by the steps between each source's own frames, so that neither
// a clock step nor hosts whose clocks differ stall or hurry what follows.
type pacer struct {
	// speed is a multiple of real time, or 0 for no pauses.
	speed float64
	// step is the last ordinary step between two frames of a source.
	step    time.Duration
	sources map[string]playhead
	// played is how much of the file's time has been played, and due when the last frame was to go out.
	played time.Duration
	due    time.Time
}

// playhead is the time of a source's last frame, and where in the replay that frame lay.
type playhead struct {
	at     time.Time
	played time.Duration
}

// pause returns how much of the file's time lies between the last frame and this one.
func (p *pacer) pause(source string, at time.Time) time.Duration {
	if p.sources == nil || len(p.sources) > maxPacedSources {
		p.sources = map[string]playhead{}
	}
	last, known := p.sources[source]
	position := last.played
	switch step := at.Sub(last.at); {
	case !known:
		position = p.played
	case step > longestPause:
		position = max(last.played+time.Second, p.played)
	case step > 0:
		position, p.step = last.played+step, step
	}
	p.sources[source] = playhead{at: at, played: position}
	pause := max(position-p.played, 0)
	p.played += pause
	return pause
}

// wait returns when a frame is due.
func (p *pacer) wait(ctx context.Context, source string, at time.Time) {
	pause := p.pause(source, at)
	if p.speed == 0 {
		return
	}
	// After the pipeline has held us up, as a paused view does, we do not hurry to catch up.
	if time.Since(p.due) > time.Second {
		p.due = time.Now()
	}
	p.due = p.due.Add(time.Duration(float64(pause) / p.speed))
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(p.due)):
	}
}
