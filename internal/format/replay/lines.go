package replay

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	packed "github.com/gpuproc/gpuproc/internal/format/recording"
)

const (
	// maxLine bounds a line, which in a recording is a whole collection.
	maxLine = 32 << 20
	// maxBarrenLines and maxBarrenBytes bound what may lie between two readings.
	maxBarrenLines, maxBarrenBytes = 100_000, 16 << 20
)

var errBarren = errors.New("there is no reading within the limit of 100,000 lines or 16 MiB; remove what is not the GPUs' log")

// line is one line that is not blank.
type line struct {
	content []byte
	number  int
	// unended says that the file stops in this line.
	unended bool
}

// lines reads a text with any line ends, in UTF-8 or with a byte-order mark, and perhaps compressed.
type lines struct {
	// line is the one that next has returned last.
	line
	scanner *bufio.Scanner
	// pending holds lines that were given back.
	pending []line
	// scanned counts all lines so far, and searched the bytes of the current one that hold no line end.
	scanned, searched int
	scannedUnended    bool
	// barrenLines and barrenBytes count what has been scanned since the last call of fruitful.
	barrenLines, barrenBytes int
	// truncated says that the compressed data has stopped before its end.
	truncated bool
	// refusal ends the reading.
	refusal error
}

func newLines(file io.Reader) (*lines, error) {
	content, err := packed.Unpack(file)
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewReader(content)
	content = buffered
	// The decoder copies every byte twice, so UTF-8 goes around it.
	if mark, _ := buffered.Peek(1); string(mark) == "\xff" || string(mark) == "\xfe" {
		content = transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
	}
	l := &lines{scanner: bufio.NewScanner(content)}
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
	if l.refusal != nil {
		return nil, l.refusal
	}
	if len(l.pending) > 0 {
		l.line, l.pending = l.pending[0], l.pending[1:]
		return l.content, nil
	}
	for l.scanner.Scan() {
		l.scanned++
		if l.barrenLines >= maxBarrenLines || l.barrenBytes > maxBarrenBytes {
			return nil, errBarren
		}
		l.barrenLines, l.barrenBytes = l.barrenLines+1, l.barrenBytes+len(l.scanner.Bytes())
		// Files that were joined have a byte-order mark each, and one that was emptied while it was written begins with zeros.
		content := bytes.TrimPrefix(bytes.TrimLeft(l.scanner.Bytes(), "\x00"), []byte("\ufeff"))
		if len(content) <= maxTableLine && bytes.IndexByte(content, ansi.ESC) >= 0 {
			content = []byte(ansi.Strip(string(content)))
		}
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

// fruitful says that the lines so far have held a reading.
func (l *lines) fruitful() { l.barrenLines, l.barrenBytes = 0, 0 }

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
