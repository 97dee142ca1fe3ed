package history

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// The file is this line, and then the messages that a reader would get, one per line.
const header = `{"format":"gpuproc-history","version":1}` + "\n"

const (
	saveEvery = 2 * time.Second
	// maxFile lies above what Keep ever writes.
	maxFile = 4 * maxBytes
)

// Load returns the history in a file. A file that cannot be read as one is set aside.
func Load(path string, fresh func() *History) *History {
	h := fresh()
	file, err := os.Open(path)
	if err != nil {
		return h // if there is one that cannot be opened, Keep says so
	}
	defer file.Close()
	if err = h.load(bufio.NewReader(io.LimitReader(file, maxFile))); err == nil {
		return h
	}
	h, aside := fresh(), path+".damaged-"+time.Now().Format("20060102T150405")
	h.notices.Warn(fmt.Sprintf("The dashboard's history file is damaged or of a later version, so it is set aside as %s and history starts anew.", aside),
		zap.Error(errors.Join(err, os.Rename(path, aside))))
	return h
}

func (h *History) load(r *bufio.Reader) error {
	if first, _ := r.ReadString('\n'); first != header {
		return errors.New("its first line is not that of version 1")
	}
	byID := map[int]*known{}
	for {
		line, err := r.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // a kill can cut the last line short
		}
		var m struct {
			envelope
			Frames []json.RawMessage `json:"frames"`
		}
		if err := errors.Join(err, json.Unmarshal(line, &m)); err != nil {
			return err
		}
		for _, s := range m.Subjects {
			h.version, h.nextID, h.ordinals[s.Kind] = h.version+1, max(h.nextID, s.ID+1), max(h.ordinals[s.Kind], s.Ordinal)
			byID[s.ID] = &known{Subject: s, version: h.version, seen: h.now}
			if _, there := h.subjects[[2]string{s.Kind, s.Key}]; there {
				h.subjects[[2]string{s.Kind, s.Key}] = byID[s.ID]
			}
		}
		for _, raw := range m.Frames {
			if err := h.restore(raw, byID); err != nil {
				return err
			}
		}
	}
}

func (h *History) restore(raw []byte, byID map[int]*known) error {
	var f frame
	if err := json.Unmarshal(raw, &f); err != nil {
		return err
	} else if f.T <= h.now || f.Uses == nil || f.System == nil {
		return errors.New("a frame is out of order or not whole")
	}
	h.now = f.T
	for _, row := range slices.Concat(f.GPUs, f.Processes, f.Names, f.Engines) {
		if len(row) == 0 || row[0] == nil {
			return errors.New("a row has no subject")
		}
		if k := byID[int(*row[0])]; k != nil {
			k.seen, h.subjects[[2]string{k.Kind, k.Key}] = f.T, k
		}
	}
	h.append(raw)
	return nil
}

// Keep adds to a file until ctx ends, and writes it anew when half of it has left the window.
func (h *History) Keep(ctx context.Context, path string) {
	const failed = "The dashboard's history cannot be saved, so it will not survive a restart. Choose a writable history file, or none."
	s := saver{History: h, path: path}
	save := func(time.Time) {
		if err := s.save(); err != nil {
			s.cursor = Cursor{}
			h.notices.Warn(failed, zap.Error(err))
		}
	}
	pace.Every(ctx, saveEvery, save)
	save(time.Now())
}

type saver struct {
	*History
	path    string
	cursor  Cursor
	written int
}

func (s *saver) save() error {
	s.mu.Lock()
	anew := !s.cursor.begun || s.cursor.epoch != s.epoch || s.written > 2*s.bytes+1<<20
	s.mu.Unlock()
	if !anew {
		return s.write(s.path, os.O_APPEND, "")
	}
	if old, err := os.Open(s.path); err == nil {
		_ = old.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err // it was not loaded, so it must not be replaced
	}
	s.cursor, s.written = Cursor{}, 0
	if err := errors.Join(os.MkdirAll(filepath.Dir(s.path), 0o700), s.write(s.path+".new", os.O_CREATE|os.O_TRUNC, header)); err != nil {
		return err
	}
	return os.Rename(s.path+".new", s.path)
}

func (s *saver) write(path string, flags int, first string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|flags, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(first)
	for message, _ := s.Next(&s.cursor); message != nil && err == nil; message, _ = s.Next(&s.cursor) {
		_, err = file.Write(append(message, '\n'))
		s.written += len(message)
	}
	return errors.Join(err, file.Close())
}
