package testkit

import (
	"bytes"
	"io"
	"os"

	"github.com/gpuproc/gpuproc/internal/format/recording"
)

// Unpacked returns the lines of a recording that may still be growing, or nothing if it is not there yet.
func Unpacked(path string) []byte {
	packed, _ := os.ReadFile(path)
	reader, err := recording.Unpack(bytes.NewReader(packed))
	if err != nil {
		return nil
	}
	lines, _ := io.ReadAll(reader)
	return lines
}
