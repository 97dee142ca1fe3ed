package checkedstorageextension

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/xpdata/request"
)

// findDamage reads a whole file, and returns what is wrong with its content. A file that cannot be opened, or that
// another collector holds, is not damaged: the stock extension reports those.
//
// bbolt's own Tx.Check is of no use here. It reads in a goroutine of its own, where a bad page ends the process.
func findDamage(path string) (damage error) {
	// The file is mapped into memory, so a bad offset is a fault.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if cause != nil {
			damage = fmt.Errorf("a page cannot be read: %v", cause)
		}
	}()
	info, err := os.Stat(path)
	if err == nil && info.Size() == 0 {
		return errors.New("the file is empty")
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Millisecond})
	if err != nil {
		return onlyDamage(err)
	}
	defer db.Close()
	name := filepath.Base(path)
	holdsMetrics := strings.HasPrefix(name, "exporter_") && strings.HasSuffix(name, "_metrics")
	return db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			return fmt.Errorf("the file is cut: it has %d of %d bytes", info.Size(), tx.Size())
		}
		return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error {
			return checkBucket(bucket, holdsMetrics)
		})
	})
}

// onlyDamage drops the errors that come from the system, and not from the file's content.
func onlyDamage(err error) error {
	_, isPathError := errors.AsType[*fs.PathError](err)
	_, isErrno := errors.AsType[syscall.Errno](err)
	if isPathError || isErrno || errors.Is(err, bolterrors.ErrTimeout) {
		return nil
	}
	return err
}

func checkBucket(bucket *bbolt.Bucket, holdsMetrics bool) error {
	var previous []byte
	return bucket.ForEach(func(key, value []byte) error {
		// Get takes the way through the branch pages' keys, which ForEach does not read.
		if bytes.Compare(previous, key) >= 0 || bucket.Get(key) == nil {
			return errors.New("the keys are out of order")
		}
		previous = key
		// The queue numbers its batches. The other keys are its bookkeeping.
		_, err := strconv.ParseUint(string(key), 10, 64)
		isBatch := err == nil
		if holdsMetrics && isBatch {
			return checkBatch(value)
		}
		return nil
	})
}

// checkBatch decodes a batch as the queue will, which would skip a bad one without a word.
func checkBatch(encoded []byte) error {
	_, _, err := request.UnmarshalMetrics(encoded)
	if errors.Is(err, request.ErrInvalidFormat) {
		_, err = new(pmetric.ProtoUnmarshaler).UnmarshalMetrics(encoded)
	}
	if err != nil {
		return fmt.Errorf("a batch cannot be decoded: %w", err)
	}
	return nil
}
