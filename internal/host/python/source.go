package python

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/stack"
)

const (
	maxSourceBytes, maxSources = 1 << 20, 64
	maxShown                   = 1 << 15
)

type sourceID struct {
	fileID
	changed time.Time
}

// show returns a frame as it is safe to show, with its line's text.
func (p *Process) show(raw stack.Frame) stack.Frame {
	frame, known := p.shown[raw]
	if !known {
		frame = stack.Frame{File: safe(raw.File), Function: safe(raw.Function), Line: raw.Line}
		if lines := p.linesOf(raw.File); raw.Line <= len(lines) {
			frame.Source = safe(lines[raw.Line-1])
		}
		if len(p.shown) >= maxShown {
			clear(p.shown)
		}
		p.shown[raw] = frame
	}
	return frame
}

// safe masks a text before it cuts it, so that no part of a secret is left.
func safe(s string) string {
	const longest = 4096
	if len(s) > longest {
		return ""
	}
	label, _ := text.Label(text.MaskSecrets(strings.TrimSpace(strings.ReplaceAll(s, "\t", " "))))
	return label
}

// Mentions returns the lines of a source file that have a text in them, other than comments.
func (p *Process) Mentions(file, word string) (frames []stack.Frame) {
	for i, line := range p.linesOf(file) {
		if code, _, _ := strings.Cut(line, "#"); strings.Contains(code, word) {
			frames = append(frames, p.show(stack.Frame{File: file, Line: i + 1}))
		}
	}
	return frames
}

// linesOf reads a source file as the process sees it. One that was edited since the process started may no longer be what it runs.
func (p *Process) linesOf(name string) []string {
	if filepath.Ext(name) != ".py" {
		return nil
	}
	directory := "cwd/"
	if filepath.IsAbs(name) {
		directory = "root"
	}
	path := p.reader.fs.Path(p.pid, directory+name)
	info, err := os.Stat(path)
	const slack = time.Second
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxSourceBytes || info.ModTime().After(p.started.Add(slack)) {
		return nil
	}
	stat := info.Sys().(*syscall.Stat_t)
	id, sources := sourceID{fileID{stat.Dev, stat.Ino}, info.ModTime()}, p.reader.sources
	if lines, known := sources[id]; known {
		return lines
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, maxSourceBytes)) // What was read is right.
	if len(sources) >= maxSources {
		clear(sources)
	}
	sources[id] = strings.Split(strings.TrimPrefix(string(content), "\ufeff"), "\n")
	return sources[id]
}
