package replay

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine bounds a line, which in a recording is a whole collection.
const maxLine = 32 << 20

// lines reads a text with any line ends, in UTF-8 or with a byte-order mark.
type lines struct {
	scanner *bufio.Scanner
	number  int
	// unended says that the file stops in the current line.
	unended bool
	again   bool
}

func newLines(r io.Reader) *lines {
	l := &lines{scanner: bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))}
	l.scanner.Buffer(make([]byte, 1<<16), maxLine)
	l.scanner.Split(func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		advance, line, _ = bufio.ScanLines(data, atEOF)
		searched := line
		if advance == 0 {
			searched = data[:max(len(data)-1, 0)]
		}
		if at := bytes.IndexByte(searched, '\r'); at >= 0 {
			advance, line = at+1, data[:at]
		}
		l.unended = advance > 0 && advance == len(line)
		return advance, line, nil
	})
	return l
}

// next returns the next line that is not blank. It is good until the next call.
func (l *lines) next() ([]byte, error) {
	for l.again || l.scan() {
		l.again = false
		if line := l.scanner.Bytes(); len(bytes.TrimSpace(line)) > 0 {
			return line, nil
		}
	}
	switch err := l.scanner.Err(); {
	case err == nil:
		return nil, io.EOF
	case errors.Is(err, bufio.ErrTooLong):
		return nil, errors.New("the next line is longer than the limit of 32 MiB")
	default:
		return nil, err
	}
}

func (l *lines) scan() bool {
	more := l.scanner.Scan()
	if more {
		l.number++
	}
	return more
}

// cutShort reports whether a file's last cell lacks digits that the cell above it has.
func (l *lines) cutShort(cell, above string) bool {
	decimals := func(s string) int { return len(s) - strings.LastIndexAny(s, ".,") }
	if strings.ContainsAny(above, ".,") {
		return l.unended && (!strings.ContainsAny(cell, ".,") || decimals(cell) < decimals(above))
	}
	return l.unended && len(cell) < len(above)
}
