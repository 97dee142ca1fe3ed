package history

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

const saveEvery = 2 * time.Second

var cannotSave = notice.Notice{
	Key:     "history.unsaved",
	Problem: "The dashboard's history cannot be saved, so it will not survive a restart.",
	Remedy:  "Choose a writable history file, or none.",
}

// Trouble says so for as long as the history cannot be saved.
func (h *History) Trouble() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.unsaved {
		return nil
	}
	return []string{cannotSave.Problem + " " + cannotSave.Remedy}
}

// Keep adds to a file until ctx ends, and writes it anew when half of it has left the window.
func (h *History) Keep(ctx context.Context, path string) {
	s := saver{History: h, path: path}
	save := func(time.Time) {
		err := s.save()
		h.mu.Lock()
		h.unsaved = err != nil
		h.mu.Unlock()
		if err != nil {
			s.cursor = Cursor{}
			h.notices.Report(cannotSave, zap.Error(err))
		} else {
			h.notices.Resolve(cannotSave.Key)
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
	first := currentHeader
	first.Host = s.host
	s.mu.Unlock()
	if !anew {
		return s.write(s.path, os.O_APPEND, "")
	}
	old, err := os.Open(s.path)
	if err == nil {
		_ = old.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err // it was not loaded, so it must not be replaced
	}
	s.cursor, s.written = Cursor{}, 0
	line, _ := json.Marshal(first) // it holds only texts and an integer
	err = os.MkdirAll(filepath.Dir(s.path), 0o700)
	if err != nil {
		return err
	}
	err = s.write(s.path+".new", os.O_CREATE|os.O_TRUNC, string(line)+"\n")
	if err != nil {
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
