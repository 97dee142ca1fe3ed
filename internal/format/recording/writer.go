// Package recording writes batches as lines of OTLP JSON, compressed, to files of bounded size, and unpacks such files.
package recording

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

const (
	// DefaultLimit is the most bytes that a recording's files take together.
	DefaultLimit = 1 << 30
	// files is their number: NAME, and before it NAME.1 to NAME.3.
	files = 4
	// window holds several collections of a large host. Each mostly repeats the one before, which is where the gain is.
	window = 4 << 20
)

// One zstd frame runs from batch to batch, and each is followed by an empty block. A file that ends in one is therefore
// whole, even if its writer was killed, and the same block marked as the last ends the frame.
const emptyBlock, lastBlock = "\x00\x00\x00", "\x01\x00\x00"

type encoding int

const (
	zstdFrames encoding = iota
	gzipMembers
	plain
)

// Writer adds to a recording. A batch that cannot be written leaves nothing in the file, and the next may succeed.
type Writer struct {
	path     string
	limit    int64
	file     *os.File
	encoding encoding
	// size is the file's, and owed what must be written before anything new.
	size int64
	owed string
	// regular is false for a pipe or a terminal, and damaged says that the file does not end with a whole batch.
	regular, damaged bool
	rotated          bool

	encoded bytes.Buffer
	// frame is nil between frames.
	frame *zstd.Encoder
	// frameBegun says that some of the frame is in the file.
	frameBegun bool
}

// Open adds to a file in the encoding that it has, or creates one: with gzip if its name ends in .gz, and else with zstd.
func Open(path string, limit int64) (*Writer, error) {
	w := &Writer{path: path, limit: limit}
	return w, w.open()
}

// Rotated reports whether some of what this writer has written is no longer in that file.
func (w *Writer) Rotated() bool { return w.rotated }

// File returns the open file, for one who must save it after its name is gone.
func (w *Writer) File() *os.File { return w.file }

func (w *Writer) open() error {
	file, err := os.OpenFile(w.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	w.file, w.size, w.regular, w.owed, w.damaged, w.frame = file, info.Size(), info.Mode().IsRegular(), "", false, nil
	var head [len(zstdMagic)]byte
	var tail [len(emptyBlock)]byte
	if w.regular && w.size > 0 {
		_, _ = file.ReadAt(head[:], 0) // A shorter file counts as text.
		_, _ = file.ReadAt(tail[:], w.size-int64(len(tail)))
	}
	switch isNew := w.regular && w.size == 0; {
	case isNew && strings.HasSuffix(w.path, ".gz"), strings.HasPrefix(string(head[:]), gzipMagic):
		w.encoding = gzipMembers
	case isNew:
		w.encoding = zstdFrames
	case string(head[:]) == zstdMagic:
		w.encoding, w.damaged = zstdFrames, string(tail[:]) != emptyBlock && string(tail[:]) != lastBlock
		if string(tail[:]) == emptyBlock {
			w.owed = lastBlock
		}
	default:
		w.encoding = plain
		if w.regular && tail[2] != '\n' {
			w.owed = "\n"
		}
	}
	return nil
}

// InPlace reports whether the path still leads to the open file.
func (w *Writer) InPlace() bool {
	open, openErr := w.file.Stat()
	named, namedErr := os.Stat(w.path)
	return openErr == nil && namedErr == nil && os.SameFile(open, named)
}

// Reopen goes on in the file that the path now leads to.
func (w *Writer) Reopen() error {
	old := w.file
	_ = w.Finish() // The file is whole without it.
	err := w.open()
	if err == nil {
		_ = old.Close()
	}
	return err
}

// Write adds a batch.
func (w *Writer) Write(batch pmetric.Metrics) error {
	line, err := new(pmetric.JSONMarshaler).MarshalMetrics(batch)
	if err != nil {
		return err
	}
	if w.regular && (w.damaged || w.size >= w.limit/files) {
		err = w.rotate()
		if err != nil {
			return err
		}
	}
	w.encoded.Reset()
	w.encoded.WriteString(w.owed)
	w.encode(append(line, '\n'))
	err = w.append(w.encoded.Bytes())
	if err != nil {
		w.endFrame() // Its later batches would refer to this one.
		return err
	}
	w.owed, w.frameBegun = "", w.frame != nil
	return nil
}

// encode cannot fail, since it writes to memory.
func (w *Writer) encode(line []byte) {
	switch w.encoding {
	case plain:
		w.encoded.Write(line)
	case gzipMembers:
		member := gzip.NewWriter(&w.encoded)
		_, _ = member.Write(line)
		_ = member.Close()
	case zstdFrames:
		if w.frame == nil {
			w.frame, _ = zstd.NewWriter(&w.encoded, zstd.WithWindowSize(window), zstd.WithEncoderCRC(false), zstd.WithEncoderConcurrency(1))
			w.frameBegun = false
		}
		_, _ = w.frame.Write(line)
		_ = w.frame.Flush()
		w.encoded.WriteString(emptyBlock)
	}
}

func (w *Writer) append(data []byte) error {
	n, err := w.file.Write(data)
	if err == nil {
		w.size += int64(n)
	} else if n > 0 {
		w.damaged = w.file.Truncate(w.size) != nil
	}
	return err
}

func (w *Writer) endFrame() {
	if w.frame != nil && w.frameBegun {
		w.owed = lastBlock
	}
	w.frame = nil
}

// Finish makes the file one that any decompressor reads to its end without a complaint.
func (w *Writer) Finish() error {
	w.endFrame()
	err := w.append([]byte(w.owed))
	if err == nil {
		w.owed = ""
	}
	return err
}

// Close finishes and closes the file.
func (w *Writer) Close() error { return errors.Join(w.Finish(), w.file.Close()) }

func (w *Writer) rotate() error {
	numbered := func(n int) string { return strings.TrimSuffix(fmt.Sprintf("%s.%d", w.path, n), ".0") }
	moves := [][2]string{}
	for n := files - 1; n > 0; n-- {
		moves = append(moves, [2]string{numbered(n - 1), numbered(n)})
	}
	if w.encoding == plain { // It is from a release that kept everything, so it is not ours to delete.
		moves = [][2]string{{w.path, w.path + time.Now().UTC().Format(".20060102T150405Z")}}
	}
	if w.InPlace() {
		for _, move := range moves {
			err := os.Rename(move[0], move[1])
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	w.rotated = true
	return w.Reopen()
}
