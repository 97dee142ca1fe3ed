// Package revoke makes a stock authenticator follow its file. The stock ones keep their credentials when it is emptied
// or removed, or read it only once.
package revoke

import (
	"bytes"
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension"
	"go.opentelemetry.io/collector/extension/extensionauth"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// rereadEvery is how long a credential can outlive its line in the file.
const rereadEvery = time.Second

var errRefused = errors.New("no credentials are accepted")

// Server checks requests with an authenticator that is made from the file as it is now.
type Server struct {
	path string
	// create returns an authenticator that accepts a file's content, and runs nothing that must be shut down.
	create  func(ctx context.Context, content []byte) (extension.Extension, error)
	notices *notice.Board

	mu      sync.Mutex
	readAt  time.Time
	content []byte
	// current is nil while nobody is let in.
	current extensionauth.Server
}

// NewServer returns a server for the credentials in a file.
func NewServer(path string, log *zap.Logger, create func(context.Context, []byte) (extension.Extension, error)) *Server {
	return &Server{path: path, create: create, notices: notice.NewBoard(log)}
}

// Authenticate implements extensionauth.Server.
func (s *Server) Authenticate(ctx context.Context, headers map[string][]string) (context.Context, error) {
	current := s.authenticator(ctx)
	if current == nil {
		return ctx, errRefused
	}
	return current.Authenticate(ctx, headers)
}

func (s *Server) authenticator(ctx context.Context) extensionauth.Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil && time.Since(s.readAt) < rereadEvery {
		return s.current
	}
	const key = "auth.no_credentials"
	s.readAt = time.Now()
	err := s.reload(ctx)
	if err != nil {
		s.current = nil
		s.notices.Report(notice.Notice{
			Key: key, Problem: s.path + " gives no credentials, so the requests that need them are refused.",
			Remedy: "Write them to that file; no restart is needed.",
		}, zap.Error(err))
	} else {
		s.notices.Resolve(key)
	}
	return s.current
}

func (s *Server) reload(ctx context.Context) error {
	content, err := os.ReadFile(s.path)
	if err != nil || (s.current != nil && bytes.Equal(content, s.content)) {
		return err
	}
	created, err := s.create(ctx, content)
	if err != nil {
		return err
	}
	err = created.Start(ctx, noHost{})
	s.content, s.current = content, created.(extensionauth.Server)
	return err
}

type noHost struct{}

func (noHost) GetExtensions() map[component.ID]component.Component { return nil }
