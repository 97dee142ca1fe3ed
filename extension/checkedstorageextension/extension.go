// Package checkedstorageextension is the stock file_storage extension, with a check of its files at each start.
//
// The stock extension panics on a damaged file, at every start. Its `recreate` setting catches only the panics of one
// goroutine, and neither a file that was cut nor a damaged header. This one keeps the stock type and keys, so that
// existing configurations get the check.
package checkedstorageextension

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/open-telemetry/opentelemetry-collector-contrib/extension/storage/filestorage"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension"
	"go.opentelemetry.io/collector/extension/xextension/storage"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/service/loss"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// NewFactory returns a factory that takes the place of the stock file_storage factory.
func NewFactory() extension.Factory {
	stock := filestorage.NewFactory()
	create := func(ctx context.Context, settings extension.Settings, config component.Config) (extension.Extension, error) {
		created, err := stock.Create(ctx, settings, config)
		if err != nil {
			return nil, err
		}
		return &checkedStorage{
			Extension: created.(storage.Extension),
			directory: config.(*filestorage.Config).Directory,
			notices:   notice.NewBoard(settings.Logger),
		}, nil
	}
	return extension.NewFactory(stock.Type(), stock.CreateDefaultConfig, create, stock.Stability())
}

type checkedStorage struct {
	storage.Extension
	directory string
	notices   *notice.Board
}

const damagedSuffix = ".damaged"

// storageFile matches the names that the stock extension gives its files. Others in the directory are not ours.
var storageFile = regexp.MustCompile(`^(exporter|receiver|processor|connector|extension)_`)

// Start sets damaged files aside before any component opens them.
func (s *checkedStorage) Start(ctx context.Context, host component.Host) error {
	entries, err := os.ReadDir(s.directory)
	if err != nil {
		return fmt.Errorf("the queue's directory cannot be read: %w", err)
	}
	for _, entry := range entries {
		name := entry.Name()
		isSetAside := strings.HasSuffix(name, damagedSuffix) || strings.HasSuffix(name, ".backup")
		if !entry.Type().IsRegular() || !storageFile.MatchString(name) || isSetAside {
			continue
		}
		path := filepath.Join(s.directory, name)
		damage := findDamage(path)
		if damage == nil {
			continue
		}
		err := s.setAside(path, damage)
		if err != nil {
			return fmt.Errorf("%s is damaged (%w) and cannot be set aside; move it away by hand: %w", path, damage, err)
		}
	}
	return s.Extension.Start(ctx, host)
}

func (s *checkedStorage) setAside(path string, damage error) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	kept := path + "." + time.Now().UTC().Format("20060102T150405.000Z") + damagedSuffix
	err = os.Rename(path, kept)
	if err != nil {
		return err
	}
	loss.Add(loss.DamagedQueue, 1)
	s.notices.Report(notice.Notice{
		Key: "storage.damaged/" + path,
		Problem: fmt.Sprintf("The queue's file is damaged, and was set aside as %s (%d bytes, last written at %s). "+
			"The points that waited in it are lost, and new points go to a new file.",
			kept, info.Size(), info.ModTime().UTC().Format(time.RFC3339)),
		Remedy: "Check the disk, and delete the damaged file when you no longer need it.",
	}, zap.Error(damage))
	return nil
}

// GetClient says what the stock extension's bare "timeout" means.
func (s *checkedStorage) GetClient(ctx context.Context, kind component.Kind, id component.ID, name string) (storage.Client, error) {
	client, err := s.Extension.GetClient(ctx, kind, id, name)
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("the state directory %s is in use by another collector; "+
			"stop that one, or give each its own STATE_DIRECTORY", s.directory)
	}
	if err == nil && kind == component.KindExporter {
		client = queueClient{client}
	}
	return client, err
}
