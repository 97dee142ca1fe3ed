package faults

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

// FileName is that of the file in the state directory.
const FileName = "faults.json"

// ServiceDirectory returns where a command looks for the state of the host's collector: the newest of that of the
// packaged service, of the chart, and of a ready configuration that was started in this directory.
func ServiceDirectory() string {
	var newest string
	var written time.Time
	for _, directory := range []string{"/run/gpuproc", "/var/lib/gpuproc", ".gpuproc"} {
		info, err := os.Stat(filepath.Join(directory, FileName))
		// The service writes its public copy last, so that wins over its own.
		if err == nil && info.ModTime().After(written) {
			newest, written = directory, info.ModTime()
		}
	}
	return cmp.Or(os.Getenv("STATE_DIRECTORY"), newest)
}

const (
	// maxSize is several times what the most GPUs of a host take.
	maxSize = 1 << 20
	// diskWait is how long the sampling loop waits for the disk. A slower write goes on beside it.
	diskWait = 100 * time.Millisecond
)

// content is the file's format. Later releases must read it, so keys may be added and never change their meaning.
type content struct {
	BootID string             `json:"boot_id"`
	GPUs   map[string]*record `json:"gpus"`
}

type file struct {
	Options
	path, bootID string
	notices      *notice.Board
	writing      pace.Background[error]
	// failing says that the last write has failed.
	failing bool
}

func newFile(options Options, notices *notice.Board) *file {
	// Without it, a reboot still shows in the GPUs' counters.
	bootID, _ := os.ReadFile(filepath.Join("/", options.RootPath, "proc/sys/kernel/random/boot_id"))
	path := filepath.Join(options.Directory, FileName)
	return &file{Options: options, path: path, bootID: string(bytes.TrimSpace(bootID)), notices: notices}
}

// load returns the records of this boot.
func (f *file) load() map[string]*record {
	gpus := map[string]*record{}
	if f.Directory == "" {
		return gpus
	}
	saved, err := f.read()
	switch {
	case err == nil && saved.BootID == f.bootID:
		maps.Copy(gpus, saved.GPUs)
		maps.DeleteFunc(gpus, func(_ string, r *record) bool { return r == nil })
	case err == nil, f.ReadOnly, errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
	default:
		f.notices.Report(notice.Notice{
			Key:     "faults.damaged",
			Problem: f.path + " is damaged or cannot be read, so the GPUs' faults from before this start are not known.",
			Remedy:  "Look for Xid lines in dmesg.",
		}, zap.Error(err))
	}
	return gpus
}

func (f *file) read() (saved content, err error) {
	opened, err := os.OpenFile(f.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return saved, err
	}
	defer opened.Close()
	err = json.NewDecoder(io.LimitReader(opened, maxSize)).Decode(&saved)
	if err == nil && saved.GPUs == nil {
		err = errors.New(`it has no "gpus"`)
	}
	return saved, err
}

// save writes the records, and reports false if an earlier write is still in the way.
func (f *file) save(gpus map[string]*record) (begun bool) {
	if f.Directory == "" || f.ReadOnly {
		return true
	}
	f.fetch(0)
	now := time.Now()
	if f.writing.Pending(now) > 0 {
		return false
	}
	encoded, _ := json.Marshal(content{BootID: f.bootID, GPUs: gpus}) // gpu.Values holds only finite numbers
	f.writing.Start(now, func() error { return errors.Join(replace(f.Directory, encoded), replace(f.PublicDirectory, encoded)) })
	f.await()
	return true
}

func (f *file) await() { f.fetch(diskWait) }

func (f *file) fetch(wait time.Duration) {
	const key = "faults.unwritable"
	err, done := f.writing.Fetch(wait)
	if !done {
		return
	}
	f.failing = err != nil
	if err == nil {
		f.notices.Resolve(key)
		return
	}
	f.notices.Report(notice.Notice{
		Key:     key,
		Problem: fmt.Sprintf("The state directory %s cannot be written, so a restart will forget the GPUs' faults.", f.Directory),
		Remedy:  "Make room there, or set STATE_DIRECTORY to a directory that this user can write to.",
	}, zap.Error(err))
}

// replace leaves the old file or the new one, wherever it is interrupted. It does not sync: after a loss of power,
// the faults have ended with the reboot.
func replace(directory string, encoded []byte) error {
	if directory == "" {
		return nil
	}
	path := filepath.Join(directory, FileName)
	err := os.MkdirAll(directory, 0o755)
	if err != nil {
		return err
	}
	next := path + ".new"
	err = os.WriteFile(next, encoded, 0o644)
	if err != nil {
		return err
	}
	_ = os.Chmod(next, 0o644) // against the umask, where the file system has modes
	return os.Rename(next, path)
}
