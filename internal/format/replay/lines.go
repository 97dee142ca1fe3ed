package replay

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine bounds a line, which in a recording is a whole collection.
const maxLine = 32 << 20

// line is one line that is not blank.
type line struct {
	content []byte
	number  int
	// unended says that the file stops in this line.
	unended bool
}

// lines reads a text with any line ends, in UTF-8 or with a byte-order mark, and perhaps compressed with gzip.
type lines struct {
	// line is the one that next has returned last.
	line
	scanner *bufio.Scanner
	// pending holds lines that were given back.
	pending []line
	// scanned counts all lines so far, and searched the bytes of the current one that hold no line end.
	scanned, searched int
	scannedUnended    bool
	// truncated says that the compressed data has stopped before its end.
	truncated bool
}

func newLines(file io.Reader) (*lines, error) {
	buffered := bufio.NewReaderSize(file, 1<<16)
	var content io.Reader = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		unpacked, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		content = unpacked
	}
	l := &lines{scanner: bufio.NewScanner(transform.NewReader(content, unicode.BOMOverride(transform.Nop)))}
	l.scanner.Buffer(make([]byte, 1<<16), maxLine)
	l.scanner.Split(l.split)
	return l, nil
}

// split ends a line at LF, CR LF or CR. It looks at each byte once, however many reads a long line takes.
func (l *lines) split(data []byte, atEOF bool) (advance int, token []byte, err error) {
	fresh := data[l.searched:]
	end := bytes.IndexByte(fresh, '\n')
	if end >= 0 {
		fresh = fresh[:end]
	}
	if cr := bytes.IndexByte(fresh, '\r'); cr >= 0 {
		end = cr
	}
	switch {
	case end >= 0:
		end += l.searched
	case atEOF && len(data) > 0:
		l.searched, l.scannedUnended = 0, true
		return len(data), data, nil
	default:
		l.searched = len(data)
		return 0, nil, nil
	}
	if data[end] == '\r' && end+1 == len(data) && !atEOF { // An LF may follow.
		l.searched = end
		return 0, nil, nil
	}
	l.searched = 0
	if bytes.HasPrefix(data[end:], []byte("\r\n")) {
		return end + 2, data[:end], nil
	}
	return end + 1, data[:end], nil
}

// next returns the next line that is not blank. It is good until the next call.
func (l *lines) next() ([]byte, error) {
	if len(l.pending) > 0 {
		l.line, l.pending = l.pending[0], l.pending[1:]
		return l.content, nil
	}
	for l.scanner.Scan() {
		l.scanned++
		// Files that were joined have a byte-order mark each.
		content := bytes.TrimPrefix(l.scanner.Bytes(), []byte("\ufeff"))
		if len(bytes.TrimSpace(content)) > 0 {
			l.line = line{content: content, number: l.scanned, unended: l.scannedUnended}
			return content, nil
		}
	}
	switch err := l.scanner.Err(); {
	case err == nil:
		return nil, io.EOF
	case errors.Is(err, io.ErrUnexpectedEOF):
		l.truncated = true
		return nil, io.EOF
	case errors.Is(err, bufio.ErrTooLong):
		return nil, errors.New("the next line is longer than the limit of 32 MiB")
	default:
		return nil, err
	}
}

// unread makes next return the current line again, after the earlier ones that are given.
func (l *lines) unread(earlier ...line) {
	l.pending = append(append(earlier, l.line), l.pending...)
}

// cutShort reports whether a file's last cell lacks digits that the cell above it has.
func (l *lines) cutShort(cell, above string) bool {
	decimals := func(s string) int { return len(s) - strings.LastIndexAny(s, ".,") }
	if strings.ContainsAny(above, ".,") {
		return l.unended && (!strings.ContainsAny(cell, ".,") || decimals(cell) < decimals(above))
	}
	return l.unended && len(cell) < len(above)
}
