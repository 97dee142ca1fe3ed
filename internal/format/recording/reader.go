package recording

import (
	"bufio"
	"compress/gzip"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
)

const gzipMagic, zstdMagic = "\x1f\x8b", "\x28\xb5\x2f\xfd"

// maxWindow is the largest that the zstd command reads without a flag.
const maxWindow = 128 << 20

// Unpack returns a file's content, whether it is compressed with gzip, with zstd or not at all.
// Where compressed data stops before its end, reading ends with io.ErrUnexpectedEOF.
func Unpack(file io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(file, 1<<16)
	magic, _ := buffered.Peek(len(zstdMagic))
	switch {
	case strings.HasPrefix(string(magic), gzipMagic):
		return gzip.NewReader(buffered)
	case string(magic) == zstdMagic:
		// Without concurrency, the decoder starts no goroutine and needs no Close.
		return zstd.NewReader(&frameEnder{file: buffered}, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	default:
		return buffered, nil
	}
}

// frameEnder ends the frame of a recording that is whole and still open, because it grows or its writer was killed.
type frameEnder struct {
	file  io.Reader
	tail  []byte
	ended bool
}

func (f *frameEnder) Read(p []byte) (int, error) {
	n, err := f.file.Read(p)
	f.tail = append(f.tail, p[max(n-len(emptyBlock), 0):n]...)
	f.tail = f.tail[max(len(f.tail)-len(emptyBlock), 0):]
	if n == 0 && errors.Is(err, io.EOF) && !f.ended && string(f.tail) == emptyBlock {
		f.file, f.ended = strings.NewReader(lastBlock), true
		return f.file.Read(p)
	}
	return n, err
}
