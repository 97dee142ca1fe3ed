package recording

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

// batch has a number for its name, and 2 KiB that no compression makes smaller.
func batch(n int) pmetric.Metrics {
	b, noise := pmetric.NewMetrics(), make([]byte, 2048)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(noise)
	resource := b.ResourceMetrics().AppendEmpty()
	resource.Resource().Attributes().PutEmptyBytes("noise").FromRaw(noise)
	resource.ScopeMetrics().AppendEmpty().Metrics().AppendEmpty().SetName(strconv.Itoa(n))
	return b
}

func open(t *testing.T, path string, limit int64, batches ...int) *Writer {
	t.Helper()
	w, err := Open(path, limit)
	require.NoError(t, err)
	t.Cleanup(func() { _ = w.File().Close() })
	for _, n := range batches {
		require.NoError(t, w.Write(batch(n)))
	}
	return w
}

func unpacked(t *testing.T, paths ...string) ([]byte, error) {
	t.Helper()
	var joined []byte
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		joined = append(joined, content...)
	}
	reader, err := Unpack(bytes.NewReader(joined))
	require.NoError(t, err)
	return io.ReadAll(reader)
}

func numbers(t *testing.T, paths ...string) (found []int) {
	t.Helper()
	content, err := unpacked(t, paths...)
	if err != nil {
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	}
	for _, m := range regexp.MustCompile(`(?m)^\{.*"name":"(\d+)".*\}$`).FindAllSubmatch(content, -1) {
		n, _ := strconv.Atoi(string(m[1]))
		found = append(found, n)
	}
	return found
}

func TestARecordingGoesOnAfterAKillAndAfterAStop(t *testing.T) {
	for _, name := range []string{"r.jsonl", "r.gz"} {
		path := filepath.Join(t.TempDir(), name)
		open(t, path, DefaultLimit, 1, 2)
		assert.Equal(t, []int{1, 2}, numbers(t, path))
		_, err := unpacked(t, path)
		require.NoError(t, err)
		require.NoError(t, open(t, path, DefaultLimit, 3).Close())
		require.NoError(t, open(t, path, DefaultLimit, 4).Close())
		assert.Equal(t, []int{1, 2, 3, 4}, numbers(t, path))
		_, err = unpacked(t, path)
		assert.NoError(t, err)
	}
}

func TestAFileThatWasCutHidesNoLaterBatch(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r")
	w := open(t, path, DefaultLimit, 1, 2)
	require.NoError(t, os.Truncate(path, w.size-100))
	open(t, path, DefaultLimit, 3)
	assert.Equal(t, []int{1}, numbers(t, path+".1"))
	assert.Equal(t, []int{3}, numbers(t, path))
}

// A limit on the size of files cuts a write short, as a full disk does.
func TestAFailedWriteCostsOnlyItsBatch(t *testing.T) {
	signal.Ignore(syscall.SIGXFSZ)
	var usual syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	for _, name := range []string{"r.zst", "r.gz"} {
		path := filepath.Join(t.TempDir(), name)
		w := open(t, path, DefaultLimit)
		for n := range 6 {
			limit, fails := usual, n == 0 || n == 3 || n == 4
			if fails {
				limit.Cur = uint64(w.size) + 100
			}
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
			err := w.Write(batch(n))
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
			assert.Equal(t, fails, err != nil)
		}
		assert.Equal(t, []int{1, 2, 5}, numbers(t, path))
	}
}

func TestTheFilesAreBoundedAndCanBeJoined(t *testing.T) {
	const limit = 100 << 10
	path := filepath.Join(t.TempDir(), "r")
	w := open(t, path, limit)
	for n := range 200 {
		require.NoError(t, w.Write(batch(n)))
	}
	paths, _ := filepath.Glob(path + "*")
	var size int64
	for _, part := range paths {
		info, err := os.Stat(part)
		require.NoError(t, err)
		size += info.Size()
	}
	assert.Less(t, size, int64(limit*1.1))
	kept := numbers(t, path+".3", path+".2", path+".1", path)
	require.Greater(t, len(kept), 30)
	for i, n := range kept {
		assert.Equal(t, 200-len(kept)+i, n)
	}
}

func TestAnEarlierReleasesFileIsAddedToAndNeverDeleted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(`{"name":"999"}`+"\n"+`{"half a li`), 0o600))
	w := open(t, path, 4000, 0)
	assert.Equal(t, []int{999, 0}, numbers(t, path))
	for n := range 10 {
		require.NoError(t, w.Write(batch(n)))
	}
	aside, _ := filepath.Glob(path + ".2*Z")
	assert.Equal(t, []int{999, 0}, numbers(t, aside...))
}
